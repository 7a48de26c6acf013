#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace rowcall {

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
    if (measured_ != 0) return {rows_, measured_};
    // A range that has outgrown a page by half is read in two, which splits it.
    const bool whole = !cautious_ && known <= most_rows * 3 / 2;
    const std::size_t rows = whole ? std::max(rows_, known + first_rows) : rows_;
    return {rows, rows == 1 ? largest_row : most_bytes / rows};
  }

  // Rows have lately been large or slow.
  bool is_cautious() const { return cautious_; }

  void after_whole_page(std::size_t largest) {
    rows_ = std::clamp(most_bytes / (2 * largest + 1), std::size_t{1}, std::min(most_rows, rows_ * growth));
    measured_ = 0;
    cautious_ = cautious_ && rows_ < most_rows;
  }

  // `sizes` are those of the rows from the first one that was held back.
  void after_cut_page(std::span<const std::size_t> sizes) {
    rows_ = 0;
    measured_ = 0;
    cautious_ = true;
    for (std::size_t total = 0; const std::size_t size : sizes) {
      total += size;
      if (rows_ > 0 && total > most_bytes) break;
      ++rows_;
      measured_ = std::max(measured_, size);
    }
  }

  void after_timeout() {
    rows_ = std::max(rows_ / growth, std::size_t{1});
    measured_ = 0;
    cautious_ = true;
  }

 private:
  static constexpr std::size_t first_rows = 64;
  static constexpr std::size_t growth = 8;

  std::size_t rows_ = first_rows;
  std::size_t measured_ = 0;  // This is the largest of the next `rows_` rows, if the server has told.
  bool cautious_ = false;
};

}  // namespace rowcall
