#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/time.hpp"

namespace rowcall::state {

// A row of which a sink with `latest` may lack the newest version, though no event will bring that.
struct RefillRow {
  // What the sink is known to hold of it. The values are saved.
  enum class Held : std::uint8_t {
    unknown,  // `row` only gives the key.
    earlier,  // Something like `row`, which has to be replaced.
    exactly,  // `row`, which may well be the newest.
    nothing,
    if_gone,  // `row`, which matters only if it has to be deleted.
  };

  Held held = Held::unknown;
  std::string row;  // A JSON object with at least the key's columns.

  bool operator==(const RefillRow&) const = default;
};

// Some rows of one table that are to be read for one sink. Each is read when its turn comes, so the order of
// refills does not matter, and neither does a row that is in several.
// A replay is queued in the same way, for any sink. Its rows are held as `nothing`, and give only their key;
// one that no key could find again is held `exactly`, and is sent as it stands.
// Rows that were queued before the job's copy was dropped have that copy's key in `after`, as a JSON list.
struct Refill {
  std::string table;            // Its text().
  std::vector<RefillRow> rows;  // With none, it stands for all of the table's,
  std::string after;            // from this place on, which only the table's source understands.
  Time due;                     // By default it is due at once.
  std::int64_t id = 0;          // The store gives this.
  bool is_replay = false;

  bool is_of_whole_table() const { return rows.empty(); }
};

}  // namespace rowcall::state
