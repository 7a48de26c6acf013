#include "cursor/read/definitions.hpp"

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

// ADD COLUMN writes a default that is the same for all rows into the catalog of each partition, where it
// stays until a rewrite. A default is a constant if it has nothing but literals and built-in immutable
// functions.
constexpr pg::Literal first_value_sql = R"(
SELECT (SELECT (pg_catalog.array_to_json(m.attmissingval) -> 0)::text FROM pg_catalog.pg_attribute m
        WHERE m.attname = a.attname AND m.atthasmissing AND m.attrelid IN (
          SELECT a.attrelid UNION ALL SELECT relid::oid FROM pg_catalog.pg_partition_tree(a.attrelid)) LIMIT 1),
  a.attidentity <> '' OR a.attgenerated <> '' OR t.typdefault IS NOT NULL,
  pg_catalog.pg_get_expr(d.adbin, d.adrelid), pg_catalog.format_type(a.atttypid, a.atttypmod),
  d.adbin::text !~ '{(?!(CONST|FUNCEXPR|OPEXPR|RELABELTYPE|ARRAYEXPR|ARRAYCOERCEEXPR|CASETESTEXPR) )'
    AND t.typtype <> 'd' AND NOT EXISTS (
      SELECT FROM regexp_matches(d.adbin::text, 'funcid (\d+)', 'g') f(id) JOIN pg_catalog.pg_proc p ON p.oid = id[1]::oid
      WHERE p.provolatile <> 'i' OR p.pronamespace <> 'pg_catalog'::regnamespace)
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = )";

// This follows the statement's own start, which gives the table as `c`.
constexpr pg::Literal definers_sql = R"()
SELECT id::text, name FROM c, LATERAL (
  SELECT xmin, NULL::name FROM pg_catalog.pg_class
  WHERE oid = ANY (ARRAY[c.oid, c.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = c.oid))
  UNION SELECT xmin, NULL FROM pg_catalog.pg_attribute WHERE attrelid = c.oid
  UNION SELECT coalesce(d.xmin, a.xmin), a.attname FROM pg_catalog.pg_attribute a
  LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum WHERE a.attrelid = c.oid) s(id, name)
ORDER BY pg_catalog.age(id) < 0, pg_catalog.age(id))";

}  // namespace

FirstValue read_first_value(const TableConnection& connection, const TableShape& shape, const Column& added,
                            bool was_rewritten) {
  const pg::Rows found =
      connection.read_all({pg::Sql(first_value_sql)
                           << pg::number(shape.oid) << " AND a.attnum = " << pg::number(added.number)})[0];
  if (!found.is_null(0, 0)) return {on_one_line(found.text(0, 0))};
  if (found.flag(0, 1)) return {};
  // Without a rewrite, a default that has left no value in the catalog was set after the column came.
  if (found.is_null(0, 2) || !was_rewritten) return {"null"};
  if (!found.flag(0, 4)) return {};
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

Definers read_definers(const TableConnection& connection, const TableShape& shape) {
  const pg::Rows rows = connection.read_all(
      {pg::Sql("WITH c AS (SELECT oid, reltoastrelid FROM pg_catalog.pg_class WHERE oid = ")
       << pg::number(shape.oid) << definers_sql})[0];
  Definers found;
  for (int row = 0; row < rows.size(); ++row) {
    const std::int64_t id = rows.integer(row, 0);
    if (found.ids.empty() || found.ids.back() != id) found.ids.push_back(id);
    if (!rows.is_null(row, 1)) found.of_columns[rows.text(row, 1)] = id;
  }
  return found;
}

}  // namespace rowcall
