#include "cursor/catalog/table_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/pg/name_hints.hpp"
#include "core/text.hpp"
#include "cursor/catalog/follow_columns.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Param;
using pg::Sql;

// A role's own setting would hide the server's, which is then best read from the zone of its log. To
// reset the setting gives what pg_settings would, which lists every other one first.
constexpr pg::Literal server_timezone_sql = R"(coalesce(
  (SELECT substr(setting, 10) FROM pg_catalog.pg_db_role_setting s, unnest(s.setconfig) setting
   WHERE s.setrole = 0 AND setting ILIKE 'timezone=%'
     AND s.setdatabase = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())),
  (SELECT current_setting('log_timezone') FROM pg_catalog.pg_db_role_setting s, unnest(s.setconfig) setting
   WHERE s.setrole = (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user)
     AND setting ILIKE 'timezone=%' LIMIT 1),
  pg_catalog.set_config('TimeZone', NULL, true)))";

// A type with no btree class of its own, such as varchar, an array or an enum, sorts by a built-in one. From
// PostgreSQL 18 on, a NOT NULL may leave out the older rows, or those of the table's children.
constexpr pg::Literal columns_sql = R"(
SELECT a.attname, bn.nspname, b.typname, b.typcategory, cn.nspname, co.collname,
  a.attnotnull AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_constraint n WHERE n.conrelid = a.attrelid AND n.contype = 'n'
      AND n.conkey[1] = a.attnum AND (NOT n.convalidated OR n.connoinherit)),
  a.atttypmod,
  CASE WHEN NOT pg_catalog.has_schema_privilege(bn.oid, 'USAGE') THEN NULL
       WHEN operators.found > 0 THEN operators.schema
       WHEN bn.nspname = 'pg_catalog' OR b.typtype <> 'b' OR b.typcategory = 'A' THEN 'pg_catalog' END,
  a.attnum, a.atthasdef
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_type b ON b.oid = (
  WITH RECURSIVE chain(oid, depth) AS (SELECT a.atttypid, 0 UNION ALL
    SELECT t.typbasetype, depth + 1 FROM chain JOIN pg_catalog.pg_type t USING (oid) WHERE t.typtype = 'd')
  SELECT oid FROM chain ORDER BY depth DESC LIMIT 1)
JOIN pg_catalog.pg_namespace bn ON bn.oid = b.typnamespace
LEFT JOIN pg_catalog.pg_collation co ON co.oid = a.attcollation
LEFT JOIN pg_catalog.pg_namespace cn ON cn.oid = co.collnamespace
CROSS JOIN LATERAL (
  SELECT count(*), CASE WHEN count(DISTINCT n.oid) = 1
    AND bool_and(o.oprname::text = (ARRAY['<', '<=', '=', '>=', '>'])[m.amopstrategy]
                 AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')) THEN min(n.nspname::text) END
  FROM pg_catalog.pg_opclass c
  JOIN pg_catalog.pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = b.oid AND m.amoprighttype = b.oid
  JOIN pg_catalog.pg_operator o ON o.oid = m.amopopr
  JOIN pg_catalog.pg_namespace n ON n.oid = o.oprnamespace
  WHERE c.opcintype = b.oid AND c.opcdefault
    AND c.opcmethod = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'btree')) operators(found, schema)
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = )";

// A dump that is loaded into a new cluster may get the same oids, but hardly in a transaction of the same id.
// The row that ties a table to its type is written only once.
constexpr pg::Literal numbering_sql = R"(concat_ws(' ', c.oid, (
  SELECT min(xmin::text) FROM pg_catalog.pg_depend
  WHERE classid = 'pg_catalog.pg_type'::regclass AND objid = c.reltype)))";

// A parent's index says nothing about the tables that inherit from it.
constexpr pg::Literal unique_indexes_sql = R"(
SELECT i.indexrelid, i.indisprimary, a.attname, c.relkind = 'p' OR NOT c.relhassubclass
FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indrelid,
     unnest(i.indkey::int2[]) WITH ORDINALITY k(attnum, place), pg_catalog.pg_attribute a
WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL AND k.place <= i.indnkeyatts
  AND a.attrelid = i.indrelid AND a.attnum = k.attnum AND i.indrelid = )";

