#pragma once

#include <map>
#include <mutex>

#include "cursor/read/read_proof.hpp"

// What the server's statistics and catalog say of the writes to a table, its partitions, or the tables behind
// a view.
namespace rowcall {

TableWrites read_table_writes(const TableConnection& connection, const TableShape& shape);

// Reads TableWrites::count for all watched tables of a database at once, and no more often than a
// two-hundredth of a connection allows. It is thread-safe.
class WriteCounts {
 public:
  // Gives the table's count, unless none was asked for after `known_until`. It reads anew if that is
  // affordable, and the counts may have moved before `moment`, at which the database had this snapshot.
  std::optional<std::string> count_of(const TableShape& shape, Stopwatch::time_point known_until,
                                      Stopwatch::time_point moment, const std::string& snapshot,
                                      pg::Connection& connection);

 private:
  struct Table {
    bool has_parts = false;
    Stopwatch::time_point wanted;
    Stopwatch::time_point asked;
    std::string count;
  };

  void read_all(pg::Connection& connection, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::map<std::int64_t, Table> tables_;
  std::pair<std::string, Stopwatch::time_point> rest_;  // The snapshot has been this one since then.
  Stopwatch::time_point next_reading_;
  Stopwatch::duration last_cost_{0};
};

// The statistics are up to 10 s late, while a digest of a table's row versions shows a write at once. It
// takes one scan, which is all that a table costs that nobody writes. This keeps those of a database to a
// hundredth of a connection. It is thread-safe.
class VersionDigests {
 public:
  // What one table's digests have taken.
  struct Turns {
    Stopwatch::time_point last;
    Stopwatch::duration last_cost{0};
    Stopwatch::duration cost{0};  // The lesser of the last two, since any one may be held up.
  };

  // As TableReader::version_digest().
  std::optional<std::string> read(pg::Connection& connection, const TableSpec& spec, Turns& turns,
                                  Duration rest);

 private:
  std::mutex mutex_;
  Stopwatch::time_point paid_at_;  // The share will have made up for all digests so far then.
};

}  // namespace rowcall
