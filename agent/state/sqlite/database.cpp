#include "agent/state/sqlite/database.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include <unordered_map>

#include "agent/state/sqlite/overwrite_watch.hpp"
#include "agent/state/sqlite/schema.hpp"
#include "core/handle.hpp"

namespace rowcall::state {
namespace {

constexpr int busy_milliseconds = 60'000;

// A busy agent leaves only short gaps between its transactions, which SQLite's own long pauses would miss.
int wait_while_busy(void* /*unused*/, int times) {
  sqlite3_sleep(1);
  return times < busy_milliseconds ? 1 : 0;
}

// A null pointer would bind NULL.
const char* bytes_of(std::string_view text) {
  return text.empty() ? "" : text.data();
}

bool is_overwritten(OverwriteWatch* watch) {
  return watch != nullptr && watch->look() != OverwriteWatch::Overwritten::nothing;
}

}  // namespace

struct Sqlite::Handles {
  std::shared_ptr<OverwriteWatch> watch;  // First, since it must outlive the connection.
  std::optional<Failure> refusal;
  int checkpoint_pages = 0;
  Handle<sqlite3, sqlite3_close> connection;
  std::unordered_map<const char*, Handle<sqlite3_stmt, sqlite3_finalize>> statements;
};

Sqlite::Sqlite(const std::filesystem::path& file) : file_(file), handles_(std::make_unique<Handles>()) {
  sqlite3* connection = nullptr;
  const int code =
      sqlite3_open_v2(file.c_str(), &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handles_->connection.reset(connection);
  check(code);
  sqlite3_busy_handler(connection, wait_while_busy, nullptr);
  define_migration_functions(connection);
}

Sqlite::~Sqlite() = default;

Failure Sqlite::damaged(std::string_view how) const {
  return Failure(
      fmt::format("the state file {} is damaged: {}", file_.string(), how),
      "restore it from a backup, or move it away and choose each job's cursor with `rowcall reset`");
}

void Sqlite::check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
  const char* message = sqlite3_errmsg(handles_->connection.get());
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) throw damaged(message);
  const char* hint = "";
  if (code == SQLITE_FULL || code == SQLITE_IOERR) hint = "make room on its disk; nothing is lost meanwhile";
  if (code == SQLITE_CANTOPEN || code == SQLITE_READONLY) hint = "run as the user that owns it, or as root";
  throw Failure(fmt::format("cannot use the state file {}: {}", file_.string(), message), hint);
}

void Sqlite::refuse_if_abandoned() const {
  if (const auto& refusal = handles_->refusal) throw Failure(*refusal);
}

sqlite3_stmt* Sqlite::prepared(const char* sql) {
  refuse_if_abandoned();
  auto& statement = handles_->statements[sql];
  if (!statement) {
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v3(handles_->connection.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &made, nullptr));
    statement.reset(made);
  }
  return statement.get();
}

std::int64_t Sqlite::changes() const {
  return sqlite3_changes(handles_->connection.get());
}

