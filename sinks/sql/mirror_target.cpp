#include "sinks/sql/mirror_target.hpp"

#include <algorithm>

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
         WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum) IS TRUE,
       coalesce(l.base = 'money', NOT l.is_enum)
FROM whole JOIN pg_catalog.pg_attribute a ON a.attrelid = whole.oid, LATERAL (
  WITH RECURSIVE layers(type, modifier, in_array) AS (
    SELECT a.atttypid, a.atttypmod, false
    UNION ALL
    SELECT CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE modifier END, in_array OR t.typtype <> 'd'
    FROM layers JOIN pg_catalog.pg_type t ON t.oid = type WHERE t.typtype = 'd' OR t.typcategory = 'A')
  SELECT min(t.typname::text) FILTER (WHERE t.typtype = 'b' AND t.typcategory <> 'A') AS base,
         min(pg_catalog.format_type(type, modifier)) FILTER (WHERE t.typtype = 'b' AND t.typcategory <> 'A') AS scalar_type,
         bool_or(t.typtype = 'e') AS is_enum, bool_or(in_array) AS is_array, bool_or(t.typnotnull AND NOT in_array) AS is_not_null,
         bool_or(t.typdefault IS NOT NULL AND NOT in_array) AS has_default
  FROM layers JOIN pg_catalog.pg_type t ON t.oid = type) l
WHERE a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)";

// This follows a start that gives the table as `named`. Each column, and each type within its type, comes
// just before its own parts. The catalog has no column for multiranges before PostgreSQL 14.
constexpr pg::Literal parts_sql = R"(,
parts(path, name, type, modifier) AS (
  SELECT ARRAY[attnum::int], attname, atttypid, atttypmod FROM named
  JOIN pg_catalog.pg_attribute ON attrelid = named.oid WHERE attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT path || part.place, part.name, part.type, part.modifier
  FROM parts JOIN pg_catalog.pg_type t ON t.oid = parts.type, LATERAL (
    SELECT attnum::int, attname, atttypid, atttypmod FROM pg_catalog.pg_attribute
    WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT 0, t.typname, t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
    UNION ALL SELECT 0, t.typname, t.typelem, parts.modifier WHERE t.typtype = 'b' AND t.typcategory = 'A'
    UNION ALL SELECT 0, t.typname, rngsubtype, -1 FROM pg_catalog.pg_range r WHERE t.typtype IN ('r', 'm')
      AND t.oid::text IN (rngtypid::text, pg_catalog.to_json(r) ->> 'rngmultitypid')
  ) part(place, name, type, modifier))
SELECT pg_catalog.cardinality(path), name, t.typtype, pg_catalog.format_type(type, modifier),
       CASE WHEN type = 'pg_catalog.money'::regtype THEN 10000000::pg_catalog.money::text END
FROM parts JOIN pg_catalog.pg_type t ON t.oid = type ORDER BY path)";

// Of the type in this row of parts_sql. It moves `row` past that type's parts.
Rounding take_rounding(const pg::Rows& rows, int& row) {
  const int own = row++;
  std::vector<std::string> names;
  std::vector<Rounding> parts;
  while (row < rows.size() && rows.integer(row, 0) > rows.integer(own, 0)) {
    names.push_back(rows.text(row, 1));
    parts.push_back(take_rounding(rows, row));
  }
  const std::string_view kind = rows.view(own, 2);
  if (kind == "c") return Rounding::of_composite(std::move(names), std::move(parts));
  if (parts.empty()) return Rounding(rows.text(own, 3), rows.view(own, 4));
  if (kind == "d") return std::move(parts.front());
  return (kind == "b" ? Rounding::of_array : Rounding::of_range)(std::move(parts.front()));
}

void describe_parts(MirrorTarget& target, const pg::Rows& rows) {
  for (int row = 0; row < rows.size();) {
    const auto column = std::ranges::find(target.columns, pg::Identifier::from_catalog(rows.view(row, 1)),
                                          &TargetColumn::name);
    Rounding rounding = take_rounding(rows, row);
    if (column != target.columns.end()) column->rounding = std::move(rounding);
  }
}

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

// Most tables have no type whose name leaves open what it rounds, and need only the first statement.
MirrorTarget described(const pg::QualifiedName& name, pg::Param name_or_oid, const auto& read) {
  const pg::Rows rows = read(description_sql(std::move(name_or_oid)));
  MirrorTarget target{name};
  bool needs_parts = false;
  for (int row = 0; row < rows.size(); ++row) {
    needs_parts |= rows.flag(row, 16);
    const Rounding scalar(rows.text(row, 14));
    target.columns.push_back({pg::Identifier::from_catalog(rows.view(row, 0)), rows.text(row, 1),
                              base_named(rows.view(row, 2)), rows.flag(row, 3), rows.flag(row, 4),
                              rows.flag(row, 5), rows.text(row, 6), rows.flag(row, 7), rows.flag(row, 8),
                              rows.flag(row, 9), rows.flag(row, 3) ? Rounding::of_array(scalar) : scalar,
                              rows.flag(row, 15)});
  }
  if (rows.empty()) return target;
  target.oid = rows.integer(0, 10);
  target.has_triggers = rows.flag(0, 11);
  target.has_ties = rows.flag(0, 12);
  target.cascades_deletes = rows.flag(0, 13);
  if (needs_parts) {
    describe_parts(target, read(pg::Sql("WITH RECURSIVE named(oid) AS (SELECT ")
                                << pg::number(target.oid) << "::oid)" << parts_sql));
  }
  return target;
}

}  // namespace

MirrorTarget MirrorTarget::describe(pg::Connection& connection, const pg::QualifiedName& name) {
  return described(name, {name.quoted()}, [&](const pg::Sql& sql) { return pg::read(connection, sql); });
}

MirrorTarget MirrorTarget::describe(pg::Transaction& transaction, const pg::QualifiedName& name,
                                    std::int64_t oid) {
  return described(name, pg::number(oid), [&](const pg::Sql& sql) { return transaction.query(sql); });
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
