#include "cursor/catalog/present_tables.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/pg/name_hints.hpp"

namespace rowcall {
namespace {

// The statement gives a row for each table that an entry finds, and one without an entry for each ancestor.
constexpr pg::Literal found_and_ancestors_sql = R"(),
above(oid, ancestor) AS (
  SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits WHERE inhrelid IN (SELECT oid FROM found) UNION
  SELECT above.oid, inhparent FROM above JOIN pg_catalog.pg_inherits ON inhrelid = ancestor)
SELECT *, NULL::oid FROM found UNION ALL SELECT NULL, oid, NULL, NULL, ancestor FROM above)";

struct FoundTable {
  std::size_t entry = 0;
  std::string_view schema;
  std::string_view name;
  std::int64_t oid = 0;
};

// OFFSET 0 makes it one lookup for each table. With the statistics of a catalog that has just grown, a join
// would compare every table with every schema.
pg::Sql tables_of_entry_sql(std::size_t entry, const pg::TablePattern& pattern) {
  pg::Sql sql =
      pg::Sql("SELECT ") << pg::number(entry)
                         << "::int, c.oid, n.nspname, c.relname FROM pg_catalog.pg_class c, LATERAL "
                            "(SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = c.relnamespace "
                            "OFFSET 0) n WHERE c.relname LIKE "
                         << pg::Param{pattern.name.like()};
  // A view among the tables of a schema mostly shows the same rows again.
  sql << (pattern.name.has_wildcard ? pg::Literal(" AND c.relkind IN ('r', 'p', 'f')")
                                    : pg::Literal(" AND c.relkind IN ('r', 'p', 'f', 'v', 'm')"));
  if (pattern.schema) {
    sql << " AND n.nspname LIKE " << pg::Param{pattern.schema->like()};
  } else {
    sql << " AND pg_catalog.pg_table_is_visible(c.oid)";
  }
  if (!pattern.schema || pattern.schema->has_wildcard)
    sql << " AND left(n.nspname, 3) <> 'pg_' AND n.nspname <> 'information_schema'";
  return sql << " AND n.nspname <> 'rowcall_capture'";
}

pg::Sql present_tables_sql(std::span<const TableSpec> entries) {
  pg::Sql sql("WITH RECURSIVE found(entry, oid, schema, name) AS (");
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entry > 0) sql << " UNION ALL ";
    const TableSpec& spec = entries[entry];
    sql << tables_of_entry_sql(entry, spec.pattern.value_or(pg::TablePattern::only(spec.name)));
  }
  return sql << found_and_ancestors_sql;
}

}  // namespace

std::vector<TableSpec> present_tables(pg::Connection& connection, std::span<const TableSpec> entries) {
  if (!has_patterns(entries)) return {entries.begin(), entries.end()};
  const pg::Rows rows = pg::read(connection, present_tables_sql(entries));

  std::vector<FoundTable> found;
  std::set<std::int64_t> found_oids;
  std::set<std::int64_t> taken;  // The job reads the rows of these tables already.
  for (int row = 0; row < rows.size(); ++row) {
    if (rows.is_null(row, 0)) continue;
    const FoundTable table{static_cast<std::size_t>(rows.integer(row, 0)), rows.view(row, 2),
                           rows.view(row, 3), rows.integer(row, 1)};
    found_oids.insert(table.oid);
    if (entries[table.entry].pattern) {
      found.push_back(table);
    } else {
      taken.insert(table.oid);
    }
  }
  for (int row = 0; row < rows.size(); ++row) {
    if (rows.is_null(row, 0) && found_oids.contains(rows.integer(row, 4))) taken.insert(rows.integer(row, 1));
  }
  std::ranges::sort(found, {},
                    [](const FoundTable& table) { return std::tie(table.entry, table.schema, table.name); });

  std::vector<TableSpec> tables;
  auto next = found.begin();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    const TableSpec& spec = entries[entry];
    if (!spec.pattern) tables.push_back(spec);
    for (; next != found.end() && next->entry == entry; ++next) {
      if (!taken.insert(next->oid).second) continue;
      pg::QualifiedName name{pg::Identifier::from_catalog(next->schema),
                             pg::Identifier::from_catalog(next->name)};
      if (is_excluded_by(spec.excluded_tables, name)) continue;
      if (!spec.name.schema) name.schema.reset();
      tables.push_back(spec.for_match(std::move(name)));
      tables.back().listed_oid = next->oid;
    }
  }
  return tables;
}

std::string or_exclude(const TableSpec& table, std::string hint) {
  if (table.is_match)
    hint += "; or leave the table out, with exclude_tables = [" + pg::as_toml_string(table.name.text()) + ']';
  return hint;
}

}  // namespace rowcall
