#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "agent/runtime/database_access.hpp"
#include "agent/state/job_store.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall::loops {

// An event whose chain is this long is the fourth level.
constexpr std::size_t most_levels = 3;

struct Authorship {
  bool is_echo = false;            // It comes from this job's own writes, or from what they led to.
  std::vector<std::string> chain;  // Empty if anyone else may have had a part in it.
  bool has_come_back = false;      // An echo that another job has written.
};

struct Attribution {
  std::map<std::size_t, Authorship> authors;  // By index among the changes; nothing for other people's.
  // Once the job has seen these rows go or come back, a later delete is another one.
  std::vector<std::string> settled_deletions;
};

struct PolledTable {
  const std::string& job;
  const TableSpec& spec;
  const TableShape& shape;
  std::int64_t id;
  state::JobStore& store;
  DatabaseAccess& database;
};

// Whose doing the changes of one page are. A change is the agent's only if every write that it merges is, and
// the server confirms that each was committed; in any doubt it is someone else's, and fires. Throws Error.
Attribution attribute(const PolledTable& table, const std::vector<Change>& changes);

std::string why_chain_stops(const std::vector<std::string>& chain);

}  // namespace rowcall::loops
