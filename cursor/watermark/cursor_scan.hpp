#pragma once

#include "cursor/compare/span_chain.hpp"

namespace rowcall {

// Step 4 of a poll: takes each row that the cursor reaches and that has not been taken before.
// Invariant: the spans run without a gap from `oldest` to `frontier`, and list every row taken there. No row
// past the frontier has been read, and no open transaction can have written one before `oldest`.
class CursorScan {
 public:
  // Gives the progress of a table that has not been polled yet.
  static CursorProgress starting_at(const CursorValue& base, bool has_history_at_base);
  // Forgets all spans, so that the rows after `position` are read again.
  static void rewind(PollContext& poll, const Position& position);
  // Forgets only what was taken after `position`. This also serves a table without a cursor.
  static void go_back_to(PollContext& poll, const Position& position);

  explicit CursorScan(PollContext& poll) : poll_(poll), progress_(*poll.progress.cursor), chain_(poll) {}

  // Brings the spans in step with the job and the table. This comes before catch_up() and any sweep.
  Generator<Batch> prepare();
  // Rereads the spans whose digest differs on the server, and then reads on to `top`.
  Generator<Batch> catch_up();

 private:
  bool may_tie() const { return !poll_.shape.cursor_is_unique || is_clock(*poll_.shape.cursor->kind); }
  void adopt_layout();
  Generator<Batch> copy_unsettled_rows();
  std::optional<std::int64_t> writes_behind_closed_ties() const;
  Position first_to_reread() const;
  Generator<Batch> read_new(RangeReader& reader, const Position& upto);
  void forget_settled_spans();

  PollContext& poll_;
  CursorProgress& progress_;
  SpanChain chain_;
};

}  // namespace rowcall
