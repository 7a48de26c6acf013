#include "sinks/sql/target_ddl.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "sinks/writing/destination.hpp"

namespace rowcall::sql {
namespace {

// For each column: its name and definition, and the name, schema and making of its type, or of an array's
// element type.
constexpr pg::Literal source_columns_sql = R"(
SELECT a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod)
                  || coalesce(' COLLATE ' || nullif(a.attcollation, whole.typcollation)::regcollation, ''),
  t.oid::regtype, n.nspname,
  CASE WHEN x.oid IS NOT NULL THEN format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %I CASCADE;', x.extname, n.nspname)
       WHEN t.typtype = 'e' THEN format('CREATE TYPE %s AS ENUM (%s);', t.oid::regtype,
         (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
       WHEN t.typtype = 'd' THEN format('CREATE DOMAIN %s AS %s;', t.oid::regtype, format_type(t.typbasetype, t.typtypmod))
       WHEN t.typtype = 'c' THEN format('CREATE TYPE %s AS (%s);', t.oid::regtype,
         (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
          FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))
       ELSE format('/* First create the type %s as the source has it. */', t.oid::regtype) END
FROM pg_attribute a JOIN pg_type whole ON whole.oid = a.atttypid
JOIN pg_type t ON t.oid = CASE WHEN whole.typcategory = 'A' AND whole.typtype = 'b' THEN whole.typelem ELSE whole.oid END
JOIN pg_namespace n ON n.oid = t.typnamespace
LEFT JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'
LEFT JOIN pg_extension x ON x.oid = d.refobjid
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = )";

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
  const pg::Rows columns = pg::read_all(
      source_, {pg::Sql(source_columns_sql) << pg::Param{oid.text(0, 0)} << " ORDER BY a.attnum"},
      {.settings = pg::Sql(", pg_catalog.set_config('search_path', '', true)")})[0];
  std::string text = target.schema ? make_schema(*target.schema) : "";
  std::vector<std::string> parts;
  for (int row = 0; row < columns.size(); ++row) {
    if (std::ranges::count(table.columns, columns.view(row, 0)) == 0) continue;
    parts.push_back(pg::Identifier::from_catalog(columns.view(row, 0)).quoted() + ' ' + columns.text(row, 1));
    if (columns.view(row, 3) == "pg_catalog") continue;
    const pg::Sql lacks_type = pg::Sql("SELECT pg_catalog.to_regtype(")
                               << pg::Param{columns.text(row, 2)} << ") IS NULL";
    if (pg::read(destination_, lacks_type).flag(0, 0) && made_.insert(columns.text(row, 4)).second)
      text += make_schema(pg::Identifier::from_catalog(columns.view(row, 3))) + columns.text(row, 4) + ' ';
  }
  std::vector<std::string> key;
  for (const std::string& name : table.origin.key) key.push_back(pg::Identifier::from_catalog(name).quoted());
  if (!key.empty()) parts.push_back(fmt::format("PRIMARY KEY ({})", fmt::join(key, ", ")));
  return fmt::format("{}CREATE TABLE {} ({}); {}", text, target.quoted(), fmt::join(parts, ", "),
                     writing::full_grant(destination_, target));
}

}  // namespace rowcall::sql
