#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "agent/config/config.hpp"
#include "agent/state/lease.hpp"
#include "agent/state/sql/engine.hpp"
#include "core/pg/pool.hpp"

namespace rowcall::state {

// The engine for a schema in PostgreSQL. A transaction borrows one of a few connections, and leaves nothing
// in its session, so a pooler may be in between. Statements are gathered until an answer is needed, and then
// sent together. Writers wait for each other by advisory locks, as their Scope says.
class Postgres : public Engine {
 public:
  // How long a transaction that holds locks may wait for its client. It is shorter than a lease.
  static constexpr Duration patience_with_writers = std::chrono::seconds(4);

  explicit Postgres(StateSchema schema);
  ~Postgres() override;

  Query start(std::string_view sql, std::span<const Bound> values, Fetch fetch) override;
  void run(std::string_view sql, std::span<const Bound> values) override;
  bool is_remote() const override { return true; }
  std::string location() const override { return schema_.text(); }
  Failure damaged(std::string_view how) const override;
  void announce_events() override { execute("UPDATE changes SET events = events + 1"); }

  const StateSchema& schema() const { return schema_; }
  // Within a transaction: one statement that is not written in the store's dialect.
  void run_plain(std::string sql);
  // The `application_name` of the transactions that begin under this lease. A command's token is zero.
  static std::string transaction_name(std::int64_t token);

  // Until resume(), every statement throws this at once, also those that are under way.
  void suspend(const Unavailable& reason);
  // From now on, transactions are named after this lease, and a commit whose outcome is unknown ends it.
  void resume(std::shared_ptr<Lease> lease);
  bool is_suspended();

 private:
  class Session;
  class Answer;
  class Cursor;

  void begin(Mode mode, Scope scope) override;
  void commit(bool durable) override;
  void end() noexcept override;
  // Null if this thread has no transaction.
  std::shared_ptr<Session> own_session();

  const StateSchema schema_;
  std::mutex mutex_;
  std::condition_variable connection_returned_;
  pg::Pool pool_{schema_.database};
  std::optional<Unavailable> suspension_;
  std::shared_ptr<Lease> lease_;
  std::map<std::thread::id, std::shared_ptr<Session>> sessions_;
};

}  // namespace rowcall::state
