#include "agent/state/sqlite/database.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include <unordered_map>

#include "agent/runtime/heartbeat.hpp"
#include "agent/state/sql/dialect.hpp"
#include "core/handle.hpp"

namespace rowcall::state {
namespace {

constexpr int busy_milliseconds = 60'000;

// A busy agent leaves only short gaps between its transactions, which SQLite's own long pauses would miss.
int wait_while_busy(void* /*unused*/, int times) {
  const Heartbeat::BoundedWait pause;
  sqlite3_sleep(1);
  return times < busy_milliseconds ? 1 : 0;
}

// A null pointer would bind NULL.
const char* bytes_of(std::string_view text) {
  return text.empty() ? "" : text.data();
}

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};

}  // namespace

struct Sqlite::Handles {
  bool is_abandoned = false;
  bool syncs_commits = false;
  Handle<sqlite3, sqlite3_close> connection;
  std::unordered_map<std::string, Handle<sqlite3_stmt, sqlite3_finalize>, TextHash, std::equal_to<>>
      statements;
};

Sqlite::Sqlite(const std::filesystem::path& file) : file_(file) {
  connect(file);
}

void Sqlite::connect(const std::filesystem::path& file) {
  // SQLite keeps the pages that a statement changes, in case it fails. Past 64 kB they would go to a
  // temporary file, and then so would those of every later statement of the transaction. A higher limit will
  // not do: SQLite cannot move 128 kB or more to that file, and reports a full disk.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_STMTJRNL_SPILL, -1);
  // Counting its memory would take a mutex at each allocation.
  [[maybe_unused]] static const int uncounted = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  handles_ = std::make_unique<Handles>();
  sqlite3* opened = nullptr;
  const int code =
      sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handles_->connection.reset(opened);
  check(code);
  sqlite3_busy_handler(opened, wait_while_busy, nullptr);
}

sqlite3* Sqlite::connection() const {
  return handles_->connection.get();
}

Sqlite::~Sqlite() = default;

Failure Sqlite::damaged(std::string_view how) const {
  return Failure(
      fmt::format("the state file {} is damaged: {}", file_.string(), how),
      "restore it from a backup, or move it away and choose each job's cursor with `rowcall reset`");
}

void Sqlite::check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
  const char* message = sqlite3_errmsg(connection());
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) throw damaged(message);
  const char* hint = "";
  if (code == SQLITE_FULL || code == SQLITE_IOERR) hint = "make room on its disk; nothing is lost meanwhile";
  if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY) hint = "run as the user that owns it, or as root";
  throw Failure(fmt::format("cannot use the state file {}: {}", file_.string(), message), hint);
}

void Sqlite::refuse_if_abandoned() const {
  if (handles_->is_abandoned) throw Failure("the state file has been replaced");
}

sqlite3_stmt* Sqlite::prepared(std::string_view sql) {
  refuse_if_abandoned();
  if (const auto known = handles_->statements.find(sql); known != handles_->statements.end())
    return known->second.get();
  sqlite3_stmt* made = nullptr;
  check(sqlite3_prepare_v3(connection(), in_dialect(sql, Dialect::sqlite).c_str(), -1,
                           SQLITE_PREPARE_PERSISTENT, &made, nullptr));
  handles_->statements[std::string(sql)].reset(made);
  return made;
}

