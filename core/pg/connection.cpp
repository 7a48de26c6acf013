#include "core/pg/connection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <limits>
#include <mutex>
#include <thread>

#include "core/pg/hosts.hpp"

namespace rowcall::pg {
namespace {

Failure interruption() {
  return {Failure::Kind::lost, "the statement was interrupted"};
}

std::int64_t as_setting(Duration duration) {
  return std::clamp<std::int64_t>(duration.count(), 1, std::numeric_limits<std::int32_t>::max());
}

using Settings = std::vector<std::pair<std::string_view, std::string>>;

Settings settings_for(Access access, Duration timeout, Duration lock_timeout) {
  // This frees the locks if the agent freezes, or the network goes silent, between two statements. A writer
  // may have work of its own to do there.
  const Duration idle = std::max<Duration>(timeout, std::chrono::seconds(1)) +
                        std::chrono::seconds(access == Access::write ? 30 : 0);
  Settings settings{{"statement_timeout", std::to_string(as_setting(timeout))},
                    {"idle_in_transaction_session_timeout", std::to_string(as_setting(idle))},
                    {"row_security", access == Access::read ? "off" : "on"},
                    {"TimeZone", "UTC"},
                    {"DateStyle", "ISO,MDY"},
                    {"IntervalStyle", "postgres"},
                    {"extra_float_digits", "3"},
                    {"bytea_output", "hex"},
                    {"jit", "off"},
                    {"standard_conforming_strings", "on"}};
  if (lock_timeout > Duration(0)) settings.emplace_back("lock_timeout", std::to_string(lock_timeout.count()));
  return settings;
}

std::string begin_statements(Access access, Duration timeout, Duration lock_timeout) {
  std::string text =
      fmt::format("BEGIN ISOLATION LEVEL READ COMMITTED{}", access == Access::write ? "" : " READ ONLY");
  for (const auto& [name, value] : settings_for(access, timeout, lock_timeout))
    text += fmt::format(";SET LOCAL {}='{}'", name, value);
  return text;
}

// No time-out of a statement ends a server that waits to send, or for the rest of a request, but those of its
// socket do. The first column tells whether the server could set them.
Sql settings_sql(const ReadOptions& options, Duration timeout, Duration lock_timeout, bool with_socket) {
  Settings settings = settings_for(options.access, timeout, lock_timeout);
  if (with_socket) {
    const std::int64_t patience = std::max<std::int64_t>(as_setting(timeout), 1000);
    settings.insert(settings.begin(),
                    {{"tcp_user_timeout", std::to_string(patience)},
                     {"tcp_keepalives_idle", std::to_string(std::min<std::int64_t>(patience / 1000, 7200))},
                     {"tcp_keepalives_interval", "1"}});
  }
  std::string calls;
  for (const auto& [name, value] : settings)
    calls += fmt::format("{}pg_catalog.set_config('{}','{}',true)", calls.empty() ? "" : ",", name, value);
  const Sql sql = Sql("SELECT ") << Configured{calls} << options.settings;
  return options.settings.empty() ? Sql::kept(sql) : sql;
}

constexpr std::size_t opening_requests = 2;

// The requests of one read, and the places of those with the rows of the last statement and of `afterwards`.
struct Exchange {
  std::vector<Request> requests;
  std::size_t last = 0;
  std::size_t afterwards = 0;
};

Exchange exchange_for(const std::vector<Sql>& statements, const ReadOptions& options, Duration timeout,
                      Duration lock_timeout, std::optional<bool> has_send_timeout) {
  const Request begin{Sql("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")};
  const Request settings{settings_sql(options, timeout, lock_timeout, has_send_timeout != false)};
  const Request commit{Sql("COMMIT")};
  std::vector<Request> requests{begin, settings};
  for (std::size_t place = 0; place + 1 < statements.size(); ++place)
    requests.push_back({statements[place], true});
  const std::size_t last = requests.size();
  const bool sets_aside = options.is_large && has_send_timeout != true;
  if (sets_aside) {
    // The server sets the rows aside and commits before it sends them. No time-out covers a COMMIT, so MOVE
    // does the work first.
    requests.insert(
        requests.end(),
        {{Sql("DECLARE rowcall_rows SCROLL CURSOR WITH HOLD FOR WITH \"rowcall rows\" AS MATERIALIZED (")
          << statements.back() << ") TABLE \"rowcall rows\""},
         {Sql("MOVE ALL IN rowcall_rows")},
         {Sql("MOVE ABSOLUTE 0 IN rowcall_rows")}});
  } else {
    requests.push_back({statements.back(), false, options.file, options.is_unhurried});
  }
  const std::size_t afterwards = requests.size();
  if (!options.afterwards.empty()) requests.push_back({options.afterwards});
  requests.push_back(commit);
  if (!sets_aside) return {std::move(requests), last, afterwards};
  requests.insert(requests.end(),
                  {begin,
                   settings,
                   {Sql("FETCH ALL FROM rowcall_rows"), false, options.file, options.is_unhurried},
                   {Sql("CLOSE rowcall_rows")},
                   commit});
  const std::size_t fetch = requests.size() - 3;
  return {std::move(requests), fetch, afterwards};
}

// What a connection shares with interrupt() and with the thread that connects.
struct Slot {
  std::mutex turn;  // Held by the thread that uses the link.
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_ptr<Link> link;
  bool is_fallback = false;
  Login::Value login;
  std::exception_ptr failure;
  std::atomic<bool> interrupted{false};
};

}  // namespace

struct Connection::Session {
  // libpq's name look-up and handshake cannot be interrupted, so they get a thread that can be left behind.
  void connect() {
    std::thread([shared = slot, target = database] {
      ChosenHost host;
      std::exception_ptr failure;
      try {
        host = connect_to_best_host(target);
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      const std::lock_guard lock(shared->mutex);
      if (shared->interrupted) return;
      shared->link = std::move(host.link);
      shared->is_fallback = host.is_fallback;
      shared->login = std::move(host.login);
      shared->failure = std::move(failure);
      shared->changed.notify_all();
    }).detach();

    std::unique_lock lock(slot->mutex);
    slot->changed.wait(lock, [this] { return slot->link || slot->failure || slot->interrupted; });
    if (slot->interrupted) throw interruption();
    if (slot->failure) std::rethrow_exception(std::exchange(slot->failure, nullptr));
  }

  // Makes sure of a link for the next transaction. True if it is one that has been used before.
  bool prepare_link() {
    if (must_keep_link) return true;
    if (primary_search && primary_search->found) drop();
    if (slot->link && slot->login && database.connection.login->is_outdated(*slot->login)) drop();
    const bool reused = slot->link != nullptr;
    if (!reused) connect();
    if (!slot->is_fallback) {
      primary_search.reset();
    } else if (!primary_search || primary_search->found) {
      primary_search = PrimarySearch::join(database);
    }
    return reused;
  }

  void drop() {
    const std::lock_guard lock(slot->mutex);
    slot->link.reset();
  }

  template <typename Call>
  auto use(const Call& call) {
    if (slot->interrupted) throw interruption();
    if (!slot->link) throw Failure(Failure::Kind::lost, "the connection to the database was lost");
    try {
      return call(*slot->link);
    } catch (const Failure&) {
      if (!slot->link->is_open()) drop();
      if (slot->interrupted) throw interruption();
      throw;
    }
  }

  void run(const std::string& statements, Duration limit) {
    use([&](Link& link) { link.run(statements, limit); });
  }

  // Calls `start` on a live link. `has_started` tells whether a failure came from a statement of the caller.
  template <typename Start, typename HasStarted>
  void open(const Start& start, const HasStarted& has_started) {
    if (slot->interrupted) throw interruption();
    for (;;) {
      const bool reused = prepare_link();
      try {
        return start();
      } catch (const Failure& failure) {
        if (has_started(failure)) throw;
        drop();
        if (slot->interrupted) throw;
        if (must_keep_link) throw failure.as(Failure::Kind::lost);
        if (reused && failure.kind() == Failure::Kind::lost) continue;
        throw failure.as(Failure::Kind::unreachable);
      }
    }
  }

  void begin(Access access, Duration limit) {
    // A standby would refuse the write, and a sink would spend a try on that.
    const auto lacks_primary = [&] { return access == Access::write && slot->link && slot->is_fallback; };
    open(
        [&] {
          if (lacks_primary()) throw no_primary_failure(database);
          run(begin_statements(access, limit, lock_timeout), limit);
        },
        [&](const Failure&) { return lacks_primary(); });
  }

  std::vector<Rows> read_all(const std::vector<Sql>& statements, const ReadOptions& options) {
    std::vector<Rows> answers;
    Exchange sent;
    const auto exchange = [&](Link& link) {
      sent = exchange_for(statements, options, database.timeout, lock_timeout, link.has_send_timeout);
      try {
        link.pipeline(sent.requests, database.timeout, answers);
      } catch (const Failure&) {
        if (link.is_open() && !answers.empty())
          link.run(options.is_large ? "ROLLBACK;CLOSE ALL" : "ROLLBACK", database.timeout);
        throw;
      }
      if (!link.has_send_timeout) link.has_send_timeout = answers[1].view(0, 0) != "0";
    };
    open(
        [&] {
          answers.clear();
          use(exchange);
        },
        [&](const Failure& failure) {
          return answers.size() >= opening_requests ||
                 (answers.empty() && failure.kind() == Failure::Kind::refused);
        });
    must_keep_link = pins > 0;
    const Rows afterwards = answers[sent.afterwards];
    answers[opening_requests + statements.size() - 1] = answers[sent.last];
    answers.resize(opening_requests + statements.size());
    answers.erase(answers.begin(), answers.begin() + opening_requests);
    if (!options.afterwards.empty()) answers.push_back(afterwards);
    return answers;
  }

  // Waits for a thread that reads ahead.
  std::unique_lock<std::mutex> take_turn() const {
    if (transaction_thread == std::this_thread::get_id())
      throw std::logic_error("a transaction is already open on this connection");
    return std::unique_lock(slot->turn);
  }

  Database database;
  std::shared_ptr<Slot> slot = std::make_shared<Slot>();
  std::shared_ptr<const PrimarySearch> primary_search;  // Held while a standby stands in for the primary.
  std::atomic<std::thread::id> transaction_thread;
  std::atomic<int> pins = 0;
  std::atomic<Duration> lock_timeout{Duration(0)};
  std::size_t statements_sent = 0;  // In conversations, since the plans were last discarded.
  bool must_keep_link = false;      // A statement has succeeded under the present pins.
};

Connection::Pin::Pin(Connection& connection) noexcept : connection_(connection) {
  ++connection_.session_->pins;
}

Connection::Pin::~Pin() {
  auto& session = *connection_.session_;
  if (--session.pins == 0) session.must_keep_link = false;
}

void Connection::LockTimeout::set(Duration limit) {
  connection_.session_->lock_timeout = limit;
}

Connection::Connection(Database database) : session_(new Session{std::move(database)}) {}

Connection::~Connection() = default;

const Database& Connection::database() const {
  return session_->database;
}

void Connection::interrupt() {
  auto& slot = *session_->slot;
  const std::lock_guard lock(slot.mutex);
  slot.interrupted = true;
  if (slot.link) slot.link->shut_down();
  slot.changed.notify_all();
}

Transaction::Transaction(Connection& connection, Access access, Stopwatch::time_point deadline)
    : connection_(connection), turn_(connection.session_->take_turn()), deadline_(deadline) {
  auto& session = *connection_.session_;
  session.begin(access, limit());
  open_ = true;
  session.transaction_thread = std::this_thread::get_id();
}

Transaction::~Transaction() {
  if (!open_) return;
  try {
    end("ROLLBACK");
  } catch (const std::exception&) {
    connection_.session_->drop();
  }
}

Duration Transaction::limit() const {
  const auto left = std::chrono::ceil<Duration>(deadline_ - Stopwatch::now());
  return std::max(Duration(1), std::min(left, connection_.database().timeout));
}

void Transaction::end(const std::string& statement) {
  const auto turn = std::move(turn_);
  open_ = false;
  connection_.session_->transaction_thread = std::thread::id();
  // Giving up on a COMMIT leaves its outcome unknown, so the deadline does not cut it short.
  connection_.session_->run(statement, connection_.database().timeout);
}

Rows Transaction::query(const Sql& sql) {
  if (!open_) throw std::logic_error("the transaction has ended");
  aborted_ = true;
  auto& session = *connection_.session_;
  auto rows = session.use([&](Link& link) { return link.query(sql, limit()); });
  aborted_ = false;
  session.must_keep_link = session.pins > 0;
  return rows;
}

void Transaction::copy(const Sql& statement, const CopyData& data) {
  if (!open_) throw std::logic_error("the transaction has ended");
  aborted_ = true;
  connection_.session_->use([&](Link& link) { link.copy(statement, data, limit()); });
  aborted_ = false;
}

void Transaction::commit() {
  // The server would answer COMMIT with a rollback, and call that success.
  if (!open_ || aborted_)
    throw Failure(Failure::Kind::refused, "the transaction cannot be committed", "25P02");
  end("COMMIT");
}

Conversation::Conversation(Connection& connection)
    : connection_(connection), turn_(connection.session_->take_turn()) {}

Conversation::~Conversation() {
  auto& session = *connection_.session_;
  try {
    if (session.slot->link && session.slot->link->is_in_transaction())
      session.run("ROLLBACK", session.database.timeout);
  } catch (const std::exception&) {
    session.drop();
  }
}

std::vector<Rows> Conversation::send(std::span<const BinaryStatement> statements) {
  // The server would answer a later COMMIT with a rollback, and call that success.
  if (std::exchange(has_failed_, true))
    throw Failure(Failure::Kind::refused, "the transaction has failed", "25P02");
  auto& session = *connection_.session_;
  std::vector<Request> requests;
  for (const BinaryStatement& statement : statements) requests.push_back({.binary = &statement});
  // A plan that was made for an empty table must not be kept while that fills.
  constexpr std::size_t statements_of_a_plan = 1000;
  if ((session.statements_sent += statements.size()) > statements_of_a_plan) {
    session.statements_sent = 0;
    requests.push_back({Sql("DISCARD PLANS")});
  }
  std::vector<Rows> answers;
  const auto exchange = [&] {
    if (session.slot->is_fallback) throw no_primary_failure(session.database);
    answers.clear();
    session.use([&](Link& link) { link.pipeline(requests, session.database.timeout, answers); });
  };
  if (std::exchange(has_begun_, true)) {
    exchange();
  } else {
    session.open(exchange, [&](const Failure& failure) {
      return !answers.empty() || failure.kind() != Failure::Kind::lost;
    });
  }
  has_failed_ = false;
  answers.resize(statements.size());
  return answers;
}

std::vector<Rows> read_all(Connection& connection, const std::vector<Sql>& statements,
                           const ReadOptions& options) {
  if (statements.empty()) return {};
  const auto turn = connection.session_->take_turn();
  return connection.session_->read_all(statements, options);
}

Rows read(Connection& connection, const Sql& sql, Access access) {
  return read_all(connection, {sql}, {access})[0];
}

}  // namespace rowcall::pg
