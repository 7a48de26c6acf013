#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/log.hpp"
#include "sinks/failed_entities.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::writing {

// What one event makes one action do: all of it or nothing.
struct Write {
  const Event* cause = nullptr;
  std::string action;  // Names the receipt, beside the event's id.
  std::vector<pg::Sql> statements;
  std::string* answer = nullptr;  // If set, gets the rows of the last statement that returns any, as JSON.
  std::function<void(pg::Transaction&)> work;  // Runs first, for statements that depend on what they find.

  bool empty() const { return statements.empty() && !work; }
};

// One connection to the destination. A write commits whole, together with its receipt, or not at all; writes
// commit in the order given.
class Writer {
 public:
  Writer(const Destination& destination, SinkHost& host);

  // In a transaction of its own.
  Outcome apply(const Write& write);
  // Whether the last apply() failed for the write's own values, names or rights.
  bool was_rejected() const { return rejected_; }
  // The fast way: lets writes share short transactions, if nobody needs to tell them apart. Returns how many
  // of the first ones were committed. It stops at any trouble, which apply() then pins on the right write.
  std::size_t apply_together(std::span<const Write> writes);
  bool can_share() const { return !host_.tracks_writes() && Stopwatch::now() >= next_sharing_; }
  // Prunes receipts now and then. Call it after a try, whose events may be repeats that need old receipts.
  void prune_receipts_if_due(std::span<const Outcome> outcomes);

  // Valid until the next apply().
  pg::Connection& connection() { return *connection_; }

 private:
  void run(pg::Transaction& transaction, const Write& write) const;
  Outcome outcome_of(const pg::Failure& failure, bool was_committing);
  std::optional<Outcome> receipts_lack_answers();

  const Destination& destination_;
  SinkHost& host_;
  std::unique_ptr<pg::Connection> connection_;
  bool rejected_ = false;
  Stopwatch::time_point next_sharing_;
  Stopwatch::time_point next_pruning_;
  log::LastingError pruning_error_;
};

// Keeps the events of one try in order: none runs after a failure of its entity that will be retried, after
// the database proved unreachable, or once the try's time is used up.
class HoldPolicy {
 public:
  explicit HoldPolicy(const Destination& destination) : destination_(destination) {}

  // The outcome of an event that has to wait.
  std::optional<Outcome> holds(const Event& event) const;
  void note(const Event& event, const Outcome& outcome);

 private:
  const Destination& destination_;
  std::optional<Stopwatch::time_point> start_;
  std::optional<Outcome> for_all_;
  FailedEntities failed_entities_;
};

}  // namespace rowcall::writing
