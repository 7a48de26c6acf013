#pragma once

#include "cursor/capture/capture_progress.hpp"
#include "cursor/catalog/table_shape.hpp"

// A log outlasts its table, and is read by what the job has saved of that. It is pure.
namespace rowcall::capture {

void remember_columns(const TableSpec& spec, const TableShape& shape, CaptureProgress& progress);
// Gives the table as it was last remembered, for which is_dropped() holds.
TableShape shape_of_dropped(const TableSpec& spec, const ColumnHistory& history,
                            const CaptureProgress& progress);

inline bool is_dropped(const TableShape& shape) {
  return shape.oid == 0;
}

}  // namespace rowcall::capture
