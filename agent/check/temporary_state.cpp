#include "agent/check/temporary_state.hpp"

namespace rowcall {

TemporaryState::TemporaryState(const TableSpec& table) {
  JobConfig job;
  job.tables.push_back(table);
  const state::SavedJob saved = store_->known_job(job);
  table_id_ = saved.id_of(table);
  job_store_ = store_->open_job(saved.id, state::Store::Role::guest);
  cursor_store_ = job_store_->open_table(table_id_);
}

void TemporaryState::save(const Batch& batch) {
  if (batch.checkpoint) job_store_->append({.table = table_id_, .checkpoint = &*batch.checkpoint});
}

}  // namespace rowcall
