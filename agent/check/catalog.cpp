#include "agent/check/catalog.hpp"

#include <algorithm>
#include <cmath>

#include "cursor/sql/row_sql.hpp"

namespace rowcall::catalog {
namespace {

using pg::number;
using pg::Param;
using pg::Sql;

constexpr std::int64_t counted_rows = 10'000;
constexpr std::int64_t measured_rows = 100;
constexpr std::int64_t ranked_rows = 1000;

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

// `init` is also run by roles that may not read the table yet.
std::optional<pg::Rows> read_sample(pg::Connection& connection, const TableSpec& spec, const Sql& query) {
  try {
    return pg::read(connection, query, access_for(spec));
  } catch (const pg::Failure& failure) {
    if (failure.kind() != pg::Failure::Kind::refused && failure.kind() != pg::Failure::Kind::timeout) throw;
    return std::nullopt;
  }
}

std::vector<pg::Identifier> granted_columns(pg::Connection& connection, const std::string& oid) {
  const auto rows = pg::read(
      connection, Sql("SELECT attname FROM pg_catalog.pg_attribute WHERE attnum > 0 AND NOT attisdropped "
                      "AND NOT pg_catalog.has_table_privilege(attrelid, 'SELECT') "
                      "AND pg_catalog.has_column_privilege(attrelid, attnum, 'SELECT') AND attrelid = ")
                      << Param{oid} << " ORDER BY attnum");
  std::vector<pg::Identifier> columns;
  columns.reserve(rows.size());
  for (int row = 0; row < rows.size(); ++row)
    columns.push_back(pg::Identifier::from_catalog(rows.view(row, 0)));
  return columns;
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
             pg_catalog.pg_has_role(c.relowner, 'USAGE'), c.relrowsecurity, parts.*, c.oid
      FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
        LATERAL (SELECT bool_or(p.relkind = 'f'),
                        bool_or(p.oid IN (SELECT srrelid FROM pg_catalog.pg_subscription_rel)),
                        coalesce(sum(pg_catalog.pg_table_size(p.oid)), 0)::bigint,
                        coalesce(sum(p.reltuples) FILTER (WHERE p.relkind <> 'p' AND p.reltuples > 0), 0)::bigint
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
                  .bytes = rows.integer(0, 7),
                  .analyzed_rows = rows.integer(0, 8),
                  .granted_columns = granted_columns(connection, rows.text(0, 9))};
}

Sequence sequence(pg::Connection& connection, std::int64_t oid) {
  const auto rows = pg::read(connection, Sql(R"(
      SELECT format('%I.%I', n.nspname, c.relname), s.seqincrement, s.seqcache, s.seqcycle,
             quote_literal(format('%I.%I', n.nspname, c.relname)),
             CASE WHEN c.relpersistence = 'p' AND pg_catalog.has_sequence_privilege(c.oid, 'SELECT, USAGE')
                  THEN pg_catalog.pg_sequence_last_value(c.oid) END
      FROM pg_catalog.pg_sequence s JOIN pg_catalog.pg_class c ON c.oid = s.seqrelid
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
      WHERE s.seqrelid = )") << number(oid));
  if (rows.empty()) return {};
  return {rows.text(0, 0),    rows.integer(0, 1),
          rows.integer(0, 2), rows.flag(0, 3),
          rows.text(0, 4),    rows.is_null(0, 5) ? std::nullopt : std::optional(rows.integer(0, 5))};
}

bool is_null_in_new_rows(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                         const Column& column) {
  Sql newest;
  if (shape.key.size() == 1 && shape.key[0].kind == CursorKind::integer && shape.key_is_unique) {
    newest << "SELECT " << column.name << " IS NULL AS missing FROM " << spec.name << " ORDER BY "
           << shape.key[0].name << " DESC";
  } else {
    // Rows are mostly stored in the order in which they were written.
    newest << "SELECT missing FROM (SELECT " << column.name
           << " IS NULL AS missing, row_number() OVER () AS place FROM " << spec.name << " LIMIT "
           << number(counted_rows) << ") sample ORDER BY place DESC";
  }
  const auto rows = read_sample(connection, spec,
                                Sql("SELECT bool_or(missing) FROM (")
                                    << newest << " LIMIT " << number(measured_rows) << ") newest");
  return rows && rows->flag(0, 0);
}

std::vector<std::string> highest_numbers(pg::Connection& connection, const TableSpec& spec,
                                         const Column& column) {
  Sql query = Sql("SELECT ") << column.name << " FROM " << spec.name << " WHERE " << column.name;
  // NaN and Infinity sort above every number.
  query << (column.kind == CursorKind::numeric ? Sql(" < 1e1000") : Sql(" IS NOT NULL"));
  const auto rows = read_sample(connection, spec, query << " ORDER BY 1 DESC LIMIT " << number(ranked_rows));
  if (!rows) return {};
  std::vector<std::string> values;
  values.reserve(rows->size());
  for (int row = 0; row < rows->size(); ++row) values.push_back(rows->text(row, 0));
  return values;
}

std::optional<std::string> value_below(pg::Connection& connection, const TableSpec& spec,
                                       const Column& column, const std::string& value, std::int64_t rows) {
  Sql query = Sql("SELECT ") << column.name << " FROM " << spec.name << " WHERE " << column.name << " < "
                             << Param{value} << " ORDER BY 1 DESC LIMIT 1 OFFSET " << number(rows - 1);
  const auto found = pg::read(connection, query, access_for(spec));
  return found.empty() ? std::nullopt : found.maybe(0, 0);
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

std::vector<std::vector<pg::Identifier>> unique_indexes(pg::Connection& connection, const TableShape& shape) {
  const pg::Rows rows =
      pg::read(connection, Sql(R"(
      SELECT place, attname FROM pg_catalog.pg_index i, pg_catalog.generate_series(0, indnkeyatts - 1) place,
        pg_catalog.pg_attribute
      WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND attrelid = indrelid
        AND attnum = indkey[place] AND indrelid = )")
                               << number(shape.oid) << " ORDER BY indnkeyatts, indexrelid, place");
  std::vector<std::vector<pg::Identifier>> indexes;
  for (int row = 0; row < rows.size(); ++row) {
    if (rows.integer(row, 0) == 0) indexes.emplace_back();
    indexes.back().push_back(pg::Identifier::from_catalog(rows.view(row, 1)));
  }
  return indexes;
}

// A standby's database has the name and the oid of its primary's, and so do its tables.
bool can_be_changed_from(pg::Connection& writer, const TableShape& shape,
                         const std::optional<pg::QualifiedName>& target) {
  if (shape.has_remote_rows || shape.relkind == 'f') return true;
  Sql query = Sql(R"(
      WITH RECURSIVE behind(oid) AS (
        SELECT oid FROM pg_catalog.pg_class WHERE oid = )")
              << number(shape.oid) << R"( AND EXISTS (
          SELECT FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database() AND datname = )"
              << Param{shape.database} << " AND oid = " << number(shape.database_oid) << R"()
        UNION SELECT part FROM behind, LATERAL (
          SELECT refobjid FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend d ON d.objid = r.oid
          WHERE ev_class = behind.oid AND classid = 'pg_catalog.pg_rewrite'::regclass
            AND refclassid IN ('pg_catalog.pg_class'::regclass, 'pg_catalog.pg_proc'::regclass)
          UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = behind.oid) parts(part))
      SELECT FROM behind)";
  if (!target) return !pg::read(writer, query).empty();
  // A function of the view may read the target, and a trigger of the target may write anywhere.
  query << ", pg_catalog.to_regclass(" << Param{target->quoted()} << R"() target(oid)
      WHERE behind.oid = target.oid OR behind.oid IN (SELECT oid FROM pg_catalog.pg_proc)
        OR EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = target.oid AND NOT tgisinternal))";
  return !pg::read(writer, query).empty();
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
