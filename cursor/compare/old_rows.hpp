#pragma once

#include "cursor/compare/folded_spans.hpp"

namespace rowcall {

// Spans that were made under another cursor or key. They are shelved in the store until the new ones are
// complete.
struct FormerSpans {
  std::vector<std::string> order;  // These three are as in SpanProgress.
  std::vector<std::string> types;
  std::vector<std::string> hashed;
  Position oldest;
  std::optional<UnsweptSince> folded;  // The rows below `oldest` were folded, and so are on no shelf.

  bool operator==(const FormerSpans&) const = default;
};

// How a job tells its old rows from new ones, while it reads the table into spans that know of neither.
struct OldRowsProgress {
  std::vector<FormerSpans> former;         // A row is old if it is in one of these, or below it,
  std::optional<Uncommitted> writers;      // or if none of these has written it,
  std::optional<Position> unwritten_upto;  // and it is not past this, in the order of the first.

  bool is_empty() const { return former.empty() && !writers; }
  bool operator==(const OldRowsProgress&) const = default;
};

// Gives the columns of these names, or nothing if one is gone or its former values cannot be worked out.
// Without `types`, they are taken to be unchanged.
std::optional<std::vector<FormerColumn>> former_columns(const TableShape& shape,
                                                        const std::vector<std::string>& names,
                                                        const std::vector<std::string>& types = {});

// It holds the shelved fingerprints in memory, at 8 bytes for each row.
class OldRows {
 public:
  // former_columns() must give all the columns of the former spans.
  OldRows(const WatchedTable& table, const OldRowsProgress& progress);

  // Adds the table's present spans, which `spans` describes and which end at `frontier`.
  void add(const FormerSpans& spans, const Position& frontier);
  // Adds spans that list no row, so that only the rows below them are old.
  void add_bound(const FormerSpans& spans) { add(spans, {}, {}); }
  // Gives the edit that leaves the store with all these on its shelves, and no other spans.
  CursorEdit shelve() const;
  // Gives the edit that drops the shelves.
  static CursorEdit forget(const WatchedTable& table, OldRowsProgress& progress);

  // No row below this value of the column is new. There is none if no row is, and an empty one if any may be.
  std::optional<CursorValue> lowest_new(const Column& column) const;
  // Where its own tests and extras begin in a layout.
  struct Places {
    int test;
    int extra;
  };
  void ask_in(Layout& layout) const;
  // This holds too for a row that cannot be told from an old one.
  bool contains(const Page& page, int row, Places from = {}) const {
    return age_of(page, row, from) != Age::is_new;
  }
  // Adds the page's such rows to the table's UntoldRows.
  void note_untold(const Page& page) const;

 private:
  enum class Age { is_new, untold, old };

  struct Shelved {
    row_test::Outside outside;
    FormerFingerprint fingerprint;
    KnownRows rows;
    std::optional<UnsweptSince> folded;
  };

  Age age_of(const Page& page, int row, Places from = {}) const;
  void add(const FormerSpans& spans, std::vector<std::int64_t> runs, Fingerprints rows);

  const WatchedTable& table_;
  std::optional<Uncommitted> writers_;
  std::optional<Position> unwritten_upto_;
  std::vector<Shelved> shelved_;
};

}  // namespace rowcall
