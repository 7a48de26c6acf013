#include "agent/delivery/rereader.hpp"

#include <algorithm>

#include "agent/pipeline/related.hpp"
#include "agent/state/codecs/run_view.hpp"
#include "core/event/key_text.hpp"

namespace rowcall {
namespace {

// An event's time is that of its commit, which comes a little after its row was read.
constexpr Duration commit_delay = std::chrono::seconds(2);

// Rows are read ahead for one try, and a run that is left out of that may wait for long.
constexpr Duration ahead_lifetime = std::chrono::seconds(1);
constexpr std::size_t most_bytes_ahead = std::size_t{4} << 20;

constexpr Duration name_lifetime = std::chrono::milliseconds(200);

std::size_t hash_of_row(const std::string& table, const Event& event) {
  return std::hash<std::string>()(table + state::key_of(event));
}

bool has_met_an_outage(const state::Run& run) {
  return !run.attempts.empty() && run.attempts.back().outcome == state::Attempt::Outcome::unreachable;
}

// The refill waits for as long as the table is not among the job's.
Outcome skip_for_a_refill(state::Run& run, Reason why) {
  run.reread = std::make_shared<const state::Reread>(state::Reread{.to_compare = {{.row = run.event.row}}});
  return Outcome::skipped(std::move(why));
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

const Rereader::Table& Rereader::table_of(const Event& event) {
  const std::string& name = event.origin->table;
  if (const auto known = tables_.find(name);
      known != tables_.end() && since(known->second.asked) < name_lifetime)
    return known->second;
  const std::optional<state::SavedTable> saved = job_.store->table_named(name);
  Table table{saved ? saved->name : name, {}, false, Stopwatch::now()};
  table.spec = find_table(job_.config->tables, table.name);
  table.has_left = saved && (!table.spec || saved->removed);
  if (table.has_left) table.spec.reset();
  return tables_[name] = std::move(table);
}

bool Rereader::may_be_stale(const state::Run& run) {
  const Event& event = run.event;
  if (event.kind == EventKind::import || event.kind == EventKind::schedule) return false;
  if (event.may_be_stale || (follows_changes_ && run.saved)) return true;
  const bool is_of_a_row = !event.origin->key.empty() && event.source != EventSource::manual &&
                           event.source != EventSource::webhook;
  if (sink_.latest && run.saved && is_of_a_row) return true;
  if (read_at_.empty()) return false;
  const auto read = read_at_.find(hash_of_row(table_of(event).name, event));
  const bool was_found_before = read != read_at_.end() && event.time <= read->second + commit_delay;
  // The log has come to events that are younger than all that was read.
  if (event.time > last_read_at_ + commit_delay) read_at_.clear();
  return was_found_before && (follows_changes_ || is_of_a_row);
}

std::optional<Outcome> Rereader::read(state::Run& run) {
  using Held = state::RefillRow::Held;
  if (!may_be_stale(run)) return std::nullopt;
  const Table table = table_of(run.event);
  if (!table.spec && !table.has_left) return std::nullopt;
  // Nobody is going to make its target.
  if (table.has_left && sink_.is_mirror() && has_met_an_outage(run))
    return skip_for_a_refill(run, table.name + " is no longer among the job's tables");

  const bool is_of_inserts = !follows_changes_ && !run.event.may_be_stale;
  std::optional<Ahead> ahead = table.spec ? take_ahead(*table.spec, run) : std::nullopt;
  RowFinder::Found found{.has_table = false};
  if (table.spec) found = ahead ? std::move(ahead->found) : finder_.find(*table.spec, run.event);
  // No poll may have seen the rename yet.
  if (const TableShape* shape = table.spec ? finder_.last_shape_of(run.event) : nullptr;
      shape != nullptr && shape->history->renaming_for(run.event.row) != nullptr) {
    follow_renames(run.event, *shape->history);
    found = finder_.find(*table.spec, run.event);
  }
  if (found.failure && (!is_of_inserts || found.failure->pauses_sink())) return found.failure;
  if (is_of_inserts && !found.is_wanted()) return std::nullopt;
  if (sink_.latest && (run.saved || run.event.may_be_stale))
    read_at_[hash_of_row(table.name, run.event)] = last_read_at_ = job_.clock().wall;

  state::Reread reread;
  // Without `latest`, this is a replay that could not go through the copy.
  const bool follows_rows = sink_.latest ? follows_changes_ : table.spec && table.spec->follows_rows();
  if (follows_rows && !sink_.reads_answer) {
    ++job_.refill_news;
    // A table that seems gone may only have another name, which the next poll finds.
    reread.to_compare =
        found.is_wanted() ? state::RefillRow{Held::exactly, found.row->row}
                          : state::RefillRow{found.has_table ? Held::nothing : Held::unknown, run.event.row};
  }
  reread.event = as_it_is_now(run.event, found);
  if (reread.event && found.is_wanted()) reread.event->exact = std::move(found.row->exact);
  if (reread.event) {
    // The receiver may know the table and its key only as they are now.
    const TableShape* shape = table.spec ? finder_.last_shape_of(run.event) : nullptr;
    const Origin& old = *run.event.origin;
    const bool has_key = shape != nullptr && key_object(reread.event->row, names_of(shape->key));
    Origin origin{table.name, has_key ? names_of(shape->key) : old.key, old.cursor};
    if (origin != old) reread.event->origin = std::make_shared<const Origin>(std::move(origin));
  }
  if (reread.event && ahead && !ahead->related.empty()) {
    reread.event->related = std::move(ahead->related);
  } else if (reread.event && !job_.config->related.empty()) {
    if (auto outcome = read_related_of(*reread.event, *job_.config, *job_.database)) return outcome;
  }
  if (is_of_inserts && !(reread.event && replaces_insert(table, run.event, *reread.event)))
    return std::nullopt;
  run.reread = std::make_shared<const state::Reread>(std::move(reread));
  if (run.reread->event) return std::nullopt;
  return found.is_wanted() ? Outcome::skipped("recheck: the row is there again") : found.skip(run.event);
}

// An edit of `table` may have put quite another one in its place. The job then stops, and its progress stays
// that of the old table.
bool Rereader::is_the_jobs_own(const Table& table, const Event& event) const {
  const TableShape* shape = finder_.last_shape_of(event);
  const auto id = job_.store->table_id(table.name);
  const auto progress = id ? job_.store->open_table(*id)->load().progress : std::nullopt;
  if (shape == nullptr || !progress) return false;
  return SourceStatus::of(*progress).table == shape->full_name ||
         memory_in(*progress).columns.last_seen.numbering == shape->history->last_seen.numbering;
}

// Whether a job of inserts loses nothing by sending the row as it is now.
bool Rereader::replaces_insert(const Table& table, const Event& event, const Event& current) const try {
  if (table.name != event.origin->table && !is_the_jobs_own(table, event)) return false;
  Scope scope(current, job_.config->name);
  return (!job_.config->when || job_.config->when->holds(scope)) && (!sink_.when || sink_.when->holds(scope));
} catch (const Error&) {
  return false;
}

std::optional<Rereader::Ahead> Rereader::take_ahead(const TableSpec& table, const state::Run& run) {
  if (!ahead_.contains(run.position) || since(read_ahead_at_) > ahead_lifetime) {
    ahead_.clear();
    const std::size_t most = sink_.sink->traits().events_per_try;
    std::vector<const state::Run*> runs;
    std::size_t bytes = 0;
    for (const state::Run& next : *ready_) {
      if (runs.size() == most || bytes > most_bytes_ahead) break;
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
  return skip_for_a_refill(run, "its row is sent as it is now, by another event");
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
