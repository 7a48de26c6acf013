#pragma once

#include "cursor/rewind/witnesses.hpp"
#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {

// What shows whether a sequence gives out old values again, on a server that has lost nothing.
struct SequenceEvidence {
  enum class Verdict {
    none,
    elsewhere,  // Another storage lacked the row at `top`. Pointing the job back at its own ends this.
    set_back,
  };

  std::optional<Storage> storage;
  RowSighting top_row;  // It is empty until a row at `top` was seen.
  CursorValue last_maximum;
  CursorValue last_lowest;  // A row that committed just after `last_maximum` was read is no lower than this.
  Verdict verdict = Verdict::none;

  bool operator==(const SequenceEvidence&) const = default;
};

struct Rewind {
  enum class Kind {
    none,
    behind,        // The server is a standby that lacks what the job has read.
    lost_commits,  // Rows may have gone, or come back, anywhere.
    past_start,    // It has lost so many that its new rows cannot be told from those before the job's start.
    set_back,      // The cursor now draws values that were passed long ago.
  };

  Kind kind = Kind::none;
  std::optional<Position>
      reread_after;  // What was taken after this may have been lost, and its place reused.
};

// Tells whether a server or a sequence has gone back since the last poll. server_history.hpp has the
// reasoning about servers. It changes only the history and the evidence.
class RewindDetector {
 public:
  // A copy shows by itself what a server has lost.
  RewindDetector(const WatchedTable& table, ServerHistory& history, SequenceEvidence& evidence,
                 const std::optional<CursorProgress>& cursor, const SpanSweepProgress& sweep, bool has_copy)
      : table_(table),
        history_(history),
        evidence_(evidence),
        cursor_(cursor),
        sweep_(sweep),
        has_copy_(has_copy),
        witnesses_(table, history, span_order(table.shape, has_copy)) {}

  // `order` knows the maximum, and the values of the watermarks and the evidence. Where rows are known to
  // come below the cursor, a maximum that rises there is no sign of anything.
  Rewind check(const Observation& seen, const CursorOrder& order, bool rows_come_below);
  // Keeps what the next check will go by. The cursor has followed this one.
  void remember(const Observation& seen, const CursorOrder& order);

 private:
  Rewind check_witnesses(const ServerState& server, std::int64_t kept_wal);
  Rewind last_sure_position(std::size_t survivors);
  void note_doubt(const Sightings& found);
  bool was_set_back(const Observation& seen, const CursorOrder& order, bool rows_come_below);

  const WatchedTable& table_;
  ServerHistory& history_;
  SequenceEvidence& evidence_;
  const std::optional<CursorProgress>& cursor_;
  const SpanSweepProgress& sweep_;
  bool has_copy_;
  Witnesses witnesses_;
};

}  // namespace rowcall
