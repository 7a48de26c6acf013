#include "sinks/sql/mirror_target.hpp"

namespace rowcall::sql {
namespace {

// `layers` has the column's type, and each type beneath a domain or an array.
constexpr pg::Literal target_columns_sql = R"(
SELECT a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod), l.base, l.is_array,
       a.attnotnull OR l.is_not_null, a.atthasdef OR a.attidentity <> '' OR l.has_default,
       a.attgenerated <> '', a.attidentity = 'a'
FROM pg_catalog.pg_attribute a, LATERAL (
  WITH RECURSIVE layers(type, in_array) AS (
    SELECT a.atttypid, false
    UNION ALL
    SELECT CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END, in_array OR t.typtype <> 'd'
    FROM layers JOIN pg_catalog.pg_type t ON t.oid = type WHERE t.typtype = 'd' OR t.typcategory = 'A')
  SELECT min(t.typname::text) FILTER (WHERE t.typtype = 'b' AND t.typcategory <> 'A') AS base,
         bool_or(in_array) AS is_array, bool_or(t.typnotnull AND NOT in_array) AS is_not_null,
         bool_or(t.typdefault IS NOT NULL AND NOT in_array) AS has_default
  FROM layers JOIN pg_catalog.pg_type t ON t.oid = type) l
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = )";

TargetColumn::Base base_named(std::string_view name) {
  using enum TargetColumn::Base;
  if (name == "json") return json;
  if (name == "jsonb") return jsonb;
  return name == "hstore" ? hstore : other;
}

}  // namespace

MirrorTarget MirrorTarget::describe(pg::Connection& connection, const pg::QualifiedName& name) {
  const pg::Rows rows = pg::read(
      connection, pg::Sql(target_columns_sql) << pg::Param{name.quoted()} << "::regclass ORDER BY a.attnum");
  MirrorTarget target{name};
  for (int row = 0; row < rows.size(); ++row) {
    target.columns.push_back({pg::Identifier::from_catalog(rows.view(row, 0)), rows.text(row, 1),
                              base_named(rows.view(row, 2)), rows.flag(row, 3), rows.flag(row, 4),
                              rows.flag(row, 5), rows.flag(row, 6), rows.flag(row, 7)});
  }
  return target;
}

}  // namespace rowcall::sql
