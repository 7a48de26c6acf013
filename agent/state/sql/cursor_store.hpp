#pragma once

#include "agent/state/sql/copied_rows.hpp"
#include "cursor/stored/cursor_store.hpp"

namespace rowcall::state {

// One table's cursor in the state. The object itself remembers nothing.
class SqlCursorStore : public CursorStore {
 public:
  SqlCursorStore(Engine& state, std::int64_t table) : state_(state), table_(table), rows_(state, table) {}

  // This runs in the caller's transaction. It throws Superseded unless the checkpoint follows the stored
  // revision.
  void write(const Checkpoint& checkpoint);

  // Throws Superseded if the table has been forgotten.
  Saved load() override;
  std::vector<Span> spans_after(Position position, int most) override { return chain(position, most, true); }
  std::vector<Span> spans_upto(Position position, int most) override { return chain(position, most, false); }
  std::int64_t rows_in_spans() override;
  std::vector<Bucket> buckets_after(Position position, int most) override;
  std::vector<Fingerprints> fingerprints_of(std::span<const Span> spans) override;
  std::vector<Fingerprints> fingerprints_of(std::span<const Bucket> buckets) override;
  std::vector<std::optional<CopiedRow>> copied_rows(std::span<const std::string> keys,
                                                    std::size_t most_bytes) override;
  std::vector<std::string> keys_without_bucket(const std::string& after, int most) override;

 private:
  std::vector<Span> chain(const Position& position, int most, bool forward);
  void edit_copy(const CursorEdit& edit);

  Engine& state_;
  std::int64_t table_;
  CopiedRows rows_;
};

}  // namespace rowcall::state
