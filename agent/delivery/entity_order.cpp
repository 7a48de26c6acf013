#include "agent/delivery/entity_order.hpp"

#include "agent/state/codecs/event_codec.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_groups_known = 10'000;

std::size_t entity_hash(const state::Run& run) {
  return std::hash<std::string>()(run.event.entity);
}

}  // namespace

EntityOrder::Turn EntityOrder::turn_of(const state::Run& run) const {
  if (run.event.entity.empty()) return Turn::now;
  if (!passed_over_.empty() &&
      (passed_over_.contains(entity_hash(run)) || passed_over_.contains(run.row_hash)))
    return Turn::after_try;
  if (run.row_hash != 0) {
    const auto row = rows_in_flight_.find(run.row_hash);
    if (row != rows_in_flight_.end() && row->second != entity_hash(run)) return Turn::after_try;
  }
  if (tracks_tries_ && entities_in_flight_.contains(entity_hash(run))) return Turn::after_try;
  if (!store_has_waiting_ && first_unsaved_.empty()) return Turn::now;

  const std::string group = state::group_of(run.event);
  const auto unsaved = first_unsaved_.find(group);
  if (unsaved != first_unsaved_.end() && unsaved->second < run.position) return Turn::behind_saved_run;
  if (!store_has_waiting_) return Turn::now;
  const auto saved = first_saved_.find(group);
  if (saved == first_saved_.end()) return Turn::unknown;
  return saved->second && *saved->second < run.position ? Turn::behind_saved_run : Turn::now;
}

void EntityOrder::join_try(const state::Run& run) {
  if (tracks_tries_ && !run.event.entity.empty())
    (fails_singly_ ? entities_in_flight_ : entities_in_try_).insert(entity_hash(run));
  if (run.row_hash != 0) rows_in_flight_[run.row_hash] = entity_hash(run);
}

void EntityOrder::close_try() {
  entities_in_flight_.merge(entities_in_try_);
  if (!passed_over_.empty()) passed_over_ = {};
}

void EntityOrder::pass_over(const state::Run& run) {
  passed_over_.insert(entity_hash(run));
  if (run.row_hash != 0) passed_over_.insert(run.row_hash);
}

void EntityOrder::leave_try(const state::Run& run) {
  if (tracks_tries_ && !run.event.entity.empty()) entities_in_flight_.erase(entity_hash(run));
  if (run.row_hash != 0) rows_in_flight_.erase(run.row_hash);
}

void EntityOrder::note_kept(const state::Run& run) {
  if (run.failed) return;
  std::int64_t& first = first_unsaved_.try_emplace(state::group_of(run.event), run.position).first->second;
  first = std::min(first, run.position);
}

void EntityOrder::note_loaded(const state::Run& run) {
  first_saved_.erase(state::group_of(run.event));
}

void EntityOrder::note_saved(const state::Acknowledgement& saved) {
  for (const auto* runs : {&saved.kept, &saved.removed}) {
    for (const state::Run& run : *runs) first_saved_.erase(state::group_of(run.event));
  }
  store_has_waiting_ |= !first_unsaved_.empty();
  first_unsaved_.clear();
}

void EntityOrder::learn_first_waiting(const std::set<std::string>& groups,
                                      const std::map<std::string, std::int64_t>& first) {
  if (first_saved_.size() > most_groups_known) first_saved_.clear();
  for (const std::string& group : groups) first_saved_[group].reset();
  for (const auto& [group, position] : first) first_saved_[group] = position;
}

}  // namespace rowcall
