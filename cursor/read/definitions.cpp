#include "cursor/read/definitions.hpp"

#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

// ADD COLUMN writes a default that is the same for all rows into the catalog of each partition, where it
// stays until a rewrite. That clears it, so a column whose row in the catalog is older than the table's files
// has had none. A default is a constant if it has nothing but literals and built-in immutable functions.
constexpr pg::Literal first_value_sql = R"(
SELECT (SELECT (pg_catalog.array_to_json(m.attmissingval) -> 0)::text FROM pg_catalog.pg_attribute m
        WHERE m.attname = a.attname AND m.atthasmissing AND m.attrelid IN (
          SELECT a.attrelid UNION ALL SELECT relid::oid FROM pg_catalog.pg_partition_tree(a.attrelid)) LIMIT 1),
  a.attidentity <> '' OR a.attgenerated <> '' OR t.typdefault IS NOT NULL,
  pg_catalog.pg_get_expr(d.adbin, d.adrelid), pg_catalog.format_type(a.atttypid, a.atttypmod),
  d.adbin::text !~ '{(?!(CONST|FUNCEXPR|OPEXPR|RELABELTYPE|ARRAYEXPR|ARRAYCOERCEEXPR|CASETESTEXPR) )'
    AND t.typtype <> 'd' AND NOT EXISTS (
      SELECT FROM regexp_matches(d.adbin::text, 'funcid (\d+)', 'g') f(id) JOIN pg_catalog.pg_proc p ON p.oid = id[1]::oid
      WHERE p.provolatile <> 'i' OR p.pronamespace <> 'pg_catalog'::regnamespace),
    a.attnotnull, files.show_none
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum, LATERAL (
  SELECT bool_or(pg_catalog.age(m.xmin) > f.age OR f.age > pg_catalog.age(since.id)) AS show_none
  FROM since, pg_catalog.pg_attribute m JOIN pg_catalog.pg_class c ON c.oid = m.attrelid AND c.relkind = 'r', LATERAL (
    SELECT max(pg_catalog.age(xmin)) AS age FROM pg_catalog.pg_class
    WHERE oid = ANY (ARRAY[c.oid, c.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = c.oid))) f
  WHERE m.attname = a.attname AND m.attrelid IN (
    SELECT a.attrelid UNION ALL SELECT relid::oid FROM pg_catalog.pg_partition_tree(a.attrelid))) files
WHERE a.attrelid = )";

constexpr pg::Literal columns_behind_view_sql = R"(
SELECT a.attrelid::int8, a.attnum, a.xmin::text FROM pg_catalog.pg_rewrite r
JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
  AND d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid <> r.ev_class
JOIN pg_catalog.pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
WHERE r.ev_class = )";

// This follows the statement's own start, which gives the table as `c`. Its row type is renamed with it,
// while the row that ties the two is written only once. An index gets a number if its name is taken.
constexpr pg::Literal definers_sql = R"()
SELECT id::text, name, NOT EXISTS (
  SELECT FROM pg_catalog.pg_type t JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_type'::regclass AND d.objid = t.oid
  WHERE t.oid = c.reltype AND d.xmin = t.xmin AND d.cmin = t.cmin) OR EXISTS (
  SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_class i ON i.oid = indexrelid
  WHERE indrelid = c.oid AND i.relname ~ '_pkey[0-9]+$')
FROM c, LATERAL (
  SELECT xmin, NULL::name FROM pg_catalog.pg_class
  WHERE oid = ANY (ARRAY[c.oid, c.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = c.oid))
  UNION SELECT xmin, NULL FROM pg_catalog.pg_attribute WHERE attrelid = c.oid
  UNION SELECT coalesce(d.xmin, a.xmin), a.attname FROM pg_catalog.pg_attribute a
  LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum WHERE a.attrelid = c.oid) s(id, name)
ORDER BY pg_catalog.age(id) < 0, pg_catalog.age(id))";

// To look a name up would need a right to its schema.
constexpr pg::Literal glimpse_sql = R"( ORDER BY pg_catalog.pg_table_is_visible(c.oid) DESC LIMIT 1),
family(oid) AS (TABLE named UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = family.oid)
SELECT (TABLE named), bool_and(relkind IN ('r', 'p')), sum(pg_catalog.pg_relation_size(oid)) = 0,
  current_setting('track_counts')::bool AND NOT pg_catalog.pg_is_in_recovery(),
  sum(pg_catalog.pg_stat_get_tuples_inserted(oid)), sum(pg_catalog.pg_stat_get_tuples_updated(oid)),
  sum(relfilenode::int8)
FROM family JOIN pg_catalog.pg_class USING (oid))";

pg::Rows read_column(const TableConnection& connection, std::int64_t table, std::int64_t number,
                     const TableSince& since) {
  return connection.read_all({pg::Sql("WITH since AS (SELECT ")
                              << pg::Param{std::to_string(since.xmax & 0xffffffff)} << "::xid AS id)"
                              << first_value_sql << pg::number(table)
                              << " AND a.attnum = " << pg::number(number)})[0];
}

