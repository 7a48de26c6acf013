#include "agent/state/postgres/postgres.hpp"

#include <endian.h>
#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <utility>

#include "agent/runtime/heartbeat.hpp"
#include "agent/state/sql/dialect.hpp"
#include "core/adaptive_size.hpp"
#include "core/pg/connection.hpp"
#include "core/text.hpp"

namespace rowcall::state {
namespace {

using pg::BinaryStatement;

constexpr std::size_t most_connections = 8;
constexpr Duration longest_wait_for_a_connection = std::chrono::seconds(15);
constexpr Duration patience_with_readers = std::chrono::seconds(30);
constexpr std::size_t most_unsent_bytes = std::size_t{1} << 20;

// The statements are written for their indexes, and the tables change too fast for their statistics to be of
// use. The server gives up on a client that is silent between two requests, and over TCP also on one that
// cannot be reached or takes no answer; stalled_transactions.hpp sees to the rest. The name lasts for one
// transaction, since a pooler may pass a session's name on to another client.
constexpr const char* settings_sql = R"(
SELECT pg_catalog.set_config('search_path', $1, true), pg_catalog.set_config('statement_timeout', $2, true),
  pg_catalog.set_config('idle_in_transaction_session_timeout', $3, true),
  pg_catalog.set_config('application_name', $4, true), pg_catalog.set_config('jit', 'off', true),
  pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('enable_bitmapscan', 'off', true),
  pg_catalog.set_config('enable_hashjoin', 'off', true), pg_catalog.set_config('enable_mergejoin', 'off', true),
  pg_catalog.set_config('enable_sort', 'off', true))";
// These cost six system calls, which a lone SELECT is spared: it holds no lock that another agent could want.
constexpr const char* tcp_settings_sql = R"(,
  CASE WHEN pg_catalog.current_setting('tcp_keepalives_count') <> '0' THEN ARRAY[
    pg_catalog.set_config('tcp_user_timeout', $3, true), pg_catalog.set_config('tcp_keepalives_idle', '2', true),
    pg_catalog.set_config('tcp_keepalives_interval', '1', true)] END)";

BinaryStatement statement_of(std::string_view sql, std::span<const Bound> values) {
  BinaryStatement statement{in_dialect(sql, Dialect::postgres)};
  for (const Bound& value : values) {
    const bool is_integer = value.type == Bound::Type::integer;
    statement.types.push_back(is_integer ? BinaryStatement::int8 : BinaryStatement::bytea);
    const std::uint64_t number = htobe64(value.number);
    const auto bytes =
        is_integer ? std::string_view(reinterpret_cast<const char*>(&number), sizeof number) : value.bytes;
    statement.values.push_back(value.is_null ? std::nullopt : std::optional(std::string(bytes)));
  }
  return statement;
}

// Booleans and integers of any width come with their highest byte first. Only a bigint is ever negative here.
std::int64_t integer_in(std::string_view bytes) {
  if (bytes.size() > sizeof(std::int64_t)) throw std::logic_error("the state's server has given no integer");
  std::uint64_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return static_cast<std::int64_t>(number);
}

[[noreturn]] void throw_as_failure(const pg::Failure& failure, const std::string& location) {
  // Events are bound as bytes that the server does not read, so its message quotes none.
  const std::string message = fmt::format("cannot use the state in {}: {}", location, failure.reveal());
  using enum pg::Cause;
  // A standby refuses writes, and tables that are not logged.
  if (failure.is(read_only, unsupported))
    throw Unavailable(message, "the state needs the primary; name all hosts in the connection string");
  if (failure.kind() == pg::Failure::Kind::timeout)
    throw Unavailable(
        message,
        "nothing is lost meanwhile; if the server is up, see whether its synchronous standby is away");
  if (failure.kind() != pg::Failure::Kind::refused) throw Unavailable(message, "nothing is lost meanwhile");
  if (failure.is(no_right)) throw Failure(message, "`rowcall check` prints the GRANT that this role needs");
  if (failure.is(disk_full))
    throw Failure(message, "make room on the server's disk; nothing is lost meanwhile");
  if (failure.is(missing_table))
    throw Failure(message, "if the schema was dropped, restore it, or restart the agent to begin anew");
  throw Failure(message, failure.hint());
}

}  // namespace

// One transaction, on a borrowed connection.
class Postgres::Session {
 public:
  using Promise = std::shared_ptr<std::optional<pg::Rows>>;

