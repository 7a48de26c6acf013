#pragma once

#include "cursor/head.hpp"
#include "cursor/poll.hpp"
#include "cursor/range_reader.hpp"

namespace rowcall {

// Step 4 of a poll: takes each row that the cursor reaches and that has not been taken before.
// Rows past the frontier are new. Behind it, a span is read again only if the server's digest of it differs.
class Follower {
 public:
  // The progress of a table that has not been polled yet.
  static CursorProgress starting_at(const Start& start, const HeadReading& reading,
                                    pg::Connection& connection, const TableShape& shape);

  explicit Follower(const Poll& poll);

  // Lists the rows that count as taken from the start. False if the pace stopped it.
  bool prime();
  // False if the pace stopped it.
  bool catch_up();

 private:
  RangeReader::Layout layout() const;
  void adopt_layout();
  bool look_again();
  bool read_again(const Span& span);
  bool read_new(RangeReader& reader, const Position& upto);
  void extend_spans(const Page& page, Step& step);
  void take(const Page& page, int row, Step& step);
  void forget_settled_spans();

  const Poll& poll_;
  CursorProgress& progress_;
  CursorOrder order_;
  RangeReader reader_;
};

}  // namespace rowcall