// A TimescaleDB hypertable is a parent by inheritance, and other column stores are access methods.
constexpr pg::Literal storage_sql = R"(
SELECT parts.*, pg_catalog.to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL
FROM pg_catalog.pg_class c, LATERAL (
  WITH RECURSIVE family(oid) AS (SELECT c.oid UNION
    SELECT i.inhrelid FROM family JOIN pg_catalog.pg_inherits i ON i.inhparent = family.oid)
  SELECT bool_or(p.relkind = 'f'), bool_or(p.relkind = 'r' AND (p.relhassubclass OR m.amname <> 'heap')),
    bool_and(p.relpersistence = 'u') FILTER (WHERE p.relkind <> 'p'),
    bool_or(p.relpersistence = 'u') FILTER (WHERE p.relkind <> 'p'), sum(p.relfilenode::int8),
    sum(greatest(p.reltuples, 0)) FILTER (WHERE p.relkind <> 'p')::int8
  FROM family JOIN pg_catalog.pg_class p USING (oid) LEFT JOIN pg_catalog.pg_am m ON m.oid = p.relam) parts
WHERE c.oid = )";

// This follows the statement's own start, which gives the oid as `used`.
constexpr pg::Literal lock_cost_sql = R"(
  UNION SELECT part FROM used JOIN (
    SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits UNION ALL
    SELECT r.ev_class, d.refobjid FROM pg_catalog.pg_rewrite r
    JOIN pg_catalog.pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
    JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
     AND d.refclassid = 'pg_catalog.pg_class'::regclass) parts(whole, part) ON whole = used.oid)
SELECT (SELECT count(*) FROM used), (SELECT count(*) FROM pg_catalog.pg_index WHERE indrelid IN (TABLE used)),
       current_setting('max_locks_per_transaction'),
       current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int)";

// Planning these statements takes far longer than running them.
pg::Rows ask_catalog(pg::Transaction& transaction, const Sql& statement) {
  return transaction.query(Sql::kept(statement));
}

LockCost read_lock_cost(pg::Transaction& transaction, const Param& oid) {
  const auto rows = ask_catalog(transaction, Sql("WITH RECURSIVE used(oid) AS (SELECT ")
                                                 << oid << "::oid" << lock_cost_sql);
  return {.tables = rows.integer(0, 0),
          .locks = rows.integer(0, 0) + rows.integer(0, 1),
          .per_session = rows.integer(0, 2),
          .capacity = rows.integer(0, 2) * rows.integer(0, 3)};
}

// Returns whether the storage may refuse xmin.
bool read_storage(pg::Transaction& transaction, const Param& oid, TableShape& shape) {
  const auto rows = ask_catalog(transaction, Sql(storage_sql) << oid);
  if (rows.empty()) return false;
  const bool has_citus = rows.flag(0, 6);
  const bool is_distributed =
      has_citus &&
      !transaction.query(Sql("SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid::oid = ") << oid)
           .empty();
  shape.has_remote_rows = rows.flag(0, 0) || is_distributed;
  shape.is_unlogged = rows.flag(0, 2);
  shape.has_unlogged_part = rows.flag(0, 3);
  shape.files = rows.integer(0, 4);
  if (!rows.is_null(0, 5)) shape.estimated_rows = rows.integer(0, 5);
  return rows.flag(0, 1);
}

// The loop guard describes a table in the middle of a write to it, so this must not queue for a lock.
// Any doubt counts as no refusal: a poll that fails has the table described again.
bool refuses_xmin(pg::Connection& connection, const TableSpec& spec) {
  try {
    pg::Transaction transaction(connection, pg::Access::read_filtered);
    transaction.query(Sql("SET LOCAL lock_timeout = '200ms'"));
    transaction.query(Sql("SELECT xmin FROM ") << spec.name << " LIMIT 0");
    transaction.commit();
    return false;
  } catch (const pg::Failure& failure) {
    if (failure.kind() != pg::Failure::Kind::refused) throw;
    using enum pg::Cause;
    return failure.is(unsupported, bad_column_reference, missing_column, internal);
  }
}

// Only SET knows all that the setting may be: "+8" is east of Greenwich there, and west everywhere else.
std::string resolve_timezone(pg::Connection& connection, const std::string& setting) {
  try {
    return pg::read(connection, Sql("SELECT pg_catalog.set_config('TimeZone', ")
                                    << Param{setting} << ", true)")
        .text(0, 0);
  } catch (const pg::Failure& failure) {
    // A zone that the server no longer knows must not stop the jobs that need none.
    if (!failure.is(pg::Cause::bad_value)) throw;
    return setting;
  }
}

