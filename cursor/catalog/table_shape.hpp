#pragma once

#include "core/event/event.hpp"
#include "core/pg/connection.hpp"
#include "cursor/catalog/table_spec.hpp"

namespace rowcall {

// The kinds of column that can be a cursor. A uuid counts as text.
enum class CursorKind { integer, numeric, text, timestamptz, timestamp, date };

constexpr bool is_clock(CursorKind kind) {
  return kind == CursorKind::timestamptz || kind == CursorKind::timestamp || kind == CursorKind::date;
}

struct Column {
  pg::Identifier name;
  pg::QualifiedName type;  // The base type, for a domain.
  std::optional<pg::QualifiedName> collation;
  std::optional<CursorKind> kind;
  bool nullable = true;
  int type_modifier = -1;
  // The schema of the operators by which ORDER BY sorts the type. This is empty if they cannot be named:
  // the role may not use their schema or the type's, or they are not called `<`, `=` and so on.
  std::optional<pg::Identifier> operator_schema = pg::Identifier::from_catalog("pg_catalog");

  std::int64_t number = 0;
  bool has_default = false;
  bool may_hold_money = false;  // It is a money, an array or a composite value.
  bool is_enum = false;
  std::string definition;  // Of the enums and composite types in it, if there are any. See respelling.hpp.

  bool has_built_in_operators() const { return operator_schema && operator_schema->name() == "pg_catalog"; }
  bool has_type(std::string_view built_in) const {
    return type.name.name() == built_in && type.schema && type.schema->name() == "pg_catalog";
  }
};

// A statement locks every partition that the planner cannot rule out, and each of their indexes. All sessions
// of a server keep their locks in one table of a fixed size, and whoever finds it full gets an error.
struct LockCost {
  std::int64_t tables = 1;       // The table, its partitions or children, and those behind a view.
  std::int64_t locks = 1;        // This counts their indexes too.
  std::int64_t per_session = 1;  // The server's max_locks_per_transaction.
  std::int64_t capacity = 1;     // The server promises room for this many in all.

  bool is_high() const { return locks > per_session; }
  // All polls whose cost is high may hold this many together.
  std::int64_t allowance() const { return capacity / 8; }
};

// A table as the catalog describes it now, fitted to what a job asks of it.
struct TableShape {
  std::int64_t oid = 0;
  char relkind = 'r';
  std::string database_setting;  // The database's name in the configuration.
  std::string database;
  std::int64_t database_oid = 0;
  std::string full_name;        // With its schema.
  std::string catalog_version;  // Changes whenever this description may have.
  std::string columns_version;  // Changes whenever the columns, or the text of their values, may have.
  std::int64_t files = 0;       // Changes when the table or one of its partitions is rewritten.
  std::int64_t estimated_rows = 0;
  std::string lc_monetary;
  std::shared_ptr<const ColumnHistory> history;  // It reaches up to this description.
  std::vector<std::string> excluded;             // The job's exclude_columns, and their later names.
  std::vector<Column> all_columns;
  std::vector<Column> columns;  // Those that are read, in the table's order.
  std::vector<Column> key;      // Empty if there is none.
  std::optional<Column> cursor;
  // A view has no xmin, a grant on single columns leaves it out, and compressed storage may refuse it.
  bool has_xmin = false;
  bool has_children = false;
  bool is_unlogged = false;
  bool has_unlogged_part = false;  // It or a partition is unlogged.
  bool has_remote_rows = false;    // A partition or child is a foreign table, or Citus distributes the table.
  bool has_unchecked_text = false;  // The database's encoding is SQL_ASCII, so text may hold any bytes.
  bool key_is_unique = false;       // An index guarantees it.
  bool cursor_is_unique = false;
  bool lacks_cursor_index = false;       // This is never set for a view or for remote rows.
  std::optional<std::int64_t> sequence;  // The oid of the sequence that feeds the cursor, or else the key.
  std::string sequence_start = "1";
  std::string timezone;  // The job's, else the server's.
  LockCost lock_cost;

  bool is_table() const { return relkind == 'r' || relkind == 'p'; }
  // Views and remote rows may change without a local transaction.
  bool is_stored() const { return is_table() && !has_remote_rows; }
  bool has_definitions() const;  // A column has a `definition`.
  bool has_integer_key() const { return key.size() == 1 && key[0].kind == CursorKind::integer; }
};

// Returns null if no column has that name.
const Column* find_column(const std::vector<Column>& columns, std::string_view name);
std::vector<std::string> names_of(const std::vector<Column>& columns);
// Gives the cursor, if there is one, and then the key's other columns.
std::vector<Column> cursor_then_key(const TableShape& shape);
// Gives a text that changes when the column's values may sort, or appear in JSON, in another way. State files
// hold these texts.
std::string type_of(const Column& column);
std::vector<std::string> types_of(const std::vector<Column>& columns);

// The job names a column that has been renamed or dropped, or has yet to come. Its rows wait meanwhile.
class MissingColumn : public Error {
 public:
  using Error::Error;

  Naming former;  // The names that the table's columns have lost.
};

class MissingTable : public Error {
 public:
  using Error::Error;

  bool may_be_hidden = false;  // A schema that the role may not use has a table of that name.
};

// This alone decides which columns are read. Throws MissingTable, MissingColumn, or Error with a hint if the
// cursor's type cannot serve, the key is excluded, policies filter this role, or a job that keeps a copy or
// rechecks has no key. Without a `history`, it goes by the one that the job has saved.
TableShape describe_table(pg::Connection& connection, const TableSpec& spec,
                          const ColumnHistory* history = nullptr);

Origin origin_of(const TableSpec& spec, const TableShape& shape);

// Gives the numbering of each table's columns, which no other table shares. It is empty for a table without a
// `listed_oid`.
std::vector<std::string> numberings_of(pg::Connection& connection, std::span<const TableSpec> tables);

// Gives an expression for the current `columns_version` of the table with this oid. See below for `known`.
pg::Sql columns_version_sql(const pg::Sql& oid, const TableShape* known = nullptr);

// Gives an expression for the current `catalog_version` of the table with this oid. One that goes by a
// `known` shape is quicker to plan, and only tells whether that shape's version still holds.
pg::Sql catalog_version_sql(const pg::Sql& oid, const TableShape* known = nullptr);

// Gives the server's time zone, whatever this role has set for itself, as a zone's name or a POSIX rule.
std::string server_timezone(pg::Connection& connection);

}  // namespace rowcall
