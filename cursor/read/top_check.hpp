#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "cursor/catalog/table_shape.hpp"
#include "cursor/read/readings.hpp"

namespace rowcall {

// A top check is the cheapest way to see whether a table has new rows: it lists those from its last known
// maximum upward. While other tables get commits, it stands in for the polls of one that gets none.
// This gives the list as one value, for the rows that meet the condition. The shape has a cursor and xmin.
pg::Sql top_list_sql(const TableSpec& spec, const TableShape& shape, const pg::Sql& from_maximum);
TopDigest top_digest_of(std::string_view list, Stopwatch::time_point asked);
// Whether such a check is one lookup in an index, and so may be part of another statement.
bool has_cheap_top_check(const TableShape& shape);

// The top checks of one database. The jobs of a table share its result, and tables share statements: those
// that were last polled for the same moment are likely to be due together again, so the first to need its
// check also makes theirs. It is thread-safe.
class TopChecks {
 public:
  struct Check;

  std::shared_ptr<Check> of(const TableSpec& spec, const TableShape& shape, const CursorValue& maximum);
  // The table's poll for this moment has ended, and the next one may be only this check.
  void expect(Check& check, Stopwatch::time_point moment);
  // Gives a result that was asked for no earlier than `moment`, unless the check has to be made alone.
  std::optional<TopDigest> read_with_others(Check& check, Stopwatch::time_point moment,
                                            pg::Connection& connection);
  TopDigest read_alone(Check& check, pg::Connection& connection);
  // About how many tables are idle.
  std::size_t count_expected();

 private:
  using Place = std::pair<Stopwatch::time_point, std::uint64_t>;  // The moment, and the order of the polls.

  std::vector<std::shared_ptr<Check>> batch_from(Check& first, Stopwatch::time_point moment) const;

  std::mutex mutex_;
  std::condition_variable batch_ended_;
  std::unordered_map<std::string, std::shared_ptr<Check>> by_statement_;
  std::map<Place, Check*> expected_;
  std::uint64_t polls_ = 0;
  std::size_t left_by_last_purge_ = 0;
};

}  // namespace rowcall
