#include "agent/delivery/rereader.hpp"

#include <algorithm>

#include "agent/pipeline/related.hpp"
#include "agent/state/codecs/run_view.hpp"

namespace rowcall {
namespace {

// An event's time is that of its commit, which comes a little after its row was read.
constexpr Duration commit_delay = std::chrono::seconds(2);

// Rows are read ahead for one try, and a run that is left out of that may wait for long.
constexpr Duration ahead_lifetime = std::chrono::seconds(1);
constexpr std::size_t most_bytes_ahead = std::size_t{4} << 20;

std::size_t hash_of_row(const Event& event) {
  return std::hash<std::string>()(event.origin->table + state::key_of(event));
}

Event with_row(const Event& event, EventKind kind, std::string row, std::string old_row = {}) {
  Event changed = event;
  changed.kind = kind;
  changed.row = std::move(row);
  changed.old_row = std::move(old_row);
  changed.by_filter = event.by_filter && kind == event.kind;
  return changed;
}

}  // namespace

bool follows_changes(const JobConfig& job, const SinkConfig& sink) {
  return sink.latest && std::ranges::any_of(job.tables, &TableSpec::follows_rows);
}

std::optional<TableSpec> Rereader::table_to_read(const state::Run& run) {
  const Event& event = run.event;
  if (event.kind == EventKind::import || event.kind == EventKind::schedule) return std::nullopt;
  bool may_be_stale = event.may_be_stale || (follows_changes_ && run.saved);
  if (!may_be_stale && !read_at_.empty()) {
    const auto read = read_at_.find(hash_of_row(event));
    may_be_stale = read != read_at_.end() && event.time <= read->second + commit_delay;
    // The log has come to events that are younger than all that was read.
    if (event.time > last_read_at_ + commit_delay) read_at_.clear();
  }
  return may_be_stale ? find_table(job_.config->tables, event.origin->table) : std::nullopt;
}

std::optional<Outcome> Rereader::read(const TableSpec& table, state::Run& run) {
  using Held = state::RefillRow::Held;
  std::optional<Ahead> ahead = take_ahead(table, run);
  RowFinder::Found found = ahead ? std::move(ahead->found) : finder_.find(table, run.event);
  if (found.failure) return found.failure;
  if (follows_changes_ && (run.saved || run.event.may_be_stale))
    read_at_[hash_of_row(run.event)] = last_read_at_ = job_.clock().wall;

  state::Reread reread;
  if (follows_changes_ && sink_.takes_refills() && found.has_table) {
    reread.to_compare = found.is_wanted() ? state::RefillRow{Held::exactly, found.row->row}
                                          : state::RefillRow{Held::nothing, run.event.row};
  }
  reread.event = as_it_is_now(run.event, found);
  if (reread.event && found.is_wanted()) reread.event->exact = std::move(found.row->exact);
  if (reread.event && ahead && !ahead->related.empty()) {
    reread.event->related = std::move(ahead->related);
  } else if (reread.event && !job_.config->related.empty()) {
    if (auto outcome = read_related_of(*reread.event, *job_.config, *job_.database)) return outcome;
  }
  run.reread = std::make_shared<const state::Reread>(std::move(reread));
  if (run.reread->event) return std::nullopt;
  return found.is_wanted() ? Outcome::skipped("recheck: the row is there again") : found.skip(run.event);
}

std::optional<Rereader::Ahead> Rereader::take_ahead(const TableSpec& table, const state::Run& run) {
  if (!ahead_.contains(run.position) || since(read_ahead_at_) > ahead_lifetime) {
    ahead_.clear();
    const std::size_t most = sink_.sink->traits().events_per_try;
    std::vector<const state::Run*> runs;
    std::size_t bytes = 0;
    for (const state::Run& next : *ready_) {
      if (runs.size() == most || bytes > most_bytes_ahead || !follows_changes_) break;
      if (next.position < run.position) continue;
      if (!(next.saved || next.event.may_be_stale) || !next.event.fault.empty() ||
          *next.event.origin != *run.event.origin)
        break;
      runs.push_back(&next);
      bytes += next.event.row.size();
    }
    if (runs.size() > 1) read_ahead(table, runs);
  }
  auto taken = ahead_.extract(run.position);
  return taken ? std::move(taken.mapped()) : std::nullopt;
}

void Rereader::read_ahead(const TableSpec& table, std::span<const state::Run* const> runs) {
  std::vector<const Event*> events;
  for (const state::Run* run : runs) {
    ahead_[run->position].reset();
    events.push_back(&run->event);
  }
  try {
    std::map<std::int64_t, Event> current;
    finder_.forget_shapes();
    for (auto run = runs.begin();
         std::optional<RowFinder::Found> & found : finder_.find_each(table, events)) {
      const auto& [position, event] = std::tie((*run)->position, (*run)->event);
      ++run;
      if (!found) continue;
      if (found->is_wanted() && !job_.config->related.empty() && event.kind != EventKind::remove)
        current.emplace(position, with_row(event, event.kind, found->row->row, event.old_row));
      ahead_[position] = Ahead{std::move(*found)};
    }
    events.clear();
    for (const auto& [position, event] : current) events.push_back(&event);
    std::vector<RelatedRows> related;
    if (!events.empty())
      related = read_related(*DatabaseAccess::Loan(*job_.database, ""), *job_.config, events);
    for (auto each = current.begin(); RelatedRows & rows : related) {
      if (auto* json = std::get_if<std::string>(&rows)) ahead_[each->first]->related = std::move(*json);
      ++each;
    }
  } catch (const Error&) {
    // Each run now reads by itself what it lacks, and so finds out whether the fault is its own.
  }
  read_ahead_at_ = Stopwatch::now();
}

// The row may be small enough by now, or gone. A refill finds out, since it reads no more than a poll would.
Outcome Rereader::outcome_of_fault(state::Run& run) const {
  if (!follows_changes_ || !sink_.takes_refills() || !run.saved || run.error.empty())
    return Outcome::failed_for_good(run.event.fault);
  run.reread = std::make_shared<const state::Reread>(state::Reread{.to_compare = {{.row = run.event.row}}});
  return Outcome::skipped("its row is sent as it is now, by another event");
}

// Gives nothing if a later event does all that is left to do. That one knows only the version before it, so
// it cannot clear a place that the sink has made of this event's values, such as a cache key with an address
// in it.
std::optional<Event> Rereader::as_it_is_now(const Event& event, RowFinder::Found& found) const {
  if (event.kind == EventKind::remove) {
    if (!found.is_wanted()) return event;
    if (is_kept_in_one_place(event, event.row, found.row->row)) return std::nullopt;
    return with_row(event, EventKind::update, std::move(found.row->row), event.row);
  }
  if (found.is_wanted()) return with_row(event, event.kind, std::move(found.row->row), event.old_row);
  if (event.old_row.empty() || !found.has_table || !job_.config->events.contains(EventKind::remove) ||
      is_kept_in_one_place(event, event.old_row, event.row))
    return std::nullopt;
  return with_row(event, EventKind::remove, event.old_row);
}

// Whether the deletes of two versions of a row would go to the same address.
bool Rereader::is_kept_in_one_place(const Event& event, const std::string& row,
                                    const std::string& other_row) const try {
  const auto address_of = [&](const std::string& version) {
    const Event deletion = with_row(event, EventKind::remove, version);
    Scope scope(deletion, job_.config->name);
    Message message{&deletion};
    sink_.sink->render(scope, message);
    return message.fields;
  };
  return address_of(row) == address_of(other_row);
} catch (const Error&) {
  return true;  // Values that make no address have left nothing behind.
}

}  // namespace rowcall
