#pragma once

#include <mutex>
#include <span>
#include <unordered_map>

#include "cursor/catalog/table_shape.hpp"
#include "cursor/read/readings.hpp"

namespace rowcall {

// The cheapest statement that shows whether a table has new rows: it lists those from its last known maximum
// upward. While other tables get commits, this stands in for the polls of one that gets none.
struct TopCheck {
  // The shape has a cursor and xmin.
  TopCheck(const TableSpec& spec, const TableShape& shape, const CursorValue& maximum);

  pg::Sql sql;
  pg::Access access;
  std::string key;  // Checks with the same key have the same result.
};

// The results of a database's top checks, so that the jobs of one table share them. It is thread-safe.
class TopDigests {
 public:
  // Gives a result that was asked for no earlier than `moment`, if there is one.
  std::optional<TopDigest> find(const TopCheck& check, Stopwatch::time_point moment);
  // Makes the checks, which have the same access, in one round trip. Gives the last one's result, and
  // find() then gives all.
  TopDigest read(std::span<const TopCheck* const> checks, pg::Connection& connection);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, TopDigest> results_;
  Stopwatch::time_point emptied_;
};

}  // namespace rowcall
