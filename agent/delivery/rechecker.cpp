#include "agent/delivery/rechecker.hpp"

#include <algorithm>

namespace rowcall {

void Rechecker::begin_tries() {
  if (used_ > 0) size_.set(2 * used_);
  used_ = 0;
  ahead_.clear();
}

bool Rechecker::needs_check(const Event& event) const {
  if (!asks_the_database() || event.source != EventSource::records) return false;
  if (event.kind != EventKind::insert && event.kind != EventKind::update) return false;
  // Only a sweep sees the delete that cancels this run; the job may have none, or its next may come too late.
  return job_.config->recheck || (event.due > event.time && !event.origin->key.empty());
}

std::optional<Outcome> Rechecker::check(state::Run& run, std::string& current_row) {
  Event& event = run.event;
  if (!needs_check(event)) return std::nullopt;
  auto& [name, table] = last_table_;
  if (name != event.origin->table)
    last_table_ = {event.origin->table, find_table(job_.config->tables, event.origin->table)};
  if (!table) return std::nullopt;

  RowFinder::Found found = find(*table, run);
  if (found.failure) return found.failure;
  if (!job_.config->recheck && found.has_table)
    return found.row ? std::nullopt : std::optional(Outcome::skipped("cancelled: the row was deleted"));
  if (!found.is_wanted()) return found.skip(event);
  current_row = std::move(found.row->row);
  event.exact = std::move(found.row->exact);
  return std::nullopt;
}

RowFinder::Found Rechecker::find(const TableSpec& table, const state::Run& run) {
  while (!ahead_.empty() && ahead_.front().first < run.position) ahead_.pop_front();
  if (ahead_.empty()) read_ahead(table, run);
  ++used_;
  if (ahead_.empty() || ahead_.front().first != run.position || !ahead_.front().second)
    return finder_.find(table, run.event);
  return *std::exchange(ahead_.front().second, std::nullopt);
}

void Rechecker::read_ahead(const TableSpec& table, const state::Run& run) {
  if (used_ >= size_.get()) size_.fit(SIZE_MAX);
  std::vector<const Event*> events;
  auto next = std::ranges::find(*ready_, run.position, &state::Run::position);
  constexpr std::size_t most_bytes = std::size_t{2} << 20;
  for (std::size_t bytes = 0; next != ready_->end() && events.size() < size_.get() && bytes < most_bytes;
       ++next) {
    Event& event = next->event;
    if (event.origin->table != run.event.origin->table || !needs_check(event) || !event.fault.empty())
      continue;
    try {
      job_.update_columns(event);
    } catch (const Error&) {
      break;  // The run meets this again in its turn.
    }
    events.push_back(&event);
    bytes += event.row.size();
    ahead_.emplace_back(next->position, std::nullopt);
  }
  if (events.size() < 2) return;
  for (auto place = ahead_.begin();
       std::optional<RowFinder::Found> & found : finder_.find_each(table, events))
    (place++)->second = std::move(found);
}

}  // namespace rowcall
