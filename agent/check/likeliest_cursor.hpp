#pragma once

#include <optional>

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// The column that is most likely to rise with each new row.
struct LikeliestCursor {
  Column column;
  bool is_guess = false;  // Only its name, or its being the key, speaks for it.

  // To compare all keys costs more than a guessed cursor, but no row is late.
  bool is_worth_using(const TableShape& shape) const { return !is_guess || shape.key.empty(); }
};

// Nothing if no column is a candidate. A column that is NULL in new rows is none.
std::optional<LikeliestCursor> likeliest_cursor(pg::Connection& connection, const TableSpec& spec,
                                                const TableShape& shape);

// For a job that watches updates: a column such as `updated_at`. One that the application fills is a guess
// unless it is indexed and never NULL.
std::optional<LikeliestCursor> likeliest_change_time(pg::Connection& connection, const TableSpec& spec,
                                                     const TableShape& shape);

// The columns of a unique index that can stand in for a missing primary key, or none. One whose columns may
// be NULL serves only if the table `is_lost_without` a key.
std::vector<pg::Identifier> likeliest_key(pg::Connection& connection, const TableShape& shape,
                                          bool is_lost_without);

}  // namespace rowcall
