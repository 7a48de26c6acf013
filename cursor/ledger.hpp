#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/time.hpp"

// The bookkeeping that tells how far back a poll must look. It is pure: no database, no clock, no file.
namespace rowcall {

// A cursor value, as the server's own text. Nothing is below every value.
using Mark = std::optional<std::string>;

// The cursor column's order.
class CursorOrder {
 public:
  explicit CursorOrder(std::function<bool(const std::string&, const std::string&)> less)
      : less_(std::move(less)) {}

  bool below(const Mark& left, const Mark& right) const {
    return right && left != right && (!left || less_(*left, *right));
  }
  Mark lower(const Mark& left, const Mark& right) const { return below(right, left) ? right : left; }

 private:
  std::function<bool(const std::string&, const std::string&)> less_;
};

// Step 1 of a poll.
struct Head {
  Mark maximum;  // Without rows dated in the future.
  Time clock;    // The server's, read after the maximum.
  // For a timestamp or date: the lowest value that a transaction can draw if it begins from now on.
  std::optional<std::string> clock_floor;
};

struct OpenTransaction {
  std::string id;                   // Its virtual id.
  std::optional<std::int64_t> pid;  // Nothing once it is prepared.
  Time since;                       // When it was first seen.
  bool own = false;                 // One of this agent's.

  // Preparing a transaction takes its pid away; the same id under another pid is another transaction.
  bool continues(const OpenTransaction& earlier) const {
    return id == earlier.id && (!pid || pid == earlier.pid);
  }
};

// Step 2 of a poll.
struct Activity {
  std::vector<OpenTransaction> open;  // A standby shows none.
  bool standby = false;
  std::string snapshot;
  std::int64_t xmin = 0;
  std::int64_t xmax = 0;
};

struct Ledger {
  // An open transaction can have written no lower than this.
  struct Floor {
    OpenTransaction transaction;
    Mark value;
  };
  // On a standby: the same for all of the primary's transactions below `xmax`.
  struct Hold {
    std::int64_t xmax = 0;
    Mark value;
  };
  struct PastTop {
    Time clock;
    Mark value;
  };

  Mark top;   // The highest value ever seen.
  Mark safe;  // No transaction that begins from now on can write below this.
  std::vector<Floor> floors;
  std::vector<Hold> holds;
  std::vector<PastTop> past_tops;  // Those that are not yet `lookback` old.
  std::optional<Mark> owed;        // Rows may have appeared from here upward since they were last read.

  static Ledger starting_at(const Mark& base) { return {.top = base, .safe = base}; }

  // Step 3. The activity must have been read after the head.
  void advance(const Head& head, const Activity& activity, Duration lookback, const CursorOrder& order);

  // No later poll will look below this, so what was taken there can be forgotten.
  Mark lowest(const CursorOrder& order) const;

 private:
  void owe(const Mark& value, const CursorOrder& order);
  void follow_transactions(const Activity& activity, const Mark& lowest_floor, const CursorOrder& order);
  void follow_primary(const Activity& activity, const Mark& new_floor, const CursorOrder& order);
  void raise_safe(const Head& head, Duration lookback, const CursorOrder& order);
};

}  // namespace rowcall
