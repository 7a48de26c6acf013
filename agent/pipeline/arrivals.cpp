#include "agent/pipeline/arrivals.hpp"

#include "agent/pipeline/conditions.hpp"
#include "core/spare_pages.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

bool would_make_a_run(const JobConfig& job, const Event& event) {
  const Judgement::Kind judged = judge(job, event).kind;
  return judged == Judgement::Kind::fires || judged == Judgement::Kind::when_failed;
}

state::RefillRow refill_row(Change change) {
  using Held = state::RefillRow::Held;
  if (!change.old_row.empty()) return {Held::earlier, std::move(change.old_row)};
  return {change.kind == EventKind::remove ? Held::earlier : Held::unknown, std::move(change.row)};
}

// A sink with `latest` has to hold what the job's other sinks write to its table. If it may be the writer
// itself, or the write has come back through another job, a refill would close the loop.
bool is_refilled(const JobConfig& job, const loops::Authorship& echo) {
  const auto may_write_there = [](const auto& sink) {
    return sink->latest && sink->sink->writes_to() != nullptr && !sink->sink->traits().keeps_latest;
  };
  return !echo.has_come_back && std::ranges::none_of(job.sinks, may_write_there);
}

// An event that was written into the page has not been moved from, so its texts can serve the next page.
void take_memory_back(Change& slot, Event& event) {
  slot.row = std::move(event.row);
  slot.plain_key = std::move(event.entity);
  for (std::string* text : {&slot.row, &slot.plain_key, &slot.cursor}) trim_spare(*text);
}

}  // namespace

std::vector<state::RefillRow> refill_rows(std::vector<Change> quiet) {
  std::vector<state::RefillRow> rows;
  rows.reserve(quiet.size());
  for (Change& change : quiet) rows.push_back(refill_row(std::move(change)));
  return rows;
}

Event event_for(const JobConfig& job, Change&& change, const std::shared_ptr<const Origin>& origin,
                Time time) {
  const bool entity_is_known = job.entity.empty() && !change.plain_key.empty();
  return {.kind = change.kind,
          .time = time,
          .due = time,
          .origin = origin,
          .entity = entity_is_known ? std::move(change.plain_key) : entity_for(job, *origin, change.row),
          .row = std::move(change.row),
          .old_row = std::move(change.old_row),
          .by_filter = change.by_filter,
          .was_there_at_start = change.was_there_at_start,
          .fault = std::move(change.fault),
          .exact = std::move(change.exact),
          .transaction = std::move(change.transaction)};
}

void PollArrivals::of_page(const TableShape& shape, std::vector<Change> changes,
                           const loops::Attribution& attribution, Time time, state::Append& to_save,
                           const std::function<void(Arrival&&)>& take) {
  using enum Arrival::Stage;
  const auto origin = std::make_shared<const Origin>(origin_of(table_, shape));
  const loops::Authorship others;
  std::vector<Arrival> held;
  const bool has_refills = std::ranges::any_of(job_.sinks, &SinkConfig::takes_refills);
  for (std::size_t index = 0; index < changes.size(); ++index) {
    Change& change = changes[index];
    const auto found = attribution.authors.find(index);
    const loops::Authorship& author = found == attribution.authors.end() ? others : found->second;
    if (has_refills && author.is_echo && is_refilled(job_, author))
      to_save.quiet.push_back(refill_row(change));
    if (author.is_echo && change.kind != EventKind::remove) {
      const Change dropped = std::move(change);  // A spare slot must hold no large row.
      continue;
    }
    Arrival::Stage first_stage = may_import_ ? hold : debounce;
    if (author.chain.size() >= loops::most_levels) first_stage = chain_limit;
    if (author.is_echo) first_stage = own_delete;
    if (first_stage == hold) ++count_;
    if (first_stage == hold && has_refills) held_rows_.push_back(refill_row(change));
    if (first_stage == hold && !change.cursor.empty()) {
      last_cursor_ = cursor_as_json(shape, change.cursor);
      if (first_cursor_.is_null()) first_cursor_ = last_cursor_;
    }
    Arrival arrival{event_for(job_, std::move(change), origin, time), first_stage};
    if (!author.chain.empty()) arrival.event.chain = author.chain;
    if (first_stage == hold && would_make_a_run(job_, arrival.event)) ++matched_;
    if (first_stage == hold) {
      held.push_back(std::move(arrival));
    } else {
      take(std::move(arrival));
      take_memory_back(change, arrival.event);  // NOLINT(bugprone-use-after-move): only its memory is used.
    }
  }
  if (!table_.keeps_copy) SparePages<std::vector<Change>>::give(std::move(changes));
  if (held.empty() || count_ <= *job_.import_threshold) {
    for (Arrival& arrival : held) take(std::move(arrival));
    return;
  }

  to_save.drops_held = true;
  std::ranges::move(held_rows_, std::back_inserter(to_save.quiet));
  held_rows_.clear();
  Json::Object summary{{"count", count_}, {"first_cursor", first_cursor_}, {"last_cursor", last_cursor_}};
  if (job_.when || !job_.changed.empty() || job_.ignore || matched_ != count_)
    summary.emplace_back("matched", matched_);
  take({{.kind = EventKind::import,
         .time = time,
         .due = time,
         .origin = origin,
         .row = Json(std::move(summary)).dump()},
        hold});
}

}  // namespace rowcall
