#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "agent/state/codecs/run_view.hpp"
#include "agent/state/sink_store.hpp"

// How finished runs are saved: many in one text, each as flags, the fields that differ from the run before
// it, and its key. So a run of a batch takes two bytes and its key. Two such texts joined are one again.
namespace rowcall::state {

// What remains of a run once it is finished: its key and its tries, but not its row.
FinishedRun finished_run(const Event& event, Attempts attempts, Time time);

// Throws Failure on bytes that no writer made.
class HistoryReader {
 public:
  explicit HistoryReader(std::string_view bytes) : rest_(bytes) {}

  // Null at the end. The run points into the bytes, and changes with the next call.
  const RunView* next();

 private:
  std::string_view rest_;
  RunView run_;
};

// Nothing unless the key is a plain integer.
std::optional<std::int64_t> integer_key(std::string_view key);

// What tells, without reading a text, that a search or an expiry can pass it over.
struct HistorySummary {
  Time oldest = Time::max();
  Time newest = Time::min();
  std::int64_t least_number = INT64_MAX;
  std::int64_t greatest_number = 0;
  std::int64_t delivered = 0;
  std::int64_t skipped = 0;
  // Rising integers are the keys of which most fit into a history. Any other key makes this range endless.
  std::int64_t least_key = INT64_MAX;
  std::int64_t greatest_key = INT64_MIN;

  void add(const RunView& run);
  void add(const HistorySummary& other);
};

class HistoryWriter {
 public:
  // It goes on after the runs in `bytes`.
  explicit HistoryWriter(std::string_view bytes = {});

  void add(const FinishedRun& run);
  void add(const RunView& run);
  const std::string& bytes() const { return bytes_; }
  const HistorySummary& summary() const { return summary_; }

 private:
  void remember(const RunView& run);

  std::string bytes_;
  HistorySummary summary_;
  RunView last_;  // Its strings are not used, since they do not last.
  std::string last_table_;
  std::string last_error_;
  std::pair<Reason, std::string> last_reason_;  // And how it is saved.
};

}  // namespace rowcall::state
