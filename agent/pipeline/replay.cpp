#include "agent/pipeline/replay.hpp"

#include "agent/pipeline/related.hpp"

namespace rowcall {

Replay::Replay(const JobConfig& job, state::JobStore& store, DatabaseAccess& database, const TableSpec& table,
               const std::string& condition, std::vector<std::string> sinks)
    : job_(job),
      store_(store),
      connection_(database),
      sinks_(std::move(sinks)),
      reader_(job, store, database, table, store.table_id(table.name.text()).value()),
      // The line break ends a trailing "-- comment".
      choice_{.condition = pg::Sql("(") << pg::Configured{condition} << "\n)"} {
  // A replay must not start a job, nor take in the changes of a pause.
  choice_.needs_copy =
      !store.row().paused && store.open_table(*store.table_id(table.name.text()))->load().progress;
}

ChosenRows Replay::read_page() {
  choice_.most = reader_.fit(ChosenRowsReader::most_rows);
  return reader_.read(*connection_, choice_);
}

std::vector<Event> Replay::events_of(std::vector<Change> rows) const {
  std::vector<Event> events;
  for (Change& row : rows) {
    if (auto event = reader_.event_of(std::move(row), EventSource::replay, sinks_))
      events.push_back(std::move(*event));
  }
  return events;
}

void Replay::go_on_after(const ChosenRows& page) {
  has_more_ = page.next.has_value();
  choice_.after = page.next.value_or("");
}

// An event that is left without $Related, for want of memory or since its query fails, gets it at its try.
std::size_t Replay::add_related(std::span<Event* const> events) {
  // An event that waits in a timer for its related rows is older, and has to stay ahead.
  if (!store_.timers_due(state::Destination::planned, now()).empty()) return 0;
  for (std::size_t index = 0; RelatedRows & rows : read_related(*connection_, job_, events)) {
    if (auto* json = std::get_if<std::string>(&rows)) events[index]->related = std::move(*json);
    ++index;
  }
  return events.size();
}

std::int64_t Replay::count_page() {
  ChosenRows page = read_page();
  go_on_after(page);
  return std::ssize(events_of(std::move(page.rows)));
}

std::int64_t Replay::queue_page() {
  const AddRelated with_related = std::bind_front(&Replay::add_related, this);
  ChosenRows page = read_page();
  if (page.awaits_poll && choice_.needs_copy) {
    choice_.needs_copy = reader_.poll(*connection_, with_related);
    return 0;
  }
  std::vector<Event> events = events_of(std::move(page.rows));
  // The copy has not seen these versions, so no poll would find what becomes of them.
  for (Event& event : events) event.may_be_stale = page.awaits_poll;
  const std::int64_t count = std::ssize(events);
  if ((count > 0 || page.batch.checkpoint) &&
      !reader_.commit(std::move(page.batch), std::move(events), {}, with_related))
    return 0;
  go_on_after(page);
  return count;
}

}  // namespace rowcall
