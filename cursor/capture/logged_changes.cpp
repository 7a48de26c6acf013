#include "cursor/capture/logged_changes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "core/event/json_text.hpp"
#include "core/event/key_text.hpp"
#include "cursor/capture/dropped_table.hpp"
#include "cursor/capture/logged_columns.hpp"
#include "cursor/capture/logged_condition.hpp"
#include "cursor/lookup/rows.hpp"
#include "cursor/read/raw_text.hpp"
#include "cursor/sql/exact_values.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall::capture {
namespace {

using pg::Sql;

// From "2026-10-02 10:14:38.25+00" to the form of format_time().
std::string time_as_in_events(std::string_view text) {
  constexpr std::size_t seconds = 19;
  std::string time(text.substr(0, text.rfind('+')));
  if (time.size() == seconds) time += '.';
  time.resize(seconds + 4, '0');
  time[10] = 'T';
  return time + 'Z';
}

// Gives Change::plain_key.
std::string plain_key_of(const TableShape& shape, const std::string& key) {
  if (shape.key.size() != 1 || key == "null") return {};
  if (!key.starts_with('"')) return shape.has_integer_key() ? key : "";
  return key.find('\\') == std::string::npos ? key.substr(1, key.size() - 2) : "";
}

}  // namespace

LoggedChanges::LoggedChanges(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                             CursorStore& store, const Look& seen, LaterWrites later_writes)
    : connection_(connection),
      spec_(spec),
      shape_(shape),
      store_(store),
      later_writes_(std::move(later_writes)),
      key_(names_of(shape.key)),
      has_renames_(!std::ranges::all_of(shape.history->former.now, &std::string::empty)),
      doubtful_columns_(names_of(shape.columns)) {
  std::erase_if(doubtful_columns_, [&](const std::string& name) {
    return std::ranges::count(seen.columns, name) > 0 && std::ranges::count(seen.late_columns, name) == 0;
  });
}

std::string LoggedChanges::as_named_now(std::string_view logged) const {
  std::string row = on_one_line(std::string(logged));
  if (!has_renames_ || row.empty()) return row;
  const ColumnHistory& history = *shape_.history;
  if (const Naming* naming = naming_of(row, history.namings)) {
    if (naming->then != naming->now) naming->rename_in(row);
    return row;
  }
  // No poll has seen the table with just these columns, so only a name that is no longer in use can be told.
  Naming unused;
  for (const std::string& name : history.former.then) {
    if (!history.is_gone(name)) continue;
    unused.then.push_back(name);
    unused.now.push_back(history.former.name_now(name));
  }
  unused.rename_in(row);
  return row;
}

// A partition may have its columns in another order, and a child may have more. A column that has been
// dropped since was part of the row, and stays.
void LoggedChanges::keep_read_columns(std::string& row) const {
  if (row.empty() || (!shape_.has_children && spec_.columns.empty() && shape_.excluded.empty())) return;
  const bool has_heirs = shape_.has_children && shape_.relkind != 'p';
  std::vector<std::pair<std::ptrdiff_t, std::string_view>> kept;
  std::string buffer;
  std::string_view rest = std::string_view(row).substr(1);
  while (rest.starts_with('"')) {
    // A json value keeps the space around it.
    const std::string_view from_member = rest;
    const JsonMember parts = take_json_member(rest);
    const std::string_view member = from_member.substr(0, from_member.size() - rest.size() - 1);
    const std::string_view name = parts.name_text(buffer);
    const std::ptrdiff_t next = kept.empty() ? 0 : kept.back().first + 1;
    if (next < std::ssize(shape_.columns) && shape_.columns[next].name.name() == name) {
      kept.emplace_back(next, member);
    } else if (const Column* column = find_column(shape_.columns, name)) {
      kept.emplace_back(column - shape_.columns.data(), member);
    } else if (spec_.columns.empty() && std::ranges::count(shape_.excluded, name) == 0 &&
               (!has_heirs || shape_.history->is_gone(std::string(name)))) {
      kept.emplace_back(next - 1, member);
    }
  }
  std::ranges::stable_sort(kept, {}, [](const auto& each) { return each.first; });
  std::string read = "{";
  for (const auto& [place, member] : kept) read.append(read.size() == 1 ? "" : ",").append(member);
  row = read + '}';
}

