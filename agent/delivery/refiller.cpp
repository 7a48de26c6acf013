#include "agent/delivery/refiller.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "agent/config/steps.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "core/event/key_text.hpp"
#include "cursor/lookup/rows.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using Held = state::RefillRow::Held;

constexpr Duration time_for_a_page{250};
constexpr Duration first_wait_for_steps{10};
constexpr Duration wait_for_room = std::chrono::seconds(1);

Duration pause_after(int tries, int most_doublings) {
  return Duration(250 << std::min(tries, most_doublings));
}

// Takes the first rows out of the refills. The others keep their turn.
std::vector<state::RefillRow> take_rows(std::vector<state::Refill> refills, std::size_t most,
                                        state::RefillEdit& edit) {
  std::vector<state::RefillRow> rows;
  for (auto refill = refills.begin(); refill != refills.end() && rows.size() < most; ++refill) {
    const auto end = refill->rows.begin() +
                     std::min(std::ssize(refill->rows), static_cast<std::ptrdiff_t>(most - rows.size()));
    std::move(refill->rows.begin(), end, std::back_inserter(rows));
    refill->rows.erase(refill->rows.begin(), end);
    edit.taken.push_back(std::move(*refill));
  }
  return rows;
}

// What a replay sends of a row that cannot be looked up.
Change change_without_lookup(state::RefillRow row) {
  if (row.held == Held::exactly) return {.row = std::move(row.row)};
  return {.row = std::move(row.row),
          .fault = "the job's key has changed since the row was queued; replay it again"};
}

// Adds to `held_rightly` the rows that need no change.
std::vector<Change> changes_for(std::vector<state::RefillRow> rows, const std::vector<Change>& found,
                                const std::vector<std::string>& key, const JobConfig& job,
                                std::vector<state::RefillRow>& held_rightly) {
  std::unordered_map<std::string, const Change*> by_key;
  for (const Change& change : found) by_key[key_in_text(change.row, key)] = &change;
  std::set<const Change*> matched;
  std::vector<Change> changes;
  for (state::RefillRow& row : rows) {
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

// The deletes of rows that lack a column of the present key, by the key that they had. One that stands for
// those which that key cannot name has a fault.
std::vector<Change> deletes_by_former_key(pg::Connection& connection, const TableSpec& table,
                                          const TableShape& shape, const std::vector<std::string>& key,
                                          std::vector<std::string> rows) {
  std::vector<std::string> objects;
  for (const std::string& row : rows) {
    if (auto object = key_object(row, key)) objects.push_back(std::move(*object));
  }
  const auto found =
      objects.size() == rows.size() ? find_rows_by(connection, table, shape, key, objects) : std::nullopt;
  std::unordered_map<std::string, int> counts;
  if (found) {
    for (const FoundRow& each : *found) ++counts[key_in_text(each.row, key)];
  }
  // A key that comes back in another spelling would make its row seem gone.
  std::set<std::string> asked;
  for (const std::string& object : objects) asked.insert(key_in_text(object, key));
  const bool can_tell =
      found && std::ranges::all_of(counts, [&](auto& each) { return asked.contains(each.first); });
  std::vector<Change> changes;
  std::string unnamed;
  for (std::string& row : rows) {
    const int count = counts[key_in_text(row, key)];
    if (!can_tell || count > 1) {
      unnamed = std::move(row);
    } else if (count == 0) {
      changes.push_back({EventKind::remove, std::move(row)});
    }
  }
  if (unnamed.empty()) return changes;
  changes.push_back({EventKind::remove, std::move(unnamed)});
  changes.back().fault =
      "the job's former key no longer tells which rows were deleted; run `rowcall verify --repair`, and "
      "discard this run";
  return changes;
}

}  // namespace

std::optional<Change> change_to_refill(state::RefillRow held, std::optional<Change> current,
                                       const JobConfig& job) {
  if (!current) {
    if (held.held == Held::nothing || !job.events.contains(EventKind::remove)) return std::nullopt;
    return Change{EventKind::remove, std::move(held.row)};
  }
  if (held.held == Held::if_gone || (held.held == Held::exactly && held.row == current->row))
    return std::nullopt;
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
  const int news = job_.refill_news;
  if (!sink_.latest && news_when_empty_ == news) return false;
  if (waits_for_steps_ > 0 && awaits_later_steps()) return false;
  if (const auto page = std::exchange(last_page_, std::nullopt)) {
    // From a far server even one row is slow to read, and pages that small would spend all their time on it.
    const auto allowed = std::max<Stopwatch::duration>(time_for_a_page, 4 * page->time_to_read);
    batches_per_page_.fit_time(now.steady - page->logged,
                               [&](Stopwatch::duration /*quickest*/) { return allowed; });
  }
  state::DueRefills due = store_.due_refills(now.wall, batches_per_page_.get() * sink_.batch);
  wake_ = {.at = due.next_due};
  if (!due.has_any) {
    news_when_empty_ = news;
    reader_.reset();
  } else {
    // A poll may have to build the copy, or list the table.
    job_.is_poll_awaited = true;
  }
  if (due.refills.empty()) return false;
  // The log keeps a page until all sinks are past it, and the other half of the room is for the polls.
  if (job_.store->room(job_.config->max_backlog / 2) != state::Room::enough) {
    wake_ = {now.steady + wait_for_room};
    return false;
  }

  const log::Subject subject{job_.config->name, sink_.name};
  const std::string table = due.refills[0].table;
  const bool is_replay = due.refills[0].is_replay;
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
    error_.failed(subject,
                  fmt::format("cannot {} {}: {}", is_replay ? "replay" : "refill from", table, error.what()),
                  error.hint());
    wake_ = {job_.clock().steady + pause_after(failures_++, 7)};
    return false;
  }
  failures_ = waits_for_poll_ = 0;
  steps_must_reach_.reset();
  waits_for_steps_ = is_replay ? 1 : 0;
  error_.ended(subject, is_replay ? "the replay goes on" : "the refill goes on");
  return true;
}

