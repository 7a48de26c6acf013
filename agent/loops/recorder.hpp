#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "agent/loops/guarded_tables.hpp"

namespace rowcall::loops {

// Commits the writes of one job's sink, having first saved what the jobs that watch the written tables need
// to recognise them. Thread-safe.
class Recorder {
 public:
  using Write = std::function<void()>;

  // `guarded_tables` may be null.
  Recorder(state::Store& store, std::shared_ptr<GuardedTables> guarded_tables, std::string job)
      : store_(store), guarded_tables_(std::move(guarded_tables)), job_(std::move(job)) {}

  void commit(pg::Transaction& transaction, const Event& cause, const Write& write);
  // For the writes of several events. False, with nothing committed, if they touched a watched table.
  bool commit_together(pg::Transaction& transaction, const Write& write);
  // True once the sink has been seen to write, and as long as never to a watched table.
  bool expects_nothing_to_record() const { return !guarded_tables_ || (has_written_ && !has_touched_); }

 private:
  state::Store& store_;
  std::shared_ptr<GuardedTables> guarded_tables_;
  std::string job_;
  std::atomic<bool> has_written_ = false;
  std::atomic<bool> has_touched_ = false;
};

}  // namespace rowcall::loops
