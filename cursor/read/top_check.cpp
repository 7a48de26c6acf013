#include "cursor/read/top_check.hpp"

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int most_top_rows = 200;

}  // namespace

TopCheck::TopCheck(const TableSpec& spec, const TableShape& shape, const CursorValue& maximum)
    : access(access_for(spec)) {
  const Column& cursor = *shape.cursor;
  sql << "(SELECT xmin, " << cursor.name << " FROM " << spec.name << " WHERE "
      << between_sql(cursor, Position::at(maximum, true), {}) << " ORDER BY 2 DESC LIMIT "
      << pg::number(most_top_rows) << ")";
  // `status` counts these rows.
  if (cursor.nullable && !spec.keeps_copy) {
    sql << " UNION ALL SELECT count(*)::text::xid, NULL FROM (SELECT FROM " << spec.name << " WHERE "
        << cursor.name << " IS NULL LIMIT 10000) s";
  }
  key = sql.text() + (spec.allow_row_security ? "+" : "-") + maximum.value_or("");
}

std::optional<TopDigest> TopDigests::find(const TopCheck& check, Stopwatch::time_point moment) {
  const std::lock_guard lock(mutex_);
  const auto found = results_.find(check.key);
  if (found == results_.end() || found->second.asked < moment) return std::nullopt;
  return found->second;
}

TopDigest TopDigests::read(std::span<const TopCheck* const> checks, pg::Connection& connection) {
  std::vector<pg::Sql> statements(checks.size());
  std::ranges::transform(checks, statements.begin(), &TopCheck::sql);
  const auto asked = Stopwatch::now();
  const std::vector<pg::Rows> results = pg::read_all(connection, statements, {checks[0]->access});

  const std::lock_guard lock(mutex_);
  // Each new maximum leaves a key behind, so the old results are thrown away now and then.
  if (asked - emptied_ > std::chrono::minutes(1)) {
    results_.clear();
    emptied_ = asked;
  }
  for (std::size_t at = 0; const pg::Rows& rows : results) {
    std::string listed;
    for (int row = 0; row < rows.size(); ++row)
      listed.append(rows.view(row, 0)).append(1, ' ').append(rows.view(row, 1)).append(1, '\0');
    results_[checks[at++]->key] = {std::hash<std::string>()(listed), rows.size() < most_top_rows, asked};
  }
  return results_[checks.back()->key];
}

}  // namespace rowcall