  Session(Postgres& engine, Mode its_mode, const char* begin, bool is_lone_select = false)
      : mode(its_mode), engine_(engine) {
    borrow();
    conversation_.emplace(**loan_);
    const StateSchema& schema = engine.schema_;
    add({begin});
    add({std::string(settings_sql) + (is_lone_select ? "" : tcp_settings_sql),
         std::vector<unsigned>(4, BinaryStatement::text_type),
         {schema.schema.quoted() + ", pg_temp", std::to_string(schema.database.timeout.count()),
          std::to_string((mode == Mode::read ? patience_with_readers : patience_with_writers).count()),
          transaction_name(lease ? lease->token() : 0)},
         true});
  }
  Session(const Session&) = delete;
  ~Session() {
    const Heartbeat::BoundedWait rollback;
    conversation_.reset();
    loan_.reset();
    engine_.pool_.close_spare_connections();
    const std::lock_guard lock(engine_.mutex_);
    engine_.connection_returned_.notify_one();
  }

  Promise add(BinaryStatement statement) {
    if (unsent_bytes_ > most_unsent_bytes) send();
    unsent_bytes_ += statement.text.size();
    for (const auto& value : statement.values) unsent_bytes_ += value ? value->size() : 0;
    unsent_.push_back(std::move(statement));
    return promises_.emplace_back(std::make_shared<std::optional<pg::Rows>>());
  }

  void send() {
    const auto statements = std::exchange(unsent_, {});
    const auto promises = std::exchange(promises_, {});
    unsent_bytes_ = 0;
    try {
      const Heartbeat::BoundedWait round_trip;
      std::vector<pg::Rows> answers = conversation_->send(statements);
      for (std::size_t index = 0; index < answers.size(); ++index)
        *promises[index] = std::move(answers[index]);
    } catch (const pg::Failure& failure) {
      const std::lock_guard lock(engine_.mutex_);
      // The connection may lead to a server that is no longer the primary. A missing right is no sign of
      // that.
      if (!failure.is(pg::Cause::no_right)) loan_->spoil();
      throw_if_suspended();
      throw_as_failure(failure, engine_.location());
    }
  }

  const Mode mode;
  int cursors = 0;
  std::shared_ptr<Lease> lease;  // The agent's, when the transaction began.

 private:
  // A plain copy would share its text between threads, by a count that ThreadSanitizer cannot see.
  void throw_if_suspended() const {
    if (const auto& reason = engine_.suspension_) throw Unavailable(reason->what(), reason->hint());
  }

  void borrow() {
    const Heartbeat::BoundedWait for_a_connection;
    std::unique_lock lock(engine_.mutex_);
    const auto can_go_on = [&] { return engine_.suspension_ || engine_.pool_.loans() < most_connections; };
    if (!engine_.connection_returned_.wait_for(lock, longest_wait_for_a_connection, can_go_on)) {
      throw Unavailable(
          fmt::format("cannot use the state in {}: all connections to it are waiting", engine_.location()),
          "nothing is lost meanwhile");
    }
    lease = engine_.lease_;
    throw_if_suspended();
    loan_.emplace(engine_.pool_);
  }

  Postgres& engine_;
  std::optional<pg::Pool::Loan> loan_;
  std::optional<pg::Conversation> conversation_;
  std::vector<BinaryStatement> unsent_;
  std::vector<Promise> promises_;
  std::size_t unsent_bytes_ = 0;
};

// The rows of a statement that may not have been sent yet.
class Postgres::Answer : public Query::Source {
 public:
  Answer(const std::shared_ptr<Session>& session, BinaryStatement statement)
      : session_(session), promise_(session->add(std::move(statement))) {}

  bool next() override {
    if (promise_) {
      if (!*promise_) session()->send();
      rows_ = std::exchange(promise_, nullptr)->value();
      row_ = -1;
    }
    return ++row_ < rows_.size();
  }
  bool is_null(int column) const override { return rows_.is_null(row_, column); }
  std::int64_t integer(int column) const override { return integer_in(view(column)); }
  std::string_view view(int column) const override { return rows_.view(row_, column); }
  std::int64_t changes() const override { return rows_.affected(); }

 protected:
  std::shared_ptr<Session> session() const { return std::shared_ptr<Session>(session_); }

  std::weak_ptr<Session> session_;
  Session::Promise promise_;
  pg::Rows rows_;
  int row_ = -1;
};

// Fetches more rows each time, while they are small.
class Postgres::Cursor final : public Answer {
 public:
  Cursor(const std::shared_ptr<Session>& session, std::string name)
      : Answer(session, fetch(name, first_count)), name_(std::move(name)) {}
  Cursor(const Cursor&) = delete;
  ~Cursor() override {
    try {
      if (const auto open = session_.lock()) open->add({"CLOSE " + name_});
    } catch (const Failure&) {
      // The transaction has failed, which its next statement finds out.
    }
  }

  bool next() override {
    if (Answer::next()) return true;
    if (std::cmp_less(rows_.size(), count_.get())) return false;
    count_.fit(count_.get() * most_unsent_bytes / std::max(rows_.bytes(), count_.get()));
    promise_ = session()->add(fetch(name_, count_.get()));
    return Answer::next();
  }

