#pragma once

#include <memory>

#include "cursor/catalog/table_spec.hpp"
#include "cursor/read/readings.hpp"

namespace rowcall {

// Gives each of a pattern's tables its own time, from half of the lifetime up. Otherwise the work that is due
// after it would fall into one poll for all of them, and delay every row.
Duration staggered(const TableSpec& spec, Duration lifetime);

// Tells when a poll may be left out, since it would find nothing. It is pure, and is told the time.
// After a poll that left nothing to do, polls are skipped while the database shows the same snapshot and open
// transactions, or else while the top of the table shows the same rows.
class IdlePolicy {
 public:
  enum class Verdict { poll, skip, check_top };

  // What a poll saw that left nothing to do.
  struct Idle {
    ServerState server;
    std::string snapshot;
    std::string other_transactions;
    Time since;
    std::optional<CursorValue> maximum;  // This is given if a top check can stand in for a poll.
    // The poll went by the server's count of writes, which shows a commit only seconds later.
    bool trusts_statistics = false;
    std::optional<TopDigest> top;  // A check from that maximum, made before the poll read any rows.
  };

  // What holds when a poll is due.
  struct Due {
    std::shared_ptr<const ActivityReading> activity;
    Stopwatch::time_point time;  // The poll must find what was committed before this.
    Time now;
    bool has_late_commit = false;  // A transaction has ended that may have written below `safe`.
  };

  explicit IdlePolicy(const TableSpec& spec) : spec_(spec) {}

  // The table was read at this snapshot. It is empty if an equal one would not show that nothing has changed.
  void note_read(std::string snapshot) { last_snapshot_ = std::move(snapshot); }
  void note_idle(Idle idle, Stopwatch::time_point time);
  // The next poll will not be skipped.
  void wake() { idle_.reset(); }

  bool is_idle() const { return idle_.has_value(); }
  bool may_check_top() const { return idle_ && idle_->maximum; }
  Verdict judge(const Due& due) const;
  // After `check_top`: the check lists the rows from this value upward, and judge_top() gets its result.
  const CursorValue& maximum() const { return *idle_->maximum; }
  Verdict judge_top(const Due& due, const std::optional<TopDigest>& digest);
  // The table has not changed from the last poll up to this snapshot.
  const std::string& last_snapshot() const { return last_snapshot_; }

 private:
  bool trusts_top_check(const Due& due) const;
  bool is_whole_poll_due(const Due& due) const;

  const TableSpec& spec_;
  const std::size_t name_hash_ = std::hash<std::string>()(spec_.name.text());
  std::optional<Idle> idle_;
  int top_checks_passed_ = 0;
  Time first_top_check_;  // Of those that have passed.
  // The last top check was asked for after this reading, so it holds while the database shows the same.
  std::shared_ptr<const ActivityReading> checked_after_;
  // A top check's maximum and result. It was made before the poll that `idle_` comes from.
  std::optional<std::pair<CursorValue, TopDigest>> top_;
  std::string last_snapshot_;
  std::pair<std::string, Stopwatch::time_point> rest_;  // The snapshot has been this one since then.
};

}  // namespace rowcall
