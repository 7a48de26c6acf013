#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "agent/state/log_positions.hpp"
#include "agent/state/sqlite.hpp"
#include "core/event/event.hpp"

namespace rowcall::state {

// One event for one sink.
struct Run {
  std::int64_t position = 0;
  Event event;
  Time since;  // From when it counts as overdue.
  int tries = 0;
  bool saved = false;  // It has a row of its own, since its fate differs from its neighbours'.
  bool failed = false;
  std::optional<Time> due;  // Nothing while it waits behind another.
  std::string error;
  Duration duration{0};
};

struct FinishedRun {
  EventId id;
  bool skipped = false;
  int tries = 0;
  std::string reason;
  Duration duration{0};
  Time time;
};

// How many of them each sink keeps.
constexpr std::size_t finished_runs_kept = 100;

struct SinkPlace {
  std::int64_t position = 0;  // Every event before it is finished or has a saved run.
  LogPositions passed;        // Later ones of which that is true.
  LogPositions running;
  std::string outage;
  std::optional<Time> not_before;

  bool operator==(const SinkPlace&) const = default;
};

struct Tally {
  std::int64_t delivered = 0;
  std::int64_t failed = 0;
  std::int64_t skipped = 0;
};

// What the state file holds for one sink of one job. Callers hold a transaction around changes.
class Runs {
 public:
  Runs(Sqlite& state, std::int64_t sink) : state_(state), sink_(sink) {}

  SinkPlace place();
  void save_place(const SinkPlace& place);
  void add_to_tally(const Tally& tally);
  void add_finished(std::span<const FinishedRun> runs);

  void save(const Run& run);
  void remove(const Run& run);
  // Lets the first waiting run of this event's entity go, if none is ahead of it.
  void promote(const std::string& group);

  bool any_waiting();
  bool waits_behind_another(const Run& run);
  // The first saved run, failed or not, apart from these.
  std::optional<std::int64_t> first_position(const std::function<bool(std::int64_t)>& except);
  // The earliest due runs, apart from these, up to a bounded size. With `only_first`, by position and up to
  // the first run that has failed or is due later.
  std::vector<Run> due_by(Time time, std::size_t most, bool only_first,
                          const std::function<bool(std::int64_t)>& except);
  std::optional<Time> next_due_after(Time time);

  // For the commands. With no id, `retry` takes failed and retrying runs, and `discard` failed ones.
  std::int64_t retry(const std::optional<std::string>& id);
  std::int64_t discard(const std::optional<std::string>& id);

  std::optional<std::string> recall(const std::string& key);
  void remember(const std::string& key, const std::optional<std::string>& value);

 private:
  Sqlite& state_;
  std::int64_t sink_;
};

}  // namespace rowcall::state