std::optional<CursorKind> kind_of(std::string_view type, std::string_view category) {
  if (type == "int2" || type == "int4" || type == "int8") return CursorKind::integer;
  if (type == "numeric") return CursorKind::numeric;
  if (type == "timestamptz") return CursorKind::timestamptz;
  if (type == "timestamp") return CursorKind::timestamp;
  if (type == "date") return CursorKind::date;
  if (category == "S" || type == "uuid") return CursorKind::text;
  return std::nullopt;
}

pg::QualifiedName catalog_name(std::string_view schema, std::string_view name) {
  return {Identifier::from_catalog(schema), Identifier::from_catalog(name)};
}

bool differ_only_in_digits(std::string one, std::string other) {
  for (std::string* name : {&one, &other}) std::erase_if(*name, [](char c) { return c >= '0' && c <= '9'; });
  return one == other;
}

MissingTable missing_table(pg::Transaction& transaction, const pg::QualifiedName& name) {
  const auto rows = transaction.query(
      Sql("SELECT n.nspname, c.relname, pg_catalog.pg_table_is_visible(c.oid), "
          "pg_catalog.has_schema_privilege(n.oid, 'USAGE') "
          "FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
          "WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') "
          "AND n.nspname NOT IN ('pg_catalog', 'information_schema') ORDER BY c.relname <> ")
      << Param{name.name.name()} << " LIMIT 5000");
  bool may_be_hidden = false;
  std::vector<pg::QualifiedName> known;
  std::vector<pg::QualifiedName> namesakes;
  for (int row = 0; row < rows.size(); ++row) {
    pg::QualifiedName table = catalog_name(rows.view(row, 0), rows.view(row, 1));
    may_be_hidden |= !name.schema && table.name == name.name && !rows.flag(row, 3);
    // The quotes may have been put around both the schema and the name.
    if (table.name == name.name || rows.text(row, 0) + '.' + table.name.name() == name.name.name())
      namesakes.push_back(table);
    if (name.schema ? folded(rows.view(row, 0)) != folded(name.schema->name()) : !rows.flag(row, 2)) continue;
    if (!name.schema) table.schema.reset();
    known.push_back(std::move(table));
  }
  // Where schemas hold the same tables, as those of tenants do, another one's is no typing error.
  const bool is_misplaced =
      namesakes.size() == 1 &&
      !(name.schema && differ_only_in_digits(name.schema->name(), namesakes[0].schema.value().name()));
  MissingTable missing(fmt::format("there is no table {}", name.text()),
                       is_misplaced ? fmt::format("did you mean {}?", pg::as_toml_string(namesakes[0].text()))
                                    : pg::did_you_mean_table(name, known));
  missing.may_be_hidden = may_be_hidden;
  return missing;
}

std::vector<Column> read_columns(pg::Transaction& transaction, const Param& oid) {
  const auto rows = ask_catalog(transaction, Sql(columns_sql) << oid << " ORDER BY a.attnum");
  std::vector<Column> columns;
  for (int row = 0; row < rows.size(); ++row) {
    Column column{Identifier::from_catalog(rows.view(row, 0)),
                  catalog_name(rows.view(row, 1), rows.view(row, 2))};
    if (!rows.is_null(row, 5)) column.collation = catalog_name(rows.view(row, 4), rows.view(row, 5));
    column.kind = kind_of(rows.view(row, 2), rows.view(row, 3));
    column.nullable = !rows.flag(row, 6);
    column.type_modifier = static_cast<int>(rows.integer(row, 7));
    column.operator_schema.reset();
    if (!rows.is_null(row, 8)) column.operator_schema = Identifier::from_catalog(rows.view(row, 8));
    column.number = rows.integer(row, 9);
    column.has_default = rows.flag(row, 10);
    column.may_hold_money = column.has_type("money") || rows.view(row, 3) == "A" || rows.view(row, 3) == "C";
    columns.push_back(std::move(column));
  }
  return columns;
}

struct UniqueIndex {
  bool primary = false;
  bool covers_all_rows = false;
  std::vector<Identifier> columns;
};

