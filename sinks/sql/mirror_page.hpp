#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "sinks/sql/mirror_sources.hpp"
#include "sinks/sql/mirror_statements.hpp"

namespace rowcall::sql {

// The rows that one transaction writes, in any number of targets.
class MirrorPage {
 public:
  // With `as_replica`, no foreign key or ordinary trigger is in effect.
  explicit MirrorPage(bool as_replica) : as_replica_(as_replica) {}

  // Both objects outlive it. A row `is_new` if the sink has never been sent it.
  void add(const MirrorStatements& target, const MirrorRow& row, bool is_new);
  std::size_t size() const { return size_; }
  // Each target adds statements, and all of a page must fit in one time-out.
  bool has_room() const { return targets_.size() < 32; }
  bool has_ties() const;
  // If so, write_plainly() may delete or change rows that the source still has.
  bool may_cascade() const;
  std::vector<std::string> names_of_targets() const;
  // Whether its rows are new, and enough to be worth write_by_copy().
  bool suits_copy() const;
  // What write_plainly() runs.
  std::vector<pg::Sql> statements() const;

  // Each leaves no constraint for the commit to check. They throw Error.
  void write_plainly(pg::Transaction& transaction) const;
  // This one fails if the target has one of the rows.
  void write_by_copy(pg::Transaction& transaction) const;
  // See JointWrite::run().
  bool write_jointly(pg::Transaction& transaction, MirrorSources* sources, bool has_clashed) const;

 private:
  void write_in_turn(pg::Transaction& transaction, const std::function<void()>& write) const;

  bool as_replica_;
  std::vector<std::pair<const MirrorStatements*, std::vector<const MirrorRow*>>> targets_;
  std::size_t size_ = 0;
  bool are_all_new_ = true;
};

}  // namespace rowcall::sql
