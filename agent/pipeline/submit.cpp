#include "agent/pipeline/submit.hpp"

#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/state/jobs.hpp"

namespace rowcall {
namespace {

EventId add(state::File& state, std::int64_t job_id, const JobConfig& job, const Submission& submission) {
  Intake intake(state, job_id, job);
  const EventId id = intake.new_id();
  Event event{.id = id,
              .source = submission.source,
              .time = intake.time(),
              .due = intake.time(),
              .origin = std::make_shared<Origin>(submission.origin),
              .entity = entity_for(job, submission.origin, submission.row),
              .row = submission.row};
  if (submission.source == EventSource::manual) {
    intake.run_now(std::move(event));
  } else {
    intake.add(std::move(event));
  }
  intake.finish();
  return id;
}

}  // namespace

Origin last_seen_origin(state::File& state, const JobConfig& job, const TableSpec* table) {
  if (table == nullptr) return {};
  Origin origin{.table = table->name.text(), .cursor = table->cursor ? table->cursor->name() : ""};
  for (const auto& column : table->key) origin.key.push_back(column.name());
  if (origin.key.empty()) origin.key = state::last_seen_key(state, job.name, origin.table);
  return origin;
}

EventId submit(state::File& state, const JobConfig& job, const Submission& submission) {
  state::Transaction transaction(state);
  const std::int64_t job_id = state::known_job(state, job);
  const std::optional<std::string>& key = submission.idempotency_key;
  std::optional<EventId> id = key ? state::find_idempotency_key(state, job_id, *key) : std::nullopt;
  if (!id) {
    id = add(state, job_id, job, submission);
    if (key) state::save_idempotency_key(state, job_id, *key, *id);
  }
  transaction.commit();
  state.sync();
  return *id;
}

}  // namespace rowcall
