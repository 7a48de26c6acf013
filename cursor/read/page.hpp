#pragma once

#include <algorithm>

#include "core/adaptive_size.hpp"
#include "core/pg/rows.hpp"
#include "cursor/read/raw_text.hpp"
#include "cursor/stored/cursor_store.hpp"

namespace rowcall {

// Every row of a range, in order, or the first of them. Only rows that were asked for carry their content.
class Page {
 public:
  // The result's columns are the position's, then these.
  enum Extra { fingerprint_column, json_column, tests_column, xmin_column };

  // With `is_raw`, the text is as the database stores it, and may not be UTF-8.
  Page(pg::Rows rows, int position_columns, int size, bool more, bool is_raw = false)
      : rows_(std::move(rows)), width_(position_columns), size_(size), more_(more), is_raw_(is_raw) {}

  int size() const { return size_; }
  // The range may go on past the last row.
  bool more() const { return more_; }
  // Leaves the rows after the first `size` to the next page.
  void cut(int size) {
    more_ = more_ || size < size_;
    size_ = std::min(size, size_);
  }

  std::string_view value(int row, int column) const { return rows_.view(row, column); }
  // Gives the value as a Position holds it.
  std::string position_value(int row, int column) const {
    return is_raw_ ? escape_bytes(value(row, column)) : std::string(value(row, column));
  }
  Position position(int row) const {
    Position position;
    for (int column = 0; column < width_; ++column) position.values.push_back(position_value(row, column));
    return position;
  }
  // Gives the position of the last row if the range goes on, and otherwise the range's end.
  Position end(const Position& upto) const { return more_ ? position(size_ - 1) : upto; }
  Fingerprint fingerprint(int row) const { return parsed_fingerprints()[row]; }
  Fingerprints fingerprints() const {
    return {parsed_fingerprints().begin(), parsed_fingerprints().begin() + size_};
  }

  bool wanted(int row) const { return !rows_.is_null(row, width_ + json_column); }
  // The row's JSON or its packed form. This is empty if the server has held the row back, and sent its size.
  std::string_view content(int row) const { return is_held_back(row) ? std::string_view() : sent(row); }
  std::size_t content_size(int row) const {
    return is_held_back(row) ? rows_.integer(row, width_ + json_column) : sent(row).size();
  }

  // The server's reason, if this page is one row of which it cannot give the JSON.
  const Reason& refusal() const { return refusal_; }
  void set_refusal(Reason reason) { refusal_ = std::move(reason); }

  // Whether the row passes the test at this place in the layout's `tests`.
  bool passes(int row, int test) const {
    return (rows_.integer(row, width_ + tests_column) >> test & 1) != 0;
  }
  // The layout's `extras` are the last columns, the first of them at the very end.
  std::optional<std::string> extra(int row, int place) const {
    const int column = rows_.width() - 1 - place;
    return rows_.is_null(row, column) ? std::nullopt : std::optional(position_value(row, column));
  }
  std::uint32_t xmin(int row) const { return rows_.integer(row, width_ + xmin_column); }

 private:
  const Fingerprints& parsed_fingerprints() const {
    fingerprints_.reserve(size_);
    for (auto row = static_cast<int>(fingerprints_.size()); row < size_; ++row)
      fingerprints_.push_back(rows_.integer(row, width_ + fingerprint_column));
    return fingerprints_;
  }
  std::string_view sent(int row) const { return rows_.view(row, width_ + json_column); }
  bool is_held_back(int row) const {
    return !sent(row).empty() && sent(row)[0] >= '0' && sent(row)[0] <= '9';
  }

  pg::Rows rows_;
  int width_;
  int size_;
  bool more_;
  bool is_raw_;
  Reason refusal_;
  mutable Fingerprints fingerprints_;  // None until one is asked for.
};

// The fingerprints of a range that a reading of it has not met yet.
class KnownRows {
 public:
  KnownRows() = default;
  explicit KnownRows(Fingerprints all) : sorted_(std::move(all)) { std::ranges::sort(sorted_); }

  bool contains(Fingerprint fingerprint) const { return std::ranges::binary_search(sorted_, fingerprint); }
  // Forgets the first `count` of the page's rows.
  void remove(const Page& page, int count) {
    if (sorted_.empty()) return;
    Fingerprints rows = page.fingerprints();
    rows.resize(count);
    const KnownRows met(std::move(rows));
    std::erase_if(sorted_, [&](Fingerprint fingerprint) { return met.contains(fingerprint); });
  }
  const Fingerprints& all() const { return sorted_; }

 private:
  Fingerprints sorted_;
};

// A row with more JSON than this becomes a failed run.
constexpr std::size_t largest_row = std::size_t{64} << 20;

// Keeps pages within a number of bytes, although the size of rows is only known afterwards. The server holds
// back each row that is larger than its share, and says how large it is.
class PageSize {
 public:
  static constexpr std::size_t most_rows = 2000;
  static constexpr std::size_t most_bytes = std::size_t{8} << 20;

  struct Request {
    std::size_t rows;
    std::size_t bytes_per_row;
  };

  // `known` rows of the range will come without their JSON.
  Request next(std::size_t known) const {
    if (measured_ != 0) return {rows_.get(), measured_};
    // A range that has outgrown a page by half is read in two, which splits it.
    const bool whole = !cautious_ && known <= most_rows * 3 / 2;
    const std::size_t rows = std::max(rows_.get(), whole ? known + first_rows : 0);
    return {rows, rows == 1 ? largest_row : most_bytes / rows};
  }

  // Rows have lately been large or slow.
  bool is_cautious() const { return cautious_; }

  void after_whole_page(std::size_t largest) {
    rows_.fit(most_bytes / (2 * largest + 1));
    measured_ = 0;
    cautious_ = cautious_ && rows_.get() < most_rows;
  }

  // `sizes` are those of the rows from the first one that was held back.
  void after_cut_page(std::span<const std::size_t> sizes) {
    std::size_t rows = 0;
    measured_ = 0;
    cautious_ = true;
    for (std::size_t total = 0; const std::size_t size : sizes) {
      total += size;
      if (rows == most_rows || (rows > 0 && total > most_bytes)) break;
      ++rows;
      measured_ = std::max(measured_, size);
    }
    rows_.set(rows);
  }

  void after_timeout() {
    rows_.shrink();
    measured_ = 0;
    cautious_ = true;
  }

 private:
  static constexpr std::size_t first_rows = 64;

  AdaptiveSize rows_{first_rows, most_rows};
  std::size_t measured_ = 0;  // This is the largest of the next `rows_` rows, if the server has told.
  bool cautious_ = false;
};

}  // namespace rowcall