std::vector<LoggedChanges::Step> LoggedChanges::steps_of(std::span<const Entry> entries) {
  std::vector<Step> steps;
  steps.reserve(entries.size());
  for (const Entry& entry : entries) {
    if (entry.kind == 'T' || entry.kind == 'F') continue;
    Step& step = steps.emplace_back(Step{&entry, as_named_now(entry.old_row), as_named_now(entry.new_row)});
    const char kind = static_cast<char>(std::toupper(entry.kind));
    step.before_passes = kind != 'I';
    step.after_passes = kind != 'D';
    std::string problem;
    if (kind != entry.kind) {
      problem = "more than 64 MiB of JSON, or a value of which the server cannot make any";
    } else if (is_too_deep(step.before) || is_too_deep(step.after)) {
      problem = fmt::format("JSON that is nested more than {} deep", Json::max_depth);
    } else if (!is_utf8(step.before) || !is_utf8(step.after)) {
      problem = "text that is not UTF-8";
    } else {
      note_unlogged_columns(step);
      continue;
    }
    const auto key_of = [&](const std::string& row) {
      return as_utf8(key_object(row.empty() ? "{}" : row, key_).value_or("{}"), "?");
    };
    if (step.before_passes) step.before = key_of(step.before);
    if (step.after_passes) step.after = key_of(step.after);
    step.fault = fmt::format("the row {} of {} has {}", step.after_passes ? step.after : step.before,
                             spec_.name.text(), problem);
  }
  if (!spec_.where.empty() && !steps.empty()) apply_where(steps);
  return steps;
}

void LoggedChanges::note_unlogged_columns(const Step& step) {
  if (step.after.empty() || !(step.before.empty() ? spec_.fires_inserts : spec_.fires_updates)) return;
  for (const std::string& name : doubtful_columns_) {
    if (gap_.empty() && key_in_text(step.after, {name}).empty())
      gap_ = fmt::format("a row was written while the trigger did not log the column \"{}\"", name);
  }
}

// A row that cannot be tested may be one that the sinks must not see. One with a fault reaches no sink.
void LoggedChanges::apply_where(std::vector<Step>& steps) {
  std::deque<std::string> texts;
  std::vector<LoggedRow> rows;
  for (const Step& step : steps) {
    const auto add = [&](std::string_view row, std::string_view logged) {
      const bool has_texts = !logged.empty() && step.fault.empty();
      rows.push_back({row, has_texts ? std::string_view(texts.emplace_back(as_named_now(logged))) : ""});
    };
    if (step.before_passes) add(step.before, step.entry->old_texts);
    if (step.after_passes) add(step.after, step.entry->new_texts);
  }
  const std::vector<Verdict> verdicts =
      test_where(connection_, spec_, shape_, columns_of_where(spec_, shape_), rows);
  for (auto next = verdicts.begin(); Step & step : steps) {
    const auto passes = [&](const std::string& row) -> std::optional<bool> {
      const Verdict verdict = *next++;
      if (verdict == Verdict::holds || verdict == Verdict::fails) return verdict == Verdict::holds;
      if (!step.fault.empty()) return true;
      if (gap_.empty()) {
        gap_ =
            fmt::format("`where` {} the logged row {}",
                        verdict == Verdict::raises ? "raised an error for" : "needs a value that is not in",
                        key_object(row, key_).value_or("{}"));
      }
      return std::nullopt;
    };
    if (step.before_passes) step.before_passes = passes(step.before).value_or(false);
    if (!step.after_passes) continue;
    const std::optional<bool> after = passes(step.after);
    step.after_passes = after.value_or(false);
    // Nor is it known to have left.
    if (!after) step.before_passes = false;
  }
}

