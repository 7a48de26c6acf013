#include "cursor/activity.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// A transaction that has drawn its cursor value may have no transaction id yet, but it always holds a lock on
// its virtual id, and any role can read pg_locks. Other databases and autovacuum cannot write rows here.
constexpr pg::Literal activity_sql = R"(
SELECT s::text, pg_catalog.pg_snapshot_xmin(s), pg_catalog.pg_snapshot_xmax(s), standby, open.*,
       pg_catalog.pg_postmaster_start_time()
FROM pg_catalog.pg_current_snapshot() s, pg_catalog.pg_is_in_recovery() standby
LEFT JOIN LATERAL (
  SELECT DISTINCT l.virtualtransaction, l.pid,
         a.usename = session_user AND a.application_name = current_setting('application_name')
  FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
  WHERE l.locktype IN ('virtualxid', 'transactionid') AND l.mode = 'ExclusiveLock' AND l.granted
    AND l.pid IS DISTINCT FROM pg_catalog.pg_backend_pid() AND NOT standby
    AND (a.datid IS NULL OR (a.datname = pg_catalog.current_database() AND a.usesysid IS NOT NULL))
) open ON true)";

Activity read_activity(pg::Connection& connection) {
  const auto rows = pg::read(connection, pg::Sql(activity_sql));
  Activity activity{.standby = rows.flag(0, 3),
                    .snapshot = rows.text(0, 0),
                    .xmin = rows.integer(0, 1),
                    .xmax = rows.integer(0, 2),
                    .server_started = rows.text(0, 7)};
  const Time seen = now();
  for (int row = 0; row < rows.size() && !rows.is_null(row, 4); ++row) {
    OpenTransaction transaction{.id = rows.text(row, 4), .since = seen, .own = rows.flag(row, 6)};
    if (!rows.is_null(row, 5)) transaction.pid = rows.integer(row, 5);
    activity.open.push_back(std::move(transaction));
  }
  return activity;
}

}  // namespace

std::shared_ptr<const Activity> ActivityProbe::read_since(Stopwatch::time_point moment,
                                                          pg::Connection& connection) {
  {
    const std::lock_guard lock(mutex_);
    if (latest_ && latest_sent_ >= moment) return latest_;
  }
  const auto sent = Stopwatch::now();
  auto activity = std::make_shared<Activity>(read_activity(connection));

  const std::lock_guard lock(mutex_);
  if (latest_) {
    for (OpenTransaction& transaction : activity->open) {
      const auto earlier = std::ranges::find_if(
          latest_->open, [&](const auto& other) { return transaction.continues(other); });
      if (earlier != latest_->open.end()) transaction.since = earlier->since;
    }
  }
  if (sent >= latest_sent_) {
    latest_ = activity;
    latest_sent_ = sent;
  }
  return activity;
}

}  // namespace rowcall
