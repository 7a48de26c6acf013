#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/event/json.hpp"
#include "core/pg/connection.hpp"
#include "cursor/catalog/table_shape.hpp"

// What `check`, `init` and `test` ask of the catalog, beyond the shape that polling needs. All throw
// pg::Failure. Names that are given as text are quoted where SQL needs it, for statements that a person will
// run.
namespace rowcall::catalog {

struct Server {
  std::string version;
  std::string database;
  std::string role;
  bool is_superuser = false;
  bool is_standby = false;
};
Server server(pg::Connection& connection);

struct Relation {
  pg::QualifiedName name;
  std::string sql_schema;
  std::string sql_name;  // With the schema.
  bool owned_by_role = false;
  bool has_row_security = false;
  bool has_foreign_part = false;  // It, or one of its partitions, is a foreign table.
  bool is_replication_target = false;
  std::int64_t bytes = 0;
  std::int64_t analyzed_rows = 0;  // As of the last ANALYZE or VACUUM.
  // If the role may read only some columns: those. Someone has then hidden the others on purpose.
  std::vector<pg::Identifier> granted_columns;
};
// Nothing if there is no such table or view. Needs no right on it or on its schema.
std::optional<Relation> relation(pg::Connection& connection, const pg::QualifiedName& name);

struct Sequence {
  std::string sql_name;
  std::int64_t increment = 1;
  std::int64_t cache = 1;
  bool cycles = false;
  std::string sql_literal;                 // Its name as a string, for setval().
  std::optional<std::int64_t> last_value;  // Nothing if this role may not read it, or none was drawn yet.
};
Sequence sequence(pg::Connection& connection, std::int64_t oid);

// These two go by a sample of the rows, and find nothing if the server refuses it or takes too long.
// Whether the column is NULL in any of the rows that seem to be the newest.
bool is_null_in_new_rows(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                         const Column& column);
// The highest values of an integer or numeric column, from the top down.
std::vector<std::string> highest_numbers(pg::Connection& connection, const TableSpec& spec,
                                         const Column& column);

// The column's value that is so many rows below `value`, if there are as many.
std::optional<std::string> value_below(pg::Connection& connection, const TableSpec& spec,
                                       const Column& column, const std::string& value, std::int64_t rows);

// Whether rows can be read in this order without sorting the table.
bool has_index_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                  const std::vector<Column>& columns);

// The columns of each unique index that covers all rows and has no expression, the narrowest first.
std::vector<std::vector<pg::Identifier>> unique_indexes(pg::Connection& connection, const TableShape& shape);

// Whether a write to the target, or with none to any table, can change the rows of a table or view. It is
// given a connection to the writer's database, which may be another.
bool can_be_changed_from(pg::Connection& writer, const TableShape& shape,
                         const std::optional<pg::QualifiedName>& target);

// "a, b"
std::string sql_names(pg::Connection& connection, const std::vector<pg::Identifier>& names);

struct Volume {
  std::int64_t rows = 0;
  std::int64_t watched_rows = 0;  // Those that pass `where`.
  std::int64_t row_bytes = 0;     // Averages, as JSON.
  std::int64_t key_bytes = 0;
};
// Exact for a small table, and otherwise from a sample and the planner's estimates.
Volume volume(pg::Connection& connection, const TableSpec& spec, const TableShape& shape);

// Runs "SELECT columns FROM table WHERE condition" for no rows, to learn whether the server accepts it.
void try_select(pg::Connection& connection, const TableSpec& spec, const std::vector<Column>& columns,
                const pg::Sql& condition);

// Whether a row, given as JSON, passes the table's `where`. Columns that it lacks are NULL.
bool passes_where(pg::Connection& connection, const TableSpec& spec, const Json& row);

}  // namespace rowcall::catalog
