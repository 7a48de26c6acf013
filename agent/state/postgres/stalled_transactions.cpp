#include "agent/state/postgres/stalled_transactions.hpp"

#include <fmt/format.h>

namespace rowcall::state {
namespace {

// pg_blocking_pids() is slow, so it is asked only about sessions that wait for a lock.
constexpr const char* stalled_sql = R"(
FROM pg_stat_get_activity(NULL)
WHERE wait_event IN ('ClientRead', 'ClientWrite') AND starts_with(application_name, convert_from(?1, 'UTF8'))
  AND (application_name = ANY (ARRAY(SELECT convert_from(session_name, 'UTF8') FROM agents
                                     WHERE expires <= clock_timestamp() OR token = ?2))
       OR state_change < clock_timestamp() - ?3 * interval '1 ms'
          AND pid = ANY (ARRAY(SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_get_activity(NULL)
                               WHERE wait_event_type = 'Lock'))))";

}  // namespace

void end_stalled_transactions(Postgres& server, std::int64_t lapsed_token) {
  const auto select = [&](const std::string& column) {
    return server.integers("SELECT " + column + stalled_sql, pg::state_session_prefix, lapsed_token,
                           Postgres::patience_with_writers);
  };
  // A statement that names the function needs the right to call it, even if it finds no row.
  const std::vector<std::int64_t> sessions = select("pid");
  if (sessions.empty()) return;
  try {
    select("pg_terminate_backend(pid)");
  } catch (const Unavailable&) {
    throw;
  } catch (const Failure& failure) {
    throw Failure(
        fmt::format("a rowcall process has stalled in the transaction of pid {}, and may hold up jobs; {}",
                    fmt::join(sessions, ", "), failure.what()),
        "end that process or its session; with EXECUTE on pg_terminate_backend, rowcall does so by itself");
  }
}

}  // namespace rowcall::state
