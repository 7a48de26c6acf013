#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/state/errors.hpp"
#include "core/time.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace rowcall::state {

class OverwriteWatch;

// Bytes to bind as a BLOB; a plain string is TEXT.
struct Blob {
  std::string_view bytes;
};

// One connection, shared by all threads. A query or transaction has it to itself while it lives.
class Sqlite {
 public:
  class Query {
   public:
    Query(const Query&) = delete;
    ~Query();

    bool next();

    bool is_null(int column) const;
    std::int64_t integer(int column) const;
    // TEXT or BLOB; valid until the next row.
    std::string_view view(int column) const;
    std::string text(int column) const { return std::string(view(column)); }
    Time time(int column) const { return Time(Duration(integer(column))); }
    std::optional<std::int64_t> maybe_integer(int column) const;
    std::optional<Time> maybe_time(int column) const;

   private:
    friend class Sqlite;
    template <typename... Values>
    Query(Sqlite& database, const char* sql, const Values&... values)
        : database_(database), lock_(database.mutex_), statement_(database.prepared(sql)) {
      (bind(values), ...);
    }

    void bind(std::nullopt_t);
    void bind(std::int64_t value);
    void bind(std::string_view text);
    void bind(Blob blob);
    void bind(Time time) { bind(time.time_since_epoch()); }
    void bind(Duration duration) { bind(static_cast<std::int64_t>(duration.count())); }
    template <typename T>
    void bind(const std::optional<T>& value) {
      value ? bind(*value) : bind(std::nullopt);
    }

    Sqlite& database_;
    std::lock_guard<std::recursive_mutex> lock_;
    sqlite3_stmt* statement_;
    int bound_ = 0;
  };

  // Rolls back unless committed. Transactions do not nest.
  class Transaction {
   public:
    // SQLite syncs only a `durable` commit, and does so before anyone can see it.
    enum class Mode { read, write, durable };

    explicit Transaction(Sqlite& database, Mode mode = Mode::write);
    ~Transaction();
    void commit();

   private:
    Sqlite& database_;
    std::unique_lock<std::recursive_mutex> lock_;
  };

  // The file must exist, unless it is ":memory:" or "", which is a temporary one.
  explicit Sqlite(const std::filesystem::path& file);
  ~Sqlite();

  // `sql` is a literal, since its address names the prepared statement. Bound strings are not copied, so they
  // must outlive the query.
  template <typename... Values>
  Query query(const char* sql, const Values&... values) {
    return Query(*this, sql, values...);
  }

  // The number of rows changed.
  template <typename... Values>
  std::int64_t execute(const char* sql, const Values&... values) {
    Query statement(*this, sql, values...);
    while (statement.next()) {
    }
    return changes();
  }

  // The first column of the first row; nothing for NULL or no row.
  template <typename... Values>
  std::optional<std::int64_t> integer(const char* sql, const Values&... values) {
    Query statement(*this, sql, values...);
    return statement.next() ? statement.maybe_integer(0) : std::nullopt;
  }

  // The first column of every row.
  template <typename... Values>
  std::vector<std::int64_t> integers(const char* sql, const Values&... values) {
    std::vector<std::int64_t> all;
    for (Query statement(*this, sql, values...); statement.next();) all.push_back(statement.integer(0));
    return all;
  }

  void run_script(const std::string& sql);
  // Does nothing while another connection is reading it.
  void empty_write_ahead_log();
  const std::filesystem::path& file() const { return file_; }
  Failure damaged(std::string_view how) const;

  // Writes the whole database to an empty file, and syncs that.
  void copy_to(const std::filesystem::path& empty_file);
  // From now on, no checkpoint writes to a file that has been overwritten.
  void checkpoint_under(std::shared_ptr<OverwriteWatch> watch);
  // Makes every later statement throw `refusal`, and the closing of the connection leave all files alone.
  void abandon(const Failure& refusal);

 protected:
  // A commit that leaves this many pages in the WAL is followed by a checkpoint.
  void checkpoint_at(int pages);

  // Keeps all other threads off the connection.
  std::unique_lock<std::recursive_mutex> hold() { return std::unique_lock(mutex_); }
  // The caller holds both.
  void swap_connections(Sqlite& other);

 private:
  void refuse_if_abandoned() const;
  sqlite3_stmt* prepared(const char* sql);
  std::int64_t changes() const;
  void check(int code) const;

  struct Handles;
  std::filesystem::path file_;
  std::recursive_mutex mutex_;
  std::unique_ptr<Handles> handles_;
  bool syncs_commits_ = false;
};

using Transaction = Sqlite::Transaction;

}  // namespace rowcall::state
