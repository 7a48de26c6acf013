#include "cursor/read/table_writes.hpp"

#include <fmt/format.h>

#include "core/rest.hpp"
#include "cursor/read/observation.hpp"

namespace rowcall {
namespace {

using pg::Sql;

// `link` changes when a part is attached again, or a view is defined anew.
constexpr pg::Literal parts_in_use_sql = R"(
UNION SELECT root, parts.* FROM used, LATERAL (
  SELECT inhrelid, xmin::text FROM pg_catalog.pg_inherits WHERE inhparent = used.oid UNION ALL
  SELECT d.refobjid, r.xmin::text FROM pg_catalog.pg_class v
  JOIN pg_catalog.pg_rewrite r ON r.ev_class = v.oid
  JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
   AND d.refclassid = 'pg_catalog.pg_class'::regclass
  WHERE v.oid = used.oid AND v.relkind = 'v') parts)";

// The statistics count no TRUNCATE, refresh or rewrite, but each of those changes a row of pg_class.
constexpr pg::Literal counts_sql = R"()
SELECT root, sum(pg_catalog.hashtext(concat_ws(' ', c.oid, c.xmin, link))),
  sum(pg_catalog.pg_stat_get_tuples_inserted(c.oid) + pg_catalog.pg_stat_get_tuples_updated(c.oid)
      + pg_catalog.pg_stat_get_tuples_deleted(c.oid)), )";

// The catalog records no use of a built-in function or table, so those are looked for in the view's parsed
// query. A stable built-in function, such as to_char(), mostly depends on the session's settings alone.
constexpr pg::Literal view_is_unsteady_sql = R"(
bool_or(c.relkind NOT IN ('r', 'p', 'v', 'm') OR c.relrowsecurity OR c.relkind = 'v' AND EXISTS (
  SELECT FROM pg_catalog.pg_rewrite r,
    pg_catalog.regexp_matches(r.ev_action::text,
      ':(relid|funcid|opfuncid|aggfnoid) ([0-9]+)|SQLVALUEFUNCTION|TABLESAMPLE', 'g') found
  WHERE r.ev_class = c.oid AND CASE WHEN found[1] IS NULL THEN true
    WHEN found[1] = 'relid' THEN found[2]::int8 BETWEEN 1 AND 16383
    ELSE (SELECT provolatile = 'v' OR provolatile = 's' AND (p.oid > 16383 OR pronargs = 0
                   OR proname ~ '^(pg_|has_|txid_|age$|current_)|_to_xml')
          FROM pg_catalog.pg_proc p WHERE p.oid = found[2]::oid) END)))";

// The statement for tables without parts is many times quicker to plan.
Sql writes_sql(const std::vector<std::int64_t>& oids, bool have_parts, const Sql& more_columns) {
  Sql sql =
      Sql("WITH RECURSIVE used(root, oid, link) AS (SELECT oid, oid, '' COLLATE \"default\" FROM unnest(")
      << pg::Param{fmt::format("{{{}}}", fmt::join(oids, ","))} << "::oid[]) oid";
  if (have_parts) sql << parts_in_use_sql;
  return sql
         << counts_sql << more_columns
         << " FROM used, LATERAL (SELECT xmin, * FROM pg_catalog.pg_class WHERE oid = used.oid OFFSET 0) c "
            "GROUP BY root";
}

bool has_parts(const TableShape& shape) {
  return shape.relkind == 'v' || shape.has_children;
}

std::string count_in(const pg::Rows& rows, int row) {
  return fmt::format("{} {}", rows.view(row, 1), rows.view(row, 2));
}

}  // namespace

TableWrites read_table_writes(const TableConnection& connection, const TableShape& shape) {
  Sql more(
      "pg_catalog.pg_current_snapshot()::text, pg_catalog.pg_is_in_recovery(), "
      "current_setting('track_counts')::bool, sum(pg_catalog.pg_stat_get_tuples_inserted(c.oid)), "
      "sum(pg_catalog.pg_stat_get_tuples_updated(c.oid)), ");
  more << (shape.relkind == 'v'
               ? view_is_unsteady_sql
               : pg::Literal("bool_or(c.relkind = 'f' OR pg_catalog.row_security_active(c.oid))"));
  // To rename a label of an enum changes rows that nobody has written.
  const auto is_built_in = [](const Column& column) { return column.has_type(column.type.name.name()); };
  more << (std::ranges::all_of(shape.columns, is_built_in)
               ? pg::Literal(", 0")
               : pg::Literal(", (SELECT sum(xmin::text::int8) FROM pg_catalog.pg_enum)"));
  const pg::Rows rows = connection.read_all({writes_sql({shape.oid}, has_parts(shape), more)})[0];
  if (rows.empty()) throw TableChanged(shape.full_name + " was dropped while it was read");

  TableWrites writes{.snapshot = rows.text(0, 3),
                     .writers = uncommitted_in(rows.view(0, 3)),
                     .storage = fmt::format("{} {}", rows.view(0, 1), rows.view(0, 9)),
                     .is_steady = !rows.flag(0, 8) && !shape.has_remote_rows};
  if (rows.flag(0, 4)) {
    // A standby's snapshot does not list the transactions that are open, so a commit may leave it the same.
    writes.hidden_from = std::stoll(writes.snapshot);
    if (writes.hidden_from != writes.writers.xmax) writes.snapshot.clear();
  } else if (rows.flag(0, 5)) {
    writes.count = count_in(rows, 0);
    writes.counted = {rows.integer(0, 6), rows.integer(0, 7)};
  }
  return writes;
}

