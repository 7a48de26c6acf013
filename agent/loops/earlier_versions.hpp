#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "agent/loops/guarded_tables.hpp"
#include "agent/loops/touches.hpp"
#include "agent/state/own_writes.hpp"

namespace rowcall::loops {

struct EarlierVersions {
  std::vector<state::WrittenRow> rows;
  bool complete = false;  // As in state::OwnWrite.
};

// A transaction that has written to a watched table, and has not yet committed.
struct OpenWrite {
  pg::Transaction& transaction;
  std::int64_t xid;
  const Touch& touch;
};

// Where to look first: objects of the key's columns.
struct Leads {
  Json::Array likely;
  std::function<Json::Array()> further;  // For a table that is too large to scan.
};

// What the rows that the transaction updated or deleted were before, which other connections still see.
// It gives up rather than wait or read much, and leaves the transaction as it was.
EarlierVersions find_earlier_versions(const OpenWrite& write, const GuardedTable& guarded,
                                      const GuardedTable::View& view, const Leads& leads);

// If the key is one column: the values in this row that could be such a key, as a foreign key's would.
Json::Array keys_mentioned_in(const Json& row, const std::vector<Column>& key);

}  // namespace rowcall::loops
