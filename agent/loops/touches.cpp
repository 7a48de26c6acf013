#include "agent/loops/touches.hpp"

namespace rowcall::loops {
namespace {

using pg::Param;
using pg::Sql;

// pg_partition_tree() would lock every partition, and leave out plain inheritance. Tables without
// writes are left out, since a name may be in thousands of schemas.
constexpr pg::Literal counts_sql = R"(
  UNION SELECT f.root, i.inhrelid FROM family f JOIN pg_catalog.pg_inherits i ON i.inhparent = f.member)
SELECT * FROM (SELECT root, sum(pg_catalog.pg_stat_get_xact_tuples_inserted(member)),
       sum(pg_catalog.pg_stat_get_xact_tuples_updated(member)),
       sum(pg_catalog.pg_stat_get_xact_tuples_deleted(member)), array_agg(member)
FROM family GROUP BY root) counts(root, inserted, updated, deleted) WHERE inserted + updated + deleted > 0)";

constexpr pg::Literal table_sql = R"(
SELECT n.nspname, c.relname, pg_catalog.has_table_privilege(c.oid, 'SELECT')
       AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND NOT pg_catalog.row_security_active(c.oid)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = )";

}  // namespace

TouchCounter::TouchCounter(pg::Transaction& transaction, const pg::Sql& names)
    : transaction_(transaction), names_(names), before_(read()) {}

std::map<std::int64_t, TouchCounter::Counts> TouchCounter::read() const {
  const auto rows = transaction_.query(Sql("WITH RECURSIVE family(root, member) AS (SELECT oid, oid FROM "
                                           "pg_catalog.pg_class WHERE relkind IN ('r', 'p') AND ")
                                       << names_ << counts_sql);
  std::map<std::int64_t, Counts> counts;
  for (int row = 0; row < rows.size(); ++row) {
    counts[rows.integer(row, 0)] = {rows.integer(row, 1), rows.integer(row, 2), rows.integer(row, 3),
                                    rows.text(row, 4)};
  }
  return counts;
}

std::vector<Touch> TouchCounter::touches() const {
  std::vector<Touch> touches;
  for (const auto& [oid, after] : read()) {
    const auto found = before_.find(oid);
    const Counts before = found != before_.end() ? found->second : Counts();
    if (before == after) continue;
    const auto table = transaction_.query(Sql(table_sql) << pg::number(oid));
    if (table.empty()) continue;
    touches.push_back(
        {oid,
         {pg::Identifier::from_catalog(table.view(0, 0)), pg::Identifier::from_catalog(table.view(0, 1))},
         after.family,
         after.inserted - before.inserted,
         after.updated - before.updated,
         after.deleted - before.deleted,
         table.flag(0, 2)});
  }
  return touches;
}

}  // namespace rowcall::loops