// A later step that is slower would get ever more of a replay ahead of its live events.
bool Refiller::awaits_later_steps() {
  for (const std::string& step : with_later_steps(*job_.config, sink_.name)) {
    if (step == sink_.name) continue;
    if (!steps_must_reach_) steps_must_reach_ = store_.place().position;
    if (job_.store->open_sink(job_.saved.sinks.at(step).id)->place().position >= *steps_must_reach_) continue;
    wake_ = {job_.clock().steady + std::min(waits_for_steps_++ * first_wait_for_steps, wait_for_room)};
    return true;
  }
  waits_for_steps_ = 0;
  return false;
}

// Null if the job no longer has the table.
ChosenRowsReader* Refiller::reader_for(const std::string& table) {
  if (reader_ && reader_->table().name.text() == table) return reader_.get();
  const std::optional<TableSpec> spec = find_table(job_.config->tables, table);
  const std::optional<std::int64_t> id = job_.store->table_id(table);
  reader_ = spec && id
                ? std::make_unique<ChosenRowsReader>(*job_.config, *job_.store, *job_.database, *spec, *id)
                : nullptr;
  return reader_.get();
}

// False if a poll has to come first.
bool Refiller::take_page(std::vector<state::Refill> refills) {
  const auto began = job_.clock().steady;
  const std::string table = refills[0].table;
  state::Append to_save{.refills = {sink_id_}};
  const bool is_replay = refills[0].is_replay;
  ChosenRowsReader* reader = reader_for(table);
  if (reader == nullptr) {
    take_rows(std::move(refills), PTRDIFF_MAX, to_save.refills);
    job_.store->append(std::move(to_save));
    return true;
  }

  const std::size_t most = reader->fit(batches_per_page_.get() * sink_.batch);
  Page page = refills[0].is_of_whole_table() ? read_whole_table(std::move(refills[0]), most, to_save.refills)
                                             : read_rows(std::move(refills), most, to_save.refills);
  if (page.chosen.awaits_poll) return false;

  const std::vector<std::string> sinks =
      is_replay ? with_later_steps(*job_.config, sink_.name) : std::vector{sink_.name};
  std::vector<Event> events;
  for (Change& change : page.changes) {
    if (auto event =
            reader->event_of(std::move(change), is_replay ? EventSource::replay : EventSource::refill, sinks))
      events.push_back(std::move(*event));
  }
  if (!is_replay) put_off_behind_timers(events, to_save.refills);
  // These go first, since a row that is gone may hold a unique value that another needs.
  std::vector<Event> deletes;
  for (Change& change : page.former_deletes) {
    auto event = change.fault.empty() || sink_.is_mirror()
                     ? reader->event_of(std::move(change), EventSource::refill, sinks)
                     : std::nullopt;
    if (!event) continue;
    event->origin =
        std::make_shared<const Origin>(Origin{event->origin->table, page.former_key, event->origin->cursor});
    event->entity = entity_for(*job_.config, *event->origin, event->row);
    deletes.push_back(std::move(*event));
  }
  events.insert(events.begin(), deletes.begin(), deletes.end());
  const auto appended = reader->commit(std::move(page.chosen.batch), std::move(events), std::move(to_save),
                                       job_.related_adder(worker_));
  if (!appended) return true;
  job_.wake(*appended);
  if (const auto logged = job_.clock().steady; page.is_full) last_page_ = {logged, logged - began};
  return true;
}

