#pragma once

#include "cursor/compare/set_sketch.hpp"

namespace rowcall {

// A row that is now in the range of a folded span.
struct ListedRow {
  Fingerprint fingerprint = 0;
  // It may have been written, or its partition attached, since the last sweep began. An update counts too.
  bool was_written = false;
  bool has_higher_key = false;  // Than any row had then.
};

// Tells which of these rows, which are in order, a span of this digest and sketch has not listed.
// If too many have come or gone for the sketch, it tries which likely choice accounts for the difference.
// If none does, any row that was written may be new, and it gives nothing.
std::optional<Fingerprints> new_rows_in_fold(const Digest& digest, const SetSketch& sketch,
                                             const std::vector<ListedRow>& rows);

}  // namespace rowcall
