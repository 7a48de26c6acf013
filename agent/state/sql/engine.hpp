#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "agent/state/errors.hpp"
#include "agent/state/sql/disk.hpp"
#include "core/time.hpp"

// What the store needs of SQLite or PostgreSQL. Statements are written as dialect.hpp describes.
namespace rowcall::state {

// Bytes that SQLite is to keep as a BLOB; a plain string is TEXT there.
struct Blob {
  std::string_view bytes;
};

// A value for a statement. It does not own its bytes. A NULL has a type too, which PostgreSQL needs.
struct Bound {
  enum class Type { integer, text, blob };

  template <typename Number>
  requires std::is_integral_v<Number> || std::is_enum_v<Number>
  explicit Bound(Number value) : number(static_cast<std::int64_t>(value)) {}
  explicit Bound(Duration duration) : number(duration.count()) {}
  explicit Bound(Time time) : Bound(time.time_since_epoch()) {}
  explicit Bound(std::string_view text) : type(Type::text), bytes(text) {}
  explicit Bound(Blob blob) : type(Type::blob), bytes(blob.bytes) {}
  template <typename T>
  explicit Bound(const std::optional<T>& value) : Bound(value ? Bound(*value) : Bound(T())) {
    is_null = !value;
  }

  Type type = Type::integer;
  bool is_null = false;
  std::int64_t number = 0;
  std::string_view bytes;
};

// The rows of one statement.
class Query {
 public:
  class Source {
   public:
    virtual ~Source() = default;
    virtual bool next() = 0;
    virtual bool is_null(int column) const = 0;
    virtual std::int64_t integer(int column) const = 0;
    virtual std::string_view view(int column) const = 0;
    // After the last row: how many the statement has written.
    virtual std::int64_t changes() const = 0;
  };

  explicit Query(std::unique_ptr<Source> source) : source_(std::move(source)) {}

  bool next() { return source_->next(); }
  // Runs the statement to its end, and gives the number of rows that it has written.
  std::int64_t finish() {
    while (next()) {
    }
    return source_->changes();
  }

  bool is_null(int column) const { return source_->is_null(column); }
  // NULL gives zero, or no bytes.
  std::int64_t integer(int column) const { return source_->integer(column); }
  // It is valid until the next row.
  std::string_view view(int column) const { return source_->view(column); }
  std::string text(int column) const { return std::string(view(column)); }
  Time time(int column) const { return Time(Duration(integer(column))); }
  std::optional<std::int64_t> maybe_integer(int column) const {
    return is_null(column) ? std::nullopt : std::optional(integer(column));
  }
  std::optional<Time> maybe_time(int column) const {
    return is_null(column) ? std::nullopt : std::optional(time(column));
  }

 private:
  std::unique_ptr<Source> source_;
};

// Whom a transaction that writes keeps waiting. In SQLite that is always every other writer.
struct Scope {
  enum class Kind {
    all_jobs,  // Every other writer.
    one_job,   // The writers of that job, or of all.
    no_job,    // The writers of all jobs.
    nobody,
  };

  static Scope of_job(std::int64_t id) { return {Kind::one_job, id}; }

  Kind kind = Kind::all_jobs;
  std::int64_t job = 0;
};
constexpr Scope all_jobs{Scope::Kind::all_jobs};
constexpr Scope no_job{Scope::Kind::no_job};

// It is thread-safe. A statement belongs to the transaction that its thread has open, if there is one.
// Strings that are bound must outlive the query.
class Engine {
 public:
  // A `command` survives a power cut before anyone can see it, and running agents are told of it.
  enum class Mode { read, write, command };
  enum class Fetch { at_once, as_needed };

  virtual ~Engine() = default;

  template <typename... Values>
  Query query(std::string_view sql, const Values&... values) {
    return start(sql, bound(values...), Fetch::at_once);
  }
  // For a SELECT whose caller may stop long before its end. It needs a transaction.
  template <typename... Values>
  Query scan(std::string_view sql, const Values&... values) {
    return start(sql, bound(values...), Fetch::as_needed);
  }
  // The statement may be put off, and fail, with the next one whose answer is needed.
  template <typename... Values>
  void execute(std::string_view sql, const Values&... values) {
    run(sql, bound(values...));
  }
  // Gives the number of rows written.
  template <typename... Values>
  std::int64_t changes(std::string_view sql, const Values&... values) {
    return query(sql, values...).finish();
  }
  // The first column of the first row; nothing for NULL or no row.
  template <typename... Values>
  std::optional<std::int64_t> integer(std::string_view sql, const Values&... values) {
    Query row = query(sql, values...);
    return row.next() ? row.maybe_integer(0) : std::nullopt;
  }
  // The first column of every row.
  template <typename... Values>
  std::vector<std::int64_t> integers(std::string_view sql, const Values&... values) {
    std::vector<std::int64_t> all;
    for (Query rows = query(sql, values...); rows.next();) all.push_back(rows.integer(0));
    return all;
  }
  // Calls `take(item, rows)` with the rows of `ask(item)` for each item. In a transaction, all the questions
  // share one round trip.
  void query_each(const auto& items, const auto& ask, const auto& take) {
    std::vector<Query> asked;
    if (is_remote()) {
      for (const auto& item : items) asked.push_back(ask(item));
    }
    for (auto next = asked.begin(); const auto& item : items) {
      Query rows = asked.empty() ? ask(item) : std::move(*next++);
      take(item, rows);
    }
  }

  virtual Query start(std::string_view sql, std::span<const Bound> values, Fetch fetch) = 0;
  virtual void run(std::string_view sql, std::span<const Bound> values) = 0;
  virtual bool is_remote() const = 0;
  virtual std::string location() const = 0;
  virtual Failure damaged(std::string_view how) const = 0;
  // Looks for damage, as far as that is quick.
  virtual void verify() {}
  // Within a transaction: tells running agents that it has added events.
  virtual void announce_events() {}
  // Makes what commit() has saved survive a power cut, where that can be done afterwards.
  virtual void sync() {}
  virtual Disk& disk() { return unseen_disk_; }

 private:
  friend class Transaction;

  template <typename... Values>
  static std::array<Bound, sizeof...(Values)> bound(const Values&... values) {
    return {Bound(values)...};
  }

  // If either of the first two throws, or once the transaction is no longer wanted, end() is called.
  virtual void begin(Mode mode, Scope scope) = 0;
  virtual void commit(bool durable) = 0;
  // Rolls back what is not committed.
  virtual void end() noexcept = 0;

  Disk unseen_disk_;
};

// Rolls back unless committed. Transactions do not nest.
class Transaction {
 public:
  using Mode = Engine::Mode;

  Transaction(Engine& engine, Mode mode, Scope scope = all_jobs) : engine_(engine) {
    try {
      engine_.begin(mode, scope);
    } catch (...) {
      engine_.end();
      throw;
    }
  }
  Transaction(Engine& engine, Scope scope) : Transaction(engine, Mode::write, scope) {}
  Transaction(const Transaction&) = delete;
  ~Transaction() {
    if (is_open_) engine_.end();
  }

  // With `durable`, the transaction survives a power cut once this returns.
  void commit(bool durable = false) {
    engine_.commit(durable);
    is_open_ = false;
    engine_.end();
    // Unlike a command, this lets other jobs go on during a file's sync.
    if (durable) engine_.sync();
  }

 private:
  Engine& engine_;
  bool is_open_ = true;
};

}  // namespace rowcall::state
