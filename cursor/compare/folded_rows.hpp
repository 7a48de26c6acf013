#pragma once

#include "cursor/compare/set_sketch.hpp"

namespace rowcall {

// A row that is now in the range of a folded span.
struct ListedRow {
  Fingerprint fingerprint = 0;
  bool was_written = false;  // Since the last sweep began. An update counts too.
  bool seems_new = false;    // It has a higher key than any row had then, or the table has only had inserts.
};

struct NewInFold {
  Fingerprints rows;
  bool is_certain = true;
};

// Tells which of these rows, which are in order, a span of this digest and sketch has not listed.
// If too many have come or gone for the sketch, it tries which likely choice accounts for the difference.
// If none does, it gives the rows that seem new, or more if the span has grown by more than those.
NewInFold new_rows_in_fold(const Digest& digest, const SetSketch& sketch, const std::vector<ListedRow>& rows);

}  // namespace rowcall
