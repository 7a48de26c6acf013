#pragma once

#include "core/pg/connection.hpp"
#include "cursor/batch.hpp"

namespace rowcall {

// Every row of a range, in order, or the first of them. Only rows that were asked for carry their JSON.
class Page {
 public:
  // The result's columns are the position's, then these.
  enum Extra { fingerprint_column, json_column, flagged_column, xmin_column };

  Page(pg::Rows rows, int position_columns, int size, bool more)
      : rows_(std::move(rows)), width_(position_columns), size_(size), more_(more) {}

  int size() const { return size_; }
  // The range may go on past the last row.
  bool more() const { return more_; }

  std::string_view value(int row, int column) const { return rows_.view(row, column); }
  Position position(int row) const;
  Fingerprint fingerprint(int row) const { return rows_.integer(row, width_ + fingerprint_column); }
  Fingerprints fingerprints() const;

  bool wanted(int row) const { return !rows_.is_null(row, width_ + json_column); }
  // This is empty if the server held the row back.
  std::string_view json(int row) const;
  std::size_t json_size(int row) const;

  bool flagged(int row) const { return rows_.flag(row, width_ + flagged_column); }
  std::uint32_t xmin(int row) const {
    return static_cast<std::uint32_t>(rows_.integer(row, width_ + xmin_column));
  }

 private:
  pg::Rows rows_;
  int width_;
  int size_;
  bool more_;
};

// The fingerprints of a range that a reading of it has not met yet.
class KnownRows {
 public:
  KnownRows() = default;
  explicit KnownRows(Fingerprints fingerprints);

  bool contains(Fingerprint fingerprint) const;
  void remove(const Page& page);
  const Fingerprints& all() const { return sorted_; }

 private:
  Fingerprints sorted_;
};

}  // namespace rowcall
