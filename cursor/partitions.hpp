#pragma once

#include "cursor/compare/finds.hpp"

// A partition that is detached may match a pattern. Its rows have fired under its parent's name, which only
// the parent's progress can tell.
namespace rowcall {

struct Partitions {
  std::vector<SweptPartition> detached;  // The latest ones.
  std::vector<std::int64_t> attached;
  std::int64_t swept_below = 0;  // For each of those.

  // A sweep that has ended has seen what the transactions below `lowest_writer` wrote.
  void note(const WatchedTable& table, std::int64_t lowest_writer);
  std::vector<SweptPartition> all() const;
  bool operator==(const Partitions&) const = default;
};

// Gives the start of a table that the job has not polled yet. Throws Stopped.
Start first_start(const WatchedTable& table);

}  // namespace rowcall
