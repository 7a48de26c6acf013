#include "agent/check/catalog.hpp"

#include <algorithm>
#include <cmath>

#include "cursor/row_sql.hpp"

namespace rowcall::catalog {
namespace {

using pg::Param;
using pg::Sql;

constexpr std::int64_t counted_rows = 10'000;
constexpr std::int64_t measured_rows = 100;

Param number(std::int64_t value) {
  return {std::to_string(value)};
}

Sql list_of(const std::vector<Column>& columns) {
  return column_list(identifiers_of(columns));
}

Json plan_of(pg::Transaction& transaction, const Sql& query) {
  const auto rows = transaction.query(Sql("EXPLAIN (FORMAT JSON) ") << query);
  return *Json::parse(rows.view(0, 0)).items().at(0).find("Plan");
}

bool sorts(const Json& plan) {
  if (plan.find("Node Type")->text() == "Sort") return true;
  const Json* children = plan.find("Plans");
  return children != nullptr && std::any_of(children->items().begin(), children->items().end(), sorts);
}

// A view has no indexes of its own, but the planner knows those beneath it.
bool view_has_order(pg::Connection& connection, const TableSpec& spec, const std::vector<Column>& columns) {
  pg::Transaction transaction(connection, access_for(spec));
  transaction.query(Sql("SET LOCAL enable_sort = off"));
  return !sorts(plan_of(transaction, Sql("SELECT FROM ") << spec.name << " ORDER BY " << list_of(columns)));
}

std::int64_t average_json(pg::Transaction& transaction, const Sql& rows, const std::vector<Column>& columns) {
  Sql query(
      "SELECT coalesce(avg(octet_length(pg_catalog.row_to_json(sample.*)::text)), 0)::bigint FROM (SELECT ");
  query << list_of(columns) << rows << " LIMIT " << number(measured_rows) << ") sample";
  return transaction.query(query).integer(0, 0);
}

}  // namespace

Server server(pg::Connection& connection) {
  const auto rows = pg::read(connection, Sql(R"(
      SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), current_user,
             current_setting('is_superuser')::bool, pg_catalog.pg_is_in_recovery())"));
  return {rows.text(0, 0), rows.text(0, 1), rows.text(0, 2), rows.flag(0, 3), rows.flag(0, 4)};
}

std::optional<Relation> relation(pg::Connection& connection, const pg::QualifiedName& name) {
  Sql query(R"(
      SELECT n.nspname, quote_ident(n.nspname), format('%I.%I', n.nspname, c.relname),
             pg_catalog.pg_has_role(c.relowner, 'USAGE'), c.relrowsecurity, parts.*
      FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
        LATERAL (SELECT bool_or(p.relkind = 'f'),
                        bool_or(p.oid IN (SELECT srrelid FROM pg_catalog.pg_subscription_rel)),
                        coalesce(sum(pg_catalog.pg_table_size(p.oid)), 0)::bigint
                 FROM pg_catalog.pg_class p
                 WHERE p.oid IN (SELECT c.oid UNION SELECT relid FROM pg_catalog.pg_partition_tree(c.oid))) parts
      WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relname = )");
  query << Param{name.name.name()};
  if (name.schema) {
    query << " AND n.nspname = " << Param{name.schema->name()};
  } else {
    query << " AND pg_catalog.pg_table_is_visible(c.oid)";
  }
  const auto rows = pg::read(connection, query);
  if (rows.empty()) return std::nullopt;
  return Relation{.name = {pg::Identifier::from_catalog(rows.view(0, 0)), name.name},
                  .sql_schema = rows.text(0, 1),
                  .sql_name = rows.text(0, 2),
                  .owned_by_role = rows.flag(0, 3),
                  .has_row_security = rows.flag(0, 4),
                  .has_foreign_part = rows.flag(0, 5),
                  .is_replication_target = rows.flag(0, 6),
                  .bytes = rows.integer(0, 7)};
}

Sequence sequence(pg::Connection& connection, std::int64_t oid) {
  const auto rows = pg::read(connection, Sql(R"(
      SELECT format('%I.%I', n.nspname, c.relname), s.seqincrement, s.seqcache, s.seqcycle
      FROM pg_catalog.pg_sequence s JOIN pg_catalog.pg_class c ON c.oid = s.seqrelid
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
      WHERE s.seqrelid = )") << number(oid));
  if (rows.empty()) return {};
  return {rows.text(0, 0), rows.integer(0, 1), rows.integer(0, 2), rows.flag(0, 3)};
}

std::string default_of(pg::Connection& connection, const TableShape& shape, const Column& column) {
  const auto rows = pg::read(connection, Sql(R"(
      SELECT CASE WHEN a.attidentity <> '' THEN 'nextval()' ELSE pg_catalog.pg_get_expr(d.adbin, d.adrelid) END
      FROM pg_catalog.pg_attribute a
        LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
      WHERE a.attrelid = )") << number(shape.oid)
                             << " AND a.attname = " << Param{column.name.name()});
  return rows.empty() ? std::string() : rows.text(0, 0);
}

bool has_index_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                  const std::vector<Column>& columns) {
  if (shape.relkind == 'v') return view_has_order(connection, spec, columns);
  Sql query(R"(
      SELECT FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
        JOIN pg_catalog.pg_am m ON m.oid = c.relam
      WHERE m.amname = 'btree' AND i.indisvalid AND i.indpred IS NULL AND i.indrelid = )");
  query << number(shape.oid) << " AND i.indnkeyatts >= " << number(std::ssize(columns));
  for (std::int64_t position = 0; const auto& column : columns) {
    query << " AND i.indkey[" << number(position++)
          << "] = (SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid = i.indrelid AND attname = "
          << Param{column.name.name()} << ")";
  }
  return !pg::read(connection, query).empty();
}

std::string sql_names(pg::Connection& connection, const std::vector<pg::Identifier>& names) {
  Sql query("SELECT concat_ws(', '");
  for (const auto& name : names) query << ", quote_ident(" << Param{name.name()} << ")";
  return pg::read(connection, query << ")").text(0, 0);
}

Volume volume(pg::Connection& connection, const TableSpec& spec, const TableShape& shape) {
  pg::Transaction transaction(connection, access_for(spec));
  Sql all(" FROM ");
  all << spec.name;
  Sql watched = all;
  watched << " WHERE " << condition_sql(spec.where);

  Sql count("SELECT count(*), count(*) FILTER (WHERE passes) FROM (SELECT ");
  count << condition_sql(spec.where) << " AS passes" << all << " LIMIT " << number(counted_rows)
        << ") sample";
  const auto counted = transaction.query(count);
  Volume volume{counted.integer(0, 0), counted.integer(0, 1)};
  // Looking for watched rows could take a whole scan, unless the count has met enough of them.
  const bool are_near = volume.rows < counted_rows || volume.watched_rows >= measured_rows;
  volume.row_bytes = average_json(transaction, are_near ? watched : all, shape.columns);
  volume.key_bytes = average_json(transaction, all, shape.key);
  if (volume.rows == counted_rows) {
    const auto estimate = [&](const Sql& rows, std::int64_t least) {
      const double planned = plan_of(transaction, Sql("SELECT") << rows).find("Plan Rows")->as_double();
      return std::max<std::int64_t>(least, std::llround(planned));
    };
    volume.rows = estimate(all, volume.rows);
    volume.watched_rows = std::min(volume.rows, estimate(watched, volume.watched_rows));
  }
  return volume;
}

void try_select(pg::Connection& connection, const TableSpec& spec, const std::vector<Column>& columns,
                const Sql& condition) {
  pg::read(
      connection,
      Sql("SELECT ") << list_of(columns) << " FROM " << spec.name << " WHERE " << condition << " LIMIT 0",
      access_for(spec));
}

bool passes_where(pg::Connection& connection, const TableSpec& spec, const Json& row) {
  Sql query("SELECT ");
  query << condition_sql(spec.where) << " FROM pg_catalog.json_populate_record(NULL::" << spec.name << ", "
        << Param{row.dump()} << ") AS " << spec.name.name;
  return pg::read(connection, query, access_for(spec)).flag(0, 0);
}

}  // namespace rowcall::catalog
