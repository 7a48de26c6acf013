#pragma once

#include <cstdint>
#include <string>

#include "agent/state/file.hpp"
#include "cursor/memory.hpp"

namespace rowcall::state {

bool has_been_polled(Sqlite& state, std::int64_t table);

// A poller's memory in the state file. What becomes of the changes is up to a subclass.
class TableMemory : public Memory {
 public:
  TableMemory(File& state, std::int64_t table) : state_(state), table_(table) {}

  std::optional<Progress> load() override;
  // Throws Superseded if another process has saved since the last load.
  void save(const Progress& progress, const Origin& origin, Step step) override;

  std::optional<Span> span_after(const Position& position) override;
  std::optional<Span> span_upto(const Position& position) override;
  std::optional<Bucket> bucket_after(const Position& position) override;
  std::vector<Fingerprint> fingerprints_in(std::int64_t bucket) override;
  std::int64_t bytes_in(std::int64_t bucket) override;
  std::vector<std::string> keys_in(std::int64_t bucket, const std::string& after, int most) override;
  std::optional<CopiedRow> copied_row(const std::string& key) override;

 protected:
  bool has_progress() const { return !saved_progress_.empty(); }
  // Within the step's transaction.
  virtual void accept(const Origin& origin, std::vector<Change>& changes) = 0;
  // After the commit of a step with changes.
  virtual void accepted() = 0;

 private:
  void edit_spans(const Step& step);
  void edit_copy(const Step& step);

  File& state_;
  std::int64_t table_;
  std::int64_t revision_ = 0;
  std::string saved_progress_;
};

}  // namespace rowcall::state
