#include <algorithm>

#include <set>

#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/cursor_store.hpp"
#include "agent/state/sql/progress_text.hpp"
#include "agent/state/sql/table_names.hpp"

// The tables that a job's patterns have found.
namespace rowcall::state {
namespace {

struct KnownTable {
  MatchedTable table;
  bool removed = false;
};

std::map<std::string, KnownTable> read_known_tables(Engine& state, std::int64_t job) {
  std::map<std::string, KnownTable> known;
  for (auto rows = state.query("SELECT name, id, came_later, removed_at FROM tables WHERE job = ?", job);
       rows.next();) {
    known[rows.text(0)] = {{rows.integer(1), rows.integer(2) != 0}, !rows.is_null(3)};
  }
  return known;
}

// An edit of the job may give a table another spelling, as from "orders" to "public.orders". Without a schema
// the name may yet mean another table, which the poller then notices.
void follow_new_spelling(Engine& state, std::span<const TableSpec> entries, const pg::QualifiedName& name,
                         std::map<std::string, KnownTable>& known) {
  const std::string bare = pg::QualifiedName{std::nullopt, name.name}.text();
  const auto earlier = std::ranges::find_if(known, [&](const auto& entry) {
    if (!(name.schema ? entry.first == bare : entry.first.ends_with('.' + bare)) ||
        find_table(entries, entry.first))
      return false;
    const auto progress = SqlCursorStore(state, entry.second.table.id).load().progress;
    return progress && (!name.schema ||
                        SourceStatus::of(*progress).table == name.schema->name() + '.' + name.name.name());
  });
  if (earlier == known.end()) return;
  rename_table(state, earlier->second.table.id, name.text());
  known[name.text()] = {earlier->second.table};
  known.erase(earlier);
}

// Beside its patterns, a listing keeps what it has excluded, each behind a minus. No pattern begins with one.
std::set<std::string> texts_of_listing(std::span<const TableSpec> entries) {
  std::set<std::string> texts;
  for (const TableSpec& entry : entries) {
    if (!entry.pattern) continue;
    texts.insert(entry.text());
    for (const pg::TablePattern& exclusion : entry.excluded_tables) texts.insert('-' + exclusion.text());
  }
  return texts;
}

// Gives the names of the job's tables by the numbering of their columns.
std::map<std::string, std::string> read_numberings(Engine& state, std::int64_t job) {
  std::map<std::string, std::string> names;
  for (auto rows = state.query(
           "SELECT name, " PROGRESS_COLUMNS " FROM tables t WHERE job = ? AND progress IS NOT NULL", job);
       rows.next();) {
    try {
      names[memory_in(progress_in(rows, 1)).columns.last_seen.numbering] = rows.text(0);
    } catch (const Damaged&) {
      continue;  // That table's own poll reports it.
    }
  }
  names.erase("");
  return names;
}

// A table that the job has known under another name keeps its progress, unless a new table has taken that
// name, as in a swap: then its rows are the other's old ones.
void follow_renamed_table(Engine& state, std::span<const TableSpec> present, const TableSpec& table,
                          const std::string& former, std::map<std::string, KnownTable>& known) {
  const auto has_former_name = [&](const TableSpec& each) { return each.name.text() == former; };
  if (std::ranges::any_of(present, has_former_name) || !known.contains(former)) return;
  const MatchedTable moved = known.extract(former).mapped().table;
  rename_table(state, moved.id, table.name.text());
  known[table.name.text()] = {moved};
}

}  // namespace

std::vector<pg::TablePattern> read_listed_patterns(Engine& state, std::int64_t job) {
  std::vector<pg::TablePattern> patterns;
  for (auto rows = state.query("SELECT pattern FROM listed_patterns WHERE job = ?", job); rows.next();) {
    if (rows.view(0).starts_with('-')) continue;
    auto pattern = pg::TablePattern::try_parse(rows.view(0));
    if (!pattern) throw state.damaged("a pattern of tables cannot be read");
    patterns.push_back(std::move(*pattern));
  }
  return patterns;
}

std::vector<pg::TablePattern> JobStore::listed_patterns() {
  return read_listed_patterns(state_, job_);
}

std::optional<std::int64_t> JobStore::table_id(const std::string& name) {
  return state_.integer("SELECT id FROM tables WHERE job = ? AND name = ?", job_, name);
}

SavedListing JobStore::save_listing(std::span<const TableSpec> entries, std::span<const TableSpec> present,
                                    std::span<const std::string> numberings) {
  Transaction transaction(state_, Scope::of_job(job_));
  require_ownership();
  const std::vector<pg::TablePattern> earlier = read_listed_patterns(state_, job_);
  std::set<std::string> earlier_texts;
  std::vector<pg::TablePattern> earlier_exclusions;
  for (auto rows = state_.query("SELECT pattern FROM listed_patterns WHERE job = ?", job_); rows.next();) {
    earlier_texts.insert(rows.text(0));
    if (rows.view(0).starts_with('-')) earlier_exclusions.push_back(parse_exclusion(rows.view(0).substr(1)));
  }
  std::map<std::string, KnownTable> known = read_known_tables(state_, job_);
  std::optional<std::map<std::string, std::string>> former_names;
  SavedListing listing;
  bool has_changed = false;
  for (const TableSpec& table : present) {
    const std::string name = table.name.text();
    if (!known.contains(name)) follow_new_spelling(state_, entries, table.name, known);
    const std::size_t place = &table - present.data();
    bool is_renamed = false;
    if (!known.contains(name) && !earlier.empty() && place < numberings.size()) {
      if (!former_names) former_names = read_numberings(state_, job_);
      is_renamed = former_names->contains(numberings[place]);
      if (is_renamed)
        follow_renamed_table(state_, present, table, former_names->at(numberings[place]), known);
    }
    has_changed |= is_renamed;
    const auto saved = known.extract(name);
    if (saved && !saved.mapped().removed) {
      listing.tables.push_back(saved.mapped().table);
      continue;
    }
    const bool came_later = !is_renamed && !is_excluded_by(earlier_exclusions, table.name) &&
                            std::ranges::any_of(earlier, [&](const pg::TablePattern& pattern) {
                              return pattern.matches(table.name);
                            });
    has_changed = true;
    const auto id = state_.integer(
        "INSERT INTO tables (job, name, came_later) VALUES (?1, ?2, ?3) "
        "ON CONFLICT (job, name) DO UPDATE SET removed_at = NULL, came_later = ?3 RETURNING id",
        job_, name, came_later);
    listing.tables.push_back({id.value(), came_later});
  }
  for (const auto& [name, saved] : known) {
    if (saved.removed || !find_table(entries, name)) continue;
    has_changed = true;
    state_.execute("UPDATE tables SET removed_at = ? WHERE id = ?", now(), saved.table.id);
    listing.gone.push_back(name);
  }

  if (const std::set<std::string> texts = texts_of_listing(entries); texts != earlier_texts) {
    has_changed = true;
    state_.execute("DELETE FROM listed_patterns WHERE job = ?", job_);
    for (const std::string& text : texts)
      state_.execute("INSERT INTO listed_patterns VALUES (?, ?)", job_, text);
  }
  // If a power cut took the first listing, the tables that come after it would have their rows skipped.
  transaction.commit(has_changed);
  return listing;
}

}  // namespace rowcall::state
