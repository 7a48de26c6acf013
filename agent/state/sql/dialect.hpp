#pragma once

#include <string>
#include <string_view>

namespace rowcall::state {

enum class Dialect { sqlite, postgres };

// The store's statements are written once for both engines, with three marks for what differs:
//   ? or ?N      a value, numbered as SQLite does
//   {this|that}  SQLite's spelling, then PostgreSQL's
//   hashed(x)    a key of any length, which PostgreSQL can index only by its hash
std::string in_dialect(std::string_view sql, Dialect dialect);
// Tables are defined with these marks, and with SQLite's types. In PostgreSQL every number is a bigint, and
// every string a bytea, so that neither the database's encoding nor its collation matters.
std::string definitions_in_dialect(std::string_view sql, Dialect dialect);

}  // namespace rowcall::state
