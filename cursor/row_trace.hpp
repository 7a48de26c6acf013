#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/event/change.hpp"
#include "core/time.hpp"

namespace rowcall {

// Where one row stands with a source, by what the job has saved and the table holds now.
struct RowTrace {
  enum class Stage {
    not_started,  // No poll has read the table.
    // Polls have to list or copy the table, or follow an edit or a migration, before the rest can be told.
    unsettled,
    taken,  // The source has nothing more to find: it has seen the row as it is now, or that there is none.
    awaits_poll,
    awaits_sweep,
    in_future,    // Its cursor is later than the server's clock, and a poll finds it once that has passed.
    null_cursor,  // Nothing finds it until it has a value there.
    unswept,      // It lies below all that polls and sweeps look at, so it is not known whether it was taken.
  };

  // How it stands to the table's start, or to its last reset.
  enum class Age {
    unknown,
    old,          // The start has passed over it, and it has not been written since.
    below_start,  // So it seems by its cursor or key, but it may have come late.
    written,      // It has been inserted or updated since.
    above_start,  // The start has not passed over it.
  };

  Stage stage = Stage::not_started;
  Age age = Age::unknown;
  std::vector<Change> changes;   // What the source will find. Only a trigger's log has more than one.
  std::optional<Time> started;   // The table's start or last reset. An older release did not save it.
  std::vector<std::string> key;  // The values, as the server writes them. None if no row can have them.
};

}  // namespace rowcall
