#pragma once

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

  // Both arguments outlive it.
  void add(const MirrorStatements& target, const MirrorRow& row);
  std::size_t size() const { return size_; }
  // Each target adds statements, and all of a page must fit in one time-out.
  bool has_room() const { return targets_.size() < 32; }
  bool has_ties() const;
  // If so, write_plainly() may delete or change rows that the source still has.
  bool may_cascade() const;
  // What write_plainly() runs.
  std::vector<pg::Sql> statements() const;

  // Each leaves no constraint for the commit to check. They throw Error.
  void write_plainly(pg::Transaction& transaction) const;
  // See JointWrite::run().
  bool write_jointly(pg::Transaction& transaction, MirrorSources* sources, bool has_clashed) const;

 private:
  bool as_replica_;
  std::vector<std::pair<const MirrorStatements*, std::vector<const MirrorRow*>>> targets_;
  std::size_t size_ = 0;
};

}  // namespace rowcall::sql
