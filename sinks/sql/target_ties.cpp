#include "sinks/sql/target_ties.hpp"

#include "core/event/json.hpp"

namespace rowcall::sql {
namespace {

constexpr pg::Literal tied_table_sql = R"(
SELECT n.nspname, c.relname, pg_catalog.pg_table_is_visible(c.oid)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = )";

// A key that a single partition declares counts as one of the whole table, through which its rows are
// written.
constexpr pg::Literal foreign_keys_sql = R"(
SELECT DISTINCT child, f.confrelid,
  (SELECT json_agg(a.attname ORDER BY k.n)::text FROM unnest(f.conkey) WITH ORDINALITY k(attnum, n)
   JOIN pg_catalog.pg_attribute a USING (attnum) WHERE a.attrelid = f.conrelid),
  (SELECT json_agg(a.attname ORDER BY k.n)::text FROM unnest(f.confkey) WITH ORDINALITY k(attnum, n)
   JOIN pg_catalog.pg_attribute a USING (attnum) WHERE a.attrelid = f.confrelid)
FROM pg_catalog.pg_constraint f, coalesce(pg_catalog.pg_partition_root(f.conrelid)::oid, f.conrelid) child
WHERE f.contype = 'f' AND f.conparentid = 0 AND ARRAY[child, f.confrelid] @> ARRAY[)";

// Strategy 3 is a btree's equality. Servers before 15 lack `indnullsnotdistinct`.
constexpr pg::Literal unique_rules_sql = R"(
SELECT coalesce(json_agg(a.attname) FILTER (WHERE a.attnum > 0 AND NOT i.indisexclusion), '[]'),
  string_agg(format('(%s) AS x%s', pg_catalog.pg_get_indexdef(i.indexrelid, k, false), k), ', '),
  coalesce(min(pg_catalog.pg_get_expr(i.indpred, i.indrelid)), 'true'),
  string_agg(format('(t.x%1$s OPERATOR(%2$s.%3$s) n.x%1$s%4$s%5$s)', k, o.oprnamespace::regnamespace, o.oprname,
    ' COLLATE ' || nullif(i.indcollation[k - 1], 0)::regcollation,
    CASE WHEN to_json(i) ->> 'indnullsnotdistinct' = 'true' THEN format(' OR num_nulls(t.x%1$s, n.x%1$s) = 2', k) END),
    ' AND '),
  NOT bool_and(i.indimmediate)
FROM pg_catalog.pg_index i CROSS JOIN generate_series(1, i.indnkeyatts) k
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k - 1]
JOIN pg_catalog.pg_operator o ON o.oid = coalesce(
  (SELECT x.conexclop[k] FROM pg_catalog.pg_constraint x
   WHERE x.conrelid = i.indrelid AND x.conindid = i.indexrelid AND x.conexclop IS NOT NULL),
  (SELECT m.amopopr FROM pg_catalog.pg_opclass c JOIN pg_catalog.pg_amop m ON m.amopfamily = c.opcfamily
   WHERE c.oid = i.indclass[k - 1] AND m.amopstrategy = 3 AND m.amoplefttype = c.opcintype
     AND m.amoprighttype = c.opcintype))
WHERE (i.indisunique OR i.indisexclusion) AND i.indisready AND i.indrelid = )";

std::vector<std::string> names_in(std::string_view json) {
  const Json list = Json::parse(json);
  std::vector<std::string> names;
  for (const Json& name : list.items()) names.push_back(name.text());
  return names;
}

}  // namespace

TargetTies TargetTies::read(pg::Transaction& transaction, std::int64_t oid, bool with_foreign_keys) {
  using pg::Identifier;
  const pg::Rows table = transaction.query(pg::Sql(tied_table_sql) << pg::number(oid));
  if (table.empty())
    throw pg::Failure(pg::Failure::Kind::unreachable, "a table was dropped during the write");
  TargetTies ties{oid,
                  {Identifier::from_catalog(table.view(0, 0)), Identifier::from_catalog(table.view(0, 1))},
                  table.flag(0, 2)};
  const pg::Rows keys = with_foreign_keys
                            ? transaction.query(pg::Sql(foreign_keys_sql) << pg::number(oid) << "::oid]")
                            : pg::Rows();
  for (int row = 0; row < keys.size(); ++row) {
    const ForeignKey key{{keys.integer(row, 0), names_in(keys.view(row, 2))},
                         {keys.integer(row, 1), names_in(keys.view(row, 3))}};
    if (key.child.table == oid) ties.to_parents.push_back(key);
    if (key.parent.table == oid) ties.from_children.push_back(key);
  }
  const pg::Rows rules =
      transaction.query(pg::Sql(unique_rules_sql) << pg::number(oid) << " GROUP BY i.indexrelid");
  for (int row = 0; row < rules.size(); ++row) {
    ties.unique_rules.push_back({names_in(rules.view(row, 0)), rules.text(row, 1), rules.text(row, 2),
                                 rules.text(row, 3), rules.flag(row, 4)});
  }
  return ties;
}

}  // namespace rowcall::sql