const std::string& LoggedChanges::transaction_of(const Entry& entry) {
  const Entry* last = std::exchange(last_entry_, &entry);
  if (last != nullptr && last->xid == entry.xid && last->actor == entry.actor && last->writer == entry.writer)
    return last_transaction_;
  last_transaction_ =
      fmt::format(R"({{"id":{},"time":"{}","user":)", entry.xid, time_as_in_events(entry.began));
  append_json_string(last_transaction_, entry.writer);
  last_transaction_ += R"(,"actor":)";
  // The end of a SET LOCAL leaves an empty text behind.
  if (entry.actor.empty()) last_transaction_ += "null";
  if (!entry.actor.empty()) append_json_string(last_transaction_, entry.actor);
  return last_transaction_ += '}';
}

// Each of these deletes is followed by the row that has its key now, unless a later entry
// will fire that. `deletes` has their places among the changes, and the positions of their entries.
void LoggedChanges::restore_left_rows(std::map<std::size_t, std::int64_t> deletes,
                                      std::vector<Change>& changes) {
  std::vector<std::string> keys;
  for (const auto& [place, position] : deletes) {
    if (auto key = key_object(changes[place].row, key_)) keys.push_back(std::move(*key));
  }
  if (keys.empty() || is_dropped(shape_)) return;
  std::unordered_map<std::string, std::string> present;
  try {
    for (const FoundRow& found : find_rows(connection_, spec_, shape_, shape_.key, keys))
      present[key_in_text(found.row, key_)] = found.row;
  } catch (const pg::Failure& failure) {
    if (!may_blame_row(failure)) throw;
    if (gap_.empty()) gap_ = "a row that has taken the key of a deleted one could not be read";
  }
  std::erase_if(deletes, [&](const auto& each) {
    return !present.contains(key_in_text(changes[each.first].row, key_));
  });
  if (deletes.empty()) return;
  std::vector<std::int64_t> positions;
  positions.reserve(deletes.size());
  for (const auto& [place, position] : deletes) positions.push_back(position);
  const std::set<std::int64_t> written_later = later_writes_(positions);

  std::vector<Change> all;
  for (std::size_t place = 0; place < changes.size(); ++place) {
    all.push_back(std::move(changes[place]));
    if (!deletes.contains(place) || written_later.contains(deletes.at(place))) continue;
    const Change& gone = all.back();
    all.push_back({.row = present.at(key_in_text(gone.row, key_)),
                   .plain_key = gone.plain_key,
                   .xmin = gone.xmin,
                   .transaction = gone.transaction});
  }
  changes = std::move(all);
}

std::vector<Change> LoggedChanges::changes_of(std::vector<Step> steps) {
  std::vector<Change> changes;
  changes.reserve(steps.size());
  last_entry_ = nullptr;
  std::map<std::size_t, std::int64_t> doubtful_deletes;
  for (Step& step : steps) {
    const Entry& entry = *step.entry;
    keep_read_columns(step.before);
    keep_read_columns(step.after);
    const std::string old_key = step.before.empty() ? "" : key_in_text(step.before, key_);
    const std::string new_key = step.after.empty() ? "" : key_in_text(step.after, key_);
    const bool keeps_key = !step.before.empty() && !step.after.empty() && old_key == new_key;
    const auto add = [&](EventKind kind, std::string row, const std::string& key) -> Change& {
      return changes.emplace_back(Change{.kind = kind,
                                         .row = std::move(row),
                                         .plain_key = plain_key_of(shape_, key),
                                         .by_filter = keeps_key && kind != EventKind::update,
                                         .fault = step.fault,
                                         .xmin = static_cast<std::uint32_t>(entry.xid),
                                         .transaction = transaction_of(entry)});
    };
    if (step.before_is_new && step.before_passes)
      changes.push_back({.row = step.before,
                         .plain_key = plain_key_of(shape_, old_key),
                         .was_there_at_start = true,
                         .fault = step.fault});
    if (keeps_key && step.before_passes && step.after_passes) {
      add(EventKind::update, std::move(step.after), new_key).old_row = std::move(step.before);
      continue;
    }
    if (step.before_passes) {
      add(EventKind::remove, std::move(step.before), old_key);
      if (entry.may_leave_row && !keeps_key) doubtful_deletes[changes.size() - 1] = entry.position;
    }
    if (step.after_passes) add(EventKind::insert, std::move(step.after), new_key);
  }
  restore_left_rows(std::move(doubtful_deletes), changes);
  if (spec_.reads_exact_values && !key_.empty() && may_lose_values(shape_)) add_exact_values(changes);
  return changes;
}

