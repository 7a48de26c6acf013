#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/pg/identifier.hpp"
#include "core/time.hpp"

namespace rowcall {

// Where a table's history ends.
struct Start {
  enum class Kind { now, beginning, value };

  Kind kind = Kind::now;
  std::string value;  // Exclusive.

  static Start parse(const std::string& text) {
    if (text == "now") return {Kind::now};
    if (text == "beginning") return {Kind::beginning};
    return {Kind::value, text};
  }
};

// What a job asks of one table.
struct TableSpec {
  pg::QualifiedName name;
  std::optional<pg::Identifier> cursor;
  std::vector<pg::Identifier> key;      // Empty: the primary key.
  std::vector<pg::Identifier> columns;  // Empty: all.
  std::string where;                    // Empty: every row.
  Start start;
  Duration lookback = std::chrono::seconds(5);
  std::string timezone;  // Empty: the server's.
  bool allow_row_security = false;
  bool rechecks = false;
  // How many of the newest rows the safety sweep covers. There is no such sweep if this is empty.
  std::optional<std::int64_t> sweep_rows = 1'000'000;
  bool keeps_copy = false;  // The job wants updates or deletes.
};

}  // namespace rowcall
