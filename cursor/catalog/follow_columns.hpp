#pragma once

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Gives the history up to the shape's `all_columns`, and leaves those that are not excluded in its `columns`.
// Throws MissingColumn if a row would be judged without a value, or might let out an excluded one.
std::shared_ptr<ColumnHistory> follow_columns(TableShape& shape, const TableSpec& spec,
                                              const ColumnHistory& before, std::string numbering);

}  // namespace rowcall
