#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "agent/state/sql/engine.hpp"
#include "agent/state/sqlite/unstoppable.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace rowcall::state {

class OverwriteWatch;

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

  void run_script(const std::string& sql);
  // Does nothing while another connection is reading it.
  void empty_write_ahead_log();
  const std::filesystem::path& file() const { return file_; }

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
  class Statement;

  void begin(Mode mode, Scope scope) override;
  void commit(bool must_last) override;
  void end() noexcept override;
  void refuse_if_abandoned() const;
  sqlite3_stmt* prepared(std::string_view sql);
  void check(int code) const;

  struct Handles;
  std::filesystem::path file_;
  std::recursive_mutex mutex_;
  std::unique_ptr<Handles> handles_;
  bool syncs_commits_ = false;
  std::optional<Unstoppable> writer_;  // During a transaction that writes.
};

}  // namespace rowcall::state