Refiller::Page Refiller::read_whole_table(state::Refill refill, std::size_t most, state::RefillEdit& edit) {
  const DatabaseAccess::Loan connection(*job_.database, refill.table);
  RowChoice choice = choose_whole_table(refill, describe_table(*connection, reader_->table()));
  choice.most = most;
  Page page{reader_->read(*connection, choice)};
  page.changes = std::move(page.chosen.rows);
  page.is_full = page.chosen.next.has_value();
  // It goes behind the others, so that a few rows do not wait for a whole table.
  if (page.is_full) edit.added.push_back({.table = refill.table, .after = *page.chosen.next});
  edit.taken.push_back(std::move(refill));
  return page;
}

Refiller::Page Refiller::read_rows(std::vector<state::Refill> refills, std::size_t most,
                                   state::RefillEdit& edit) {
  const std::string table = refills[0].table;
  const bool is_replay = refills[0].is_replay;
  const DatabaseAccess::Loan connection(*job_.database, table);
  const TableShape shape = describe_table(*connection, reader_->table());
  const std::vector<std::string> key = names_of(shape.key);
  Page page;
  std::vector<state::RefillRow> rows;
  RowChoice choice{.most = most};
  const Json former_key = refills[0].after.empty() ? Json(Json::Array()) : Json::parse(refills[0].after);
  for (const Json& column : former_key.items()) page.former_key.push_back(column.text());
  std::vector<std::string> keyless;
  std::vector<state::RefillRow> taken = take_rows(std::move(refills), most, edit);
  page.is_full = taken.size() == most;
  bool has_lost_keys = false;
  std::set<std::string> seen;
  for (state::RefillRow& row : taken) {
    if (!is_replay && !seen.insert(static_cast<char>(row.held) + row.row).second) continue;
    if (const Naming* naming = shape.history->renaming_for(row.row)) naming->rename_in(row.row);
    if (auto object = is_replay && row.held == Held::exactly ? std::nullopt : key_object(row.row, key)) {
      choice.keys.push_back(std::move(*object));
      rows.push_back(std::move(row));
    } else if (is_replay) {
      page.changes.push_back(change_without_lookup(std::move(row)));
    } else {
      has_lost_keys |= row.held != Held::if_gone;
      if (row.held != Held::nothing && !page.former_key.empty()) keyless.push_back(std::move(row.row));
    }
  }
  if (!keyless.empty() && job_.config->events.contains(EventKind::remove))
    page.former_deletes =
        deletes_by_former_key(*connection, reader_->table(), shape, page.former_key, std::move(keyless));
  // The job's key has changed since, so those rows can be reached only by reading all.
  if (has_lost_keys) edit.added.push_back({table});
  // The reader has to know the table in any case.
  if (rows.empty()) choice.condition = pg::Sql("false");
  page.chosen = reader_->read(*connection, choice);
  std::vector<state::RefillRow> held_rightly;
  std::ranges::move(changes_for(std::move(rows), page.chosen.rows, key, *job_.config, held_rightly),
                    std::back_inserter(page.changes));
  if (!is_replay)
    compare_again_after_debounce(std::move(held_rightly), origin_of(reader_->table(), shape),
                                 page.chosen.batch, edit);
  return page;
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
