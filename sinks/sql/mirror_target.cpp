#include "sinks/sql/mirror_target.hpp"

namespace rowcall::sql {
namespace {

// This follows the statement's own start, which gives the table as `named`. pg_constraint has no index for
// the referenced table, but such a table has triggers, unless its partitions have them in its place.
constexpr pg::Literal whole_table_sql = R"(,
referring AS (SELECT f.* FROM named JOIN pg_catalog.pg_constraint f ON f.confrelid = named.oid
              WHERE named.relhastriggers OR named.relkind = 'p'),
whole AS MATERIALIZED (SELECT named.oid,
  named.relhastriggers OR EXISTS (SELECT FROM pg_catalog.pg_partition_tree(named.oid) p
    JOIN pg_catalog.pg_class c ON c.oid = p.relid WHERE c.relhastriggers) AS has_triggers,
  EXISTS (TABLE referring)
    OR EXISTS (SELECT FROM pg_catalog.pg_constraint f WHERE f.conrelid = named.oid AND f.contype = 'f')
    OR (SELECT count(*) > 1 FROM pg_catalog.pg_index i
        WHERE i.indrelid = named.oid AND (i.indisunique OR i.indisexclusion)) AS has_ties,
  EXISTS (SELECT FROM referring WHERE confdeltype IN ('c', 'n', 'd')) AS cascades_deletes,
  ARRAY(SELECT unnest(confkey) FROM referring WHERE confupdtype IN ('c', 'n', 'd')) AS cascading_columns
  FROM named))";

// `layers` has the column's type, and each type beneath a domain or an array.
constexpr pg::Literal target_columns_sql = R"(
SELECT a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod), l.base, l.is_array,
       a.attnotnull OR l.is_not_null, a.atthasdef OR a.attidentity <> '' OR l.has_default,
       (SELECT pg_catalog.pg_get_expr(d.adbin, d.adrelid) FROM pg_catalog.pg_attrdef d
        WHERE a.attgenerated <> '' AND d.adrelid = a.attrelid AND d.adnum = a.attnum),
       a.attidentity = 'a',
       EXISTS (SELECT FROM pg_catalog.pg_index i WHERE i.indrelid = a.attrelid AND i.indisunique
               AND NOT i.indimmediate AND a.attnum = ANY (i.indkey)),
       a.attnum = ANY (whole.cascading_columns),
       a.attrelid, whole.has_triggers, whole.has_ties, whole.cascades_deletes, l.scalar_type,
       a.attidentity <> '' OR a.attnotnull AND (
         SELECT pg_catalog.pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%' FROM pg_catalog.pg_attrdef d
         WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum) IS TRUE
FROM whole JOIN pg_catalog.pg_attribute a ON a.attrelid = whole.oid, LATERAL (
  WITH RECURSIVE layers(type, modifier, in_array) AS (
    SELECT a.atttypid, a.atttypmod, false
    UNION ALL
    SELECT CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE modifier END, in_array OR t.typtype <> 'd'
    FROM layers JOIN pg_catalog.pg_type t ON t.oid = type WHERE t.typtype = 'd' OR t.typcategory = 'A')
  SELECT min(t.typname::text) FILTER (WHERE t.typtype = 'b' AND t.typcategory <> 'A') AS base,
         min(pg_catalog.format_type(type, modifier)) FILTER (WHERE t.typtype = 'b' AND t.typcategory <> 'A') AS scalar_type,
         bool_or(in_array) AS is_array, bool_or(t.typnotnull AND NOT in_array) AS is_not_null,
         bool_or(t.typdefault IS NOT NULL AND NOT in_array) AS has_default
  FROM layers JOIN pg_catalog.pg_type t ON t.oid = type) l
WHERE a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)";

TargetColumn::Base base_named(std::string_view name) {
  using enum TargetColumn::Base;
  if (name == "json") return json;
  if (name == "jsonb") return jsonb;
  return name == "hstore" ? hstore : other;
}

pg::Sql description_sql(pg::Param name_or_oid) {
  return pg::Sql("WITH named AS (SELECT oid, relkind, relhastriggers FROM pg_catalog.pg_class WHERE oid = ")
         << std::move(name_or_oid) << "::regclass)" << whole_table_sql << target_columns_sql;
}

MirrorTarget described(const pg::QualifiedName& name, const pg::Rows& rows) {
  MirrorTarget target{name};
  for (int row = 0; row < rows.size(); ++row) {
    target.columns.push_back({pg::Identifier::from_catalog(rows.view(row, 0)), rows.text(row, 1),
                              base_named(rows.view(row, 2)), rows.flag(row, 3), rows.flag(row, 4),
                              rows.flag(row, 5), rows.text(row, 6), rows.flag(row, 7), rows.flag(row, 8),
                              rows.flag(row, 9), rows.text(row, 14), rows.flag(row, 15)});
  }
  if (rows.empty()) return target;
  target.oid = rows.integer(0, 10);
  target.has_triggers = rows.flag(0, 11);
  target.has_ties = rows.flag(0, 12);
  target.cascades_deletes = rows.flag(0, 13);
  return target;
}

}  // namespace

MirrorTarget MirrorTarget::describe(pg::Connection& connection, const pg::QualifiedName& name) {
  return described(name, pg::read(connection, description_sql({name.quoted()})));
}

MirrorTarget MirrorTarget::describe(pg::Transaction& transaction, const pg::QualifiedName& name,
                                    std::int64_t oid) {
  return described(name, transaction.query(description_sql(pg::number(oid))));
}

// Only trying tells, since a hosted server gives the right in ways of its own. The block keeps a refusal out
// of the server's log.
bool may_write_as_replica(pg::Connection& connection) try {
  const auto answers = pg::read_all(
      connection, {pg::Sql("DO $$BEGIN SET LOCAL session_replication_role = replica; "
                           "EXCEPTION WHEN insufficient_privilege THEN END$$"),
                   pg::Sql("SELECT pg_catalog.current_setting('session_replication_role') = 'replica'")});
  return answers.back().flag(0, 0);
} catch (const pg::Failure& failure) {
  if (!failure.blames_statement()) throw;
  return false;  // The role may not use PL/pgSQL.
}

void write_as_replica(pg::Transaction& transaction) {
  transaction.query(pg::Sql("SET LOCAL session_replication_role = replica"));
}

}  // namespace rowcall::sql