std::map<std::int64_t, UniqueIndex> read_unique_indexes(pg::Transaction& transaction, const Param& oid) {
  const auto rows = ask_catalog(transaction, Sql(unique_indexes_sql) << oid << " ORDER BY k.place");
  std::map<std::int64_t, UniqueIndex> indexes;
  for (int row = 0; row < rows.size(); ++row) {
    UniqueIndex& index = indexes[rows.integer(row, 0)];
    index.primary = rows.flag(row, 1);
    index.covers_all_rows = rows.flag(row, 3);
    index.columns.push_back(Identifier::from_catalog(rows.view(row, 2)));
  }
  return indexes;
}

// A serial column's default depends on its sequence; an identity column's sequence depends on the column.
void read_sequence(pg::Transaction& transaction, const Param& oid, const Column& column, TableShape& shape) {
  const auto rows = ask_catalog(
      transaction,
      Sql("SELECT s.seqrelid, s.seqstart FROM pg_catalog.pg_attribute a, LATERAL ("
          "SELECT d.refobjid FROM pg_catalog.pg_attrdef f JOIN pg_catalog.pg_depend d ON d.objid = f.oid "
          "AND d.classid = 'pg_catalog.pg_attrdef'::regclass WHERE f.adrelid = a.attrelid AND f.adnum = "
          "a.attnum "
          "UNION ALL SELECT d.objid FROM pg_catalog.pg_depend d WHERE d.refobjid = a.attrelid "
          "AND d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjsubid = a.attnum AND d.deptype = "
          "'i'"
          ") used(oid), pg_catalog.pg_sequence s WHERE s.seqrelid = used.oid AND a.attrelid = ")
          << oid << " AND a.attname = " << Param{column.name.name()});
  if (rows.empty()) return;
  shape.sequence = rows.integer(0, 0);
  shape.sequence_start = rows.text(0, 1);
}

// The index may be on the partitions alone, and a partial one may fit the job's `where`.
bool has_index_beginning_with(pg::Transaction& transaction, const Param& oid, const Column& column) {
  return !ask_catalog(transaction,
                      Sql("SELECT FROM pg_catalog.pg_index i JOIN pg_catalog.pg_attribute a "
                          "ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0] WHERE i.indisvalid AND "
                          "a.attname = ")
                          << Param{column.name.name()} << " AND i.indrelid IN (SELECT " << oid
                          << "::oid UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = "
                          << oid << "::oid) LIMIT 1")
              .empty();
}

const Column& column_named(const TableShape& shape, const TableSpec& spec, const Identifier& name) {
  if (const Column* column = find_column(shape.columns, name.name())) return *column;
  if (find_column(shape.all_columns, name.name()) != nullptr) {
    throw Error(fmt::format("the column {} of {} is in exclude_columns under a former name", name.quoted(),
                            spec.name.text()),
                "take that name out of exclude_columns, or do without the column");
  }
  throw Error(fmt::format("{} has no column {}", spec.name.text(), name.quoted()),
              pg::did_you_mean_column(name.name(), names_of(shape.all_columns)));
}

void choose_columns(TableShape& shape, const TableSpec& spec,
                    const std::map<std::int64_t, UniqueIndex>& indexes) {
  if (spec.cursor) {
    shape.cursor = column_named(shape, spec, *spec.cursor);
    if (!shape.cursor->kind) {
      throw Error(fmt::format("the cursor \"{}\" of {} has type {}", spec.cursor->name(), spec.name.text(),
                              shape.cursor->type.name.name()),
                  "a cursor is a rising integer, numeric, timestamp, date or text column");
    }
  }
  std::vector<Identifier> key = spec.key;
  for (const auto& [oid, index] : indexes) {
    if (key.empty() && index.primary) key = index.columns;
  }
  for (const auto& name : key) {
    if (spec.excludes(name.name())) {
      throw Error(fmt::format("exclude_columns names {}, which is part of the key of {}", name.quoted(),
                              spec.name.text()),
                  "the key is always read; take the column out of exclude_columns, or name another in key");
    }
    shape.key.push_back(column_named(shape, spec, name));
  }

  const auto among = [](const std::vector<Identifier>& names, const Identifier& name) {
    return std::ranges::find(names, name) != names.end();
  };
  for (const auto& [oid, index] : indexes) {
    if (!index.covers_all_rows) continue;
    shape.key_is_unique |= std::ranges::all_of(index.columns, [&](auto& name) { return among(key, name); });
    shape.cursor_is_unique |= index.columns.size() == 1 && index.columns[0] == spec.cursor;
  }
  for (const auto& name : spec.columns) column_named(shape, spec, name);
  std::erase_if(shape.columns, [&](const Column& column) {
    return !spec.columns.empty() && !among(spec.columns, column.name) && !among(key, column.name) &&
           column.name != spec.cursor;
  });
}

}  // namespace