void Sqlite::run_script(const std::string& sql) {
  const std::lock_guard lock(mutex_);
  refuse_if_abandoned();
  check(sqlite3_exec(connection(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::empty_write_ahead_log() {
  const std::lock_guard lock(mutex_);
  refuse_if_abandoned();
  if (!may_checkpoint_()) return;
  const Unstoppable writer;
  sqlite3_busy_handler(connection(), nullptr, nullptr);
  const int code =
      sqlite3_wal_checkpoint_v2(connection(), nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_handler(connection(), wait_while_busy, nullptr);
  if (code != SQLITE_BUSY) check(code);
}

void Sqlite::copy_to(const std::filesystem::path& empty_file) {
  const std::lock_guard lock(mutex_);
  const Heartbeat::BoundedWait copying;
  const Sqlite copy(empty_file);
  sqlite3* target = copy.connection();
  sqlite3_backup* backup = sqlite3_backup_init(target, "main", connection(), "main");
  const int code = backup != nullptr ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(target);
  sqlite3_backup_finish(backup);
  if (code != SQLITE_DONE) throw Failure(fmt::format("cannot copy the state: {}", sqlite3_errstr(code)));
}

void Sqlite::checkpoint_at(int pages) {
  // This takes the place of SQLite's own hook, which does the same without asking.
  const auto after_commit = [](void* context, sqlite3* committer, const char* name, int logged) {
    const auto* self = static_cast<Sqlite*>(context);
    if (logged >= self->checkpoint_pages_ && self->may_checkpoint_()) sqlite3_wal_checkpoint(committer, name);
    return SQLITE_OK;
  };
  checkpoint_pages_ = pages;
  sqlite3_wal_hook(connection(), after_commit, this);
}

void Sqlite::checkpoint_only_if(std::function<bool()> is_safe) {
  const std::lock_guard lock(mutex_);
  may_checkpoint_ = std::move(is_safe);
}

void Sqlite::abandon() {
  const std::lock_guard lock(mutex_);
  handles_->is_abandoned = true;
  sqlite3_db_config(connection(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}

class Sqlite::Statement final : public Query::Source {
 public:
  Statement(Sqlite& database, std::string_view sql, std::span<const Bound> values)
      : database_(database), lock_(database.mutex_), statement_(database.prepared(sql)) {
    // The last values may be for PostgreSQL's spelling alone.
    const int count = sqlite3_bind_parameter_count(statement_);
    for (int number = 1; number <= count; ++number) database_.check(bind(number, values[number - 1]));
  }
  Statement(const Statement&) = delete;
  ~Statement() override { sqlite3_reset(statement_); }

  bool next() override {
    const int code = sqlite3_step(statement_);
    database_.check(code);
    return code == SQLITE_ROW;
  }
  bool is_null(int column) const override { return sqlite3_column_type(statement_, column) == SQLITE_NULL; }
  std::int64_t integer(int column) const override { return sqlite3_column_int64(statement_, column); }
  std::string_view view(int column) const override {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
    return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
  }
  std::int64_t changes() const override { return sqlite3_changes(database_.connection()); }

 private:
  int bind(int number, const Bound& value) {
    if (value.is_null) return sqlite3_bind_null(statement_, number);
    if (value.type == Bound::Type::integer) return sqlite3_bind_int64(statement_, number, value.number);
    const char* bytes = bytes_of(value.bytes);
    if (value.type == Bound::Type::blob)
      return sqlite3_bind_blob64(statement_, number, bytes, value.bytes.size(), SQLITE_STATIC);
    return sqlite3_bind_text64(statement_, number, bytes, value.bytes.size(), SQLITE_STATIC, SQLITE_UTF8);
  }

  Sqlite& database_;
  std::lock_guard<std::recursive_mutex> lock_;
  sqlite3_stmt* statement_;
};

Query Sqlite::start(std::string_view sql, std::span<const Bound> values, Fetch /*fetch*/) {
  return Query(std::make_unique<Statement>(*this, sql, values));
}

void Sqlite::run(std::string_view sql, std::span<const Bound> values) {
  for (Statement statement(*this, sql, values); statement.next();) {
  }
}

void Sqlite::begin(Mode mode, Scope /*scope*/) {
  mutex_.lock();
  if (const bool syncs = mode == Mode::command; syncs != handles_->syncs_commits) {
    run_script(syncs ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
    handles_->syncs_commits = syncs;
  }
  if (mode != Mode::read) writer_.emplace();
  execute(mode == Mode::read ? "BEGIN" : "BEGIN IMMEDIATE");
}

void Sqlite::commit(bool /*durable*/) {
  execute("COMMIT");
}

void Sqlite::end() noexcept {
  if (sqlite3_get_autocommit(connection()) == 0)
    sqlite3_exec(connection(), "ROLLBACK", nullptr, nullptr, nullptr);
  writer_.reset();
  mutex_.unlock();
}

}  // namespace rowcall::state
