#include "agent/delivery/refiller.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "agent/pipeline/conditions.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "core/event/key_text.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using Held = state::RefillRow::Held;

constexpr Duration time_for_a_page{250};
constexpr Duration wait_for_room = std::chrono::seconds(1);

Duration pause_after(int tries, int most_doublings) {
  return Duration(250 << std::min(tries, most_doublings));
}

// Takes the first rows out of the refills, and leaves the others to be added again.
std::vector<state::RefillRow> take_rows(std::vector<state::Refill>& refills, std::size_t most,
                                        state::RefillEdit& edit) {
  std::vector<state::RefillRow> rows;
  for (state::Refill& refill : refills) std::ranges::move(refill.rows, std::back_inserter(rows));
  if (rows.size() <= most) return rows;
  edit.added.push_back({refills[0].table,
                        {std::move_iterator(rows.begin() + static_cast<std::ptrdiff_t>(most)),
                         std::move_iterator(rows.end())}});
  rows.resize(most);
  return rows;
}

// Adds to `held_rightly` the rows that need no change.
std::vector<Change> changes_for(std::vector<state::RefillRow> rows, const std::vector<Change>& found,
                                const std::vector<std::string>& key, const JobConfig& job,
                                std::vector<state::RefillRow>& held_rightly) {
  std::unordered_map<std::string, const Change*> by_key;
  for (const Change& change : found) by_key[key_in_text(change.row, key)] = &change;
  std::set<const Change*> matched;
  std::set<std::string> seen;
  std::vector<Change> changes;
  for (state::RefillRow& row : rows) {
    if (!seen.insert(static_cast<char>(row.held) + row.row).second) continue;
    std::optional<Change> current;
    if (const auto match = by_key.find(key_in_text(row.row, key)); match != by_key.end()) {
      current = *match->second;
      matched.insert(match->second);
    }
    if (auto change = change_to_refill(row, std::move(current), job)) {
      changes.push_back(std::move(*change));
    } else {
      held_rightly.push_back(std::move(row));
    }
  }
  // The key of such a row has another spelling now, as after a change of its type. The old one was deleted
  // above.
  for (const Change& change : found) {
    if (!matched.contains(&change)) changes.push_back(change);
  }
  return changes;
}

}  // namespace

std::optional<Change> change_to_refill(state::RefillRow held, std::optional<Change> current,
                                       const JobConfig& job) {
  if (!current) {
    if (held.held == Held::nothing || !job.events.contains(EventKind::remove)) return std::nullopt;
    return Change{EventKind::remove, std::move(held.row)};
  }
  if (held.held == Held::exactly && held.row == current->row) return std::nullopt;
  if (held.held == Held::exactly || held.held == Held::earlier) {
    current->kind = EventKind::update;
    current->old_row = std::move(held.row);
  }
  return current;
}

Refiller::Refiller(const Work& worker, const RunningJob& job, const SinkConfig& sink, state::SinkStore& store)
    : worker_(worker),
      job_(job),
      sink_(sink),
      store_(store),
      sink_id_(job.saved.sinks.at(sink.name).id),
      batches_per_page_(sink.gap ? 1 : sink.concurrency,
                        std::max<std::size_t>(ChosenRowsReader::most_rows / sink.batch, 1)) {}

