#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/pg/connection.hpp"
#include "cursor/memory.hpp"

namespace rowcall {

// Every row of a range, in order, or the first of them. Only rows that were asked for carry their JSON.
class Page {
 public:
  // The result's columns are the position's, then these.
  enum Extra { fingerprint_column, json_column, marked_column, xmin_column };

  Page(pg::Rows rows, int position_columns, int size, bool more)
      : rows_(std::move(rows)), width_(position_columns), size_(size), more_(more) {}

  int size() const { return size_; }
  // The range may go on past the last row.
  bool more() const { return more_; }

  std::string_view value(int row, int column) const { return rows_.view(row, column); }
  Position position(int row) const;
  Fingerprint fingerprint(int row) const { return rows_.integer(row, width_ + fingerprint_column); }
  std::vector<Fingerprint> fingerprints() const;

  bool wanted(int row) const { return !rows_.is_null(row, width_ + json_column); }
  // Empty if the server held it back.
  std::string_view json(int row) const;
  std::size_t json_size(int row) const;

  bool marked(int row) const { return rows_.flag(row, width_ + marked_column); }
  std::uint32_t xmin(int row) const {
    return static_cast<std::uint32_t>(rows_.integer(row, width_ + xmin_column));
  }

 private:
  pg::Rows rows_;
  int width_;
  int size_;
  bool more_;
};

// Enough to tell whether two sets of rows are the same.
struct Digest {
  std::int64_t count = 0;
  std::uint64_t sum = 0;

  static Digest of(const std::vector<Fingerprint>& fingerprints);
  bool operator==(const Digest&) const = default;
};

// The fingerprints of a range that a reading of it has not met yet.
class KnownRows {
 public:
  explicit KnownRows(std::vector<Fingerprint> fingerprints);

  bool contains(Fingerprint fingerprint) const;
  void remove(const Page& page);
  const std::vector<Fingerprint>& all() const { return sorted_; }

 private:
  std::vector<Fingerprint> sorted_;
};

}  // namespace rowcall
