#include "agent/check/column_source.hpp"

#include <algorithm>
#include <array>

namespace rowcall {
namespace {

// Before PostgreSQL 17 a partition does not show that its parent's column is an identity. A trigger counts if
// it runs before each insert (the bits of `tgtype`), and assigns to the column or takes its name as an
// argument.
constexpr pg::Literal column_source_sql = R"(
SELECT CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_attribute i WHERE i.attname = a.attname AND i.attidentity <> ''
                           AND i.attrelid IN (a.attrelid, pg_catalog.pg_partition_root(a.attrelid)))
            THEN 'nextval()'
            ELSE coalesce(pg_catalog.pg_get_expr(d.adbin, d.adrelid), t.typdefault) END,
       a.attgenerated <> '',
       EXISTS (SELECT FROM pg_catalog.pg_trigger g JOIN pg_catalog.pg_proc p ON p.oid = g.tgfoid
               WHERE g.tgrelid = a.attrelid AND g.tgtype & 7 = 7 AND g.tgenabled <> 'D'
                 AND (a.attname::text = ANY (string_to_array(encode(g.tgargs, 'escape'), '\000'))
                      OR translate(lower(p.prosrc), '"', '') ~ ('into\s+new\.' || n.pattern || '\M')
                      OR translate(lower(p.prosrc), '"', '') ~ ('new\.' || n.pattern || '\s*:?='))),
       t.typname IN ('timestamp', 'timestamptz') AND a.atttypmod IN (-1, 6)
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
  LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum,
  regexp_replace(lower(a.attname::text), '\W', '.', 'g') n(pattern)
WHERE a.attrelid = )";

ColumnSource::Kind kind_of_default(const ColumnSource& source) {
  using enum ColumnSource::Kind;
  constexpr std::array clocks{"now()", "_timestamp()", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "CURRENT_DATE"};
  const std::string& sql = source.default_sql;
  // The server writes a constant as a number or a string, perhaps with a cast such as ::timestamp(3).
  if (sql.starts_with('\'')) return application;
  if (source.default_mentions("nextval(")) return sequence;
  if (std::ranges::any_of(clocks, [&](const char* name) { return source.default_mentions(name); }))
    return source.default_mentions("interval") ? function : clock;
  const std::string value = sql.substr(0, sql.find("::"));
  return value.find('(', value.find_first_not_of('(')) != std::string::npos ? function : application;
}

}  // namespace

ColumnSource source_of(pg::Connection& connection, const TableShape& shape, const Column& column) {
  if (!shape.is_table()) return {};
  const auto rows = pg::read(connection, pg::Sql(column_source_sql)
                                             << pg::number(shape.oid)
                                             << " AND a.attname = " << pg::Param{column.name.name()});
  if (rows.empty()) return {};
  ColumnSource source{.default_sql = rows.text(0, 0), .keeps_microseconds = rows.flag(0, 3)};
  source.kind = rows.flag(0, 1) ? ColumnSource::Kind::application : kind_of_default(source);
  if (source.kind == ColumnSource::Kind::application && rows.flag(0, 2))
    source.kind = ColumnSource::Kind::trigger;
  return source;
}

}  // namespace rowcall
