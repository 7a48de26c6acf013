#pragma once

#include "cursor/compare/finds.hpp"
#include "cursor/rewind/server_history.hpp"

namespace rowcall {

// Chooses a job's witnesses among the rows that it takes, and keeps up with their edits.
class Witnesses {
 public:
  // Their positions are in this order.
  Witnesses(const WatchedTable& table, ServerHistory& history, std::vector<Column> order)
      : table_(table), history_(history), order_(std::move(order)) {}

  // `frontier` is the cursor's, if there is one.
  void note(const NewRows& rows, const std::optional<Position>& frontier);
  // Some have not been read yet, or may have been edited since.
  bool need_reading(const ServerState& server) const;
  // This also tells the history how far the server has come, which pages do not show.
  void read();

  // Gives the rows that are now at each one's position, hashed as it was if that can still be done.
  Sightings sight(const std::vector<Witness>& witnesses) const;
  void forget_above(const CursorValue& value);
  // Whether their latest hashes are of the columns that the table has now.
  bool have_same_columns() const { return history_.hashed_columns == columns_hashed(); }
  std::string lowest_of(const std::vector<std::string>& values) const;
  const Column& first_column() const { return order_[0]; }
  bool are_numbers() const {
    return order_[0].kind == CursorKind::integer || order_[0].kind == CursorKind::numeric;
  }
  // A text may be made of a sequence's numbers.
  bool may_be_drawn_again() const {
    return are_numbers() || (order_[0].kind == CursorKind::text && table_.shape.sequence);
  }
  // No server draws a time a second time.
  bool are_times() const {
    return order_[0].kind == CursorKind::timestamp || order_[0].kind == CursorKind::timestamptz;
  }

 private:
  bool are_stale() const;
  bool has_other_columns() const;
  std::string columns_hashed() const;

  const WatchedTable& table_;
  ServerHistory& history_;
  std::vector<Column> order_;
};

}  // namespace rowcall
