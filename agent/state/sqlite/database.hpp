#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>

#include "agent/state/sql/engine.hpp"
#include "agent/state/sqlite/unstoppable.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace rowcall::state {

// One connection, shared by all threads. A query or transaction has it to itself while it lives.
class Sqlite : public Engine {
 public:
  // The file must exist, unless it is ":memory:" or "", which is a temporary one.
  explicit Sqlite(const std::filesystem::path& file);
  ~Sqlite() override;

  // One statement cannot be under way twice.
  Query start(std::string_view sql, std::span<const Bound> values, Fetch fetch) override;
  void run(std::string_view sql, std::span<const Bound> values) override;
  bool is_remote() const override { return false; }
  std::string location() const override { return file_.string(); }
  Failure damaged(std::string_view how) const override;

  const std::filesystem::path& file() const { return file_; }
  // Keeps all other threads off the connection.
  std::unique_lock<std::recursive_mutex> hold() { return std::unique_lock(mutex_); }
  // The caller holds it.
  sqlite3* connection() const;

  void run_script(const std::string& sql);
  // Does nothing while another connection is reading it.
  void empty_write_ahead_log();
  // Writes the whole database to an empty file, and syncs that.
  void copy_to(const std::filesystem::path& empty_file);
  // From now on, each checkpoint asks this first.
  void checkpoint_only_if(std::function<bool()> is_safe);
  // Makes every later statement throw, and the closing of the connection leave all files alone.
  void abandon();

 protected:
  // Opens a connection in place of the present one.
  void connect(const std::filesystem::path& file);
  // A commit that leaves this many pages in the WAL is followed by a checkpoint.
  void checkpoint_at(int pages);

 private:
  class Statement;

  void begin(Mode mode, Scope scope) override;
  void commit(bool durable) override;
  void end() noexcept override;
  void refuse_if_abandoned() const;
  sqlite3_stmt* prepared(std::string_view sql);
  void check(int code) const;

  struct Handles;
  const std::filesystem::path file_;
  std::recursive_mutex mutex_;
  std::function<bool()> may_checkpoint_ = [] { return true; };
  int checkpoint_pages_ = 0;
  std::unique_ptr<Handles> handles_;
  std::optional<Unstoppable> writer_;  // During a transaction that writes.
};

}  // namespace rowcall::state
