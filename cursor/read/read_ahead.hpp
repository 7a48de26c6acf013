#pragma once

#include <functional>
#include <future>

#include "core/pg/row_file.hpp"
#include "cursor/read/page.hpp"
#include "cursor/read/read_proof.hpp"

namespace rowcall {

// How many rows one statement should read ahead. It is pure.
// Each statement has a fixed cost: the round trip, and without an index a scan of the table. Statements grow
// until that is a small part of their time, so a drain takes few of them however large the cost is.
class PrefetchSize {
 public:
  struct Request : PageSize::Request {
    bool in_file = false;
  };

  // `file_room` gives the bytes that a temporary file may take now. A fixed cost that is a scan is
  // work for the server, and not only a wait, so it is paid less often.
  PrefetchSize(Duration timeout, std::function<std::size_t()> file_room, bool scans = false)
      : timeout_(timeout), file_room_(std::move(file_room)), times_the_fixed_cost_(scans ? 32 : 8) {}

  void note_statement(std::size_t rows, std::chrono::microseconds took);
  void note_row(std::size_t bytes) { largest_ = std::max(largest_, bytes); }
  // Never less than the page.
  Request next(PageSize::Request page) const;

 private:
  std::chrono::microseconds timeout_;
  std::function<std::size_t()> file_room_;
  int times_the_fixed_cost_;
  AdaptiveSize timely_{0, SIZE_MAX};  // As many as the time allows, or none before the first statement.
  std::size_t largest_ = 0;           // Of the rows since the last statement, and of those before it.
  std::size_t largest_before_ = 0;
};

// The rows of one statement, which a thread fetches while the pages before them are handled.
// Invariant: `after` is the position of the last row that was passed, so the rest is the start of the range
// from there to `upto`.
class Prefetch {
 public:
  struct Range {
    Position after;
    Position upto;
    Fingerprints known;

    bool operator==(const Range&) const = default;
  };

  // The last statement gives up to `size.rows` rows and `extra_rows` more. Any other must give none.
  Prefetch(TableConnection connection, Range range, std::vector<pg::Sql> statements, pg::ReadOptions options,
           PrefetchSize::Request size, std::size_t extra_rows);

  const Range& range() const { return range_; }
  // Waits for the rows. False if they cannot be had this way; reading a page will then tell why.
  bool arrive(PrefetchSize& sizes);
  // The rows that were asked for and have not been passed. Fewer may have come.
  std::size_t left() const { return limit_ - passed_; }
  // Gives the next rows, and the extra ones after them.
  pg::Rows peek(std::size_t rows) { return slice(passed_, rows + extra_rows_); }
  void pass(std::size_t rows, Position last);
  // Gives the last row that was asked for, unless the range has ended.
  pg::Rows last_row() { return size() == limit_ + extra_rows_ ? slice(limit_ - 1, 1) : pg::Rows(); }

 private:
  struct Fetched {
    pg::Rows rows;
    std::unique_ptr<pg::RowFile> file;
    std::chrono::microseconds took{};
  };

  std::size_t size() const { return fetched_.file ? fetched_.file->size() : fetched_.rows.size(); }
  pg::Rows slice(std::size_t first, std::size_t count);

  Range range_;
  std::size_t limit_;
  std::size_t extra_rows_;
  std::size_t passed_ = 0;
  std::future<Fetched> coming_;
  Fetched fetched_;
};

}  // namespace rowcall
