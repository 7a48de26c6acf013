#include "sinks/sql/target_ddl.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "sinks/writing/destination.hpp"

namespace rowcall::sql {
namespace {

// Each column's name, definition and type.
constexpr pg::Literal source_columns_sql = R"(
SELECT a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod)
                  || coalesce(' COLLATE ' || nullif(a.attcollation, t.typcollation)::regcollation, ''), t.oid
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = )";

// The name, schema and making of each of the `given` types and of those that they are made of, the innermost
// first. An array comes with its element.
constexpr pg::Literal needed_types_sql = R"(,
needed(oid, depth) AS (
  SELECT oid, 0 FROM given
  UNION
  SELECT part.oid, depth + 1 FROM needed JOIN pg_type t USING (oid), LATERAL (
    SELECT t.typbasetype WHERE t.typtype = 'd'
    UNION ALL SELECT t.typelem WHERE t.typtype = 'b' AND t.typcategory = 'A'
    UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
    UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) part(oid))
SELECT t.oid::regtype, n.nspname,
  CASE WHEN x.oid IS NOT NULL THEN format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %I CASCADE;', x.extname, n.nspname)
       WHEN t.typtype = 'e' THEN format('CREATE TYPE %s AS ENUM (%s);', t.oid::regtype,
         (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
       WHEN t.typtype = 'd' THEN format('CREATE DOMAIN %s AS %s;', t.oid::regtype, format_type(t.typbasetype, t.typtypmod))
       WHEN t.typtype = 'c' THEN format('CREATE TYPE %s AS (%s);', t.oid::regtype,
         (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
          FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))
       ELSE format('/* First create the type %s as the source has it. */', t.oid::regtype) END
FROM (SELECT oid, max(depth) AS depth FROM needed GROUP BY oid) deepest JOIN pg_type t USING (oid)
JOIN pg_namespace n ON n.oid = t.typnamespace
LEFT JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'
LEFT JOIN pg_extension x ON x.oid = d.refobjid
WHERE n.nspname <> 'pg_catalog' AND NOT (t.typtype = 'b' AND t.typcategory = 'A') ORDER BY depth DESC, t.oid)";

}  // namespace

std::string TargetDdl::make_schema(const pg::Identifier& schema) {
  const pg::Rows found =
      pg::read(destination_, pg::Sql("SELECT pg_catalog.to_regnamespace(")
                                 << pg::Param{schema.quoted()} << ") IS NULL, current_user");
  const std::string statement =
      fmt::format("CREATE SCHEMA IF NOT EXISTS {0}; GRANT USAGE ON SCHEMA {0} TO {1}; ", schema.quoted(),
                  pg::Identifier::from_catalog(found.view(0, 1)).quoted());
  return found.flag(0, 0) && made_.insert(statement).second ? statement : "";
}

std::string TargetDdl::statements_for(const SinkUse::Table& table, const pg::QualifiedName& target) {
  const pg::Rows oid =
      pg::read(source_, pg::Sql("SELECT ") << pg::Param{pg::QualifiedName::parse(table.origin.table).quoted()}
                                           << "::regclass::oid");
  // With an empty search path, the server names each type of its own with its schema.
  const auto ask_source = [&](const pg::Sql& sql) {
    return pg::read_all(source_, {sql},
                        {.settings = pg::Sql(", pg_catalog.set_config('search_path', '', true)")})[0];
  };
  const pg::Rows columns =
      ask_source(pg::Sql(source_columns_sql) << pg::Param{oid.text(0, 0)} << " ORDER BY a.attnum");
  std::vector<std::string> parts;
  std::vector<std::string> type_oids;
  for (int row = 0; row < columns.size(); ++row) {
    if (std::ranges::count(table.columns, columns.view(row, 0)) == 0) continue;
    parts.push_back(pg::Identifier::from_catalog(columns.view(row, 0)).quoted() + ' ' + columns.text(row, 1));
    type_oids.push_back(columns.text(row, 2));
  }

  std::string text = target.schema ? make_schema(*target.schema) : "";
  const pg::Rows types = ask_source(pg::Sql("WITH RECURSIVE given(oid) AS (SELECT unnest(")
                                    << pg::Param{fmt::format("{{{}}}", fmt::join(type_oids, ","))}
                                    << "::oid[]))" << needed_types_sql);
  for (int row = 0; row < types.size(); ++row) {
    const pg::Sql lacks_type = pg::Sql("SELECT pg_catalog.to_regtype(")
                               << pg::Param{types.text(row, 0)} << ") IS NULL";
    if (pg::read(destination_, lacks_type).flag(0, 0) && made_.insert(types.text(row, 2)).second)
      text += make_schema(pg::Identifier::from_catalog(types.view(row, 1))) + types.text(row, 2) + ' ';
  }
  std::vector<std::string> key;
  for (const std::string& name : table.origin.key) key.push_back(pg::Identifier::from_catalog(name).quoted());
  if (!key.empty()) parts.push_back(fmt::format("PRIMARY KEY ({})", fmt::join(key, ", ")));
  return fmt::format("{}CREATE TABLE {} ({}); {}", text, target.quoted(), fmt::join(parts, ", "),
                     writing::full_grant(destination_, target));
}

}  // namespace rowcall::sql