// The log has only the JSON, so a mirror's exact values come from the table. A row that has changed there has
// a later entry.
void LoggedChanges::add_exact_values(std::vector<Change>& changes) const {
  std::vector<std::string> keys;
  for (const Change& change : changes) {
    auto key = change.kind == EventKind::remove ? std::nullopt : key_object(change.row, key_);
    if (key && change.fault.empty()) keys.push_back(std::move(*key));
  }
  if (keys.empty() || is_dropped(shape_)) return;
  std::unordered_map<std::string, std::string> exact;
  for (FoundRow& found : find_rows(connection_, spec_, shape_, shape_.key, keys)) {
    if (!found.exact.empty()) exact[std::move(found.row)] = std::move(found.exact);
  }
  for (Change& change : changes) {
    if (const auto found = exact.find(change.row); found != exact.end()) change.exact = found->second;
  }
}

std::vector<Change> LoggedChanges::of(std::span<const Entry> entries) {
  return changes_of(steps_of(entries));
}

std::string LoggedChanges::stored_key(std::string_view row) const {
  return Position{{key_in_text(row, key_)}}.encode();
}

std::vector<Change> LoggedChanges::of(std::span<const Entry> entries, const Position& read_upto,
                                      CursorEdit& edit) {
  std::vector<Step> steps = steps_of(entries);
  std::vector<LoggedRow> rows;
  for (const Step& step : steps) {
    if (!step.before.empty()) rows.push_back({step.before});
    if (!step.after.empty()) rows.push_back({step.after});
  }
  const std::vector<Verdict> is_beyond =
      read_upto.values.empty() || rows.empty()
          ? std::vector(rows.size(), Verdict::holds)
          : test_rows(connection_, spec_, any_of_sql(compare_row_sql(shape_.key, ">", read_upto.values)),
                      shape_.key, rows);
  std::vector<std::string> keys(rows.size());
  std::ranges::transform(rows, keys.begin(), [&](const LoggedRow& row) { return stored_key(row.json); });
  const auto saved = store_.copied_rows(keys, SIZE_MAX);
  std::set<std::string_view> added;
  std::size_t place = 0;
  const auto is_first_change = [&] {
    const std::size_t at = place++;
    if (is_beyond[at] == Verdict::fails || saved[at] || !added.insert(keys[at]).second) return false;
    edit.put_rows.push_back({.key = keys[at]});
    return true;
  };
  for (Step& step : steps) {
    if (!step.before.empty()) step.before_is_new = is_first_change();
    if (!step.after.empty()) is_first_change();
  }
  return changes_of(std::move(steps));
}

void LoggedChanges::drop_changed(std::vector<Change>& rows) {
  std::vector<std::string> keys(rows.size());
  std::ranges::transform(rows, keys.begin(), [&](const Change& row) { return stored_key(row.row); });
  const auto saved = store_.copied_rows(keys, SIZE_MAX);
  std::vector<Change> unchanged;
  for (std::size_t at = 0; at < rows.size(); ++at) {
    if (!saved[at]) unchanged.push_back(std::move(rows[at]));
  }
  rows = std::move(unchanged);
}

}  // namespace rowcall::capture
