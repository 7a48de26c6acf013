#include "agent/state/sql/timers.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "agent/state/codecs/log_chunk.hpp"
#include "agent/state/sql/many_items.hpp"

namespace rowcall::state {
namespace {

// A Timer's id is its row's times this. One of a page adds its place there, from 1.
constexpr std::int64_t ids_per_row = 1024;
constexpr std::ptrdiff_t least_in_a_page = 100;
constexpr std::size_t longest_paged_group = 255;

using TimerEntries = std::span<const Append::Entry* const>;

// As bytes, these sort the entities of a table as numbers, and those of one length as texts. It is empty for
// a group that no page holds.
std::string page_order(std::string_view group) {
  return group.empty() || group.size() > longest_paged_group
             ? ""
             : static_cast<char>(group.size()) + std::string(group);
}

// The groups of a lookup, as the bounds of pages are.
class OrderedGroups {
 public:
  explicit OrderedGroups(const std::set<std::string>& groups) {
    for (const std::string& group : groups) {
      if (std::string order = page_order(group); !order.empty()) sorted_.push_back(std::move(order));
    }
    if (!std::ranges::is_sorted(sorted_)) std::ranges::sort(sorted_);
  }

  bool any_between(std::string_view first, std::string_view last) const {
    const auto found = std::lower_bound(sorted_.begin(), sorted_.end(), first);
    return found != sorted_.end() && *found <= last;
  }
  // Gives the pages that may hold any of them.
  std::vector<std::int64_t> pages(Engine& state, std::int64_t job) const {
    std::vector<std::int64_t> ids;
    if (sorted_.empty()) return ids;
    for (auto page = state.query("SELECT id, first_group, last_group FROM timers {INDEXED BY timer_pages|} "
                                 "WHERE job = ? AND last_group >= ? AND first_group <= ?",
                                 job, Blob{sorted_.front()}, Blob{sorted_.back()});
         page.next();) {
      if (any_between(page.view(1), page.view(2))) ids.push_back(page.integer(0));
    }
    return ids;
  }

