#pragma once

#include "cursor/poll_context.hpp"

namespace rowcall {

// Step 4 of a poll: takes each row that the cursor reaches and that has not been taken before.
// Invariant: the spans run without a gap from `oldest` to `frontier`, and list every row taken there. No row
// past the frontier has been read, and none can still appear before `oldest`.
class CursorScan {
 public:
  // Gives the progress of a table that has not been polled yet.
  static CursorProgress starting_at(const CursorValue& base, bool has_history_at_base);
  // Forgets what was taken after `position`, so that those rows are read again.
  static void rewind(PollContext& poll, const Position& position);

  explicit CursorScan(PollContext& poll);

  // Brings the spans in step with the job and the table. This comes before catch_up() and any sweep.
  Generator<Batch> prepare();
  // Rereads the spans whose digest differs on the server, and then reads on to `top`.
  Generator<Batch> catch_up();

 private:
  RangeReader::Layout current_layout() const;
  void adopt_layout();
  Generator<Batch> copy_unsettled_rows();
  Position first_to_reread() const;
  Generator<Batch> reread(const Span& span, Fingerprints& taken);
  Generator<Batch> read_new(RangeReader& reader, const Position& upto);
  void extend_spans(const Page& page);
  void take(const Page& page, const KnownRows& known);
  void forget_settled_spans();

  PollContext& poll_;
  CursorProgress& progress_;
  RangeReader reader_;
};

}  // namespace rowcall