const Column* find_column(const std::vector<Column>& columns, std::string_view name) {
  const auto found = std::ranges::find_if(columns, [&](auto& column) { return column.name.name() == name; });
  return found == columns.end() ? nullptr : &*found;
}

std::vector<std::string> names_of(const std::vector<Column>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const Column& column : columns) names.push_back(column.name.name());
  return names;
}

std::vector<Column> cursor_then_key(const TableShape& shape) {
  std::vector<Column> order = shape.key;
  if (!shape.cursor) return order;
  std::erase_if(order, [&](const Column& column) { return column.name == shape.cursor->name; });
  order.insert(order.begin(), *shape.cursor);
  return order;
}

std::string type_of(const Column& column) {
  // To widen an integer or a varchar changes neither the order nor the JSON.
  std::string type = column.kind == CursorKind::integer ? "integer"
                     : column.has_type("varchar")       ? "text"
                                                        : column.type.name.name();
  // JSON shows the padding of a char(n), which its fingerprint leaves out. Another precision rounds the
  // values.
  const bool is_rounded = column.kind == CursorKind::numeric || (column.kind && is_clock(*column.kind));
  if (column.has_type("bpchar") || is_rounded) type += fmt::format("({})", column.type_modifier);
  if (column.collation) type += " " + column.collation->name.name();
  return type;
}

std::vector<std::string> types_of(const std::vector<Column>& columns) {
  std::vector<std::string> types(columns.size());
  std::ranges::transform(columns, types.begin(), type_of);
  return types;
}

Origin origin_of(const TableSpec& spec, const TableShape& shape) {
  return {spec.name.text(), names_of(shape.key), spec.cursor ? spec.cursor->name() : ""};
}

std::string server_timezone(pg::Connection& connection) {
  return resolve_timezone(connection, pg::read(connection, Sql("SELECT ") << server_timezone_sql).text(0, 0));
}

TableShape describe_table(pg::Connection& connection, const TableSpec& spec, const ColumnHistory* history) {
  const ColumnHistory known = history != nullptr ? *history
                              : spec.recall      ? spec.recall(spec.name.text()).columns
                                                 : ColumnHistory();
  pg::Transaction transaction(connection, pg::Access::read);
  const auto table = ask_catalog(
      transaction,
      Sql("SELECT c.oid, c.relkind, pg_catalog.row_security_active(c.oid), n.nspname || '.' || c.relname, "
          "current_database(), ")
          << catalog_version_sql(Sql("c.oid")) << ", " << server_timezone_sql
          << ", pg_catalog.has_table_privilege(c.oid, 'SELECT'), "
             "current_setting('server_encoding') = 'SQL_ASCII', c.relhassubclass, "
             "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()), "
          << columns_version_sql(Sql("c.oid")) << ", current_setting('lc_monetary'), " << numbering_sql
          << " FROM pg_catalog.pg_class c JOIN "
             "pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
             "WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid = pg_catalog.to_regclass("
          << Param{spec.name.quoted()} << ")");
  // A table that a pattern has found was not misspelt.
  if (table.empty() && spec.is_match)
    throw MissingTable(fmt::format("there is no table {}", spec.name.text()));
  if (table.empty()) throw missing_table(transaction, spec.name);
  if (table.flag(0, 2) && spec.captures) {
    throw Error(
        fmt::format("a trigger would log rows of {} that a policy hides from this role", spec.name.text()),
        "give the role BYPASSRLS, or poll the table");
  }
  if (table.flag(0, 2) && !spec.allow_row_security) {
    throw Error(fmt::format("row-level security may hide rows of {} from this role", spec.name.text()),
                "give the role BYPASSRLS, or set allow_row_security = true to watch only the rows it sees");
  }

  TableShape shape;
  shape.oid = table.integer(0, 0);
  shape.relkind = table.view(0, 1)[0];
  shape.has_unchecked_text = table.flag(0, 8);
  shape.full_name = table.text(0, 3);
  shape.database_setting = connection.database().name;
  shape.database = table.text(0, 4);
  shape.database_oid = table.integer(0, 10);
  shape.catalog_version = table.text(0, 5);
  shape.columns_version = table.text(0, 11);
  shape.lc_monetary = table.text(0, 12);
  const Param oid{table.text(0, 0)};
  shape.all_columns = read_columns(transaction, oid);
  const auto followed = follow_columns(shape, spec, known, table.text(0, 13));
  choose_columns(shape, spec, read_unique_indexes(transaction, oid));
  followed->note_read(names_of(shape.columns));
  shape.history = followed;
  if (shape.cursor || !shape.key.empty())
    read_sequence(transaction, oid, shape.cursor ? *shape.cursor : shape.key[0], shape);
  const bool may_refuse_xmin = shape.is_table() && read_storage(transaction, oid, shape);
  shape.has_children = table.flag(0, 9);
  if (shape.relkind == 'v' || shape.has_children) shape.lock_cost = read_lock_cost(transaction, oid);
  shape.lacks_cursor_index = shape.is_stored() && shape.cursor && !shape.cursor_is_unique &&
                             !has_index_beginning_with(transaction, oid, *shape.cursor);
  transaction.commit();
  shape.has_xmin =
      shape.is_stored() && table.flag(0, 7) && !(may_refuse_xmin && refuses_xmin(connection, spec));
  shape.timezone = spec.timezone.empty() ? resolve_timezone(connection, table.text(0, 6)) : spec.timezone;

  if ((spec.keeps_copy || spec.rechecks) && shape.key.empty()) {
    throw Error(fmt::format("{} has no primary key, so {}", spec.name.text(),
                            spec.keeps_copy ? "its updates and deletes cannot be told apart"
                                            : "`recheck` cannot read a row again"),
                or_exclude(spec, "name the columns that identify a row, as in key = [\"id\"]"));
  }
  return shape;
}

