#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/pg/connection.hpp"

namespace rowcall::loops {

// What an open transaction has done to a table and its partitions, by any route: triggers and cascades too.
struct Touch {
  std::int64_t oid = 0;
  pg::QualifiedName table;
  std::string family;  // The oids of the table and its partitions, as a PostgreSQL array.
  std::int64_t inserted = 0;
  std::int64_t updated = 0;
  std::int64_t deleted = 0;
  bool readable = false;  // The writing role sees every row, with its xmin.
};

// Finds out from the session's statistics which tables of these names a transaction writes to.
class TouchCounter {
 public:
  // Before the first write. The names are a condition on pg_class, and outlive it.
  TouchCounter(pg::Transaction& transaction, const pg::Sql& names);

  std::vector<Touch> touches() const;

 private:
  struct Counts {
    std::int64_t inserted = 0;
    std::int64_t updated = 0;
    std::int64_t deleted = 0;
    std::string family;

    bool operator==(const Counts&) const = default;
  };

  std::map<std::int64_t, Counts> read() const;

  pg::Transaction& transaction_;
  const pg::Sql& names_;
  // The counters also hold what earlier transactions of the session have not yet reported.
  std::map<std::int64_t, Counts> before_;
};

}  // namespace rowcall::loops
