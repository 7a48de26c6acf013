#pragma once

#include <memory>

#include "agent/state/store.hpp"
#include "cursor/source.hpp"

namespace rowcall {

// What a poller saves for one table, in a store that belongs to no job and vanishes with this object.
class TemporaryState {
 public:
  explicit TemporaryState(const TableSpec& table);

  CursorStore& cursor_store() { return *cursor_store_; }
  // Saves the batch's checkpoint, and none of its changes.
  void save(const Batch& batch);

 private:
  std::unique_ptr<state::Store> store_ = state::Store::temporary();
  std::unique_ptr<state::JobStore> job_store_;
  std::unique_ptr<CursorStore> cursor_store_;
  std::int64_t table_id_ = 0;
};

}  // namespace rowcall