std::optional<std::string> WriteCounts::count_of(const TableShape& shape, Stopwatch::time_point known_until,
                                                 Stopwatch::time_point moment, const std::string& snapshot,
                                                 pg::Connection& connection) {
  // A session reports its writes within 10 s.
  constexpr std::chrono::seconds longest_delay(15);
  std::unique_lock lock(mutex_);
  if (rest_.first != snapshot) rest_ = {snapshot, moment};
  Table& table = tables_[shape.oid];
  table.has_parts = has_parts(shape);
  table.wanted = std::max(table.wanted, moment);
  if (table.asked < std::min(moment, rest_.second + longest_delay) && Stopwatch::now() >= next_reading_)
    read_all(connection, lock);
  const auto found = tables_.find(shape.oid);
  if (found == tables_.end() || found->second.asked <= known_until) return std::nullopt;
  return found->second.count;
}

void WriteCounts::read_all(pg::Connection& connection, std::unique_lock<std::mutex>& lock) {
  constexpr Rest rest{.times_the_cost = 200, .shortest = Duration(200), .longest = std::chrono::minutes(1)};
  const auto asked = Stopwatch::now();
  // No other thread reads meanwhile, unless this one's connection has gone silent.
  next_reading_ = asked + std::chrono::seconds(1);
  std::erase_if(tables_,
                [&](const auto& each) { return asked - each.second.wanted > std::chrono::hours(1); });
  std::vector<Sql> statements;
  for (const bool have_parts : {false, true}) {
    std::vector<std::int64_t> oids;
    for (const auto& [oid, table] : tables_) {
      if (table.has_parts == have_parts) oids.push_back(oid);
    }
    if (oids.empty()) continue;
    statements.push_back(
        writes_sql(oids, have_parts,
                   Sql("(date_part('epoch', clock_timestamp() - statement_timestamp()) * 1e6)::int8")));
  }
  lock.unlock();
  const std::vector<pg::Rows> answers = pg::read_all(connection, statements, {});
  lock.lock();

  std::chrono::microseconds cost(0);
  for (const pg::Rows& rows : answers) {
    for (int row = 0; row < rows.size(); ++row) {
      Table& table = tables_[rows.integer(row, 0)];
      table.asked = asked;
      table.count = count_in(rows, row);
    }
    if (!rows.empty()) cost += std::chrono::microseconds(rows.integer(rows.size() - 1, 3));
  }
  // Any one reading may be held up, so the lesser of the last two counts.
  next_reading_ = asked + rest.after(std::min<Stopwatch::duration>(cost, std::exchange(last_cost_, cost)));
}

std::optional<std::string> VersionDigests::read(pg::Connection& connection, const TableSpec& spec,
                                                Turns& turns, Duration rest) {
  constexpr int time_per_work = 100;
  // After a longer rest, the statistics would be as quick.
  constexpr Stopwatch::duration longest_rest = std::chrono::seconds(7);
  const auto began = Stopwatch::now();
  const auto due = turns.cost > longest_rest / 40 ? 10 * time_per_work * turns.cost
                                                  : std::min(time_per_work * turns.cost, longest_rest);
  if (began - turns.last < std::max<Stopwatch::duration>(rest, due)) return std::nullopt;
  if (const std::lock_guard lock(mutex_); paid_at_ > began + longest_rest) return std::nullopt;
  std::optional<std::string> digest;
  try {
    // Each age is of the same moment, which the second term takes out.
    const Sql sql = Sql("SELECT concat(count(*), ' ', (sum(pg_catalog.age(xmin)) - count(*) * "
                        "pg_catalog.age('3'::xid)) & 4294967295) FROM ")
                    << spec.name;
    digest =
        pg::read_all(
            connection, {sql},
            {.settings = Sql(", pg_catalog.set_config('max_parallel_workers_per_gather', '0', true)")})[0]
            .text(0, 0);
  } catch (const pg::Failure& failure) {
    // The table may be locked or gone, which is for a poll to report.
    if (failure.kind() != pg::Failure::Kind::refused) throw;
  }
  turns.last = began;
  const auto took = Stopwatch::now() - began;
  turns.cost = std::min(took, std::exchange(turns.last_cost, took));
  const std::lock_guard lock(mutex_);
  paid_at_ = std::max(paid_at_, began) + std::min(time_per_work * took, longest_rest);
  return digest;
}

}  // namespace rowcall