void Sqlite::run_script(const std::string& sql) {
  const std::lock_guard lock(mutex_);
  refuse_if_abandoned();
  check(sqlite3_exec(handles_->connection.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::empty_write_ahead_log() {
  const std::lock_guard lock(mutex_);
  refuse_if_abandoned();
  if (is_overwritten(handles_->watch.get())) return;
  sqlite3* connection = handles_->connection.get();
  sqlite3_busy_handler(connection, nullptr, nullptr);
  const int code =
      sqlite3_wal_checkpoint_v2(connection, nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_handler(connection, wait_while_busy, nullptr);
  if (handles_->watch) handles_->watch->look();
  if (code != SQLITE_BUSY) check(code);
}

void Sqlite::copy_to(const std::filesystem::path& empty_file) {
  const std::lock_guard lock(mutex_);
  const Sqlite copy(empty_file);
  sqlite3* target = copy.handles_->connection.get();
  sqlite3_backup* backup = sqlite3_backup_init(target, "main", handles_->connection.get(), "main");
  const int code = backup != nullptr ? sqlite3_backup_step(backup, -1) : sqlite3_errcode(target);
  sqlite3_backup_finish(backup);
  if (code != SQLITE_DONE) throw Failure(fmt::format("cannot copy the state: {}", sqlite3_errstr(code)));
}

void Sqlite::checkpoint_at(int pages) {
  handles_->checkpoint_pages = pages;
  sqlite3_wal_autocheckpoint(handles_->connection.get(), pages);
}

void Sqlite::checkpoint_under(std::shared_ptr<OverwriteWatch> watch) {
  // This takes the place of SQLite's own hook, which does the same without looking.
  const auto after_commit = [](void* context, sqlite3* connection, const char* name, int pages) {
    const auto* handles = static_cast<Handles*>(context);
    OverwriteWatch* looking = handles->watch.get();
    if (!is_overwritten(looking) && pages >= handles->checkpoint_pages) {
      sqlite3_wal_checkpoint(connection, name);
      looking->look();
    }
    return SQLITE_OK;
  };
  const std::lock_guard lock(mutex_);
  handles_->watch = std::move(watch);
  sqlite3_wal_hook(handles_->connection.get(), after_commit, handles_.get());
}

void Sqlite::abandon(const Failure& refusal) {
  const std::lock_guard lock(mutex_);
  handles_->refusal = refusal;
  sqlite3_db_config(handles_->connection.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}

void Sqlite::swap_connections(Sqlite& other) {
  std::swap(handles_, other.handles_);
  std::swap(syncs_commits_, other.syncs_commits_);
}

Sqlite::Query::~Query() {
  sqlite3_reset(statement_);
}

bool Sqlite::Query::next() {
  const int code = sqlite3_step(statement_);
  database_.check(code);
  return code == SQLITE_ROW;
}

void Sqlite::Query::bind(std::nullopt_t) {
  database_.check(sqlite3_bind_null(statement_, ++bound_));
}

void Sqlite::Query::bind(std::int64_t value) {
  database_.check(sqlite3_bind_int64(statement_, ++bound_, value));
}

void Sqlite::Query::bind(std::string_view text) {
  database_.check(
      sqlite3_bind_text64(statement_, ++bound_, bytes_of(text), text.size(), SQLITE_STATIC, SQLITE_UTF8));
}

void Sqlite::Query::bind(Blob blob) {
  database_.check(
      sqlite3_bind_blob64(statement_, ++bound_, bytes_of(blob.bytes), blob.bytes.size(), SQLITE_STATIC));
}

bool Sqlite::Query::is_null(int column) const {
  return sqlite3_column_type(statement_, column) == SQLITE_NULL;
}

std::int64_t Sqlite::Query::integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Sqlite::Query::view(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

std::optional<std::int64_t> Sqlite::Query::maybe_integer(int column) const {
  return is_null(column) ? std::nullopt : std::optional(integer(column));
}

std::optional<Time> Sqlite::Query::maybe_time(int column) const {
  return is_null(column) ? std::nullopt : std::optional(time(column));
}

Sqlite::Transaction::Transaction(Sqlite& database, Mode mode) : database_(database), lock_(database.mutex_) {
  if (const bool durable = mode == Mode::durable; durable != database_.syncs_commits_) {
    database_.run_script(durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
    database_.syncs_commits_ = durable;
  }
  database_.execute(mode == Mode::read ? "BEGIN" : "BEGIN IMMEDIATE");
}

Sqlite::Transaction::~Transaction() {
  // After some errors SQLite has rolled back already, and says so.
  if (lock_) sqlite3_exec(database_.handles_->connection.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Sqlite::Transaction::commit() {
  database_.execute("COMMIT");
  lock_.unlock();
}

}  // namespace rowcall::state
