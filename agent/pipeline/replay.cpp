#include "agent/pipeline/replay.hpp"

#include "agent/pipeline/arrivals.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/related.hpp"

namespace rowcall {

Replay::Replay(pg::Connection& connection, const JobConfig& job, const TableSpec& table,
               const std::string& condition, std::vector<std::string> sinks)
    : connection_(connection),
      job_(job),
      table_(table),
      sinks_(std::move(sinks)),
      rows_(connection, table, condition) {}

std::vector<Event> Replay::next_events() {
  const auto origin = std::make_shared<const Origin>(origin_of(table_, rows_.shape()));
  const Time time = now();
  std::vector<Event> events;
  for (Change& change : rows_.next_page()) {
    Event event = event_for(job_, std::move(change), origin, time);
    event.source = EventSource::replay;
    const Judgement::Kind judged = judge(job_, event).kind;
    event.unjudged = judged == Judgement::Kind::when_failed;
    if (judged != Judgement::Kind::fires && !event.unjudged) continue;
    event.only_sinks = sinks_;
    events.push_back(std::move(event));
  }
  return events;
}

// An event that is left without $Related, for want of memory or since its query fails, gets it at its try.
void Replay::add_related(std::vector<Event>& events) {
  if (job_.related.empty()) return;
  std::vector<const Event*> all(events.size());
  std::ranges::transform(events, all.begin(), [](const Event& event) { return &event; });
  for (std::size_t index = 0; RelatedRows & rows : read_related(connection_, job_, all)) {
    if (auto* json = std::get_if<std::string>(&rows)) events[index].related = std::move(*json);
    ++index;
  }
}

std::int64_t Replay::queue_page(state::JobStore& store) {
  state::Append to_save;
  // Only a job with a copy has several events for one row.
  if (table_.keeps_copy) to_save.ids_given = store.row().ids_given;
  std::vector<Event> events = next_events();
  if (events.empty()) return 0;
  add_related(events);
  for (Event& event : events) to_save.entries.push_back({std::move(event)});
  if (!store.append(to_save)) {
    to_save.ids_given.reset();
    for (state::Append::Entry& entry : to_save.entries) entry.event.may_be_stale = true;
    store.append(std::move(to_save));
  }
  return std::ssize(events);
}

}  // namespace rowcall
