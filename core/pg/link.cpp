#include "core/pg/link.hpp"

#include <fmt/core.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <pqxx/connection>
#include <pqxx/version>
#include <stdexcept>
#if PQXX_VERSION_MAJOR >= 7
#include <pqxx/pqxx>
#endif

#include "core/handle.hpp"
#include "core/pg/failure.hpp"
#include "core/pg/watchdog.hpp"
#include "core/settings/units.hpp"

// What libpqxx 6.4 and 7 have in common is marked as deprecated in one or the other.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace rowcall::pg {
namespace {

// Lets the server's own time-out, which keeps the connection, come first.
constexpr Duration grace(1000);

// Of two equal keys the later one counts, so the operator can change all but the encoding.
std::string full_conninfo(const Database& database, const std::string& overrides) {
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(database.timeout).count();
  return fmt::format(
      "fallback_application_name=rowcall connect_timeout={} keepalives_idle=60 keepalives_interval=10 "
      "keepalives_count=3 {} {} client_encoding=UTF8",
      std::max<std::int64_t>(seconds, 2), database.connection.conninfo.reveal(), overrides);
}

#if PQXX_VERSION_MAJOR >= 7
// Also gives libpq's handle, for pipeline.hpp.
struct OpenConnection {
  explicit OpenConnection(const std::string& conninfo)
      : handle(pqxx::connection(conninfo).release_raw_connection()),
        connection(pqxx::connection::seize_raw_connection(handle)) {}

  pg_conn* handle;
  pqxx::connection connection;
};
#else
struct OpenConnection : private pqxx::connect_direct {
  struct Base : pqxx::connection_base {
    explicit Base(pqxx::connectionpolicy& policy) : connection_base(policy) { init(); }
    ~Base() { close(); }
  };

  explicit OpenConnection(const std::string& conninfo) : connect_direct(conninfo), connection(*this) {
    connection.inhibit_reactivation(true);
  }
  pg_conn* do_startconnect(pg_conn* earlier) override {
    return handle = connect_direct::do_startconnect(earlier);
  }

  pg_conn* handle = nullptr;
  Base connection;
};
#endif

}  // namespace

struct Link::Parts : OpenConnection {
  Parts(const Database& database, const std::string& overrides)
      : OpenConnection(full_conninfo(database, overrides)), socket(connection.sock()) {}

  template <typename Call>
  void within(Duration limit, const Call& call) {
    socket.arm(Stopwatch::now() + limit + grace);
    try {
      call();
    } catch (const std::exception& failure) {
      socket.disarm();
      if (socket.expired()) {
        throw Failure(Failure::Kind::timeout, "the database did not answer within " + format_duration(limit));
      }
      if (dynamic_cast<const Failure*>(&failure) != nullptr) throw;
      throw statement_failure({failure.what()}, connection.is_open());
    }
    socket.disarm();
  }

  // A pooler may hand each transaction to another session. It gives its clients process ids of its own, to
  // know whose statement they want to cancel.
  KeptStatements* kept_statements() {
    if (!has_own_session)
      has_own_session = run_statement(handle, Sql("SELECT pg_catalog.pg_backend_pid()")).integer(0, 0) ==
                        PQbackendPID(handle);
    return *has_own_session ? &kept : nullptr;
  }

  std::optional<bool> has_own_session;
  KeptStatements kept;
  WatchedSocket socket;
};

Link::Link(const Database& database, const std::string& overrides) {
  try {
    parts_ = std::make_unique<Parts>(database, overrides);
  } catch (const std::exception& failure) {
    throw connect_failure(database.name, failure.what());
  }
}

Link::~Link() = default;

void Link::run(const std::string& statements, Duration limit) {
  parts_->within(limit, [&] { run_text(parts_->handle, statements); });
}

Rows Link::query(const Sql& sql, Duration limit) {
  if (sql.is_kept()) {
    std::vector<Rows> answers;
    pipeline(std::array{Request{sql}}, limit, answers);
    return answers.at(0);
  }
  Rows rows;
  parts_->within(limit, [&] { rows = run_statement(parts_->handle, sql); });
  return rows;
}

void Link::copy(const Sql& statement, const CopyData& data, Duration limit) {
  parts_->within(limit, [&] { run_copy(parts_->handle, statement, data); });
}

void Link::pipeline(std::span<const Request> requests, Duration limit, std::vector<Rows>& answers) {
  // A value that cannot be sent must be refused before any request is.
  for (const Request& request : requests) values_of(request.statement);
  parts_->within(limit, [&] {
    KeptStatements* const kept =
        std::ranges::any_of(requests, &Request::is_kept) ? parts_->kept_statements() : nullptr;
    run_pipeline(parts_->handle, requests, kept, [&](Rows rows) {
      answers.push_back(std::move(rows));
      parts_->socket.arm(Stopwatch::now() + limit + grace);
    });
  });
}

void Link::listen(const Identifier& channel, Duration limit) {
  run("LISTEN " + channel.quoted(), limit);
}

std::vector<std::string> Link::notified(Duration patience) {
  std::vector<std::string> heard;
  const auto take_notifications = [&] {
    if (PQconsumeInput(parts_->handle) == 0) throw std::runtime_error(PQerrorMessage(parts_->handle));
    while (const Handle<PGnotify, PQfreemem> each{PQnotifies(parts_->handle)}) {
      if (std::ranges::count(heard, each->relname) == 0) heard.emplace_back(each->relname);
    }
    return !heard.empty();
  };
  parts_->within(patience, [&] {
    pollfd readable{PQsocket(parts_->handle), POLLIN};
    if (!take_notifications() && ::poll(&readable, 1, static_cast<int>(patience.count())) > 0)
      take_notifications();
  });
  return heard;
}

void Link::ping(Duration limit) {
  run("SELECT 1", limit);
}

bool Link::is_standby(Duration limit) {
  // A standby refuses every query of a serializable transaction, which may be the role's default.
  const std::array requests{Request{Sql("BEGIN ISOLATION LEVEL READ COMMITTED")},
                            Request{Sql("SELECT pg_catalog.pg_is_in_recovery()")}, Request{Sql("COMMIT")}};
  std::vector<Rows> answers;
  pipeline(requests, limit, answers);
  return answers.at(1).view(0, 0) == "t";
}

bool Link::is_open() const {
  return parts_->connection.is_open() && !parts_->socket.expired() &&
         PQpipelineStatus(parts_->handle) == PQ_PIPELINE_OFF;
}

bool Link::is_in_transaction() const {
  return PQtransactionStatus(parts_->handle) != PQTRANS_IDLE;
}

void Link::shut_down() const {
  parts_->socket.shut_down();
}

}  // namespace rowcall::pg
