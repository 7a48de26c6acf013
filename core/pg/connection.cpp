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

std::string begin_statements(Access access, Duration timeout) {
  auto text = fmt::format(
      "BEGIN ISOLATION LEVEL READ COMMITTED{};SET LOCAL statement_timeout={};SET LOCAL row_security={};"
      "SET LOCAL TimeZone='UTC';SET LOCAL DateStyle='ISO,MDY';SET LOCAL IntervalStyle=postgres;"
      "SET LOCAL extra_float_digits=3;SET LOCAL bytea_output=hex;SET LOCAL jit=off;"
      "SET LOCAL standard_conforming_strings=on",
      access == Access::write ? "" : " READ ONLY", as_setting(timeout),
      access == Access::read ? "off" : "on");
  if (access == Access::write) {
    // Frees the row locks if the network goes silent and the server never learns that we left.
    text += fmt::format(";SET LOCAL idle_in_transaction_session_timeout={}",
                        as_setting(timeout + std::chrono::seconds(30)));
  }
  return text;
}

// What a connection shares with interrupt() and with the thread that connects.
struct Slot {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_ptr<Link> link;
  bool is_fallback = false;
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

  void begin(Access access, Duration limit) {
    if (slot->interrupted) throw interruption();
    for (;;) {
      const bool reused = prepare_link();
      // A standby would refuse the write, and a sink would spend a try on that.
      if (access == Access::write && slot->link && slot->is_fallback) throw no_primary_failure(database);
      try {
        run(begin_statements(access, limit), limit);
        return;
      } catch (const Failure& failure) {
        drop();
        if (slot->interrupted) throw;
        if (must_keep_link)
          throw Failure(Failure::Kind::lost, failure.what(), failure.sqlstate(), failure.hint());
        if (reused && failure.kind() == Failure::Kind::lost) continue;
        // None of the caller's statements was sent, so none is to blame.
        throw Failure(Failure::Kind::unreachable, failure.what(), failure.sqlstate(), failure.hint());
      }
    }
  }

  Database database;
  std::shared_ptr<Slot> slot = std::make_shared<Slot>();
  std::shared_ptr<const PrimarySearch> primary_search;  // Held while a standby stands in for the primary.
  bool in_transaction = false;
  int pins = 0;
  bool must_keep_link = false;  // A statement has succeeded under the present pins.
};

Connection::Pin::Pin(Connection& connection) noexcept : connection_(connection) {
  ++connection_.session_->pins;
}

Connection::Pin::~Pin() {
  auto& session = *connection_.session_;
  if (--session.pins == 0) session.must_keep_link = false;
}

Connection::Connection(Database database)
    : session_(std::make_unique<Session>(Session{std::move(database)})) {}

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
    : connection_(connection), deadline_(deadline) {
  auto& session = *connection_.session_;
  if (session.in_transaction) throw std::logic_error("a transaction is already open on this connection");
  session.begin(access, limit());
  open_ = session.in_transaction = true;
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
  open_ = connection_.session_->in_transaction = false;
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

void Transaction::commit() {
  // The server would answer COMMIT with a rollback, and call that success.
  if (!open_ || aborted_)
    throw Failure(Failure::Kind::refused, "the transaction cannot be committed", "25P02");
  end("COMMIT");
}

Rows read(Connection& connection, const Sql& sql, Access access) {
  Transaction transaction(connection, access);
  auto rows = transaction.query(sql);
  transaction.commit();
  return rows;
}

}  // namespace rowcall::pg