bool Refiller::add_page() {
  const Moment now = job_.clock();
  if (failures_ > 0 && now.steady < wake_.after) return false;
  if (const auto page = std::exchange(last_page_, std::nullopt)) {
    // From a far server even one row is slow to read, and pages that small would spend all their time on it.
    const auto allowed = std::max<Stopwatch::duration>(time_for_a_page, 4 * page->time_to_read);
    batches_per_page_.fit_time(now.steady - page->logged,
                               [&](Stopwatch::duration /*quickest*/) { return allowed; });
  }
  state::DueRefills due = store_.due_refills(now.wall, batches_per_page_.get() * sink_.batch);
  wake_ = {.at = due.next_due};
  if (due.refills.empty()) return false;
  // The log keeps a page until all sinks are past it, and the other half of the room is for the polls.
  if (job_.store->room(job_.config->max_backlog / 2) != state::Room::enough) {
    wake_ = {now.steady + wait_for_room};
    return false;
  }

  const log::Subject subject{job_.config->name, sink_.name};
  const std::string table = due.refills[0].table;
  try {
    if (!take_page(std::move(due.refills))) {
      wake_ = {job_.clock().steady + pause_after(waits_for_poll_++, 4)};
      return false;
    }
  } catch (const state::Superseded&) {
    throw;
  } catch (const Error& error) {
    const bool is_of_pattern = reader_ && reader_->table().is_match;
    reader_.reset();
    // The next poll finds that it was renamed or dropped.
    if (is_of_pattern && dynamic_cast<const MissingTable*>(&error) != nullptr) {
      wake_ = {job_.clock().steady + pause_after(waits_for_poll_++, 4)};
      return false;
    }
    // A stop interrupts the read, which says nothing about the database.
    if (worker_.stopping()) return false;
    error_.failed(subject, fmt::format("cannot refill from {}: {}", table, error.what()), error.hint());
    wake_ = {job_.clock().steady + pause_after(failures_++, 7)};
    return false;
  }
  failures_ = waits_for_poll_ = 0;
  error_.ended(subject, "the refill goes on");
  return true;
}

// Null if the job no longer has the table.
ChosenRowsReader* Refiller::reader_for(const std::string& table) {
  if (reader_ && reader_->table().name.text() == table) return &*reader_;
  const std::optional<TableSpec> spec = find_table(job_.config->tables, table);
  const std::optional<std::int64_t> id = job_.store->table_id(table);
  return spec && id ? &reader_.emplace(*job_.config, *job_.store, *job_.database, *spec, *id) : nullptr;
}

// False if a poll has to come first.
bool Refiller::take_page(std::vector<state::Refill> refills) {
  const auto began = job_.clock().steady;
  const std::string table = refills[0].table;
  state::Append to_save{.refills = {sink_id_}};
  for (const state::Refill& refill : refills) to_save.refills.removed.push_back(refill.id);
  ChosenRowsReader* reader = reader_for(table);
  if (reader == nullptr) {
    job_.store->append(std::move(to_save));
    return true;
  }

  const std::size_t most = reader->fit(batches_per_page_.get() * sink_.batch);
  ChosenRows chosen;
  std::vector<Change> changes;
  {
    const DatabaseAccess::Loan connection(*job_.database, table);
    const TableShape shape = describe_table(*connection, reader->table());
    const std::vector<std::string> key = names_of(shape.key);
    if (refills[0].is_of_whole_table()) {
      RowChoice choice = choose_whole_table(refills[0], shape);
      choice.most = most;
      chosen = reader->read(*connection, choice);
      // It goes behind the others, so that a few rows do not wait for a whole table.
      if (chosen.next) to_save.refills.added.push_back({.table = table, .after = *chosen.next});
      changes = std::move(chosen.rows);
    } else {
      std::vector<state::RefillRow> rows = take_rows(refills, most, to_save.refills);
      for (state::RefillRow& row : rows) {
        if (const Naming* naming = shape.history->renaming_for(row.row)) naming->rename_in(row.row);
      }
      // The job's key has changed since, so these rows can be reached only by reading all.
      if (std::erase_if(rows, [&](const auto& row) { return !key_object(row.row, key); }) > 0)
        to_save.refills.added.push_back({table});
      RowChoice choice{.most = most};
      for (const state::RefillRow& row : rows) choice.keys.push_back(*key_object(row.row, key));
      if (!rows.empty()) chosen = reader->read(*connection, choice);
      std::vector<state::RefillRow> held_rightly;
      changes = changes_for(std::move(rows), chosen.rows, key, *job_.config, held_rightly);
      compare_again_after_debounce(std::move(held_rightly), origin_of(reader->table(), shape), chosen.batch,
                                   to_save.refills);
    }
  }

  if (chosen.awaits_poll) return false;

  std::vector<Event> events;
  for (Change& change : changes) {
    if (auto event = reader->event_of(std::move(change), EventSource::refill, {sink_.name}))
      events.push_back(std::move(*event));
  }
  put_off_behind_timers(events, to_save.refills);
  const bool is_full = !to_save.refills.added.empty() || events.size() >= most;
  const auto appended = reader->commit(std::move(chosen.batch), std::move(events), std::move(to_save),
                                       job_.related_adder(worker_));
  if (!appended) return true;
  job_.wake(*appended);
  if (const auto logged = job_.clock().steady; is_full) last_page_ = {logged, logged - began};
  return true;
}

