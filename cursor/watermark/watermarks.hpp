#pragma once

#include "cursor/read/readings.hpp"

namespace rowcall {

// Tells how far back a poll must read. It is pure: it uses no database, clock or file.
// Invariant: a row that has not been taken lies past the frontier, or at or above `reread_from`, or its
// writer is yet to be seen ending. Then it lies at or above that writer's floor, or `safe` if it has none.
struct Watermarks {
  // An open transaction can have written no lower than this.
  struct Floor {
    OpenTransaction transaction;
    CursorValue value;

    bool operator==(const Floor&) const = default;
  };
  // On a standby, one floor serves all of the primary's transactions below `xmax`.
  struct StandbyFloor {
    std::int64_t xmax = 0;
    CursorValue value;

    bool operator==(const StandbyFloor&) const = default;
  };
  // The transactions that were open when the clock was first seen past `top`, and still are.
  struct TopWriters {
    std::vector<std::string> ids;
    std::int64_t xmax = 0;  // On a standby, they are the primary's below this.

    bool operator==(const TopWriters&) const = default;
  };
  struct PastTop {
    Time clock;
    CursorValue value;

    bool operator==(const PastTop&) const = default;
  };

  CursorValue top;   // This is the highest value ever seen.
  CursorValue safe;  // No transaction without a floor can write below this.
  std::vector<Floor> floors;
  std::vector<StandbyFloor> standby_floors;
  std::vector<PastTop> past_tops;  // These are not yet `lookback` old.
  std::optional<CursorValue>
      reread_from;  // Rows may have appeared from here upward since they were last read.
  std::optional<TopWriters> top_writers;

  // Lists the values that advance() and lowest() compare, apart from those of the ColumnMaximum.
  std::vector<CursorValue> values() const;
  // Whether a floor may have come from a later reading, so that its transaction only seems to have ended.
  bool is_ahead_of(const Activity& activity) const;
  // Whether a transaction has ended that may have written below `safe`.
  bool has_ended_below_safe(const Activity& activity) const;
  bool has_floor_below_safe() const;
  // A floor remembers its transaction from before this process began.
  Time first_seen(const OpenTransaction& transaction) const;
  // This is step 3 of a poll. The activity may be older than the maximum, and so serve many tables: `safe`
  // rises only to a top that was seen before it. It must not be one that the watermarks are ahead of.
  void advance(const ColumnMaximum& maximum, const Activity& activity, Duration lookback,
               const CursorOrder& order);

  // The values above this one may be drawn again.
  void go_back_to(const CursorValue& value, const CursorOrder& order);

  // No transaction that is open, or begins later, can draw `top` from the clock.
  bool is_top_closed() const { return top_writers == TopWriters(); }
  // No later poll will look below this, so what was taken there can be forgotten.
  CursorValue lowest(const CursorOrder& order) const;
  // Clears `reread_from` if the next advance() would ask for as much anyway.
  void drop_implied_reread() {
    if (reread_from && *reread_from == safe) reread_from.reset();
  }

  bool operator==(const Watermarks&) const = default;

 private:
  void require_reread(const CursorValue& value, const CursorOrder& order);
  void follow_transactions(const Activity& activity, const CursorValue& lowest_floor,
                           const CursorOrder& order);
  void follow_primary(const Activity& activity, const CursorValue& new_floor, const CursorOrder& order);
  void follow_top_writers(const ColumnMaximum& maximum, const Activity& activity, const CursorOrder& order);
  void raise_safe(const ColumnMaximum& maximum, const Activity& activity, Duration lookback,
                  const CursorOrder& order);
};

}  // namespace rowcall
