#pragma once

#include <optional>

#include "cursor/table_shape.hpp"

namespace rowcall {

// Whether a name may hold this character without being quoted.
bool is_plain(unsigned char letter);

// The column that is most likely to rise with each new row, if any is.
std::optional<pg::Identifier> likeliest_cursor(pg::Connection& connection, const TableShape& shape);

}  // namespace rowcall
