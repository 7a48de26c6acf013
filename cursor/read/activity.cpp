#include "cursor/read/activity.hpp"

#include <algorithm>

#include "core/rest.hpp"

namespace rowcall {
namespace {

// A transaction that has drawn its cursor value may have no transaction id yet, but it always holds a lock on
// its virtual id, and any role can list the locks. Other databases and autovacuum cannot write rows here,
// and the connections to a state write only that: to give them floors would make each save cause another.
// The view pg_locks would first store every lock, in a temporary file if there are many. In a select list,
// its function gives them one by one.
constexpr pg::Literal open_transactions_sql = R"(
LEFT JOIN LATERAL (
  SELECT l.*, a.usename = session_user AND a.application_name = current_setting('application_name')
  FROM (SELECT (l).virtualtransaction, (l).pid, count(*) FILTER (WHERE (l).mode = 'AccessExclusiveLock')
        FROM (SELECT pg_catalog.pg_lock_status() l WHERE NOT server.standby) locks
        WHERE CASE (l).mode WHEN 'ExclusiveLock' THEN (l).locktype IN ('virtualxid', 'transactionid')
                            WHEN 'AccessExclusiveLock' THEN true END
        GROUP BY 1, 2) l
  LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
  WHERE l.pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
    AND (a.datid IS NULL OR (a.datname = pg_catalog.current_database() AND a.usesysid IS NOT NULL))
    AND NOT starts_with(coalesce(a.application_name, ''), )";

pg::Sql activity_sql(const ServerReader& reader) {
  return pg::Sql(
             "SELECT server.*, open.*, floor(extract(epoch FROM statement_timestamp()) * 1000)::int8, "
             "(extract(epoch FROM clock_timestamp() - statement_timestamp()) * 1000)::int8 FROM (SELECT ")
         << reader.columns() << " OFFSET 0) server(snapshot, lowest, highest, standby)"
         << open_transactions_sql << pg::Param{std::string(pg::state_session_prefix)} << ")) open ON true";
}

std::shared_ptr<ActivityReading> read_activity(pg::Connection& connection, ServerReader& reader) {
  auto reading = std::make_shared<ActivityReading>();
  reading->sent = Stopwatch::now();
  reading->asked = now();
  const pg::Rows rows = reader.read(connection, [&] { return activity_sql(reader); });
  constexpr int first = ServerReader::column_count;
  reading->server = ServerReader::parse(rows);
  reading->standby = reading->server.standby;
  reading->xmin = reading->server.xmin;
  reading->xmax = reading->server.xmax;
  reading->snapshot = rows.text(0, 0);
  reading->clock = Time(Duration(rows.integer(0, first + 4)));
  reading->cost = Duration(rows.integer(0, first + 5));

  const Time seen = now();
  std::vector<std::string> others;
  for (int row = 0; row < rows.size() && !rows.is_null(row, first); ++row) {
    OpenTransaction transaction{.id = rows.text(row, first), .since = seen, .own = rows.flag(row, first + 3)};
    if (!rows.is_null(row, first + 1)) transaction.pid = rows.integer(row, first + 1);
    if (!transaction.own) others.push_back(transaction.id + ':' + rows.text(row, first + 2) + ' ');
    reading->open.push_back(std::move(transaction));
  }
  std::ranges::sort(others);
  for (const std::string& other : others) reading->others += other;
  return reading;
}

}  // namespace

std::shared_ptr<const ActivityReading> ActivityProbe::read_since(Stopwatch::time_point moment,
                                                                 pg::Connection& connection) {
  constexpr std::chrono::seconds patience(1);
  const auto is_fresh = [&] { return latest_ && latest_->sent >= moment; };
  std::unique_lock lock(mutex_);
  reading_ended_.wait_for(lock, patience, [&] { return is_fresh() || readers_ == 0; });
  if (is_fresh()) return latest_;

  ++readers_;
  lock.unlock();
  std::shared_ptr<ActivityReading> reading;
  std::exception_ptr failure;
  try {
    reading = read_activity(connection, server_reader_);
    reading->idle_tables = top_checks_.count_expected();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --readers_;
  reading_ended_.notify_all();
  if (failure) std::rethrow_exception(failure);
  adopt(reading);
  return reading;
}

void ActivityProbe::adopt(const std::shared_ptr<ActivityReading>& reading) {
  if (latest_) {
    for (OpenTransaction& transaction : reading->open) {
      const auto earlier = std::ranges::find_if(
          latest_->open, [&](const auto& other) { return transaction.continues(other); });
      if (earlier != latest_->open.end()) transaction.since = earlier->since;
    }
    usual_cost_ = std::min(latest_->cost, reading->cost);
  }
  if (!latest_ || reading->sent >= latest_->sent) latest_ = reading;
}

// Costly readings take about a twentieth of the time, but a job that polls once a second always gets its own.
Duration ActivityProbe::time_between_readings() {
  constexpr Duration cheap(10);
  constexpr Rest rest{.times_the_cost = 20, .longest = Duration(900)};
  const std::lock_guard lock(mutex_);
  return usual_cost_ <= cheap ? Duration(0) : rest.after(usual_cost_);
}

}  // namespace rowcall