// Without a copy, the job has never sent the rows from before its start, and has no changes of them to send.
RowChoice Refiller::choose_whole_table(const state::Refill& refill, const TableShape& shape) const {
  RowChoice choice{.after = refill.after};
  const TableSpec& table = reader_->table();
  if (table.keeps_copy || !shape.cursor || table.start.kind == Start::Kind::beginning) return choice;
  const auto progress = job_.store->open_table(job_.store->table_id(refill.table).value())->load().progress;
  if (const auto base = progress ? SourceStatus::of(*progress).base : std::nullopt)
    choice.condition = compare_sql(*shape.cursor, ">", *base);
  return choice;
}

// A change that is being debounced may yet be cancelled by the next, and no event would then replace the
// version that the sink has been sent in between.
void Refiller::compare_again_after_debounce(std::vector<state::RefillRow> rows, const Origin& origin,
                                            const Batch& found, state::RefillEdit& edit) const {
  const JobConfig& job = *job_.config;
  if (!job.debounce || rows.empty()) return;
  Event sample{.origin = std::make_shared<const Origin>(origin)};
  const auto group_of = [&](const std::string& row) {
    sample.entity = entity_for(job, origin, row);
    return state::group_of(sample);
  };
  std::set<std::string> groups;
  std::set<std::string> debounced;
  for (const state::RefillRow& row : rows) groups.insert(group_of(row.row));
  for (const Change& change : found.changes) debounced.insert(group_of(change.row));
  for (const state::Timer& timer :
       job_.store->timers_of(std::move(groups), {state::Destination::debouncing}).timers)
    debounced.insert(state::group_of(timer.event));
  std::erase_if(rows, [&](const state::RefillRow& row) { return !debounced.contains(group_of(row.row)); });
  if (rows.empty()) return;
  edit.added.push_back({.table = origin.table,
                        .rows = std::move(rows),
                        .due = job_.clock().wall + std::max<Duration>(*job.debounce, time_for_a_page)});
}

// An event in a timer has an older version of its row, and would undo the refill when it enters the log.
void Refiller::put_off_behind_timers(std::vector<Event>& events, state::RefillEdit& edit) const {
  const JobConfig& job = *job_.config;
  if (events.empty() || !(job.debounce || job.delay || job.due)) return;
  std::set<std::string> groups;
  for (const Event& event : events) groups.insert(state::group_of(event));
  std::map<std::string, Time> last_due;
  for (const state::Timer& timer :
       job_.store->timers_of(std::move(groups), {state::Destination::debouncing, state::Destination::planned})
           .timers) {
    Time& due = last_due[state::group_of(timer.event)];
    due = std::max({due, timer.event.due, job_.clock().wall});
  }
  std::map<Time, state::Refill> later;
  std::erase_if(events, [&](const Event& event) {
    const auto timer = last_due.find(state::group_of(event));
    if (timer == last_due.end()) return false;
    const Time due = std::chrono::ceil<std::chrono::seconds>(timer->second + Duration(1));
    const bool is_known = event.kind != EventKind::insert;
    later.try_emplace(due, state::Refill{.table = event.origin->table, .due = due})
        .first->second.rows.push_back(
            {is_known ? Held::earlier : Held::unknown, event.old_row.empty() ? event.row : event.old_row});
    return true;
  });
  for (auto& [due, refill] : later) edit.added.push_back(std::move(refill));
}

}  // namespace rowcall
