#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/pg/identifier.hpp"
#include "core/pg/table_pattern.hpp"
#include "core/time.hpp"
#include "cursor/catalog/column_history.hpp"

namespace rowcall {

// Where a job begins to fire. The rows before this are old rows.
struct Start {
  enum class Kind { now, beginning, value };

  Kind kind = Kind::now;
  std::string value;  // Exclusive.

  static Start parse(const std::string& text) {
    if (text == "now") return {Kind::now};
    if (text == "beginning") return {Kind::beginning};
    return {Kind::value, text};
  }
};

// A name that a job or one of its sinks may mean a column by.
struct NamedColumn {
  std::string name;
  std::string place;      // For people, as in "when at rowcall.toml:12".
  bool is_needed = true;  // Otherwise the job can do without a column that no table has ever had.
};

// A partition of a job's table, or one that has been detached.
struct SweptPartition {
  std::int64_t oid = 0;
  std::int64_t swept_below = 0;  // The job has seen what the transactions below this id wrote in it.

  bool operator==(const SweptPartition&) const = default;
};

// What the state knows of one of a job's tables, for those who read it outside its polls.
struct TableMemory {
  ColumnHistory columns;
  // The job has read from a server that had come this far in its transaction ids, and in its log.
  std::int64_t xmax = 0;
  std::optional<std::int64_t> wal;
  std::string captured_as;    // The job had this name when its triggers were made, if it has any.
  Naming unfollowed_renames;  // They hold the job up, and are not in `columns` yet.
  std::vector<SweptPartition> partitions;
};

// The same of all of a job's tables together.
struct JobMemory {
  Naming former;
  std::set<std::string> columns;                    // A table has each, or has been read without it.
  std::map<std::int64_t, std::int64_t> partitions;  // Each one's `swept_below`, by its oid.
};

// What the state knows of a job's tables besides the one at hand.
struct OtherTables {
  bool has_patterns = false;
  // Gives the columns of the first table of this name in any schema.
  std::function<ColumnHistory(const std::string& name)> namesake;
  // This reads the progress of every table, so a pattern's tables share one answer until forget().
  std::function<std::shared_ptr<const JobMemory>()> all;
  std::function<void()> forget;
};

// Unless `sweep` is set, a table that may have changed waits no longer than this for a sweep.
constexpr Duration longest_wait_for_sweep = std::chrono::minutes(5);

// What a job asks of one table, or of each table that a pattern matches.
struct TableSpec {
  pg::QualifiedName name;
  std::optional<pg::Identifier> cursor;
  std::vector<pg::Identifier> key;      // Empty: the primary key.
  std::vector<pg::Identifier> columns;  // Empty: all.
  std::string where;                    // Empty: every row.
  Start start;
  Duration lookback = std::chrono::seconds(5);
  std::string timezone;  // Empty: the server's.
  bool allow_row_security = false;
  bool rechecks = false;
  // How many of the newest rows a job with a cursor and no copy remembers one by one, and compares in every
  // sweep. It has no sweeps if this is empty.
  std::optional<std::int64_t> sweep_rows = 1'000'000;
  bool folds_older_rows = true;  // Otherwise no sweep looks among the others.
  bool keeps_copy = false;       // The job wants updates or deletes.
  std::vector<std::string> excluded_columns;
  bool fires_inserts = true;
  bool fires_updates = false;
  bool fires_deletes = false;
  bool lists_quiet_changes = false;  // See Batch.
  std::vector<NamedColumn> named_columns;
  std::function<TableMemory(const std::string& table)> recall;  // It takes a text(). Both may be empty.
  std::shared_ptr<const OtherTables> others;

  // With a pattern, this is no table and `name` must not be read from. See present_tables().
  std::optional<pg::TablePattern> pattern;
  std::int64_t listed_oid = 0;  // A match has had this when it was found.
  bool is_match = false;        // A pattern has found this table.
  bool came_later = false;      // The pattern had been listed without it.
  std::size_t entry = 0;        // The place of its name or pattern in the job's `table`.

  std::vector<pg::TablePattern> excluded_tables;  // The pattern does not stand for these.
  bool reads_exact_values = false;                // The job has a mirror. See Change::exact.
  std::string job;                                // Its name.
  bool captures = false;  // A trigger logs the changes, so there is no copy and no sweep.

  std::string text() const { return pattern ? pattern->text() : name.text(); }
  // A row may have several events.
  bool follows_rows() const { return keeps_copy || (captures && (fires_updates || fires_deletes)); }
  // Gives what a pattern asks of one of its tables.
  TableSpec for_match(pg::QualifiedName table) const;
  bool excludes(std::string_view column) const;
};

// Reads an entry of `exclude_tables`, which is a name or a pattern. Throws Error.
pg::TablePattern parse_exclusion(std::string_view text);
// One without a schema holds in every schema.
bool is_excluded_by(std::span<const pg::TablePattern> exclusions, const pg::QualifiedName& table);

bool has_patterns(std::span<const TableSpec> entries);

// Gives what a job's entries ask of the table with this text(), whether or not there is such a table.
// A name goes before a pattern.
std::optional<TableSpec> find_table(std::span<const TableSpec> entries, std::string_view name);

}  // namespace rowcall