 private:
  static constexpr std::size_t first_count = 8;
  static BinaryStatement fetch(const std::string& name, std::size_t count) {
    return {fmt::format("FETCH {} FROM {}", count, name)};
  }

  const std::string name_;
  AdaptiveSize count_{first_count, 4096, 4};
};

Postgres::Postgres(StateSchema schema) : schema_(std::move(schema)) {}

Postgres::~Postgres() = default;

std::string Postgres::transaction_name(std::int64_t token) {
  return fmt::format("{}{:x}", pg::state_session_prefix, token);
}

Failure Postgres::damaged(std::string_view how) const {
  return Failure(
      fmt::format("the state in {} is damaged: {}", location(), how),
      "restore it from a backup, or drop the schema and choose each job's cursor with `rowcall reset`");
}

std::shared_ptr<Postgres::Session> Postgres::own_session() {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(std::this_thread::get_id());
  return found != sessions_.end() ? found->second : nullptr;
}

Query Postgres::start(std::string_view sql, std::span<const Bound> values, Fetch fetch) {
  BinaryStatement statement = statement_of(sql, values);
  statement.is_kept = fetch == Fetch::at_once;
  if (const auto session = own_session()) {
    if (fetch == Fetch::at_once) return Query(std::make_unique<Answer>(session, std::move(statement)));
    const std::string name = fmt::format("rows{}", ++session->cursors);
    statement.text.insert(0, fmt::format("DECLARE {} NO SCROLL CURSOR FOR ", name));
    session->add(std::move(statement));
    return Query(std::make_unique<Cursor>(session, name));
  }
  // The server commits without waiting to hear from the agent again.
  const std::string_view text = trimmed(sql);
  const auto session =
      std::make_shared<Session>(*this, Mode::write, "BEGIN ISOLATION LEVEL READ COMMITTED",
                                text.starts_with("SELECT") || text.starts_with("WITH RECURSIVE"));
  Query rows(std::make_unique<Answer>(session, std::move(statement)));
  session->add({"COMMIT"});
  session->send();
  return rows;
}

void Postgres::run(std::string_view sql, std::span<const Bound> values) {
  start(sql, values, Fetch::at_once);
}

void Postgres::run_plain(std::string sql) {
  own_session()->add({std::move(sql)});
}

void Postgres::begin(Mode mode, Scope scope) {
  const auto session =
      std::make_shared<Session>(*this, mode,
                                mode == Mode::read ? "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
                                                   : "BEGIN ISOLATION LEVEL READ COMMITTED");
  {
    const std::lock_guard lock(mutex_);
    sessions_[std::this_thread::get_id()] = session;
  }
  if (mode == Mode::read) return;
  // The first half of a lock's key tells this schema from others, and the second is a job's id.
  const std::string& name = schema_.schema.name();
  const auto key =
      static_cast<std::int32_t>(::crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size()));
  using enum Scope::Kind;
  if (scope.kind == all_jobs) execute("SELECT pg_advisory_xact_lock(?::int, 0)", key);
  if (scope.kind == one_job || scope.kind == no_job)
    execute("SELECT pg_advisory_xact_lock_shared(?::int, 0)", key);
  if (scope.kind == one_job) execute("SELECT pg_advisory_xact_lock(?::int, -1 - ?::int)", key, scope.job);
  // A first round trip is repeated if its connection had died, so it must not be the one that commits. A
  // job's owner asks for its token next.
  if (scope.kind != one_job || mode == Mode::command) session->send();
}

void Postgres::commit(bool durable) {
  const auto session = own_session();
  if (session->mode == Mode::command) execute("UPDATE changes SET commands = commands + 1");
  // Every setting below `on` answers before a synchronous standby has the commit on its disk.
  execute(durable || session->mode == Mode::command
              ? "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') <> 'remote_apply'"
              : "SET LOCAL synchronous_commit = off");
  session->add({"COMMIT"});
  try {
    session->send();
  } catch (const Unavailable&) {
    // The commit may have worked, or may yet. So the agent forgets all that it has in memory. It takes its
    // jobs again under a lock that waits for this transaction.
    if (session->lease) session->lease->end();
    throw;
  }
}

void Postgres::end() noexcept {
  // The session rolls back when it goes, which must not be under the lock.
  const auto session = own_session();
  const std::lock_guard lock(mutex_);
  sessions_.erase(std::this_thread::get_id());
}

void Postgres::suspend(const Unavailable& reason) {
  const std::lock_guard lock(mutex_);
  suspension_.emplace(reason);
  pool_.cut_off();
  connection_returned_.notify_all();
}

bool Postgres::is_suspended() {
  const std::lock_guard lock(mutex_);
  return suspension_.has_value();
}

void Postgres::resume(std::shared_ptr<Lease> lease) {
  const std::lock_guard lock(mutex_);
  lease_ = std::move(lease);
  suspension_.reset();
}

}  // namespace rowcall::state
