#include "cursor/read/top_check.hpp"

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int most_top_rows = 200;

}  // namespace

TopCheck::TopCheck(const TableSpec& spec, const TableShape& shape, const CursorValue& maximum)
    : access(access_for(spec)) {
  const Column& cursor = *shape.cursor;
  const pg::Sql from_maximum =
      maximum ? compare_sql(cursor, ">=", *maximum) : pg::Sql() << cursor.name << " IS NOT NULL";
  sql << "(SELECT xmin, " << cursor.name << " FROM " << spec.name << " WHERE " << from_maximum
      << " ORDER BY 2 DESC LIMIT " << pg::number(most_top_rows) << ")";
  // `status` counts these rows.
  if (cursor.nullable && !spec.keeps_copy) {
    sql << " UNION ALL SELECT count(*)::text::xid, NULL FROM (SELECT FROM " << spec.name << " WHERE "
        << cursor.name << " IS NULL LIMIT 10000) s";
  }
  key = sql.text() + (spec.allow_row_security ? "+" : "-") + maximum.value_or("");
}

std::optional<TopDigests::Digest> TopDigests::find(const TopCheck& check, Stopwatch::time_point moment) {
  const std::lock_guard lock(mutex_);
  const auto found = results_.find(check.key);
  if (found == results_.end() || found->second.sent < moment) return std::nullopt;
  return found->second.digest;
}

TopDigests::Digest TopDigests::read(const TopCheck& check, pg::Connection& connection) {
  const auto sent = Stopwatch::now();
  return remember(check, sent, pg::read(connection, check.sql, check.access));
}

void TopDigests::read_together(std::span<const TopCheck* const> checks, pg::Connection& connection) {
  if (checks.empty()) return;
  std::vector<pg::Sql> statements;
  statements.reserve(checks.size());
  for (const TopCheck* check : checks) statements.push_back(check->sql);
  const auto sent = Stopwatch::now();
  const std::vector<pg::Rows> results = pg::read_all(connection, statements, {checks[0]->access});
  for (std::size_t at = 0; at < checks.size(); ++at) remember(*checks[at], sent, results[at]);
}

TopDigests::Digest TopDigests::remember(const TopCheck& check, Stopwatch::time_point sent,
                                        const pg::Rows& rows) {
  std::string listed;
  for (int row = 0; row < rows.size(); ++row)
    listed.append(rows.view(row, 0)).append(1, ' ').append(rows.view(row, 1)).append(1, '\0');
  const Digest digest{std::hash<std::string>()(listed), rows.size() < most_top_rows};

  const std::lock_guard lock(mutex_);
  // Each new maximum leaves a key behind.
  if (sent - emptied_ > std::chrono::minutes(1)) {
    results_.clear();
    emptied_ = sent;
  }
  results_[check.key] = {sent, digest};
  return digest;
}

}  // namespace rowcall
