#include "agent/pipeline/late_related.hpp"

#include "agent/pipeline/related.hpp"

namespace rowcall {

std::optional<Outcome> read_related_of(Event& event, const JobConfig& job, DatabaseAccess& database) {
  RelatedRows rows;
  try {
    rows = read_related(*DatabaseAccess::Loan(database, ""), job, event);
  } catch (const Error& error) {
    return Outcome::unreachable(error.reason());
  }
  if (const Error* error = std::get_if<Error>(&rows)) return Outcome::failed_for_good(error->reason());
  event.related = std::get<std::string>(std::move(rows));
  return std::nullopt;
}

std::optional<Outcome> LateRelated::complete(state::Run& run, const JobConfig& job,
                                             DatabaseAccess& database) {
  constexpr std::size_t most_bytes_kept = std::size_t{16} << 20;
  const std::lock_guard lock(mutex_);
  auto kept = kept_.find(run.event.id.number);
  if (kept == kept_.end()) {
    if (auto outcome = read_related_of(run.event, job, database)) return outcome;
    if (bytes_ > most_bytes_kept) {
      kept_.clear();
      bytes_ = 0;
    }
    kept = kept_.emplace(run.event.id.number, Kept{run.event.related, job.sinks.size()}).first;
    bytes_ += kept->second.json.size();
  }
  run.event.related = kept->second.json;
  run.event_has_changed = true;
  if (--kept->second.sinks_left == 0) {
    bytes_ -= kept->second.json.size();
    kept_.erase(kept);
  }
  return std::nullopt;
}

}  // namespace rowcall