// A view's new column may show one that is as new in its table. Any other has come with its values.
FirstValue first_value_in_view(const TableConnection& connection, const TableShape& shape,
                               const Column& added, const TableSince& since) {
  const pg::Rows behind =
      connection.read_all({pg::Sql(columns_behind_view_sql) << pg::number(shape.oid) << " AND a.attname = "
                                                            << pg::Param{added.name.name()}})[0];
  if (behind.size() != 1 || since.xmax == 0 || !Uncommitted{since.xmax}.includes(behind.integer(0, 2)))
    return {};
  const pg::Rows found = read_column(connection, behind.integer(0, 0), behind.integer(0, 1), since);
  if (!found.is_null(0, 0)) return {on_one_line(found.text(0, 0))};
  return found.flag(0, 1) || !found.is_null(0, 2) ? FirstValue() : FirstValue{"null"};
}

// VACUUM FULL and CLUSTER keep each row's xmin, so a row that is older than the column shows its first value.
std::optional<std::string> value_in_unwritten_row(const TableConnection& connection, const TableShape& shape,
                                                  const Column& added, const TableSince& since) {
  const pg::Rows values = connection.read_all(
      {pg::Sql("SELECT pg_catalog.to_json(value)::text FROM (SELECT ")
       << added.name << " AS value, xmin AS writer FROM " << pg::QualifiedName::parse(shape.full_name)
       << " LIMIT 100000) s WHERE pg_catalog.age(writer) > pg_catalog.age(" << pg::number(since.xmax)
       << "::xid8::xid) AND NOT writer = (SELECT xmin FROM pg_catalog.pg_class WHERE oid = "
       << pg::number(shape.oid) << ") ORDER BY pg_catalog.age(writer) DESC LIMIT 1"})[0];
  return values.empty() ? std::nullopt : std::optional(on_one_line(values.maybe(0, 0).value_or("null")));
}

}  // namespace

FirstValue read_first_value(const TableConnection& connection, const TableShape& shape, const Column& added,
                            const TableSince& since) {
  if (!shape.is_stored()) return first_value_in_view(connection, shape, added, since);
  const pg::Rows found = read_column(connection, shape.oid, added.number, since);
  if (!found.is_null(0, 0)) return {on_one_line(found.text(0, 0))};
  if (found.flag(0, 1)) return {};
  // Without a rewrite, a default that has left no value in the catalog was set after the column came.
  if (since.kind == TableSince::Kind::same) return {"null"};
  const bool has_default = !found.is_null(0, 2);
  const bool had_no_value = since.kind == TableSince::Kind::rewritten && found.view(0, 6) == "t";
  if (had_no_value && (!has_default || found.flag(0, 4))) return {"null"};
  if (has_default && !found.flag(0, 4)) return {};
  const bool was_rewritten = since.kind == TableSince::Kind::rewritten;
  if (was_rewritten && shape.has_xmin && since.xmax != 0) {
    if (auto value = value_in_unwritten_row(connection, shape, added, since)) return {std::move(value)};
  }
  // Many tools add a column with a default, and drop that at once.
  if (!has_default) return {"null", found.flag(0, 5) || was_rewritten};
  try {
    const pg::Rows value = connection.read_all({pg::Sql("SELECT pg_catalog.to_json((")
                                                << pg::Configured{found.view(0, 2)}
                                                << ")::" << pg::Configured{found.view(0, 3)} << ")"})[0];
    return {on_one_line(value.maybe(0, 0).value_or("null")), true};
  } catch (const pg::Failure& failure) {
    // The role may not be allowed to name the type.
    if (!failure.blames_statement() && !failure.blames_values()) throw;
    return {};
  }
}

Glimpse read_glimpse(pg::Connection& connection, const pg::QualifiedName& table) {
  pg::Sql sql = pg::Sql(
                    "WITH RECURSIVE named AS (SELECT c.oid FROM pg_catalog.pg_class c "
                    "JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.relname = ")
                << pg::Param{table.name.name()};
  if (table.schema) sql << " AND n.nspname = " << pg::Param{table.schema->name()};
  const pg::Rows rows = pg::read(connection, sql << glimpse_sql);
  if (rows.view(0, 1) != "t") return {};
  Glimpse found{rows.integer(0, 0), rows.flag(0, 2), rows.integer(0, 6)};
  if (rows.flag(0, 3)) found.counted = {rows.integer(0, 4), rows.integer(0, 5)};
  return found;
}

Definers read_definers(const TableConnection& connection, const TableShape& shape) {
  const pg::Rows rows = connection.read_all(
      {pg::Sql("WITH c AS (SELECT oid, reltoastrelid, reltype FROM pg_catalog.pg_class WHERE oid = ")
       << pg::number(shape.oid) << definers_sql})[0];
  Definers found{.was_swapped_in = !rows.empty() && rows.flag(0, 2)};
  for (int row = 0; row < rows.size(); ++row) {
    const std::int64_t id = rows.integer(row, 0);
    if (found.ids.empty() || found.ids.back() != id) found.ids.push_back(id);
    if (!rows.is_null(row, 1)) found.of_columns[rows.text(row, 1)] = id;
  }
  return found;
}

}  // namespace rowcall