std::vector<std::string> numberings_of(pg::Connection& connection, std::span<const TableSpec> tables) {
  std::string oids;
  for (const TableSpec& table : tables) oids += (oids.empty() ? "" : ",") + std::to_string(table.listed_oid);
  const pg::Rows rows = pg::read(
      connection, Sql("SELECT (SELECT ")
                      << numbering_sql << " FROM pg_catalog.pg_class c WHERE c.oid = listed.oid) FROM unnest("
                      << Param{'{' + oids + '}'}
                      << "::oid[]) WITH ORDINALITY listed(oid, place) ORDER BY place");
  std::vector<std::string> numberings(tables.size());
  for (int row = 0; row < rows.size(); ++row) numberings[row] = rows.text(row, 0);
  return numberings;
}

// Any change to a catalog row gives it a new xmin.
Sql columns_version_sql(const Sql& oid) {
  return Sql("(SELECT concat_ws(' ', min(attrelid::int8), sum(xmin::text::int8), "
             "current_setting('lc_monetary')) "
             "FROM pg_catalog.pg_attribute WHERE attrelid = ")
         << oid << ")";
}

// Citus adds a trigger to a table that it distributes. The
// search for a foreign part starts at the foreign tables, since there are seldom any, and often many
// partitions.
Sql catalog_version_sql(const Sql& oid, const TableShape* known) {
  Sql has_foreign_part("v.relhassubclass");
  if (known == nullptr || known->has_children) {
    has_foreign_part
        << " AND v.oid IN (WITH RECURSIVE above(oid) AS ("
           "SELECT ftrelid FROM pg_catalog.pg_foreign_table UNION "
           "SELECT inhparent FROM pg_catalog.pg_inherits, above WHERE inhrelid = above.oid) TABLE above)";
  }
  return Sql("(SELECT concat_ws(' ', v.oid, v.xmin, pg_catalog.row_security_active(v.oid), ")
         << columns_version_sql(Sql("v.oid"))
         << ", (SELECT sum(xmin::text::int8) FROM pg_catalog.pg_attrdef WHERE adrelid = v.oid), "
            "(SELECT sum(xmin::text::int8) FROM pg_catalog.pg_index WHERE indrelid = v.oid), "
            "(SELECT count(*) FROM pg_catalog.pg_trigger WHERE tgrelid = v.oid), "
         << has_foreign_part << ") FROM pg_catalog.pg_class v WHERE v.oid = " << oid << ")";
}

}  // namespace rowcall