 private:
  std::vector<std::string> sorted_;
};

void add_timer_rows(Engine& state, std::int64_t job, TimerEntries entries) {
  static const ManyItems insert("INSERT INTO timers (job, kind, entity, due, event) VALUES ",
                                "(?1, ?, ?, ?, ?)");
  constexpr std::size_t width = 4;
  // Only so many are in memory twice.
  constexpr std::size_t at_once = 100;
  std::deque<std::string> texts;
  std::vector<Bound> values;
  for (const Append::Entry* const& entry : entries) {
    const Event& event = entry->event;
    std::optional<Blob> group;
    if (entry->destination != Destination::held && !event.entity.empty())
      group = Blob{texts.emplace_back(group_of(event))};
    values.insert(values.end(), {Bound(entry->destination), Bound(group), Bound(event.due),
                                 Bound(Blob{texts.emplace_back(encode(event))})});
    if (values.size() < width * at_once && &entry != &entries.back()) continue;
    for (const auto& [sql, bound] : insert.statements({Bound(job)}, values, width)) state.run(sql, bound);
    values.clear();
    texts.clear();
  }
}

// How many of the first entries could share pages. Other kinds of timer may wait for months, and so keep a
// row each.
std::ptrdiff_t rising_debounces(TimerEntries entries) {
  std::string last;
  return std::ranges::find_if_not(
             entries,
             [&](const Append::Entry* entry) {
               if (entry->destination != Destination::debouncing || entry->event.due != entries[0]->event.due)
                 return false;
               std::string order = page_order(group_of(entry->event));
               last.swap(order);
               return last > order;
             }) -
         entries.begin();
}

std::string page_order_of(const Append::Entry* entry) {
  return page_order(group_of(entry->event));
}

bool overlaps_a_page(Engine& state, std::int64_t job, TimerEntries entries) {
  const std::string first = page_order_of(entries.front());
  auto next = state.query(
      "SELECT first_group FROM timers {INDEXED BY timer_pages|} WHERE job = ? AND last_group >= ? ORDER BY "
      "last_group LIMIT 1",
      job, Blob{first});
  return next.next() && next.view(0) <= page_order_of(entries.back());
}

void add_timer_pages(Engine& state, std::int64_t job, TimerEntries entries) {
  ChunkWriter writer;
  for (const Append::Entry* entry : entries) writer.add(entry->event, std::nullopt);
  for (const LogChunk& chunk : writer.finish()) {
    const TimerEntries own = entries.first(chunk.count);
    entries = entries.subspan(chunk.count);
    if (chunk.count == 1) {
      add_timer_rows(state, job, own);
      continue;
    }
    state.execute(
        "INSERT INTO timers (job, kind, due, event, count, first_group, last_group) VALUES (?, ?, ?, ?, ?, "
        "?, ?)",
        job, Destination::debouncing, chunk.first_due, Blob{chunk.saved({})}, chunk.count,
        Blob{page_order_of(own.front())}, Blob{page_order_of(own.back())});
  }
}

bool has_new_timers(Engine& state, std::int64_t job, const GroupTimers& seen) {
  for (auto rows = state.query(
           "SELECT entity, first_group, last_group FROM timers {NOT INDEXED|} WHERE id > ? AND job = ?",
           seen.last_id, job);
       rows.next();) {
    if (rows.is_null(1) ? seen.groups.contains(rows.text(0))
                        : OrderedGroups(seen.groups).any_between(rows.view(1), rows.view(2)))
      return true;
  }
  return false;
}

// False if the page is gone.
bool remove_from_page(Engine& state, std::int64_t job, std::int64_t page, const LogPositions& ids) {
  std::vector<Append::Entry> others;
  bool is_there = false;
  for (auto row = state.query("DELETE FROM timers WHERE id = ? RETURNING " TIMER_COLUMNS, page);
       row.next();) {
    is_there = true;
    if (row.integer(4) == ids.size()) continue;
    for (Timer& timer : timers_in(row)) {
      if (!ids.contains(timer.id)) others.push_back({std::move(timer.event), timer.kind});
    }
  }
  std::vector<const Append::Entry*> addresses(others.size());
  std::ranges::transform(others, addresses.begin(), [](const Append::Entry& entry) { return &entry; });
  add_timer_rows(state, job, addresses);
  return is_there;
}

}  // namespace

// The column has the last word on when a timer is due, since shorten_waits() changes only that.
std::vector<Timer> timers_in(const Query& row) {
  std::vector<Timer> timers(row.integer(4));
  ChunkReader chunk(row.text(1));
  const Time due = row.time(2);
  const auto kind = static_cast<Destination>(row.integer(3));
  for (std::int64_t id = row.integer(0) * ids_per_row; Timer & timer : timers) {
    timer.id = timers.size() == 1 ? id : ++id;
    timer.kind = kind;
    chunk.events().read_into(timer.event);
    timer.event.due = due;
  }
  return timers;
}

void add_timers(Engine& state, std::int64_t job, TimerEntries entries) {
  std::size_t single = 0;  // So many of the first get a row each.
  while (single < entries.size()) {
    const TimerEntries alike =
        entries.subspan(single, std::max<std::ptrdiff_t>(rising_debounces(entries.subspan(single)), 1));
    if (std::ssize(alike) < least_in_a_page || overlaps_a_page(state, job, alike)) {
      single += alike.size();
      continue;
    }
    add_timer_rows(state, job, entries.first(single));
    add_timer_pages(state, job, alike);
    entries = entries.subspan(std::exchange(single, 0) + alike.size());
  }
  add_timer_rows(state, job, entries);
}

bool remove_timers(Engine& state, std::int64_t job, const Append& to_save) {
  if (!to_save.based_on.groups.empty() && has_new_timers(state, job, to_save.based_on)) return false;
  LogPositions rows;
  std::map<std::int64_t, LogPositions> pages;
  for (const std::int64_t id : to_save.removed_timers)
    id % ids_per_row == 0 ? rows.add(id / ids_per_row) : pages[id / ids_per_row].add(id);
  bool has_all = true;
  state.query_each(
      rows.ranges(),
      [&](const auto& ids) {
        return state.query("DELETE FROM timers WHERE id >= ? AND id < ?", ids.first, ids.second);
      },
      [&](const auto& ids, Query& deletion) { has_all &= deletion.finish() == ids.second - ids.first; });
  for (const auto& [page, ids] : pages) has_all = has_all && remove_from_page(state, job, page, ids);
  if (has_all && to_save.drops_held)
    state.execute("DELETE FROM timers WHERE job = ? AND kind = ?", job, Destination::held);
  return has_all;
}

GroupTimers JobStore::timers_of(std::set<std::string> groups, const std::vector<Destination>& kinds) {
  static const ManyItems select(
      "SELECT " TIMER_COLUMNS " FROM (VALUES ", "(?1, ?2, ?)",
      ") asked CROSS JOIN {timers INDEXED BY timers_of_entity|LATERAL (SELECT * FROM timers} "
      "WHERE job = column1 AND kind = column2 AND hashed(entity) = hashed(column3){| OFFSET 0) found}");
  const Transaction snapshot(state_, Transaction::Mode::read);
  // In PostgreSQL, only the ids of one job are committed in their order.
  GroupTimers found{
      std::move(groups), {}, state_.integer("SELECT max(id) FROM timers{| WHERE job = ?}", job_).value_or(0)};
  const auto take = [&](const auto&, Query& rows) {
    while (rows.next()) {
      for (Timer& timer : timers_in(rows)) {
        if (found.groups.contains(group_of(timer.event))) found.timers.push_back(std::move(timer));
      }
    }
  };
  std::vector<Bound> entities;
  entities.reserve(found.groups.size());
  for (const std::string& group : found.groups) entities.emplace_back(Blob{group});
  for (const Destination kind : kinds) {
    state_.query_each(
        select.statements({Bound(job_), Bound(kind)}, entities, 1),
        [&](const auto& each) { return state_.start(each.sql, each.values, Engine::Fetch::at_once); }, take);
    if (kind != Destination::debouncing) continue;
    for (const std::int64_t page : OrderedGroups(found.groups).pages(state_, job_)) {
      Query row = state_.query("SELECT " TIMER_COLUMNS " FROM timers WHERE id = ?", page);
      take(page, row);
    }
  }
  std::ranges::sort(found.timers, {}, &Timer::id);
  return found;
}

std::vector<Timer> JobStore::timers_due(Destination kind, Time time) {
  constexpr std::size_t most_timers = 1000;
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  const Transaction snapshot(state_, Transaction::Mode::read);
  auto rows = state_.scan("SELECT " TIMER_COLUMNS
                          " FROM timers WHERE job = ? AND kind = ? AND due <= ? ORDER BY due, id LIMIT 1000",
                          job_, kind, time);
  std::vector<Timer> timers;
  for (std::size_t bytes = 0; timers.size() < most_timers && bytes < most_bytes && rows.next();) {
    std::vector<Timer> more = timers_in(rows);
    for (const Timer& timer : more)
      bytes += timer.event.row.size() + timer.event.old_row.size() + timer.event.exact.size();
    timers.insert(timers.end(), std::move_iterator(more.begin()), std::move_iterator(more.end()));
  }
  return timers;
}

std::optional<Time> JobStore::next_timer() {
  auto row = state_.query(
      "SELECT min((SELECT min(due) FROM timers WHERE job = ? AND kind = column1)) FROM (VALUES (?), (?)) "
      "kinds",
      job_, Destination::debouncing, Destination::planned);
  return row.next() ? row.maybe_time(0) : std::nullopt;
}

}  // namespace rowcall::state
