#pragma once

#include "cursor/rewind/witnesses.hpp"
#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {

// What shows whether a sequence gives out old values again, on a server that has lost nothing.
struct SequenceEvidence {
  enum class Verdict {
    none,
    elsewhere,  // Another storage had other rows. Pointing the job back at its own ends this.
    set_back,
  };

  std::optional<Storage> storage;
  // The newest rows have gone, and none of those left is known to be an old one. A new row between these two
  // values would show that the sequence has started again.
  CursorValue reused_after;
  CursorValue reused_upto;
  Verdict verdict = Verdict::none;

  bool operator==(const SequenceEvidence&) const = default;
};

struct Rewind {
  enum class Kind {
    none,
    moved,         // The table has been through something that should have kept its rows.
    lost_commits,  // Rows may have gone, or come back, anywhere.
    behind,        // The server is a standby that lacks what the job has read.
    unproven,      // The table is new and empty, so it may be about to get the old one's rows.
    untold,        // New rows cannot be told from old ones, or from edits. See ServerHistory::reset_to.
    set_back,      // The cursor now draws values that were passed long ago.
  };

  Kind kind = Kind::none;
  // What was taken after this may have been lost, and its place reused.
  std::optional<Position> reread_after;

  // The rows above this value have been deleted, so their values may be used again.
  std::optional<CursorValue> fallen_to;

  bool lets_job_go_on() const { return kind <= Kind::lost_commits; }
};

// Tells whether a server, a table or a sequence has gone back since the last poll. server_history.hpp has the
// reasoning about servers. It changes only the history and the evidence.
// A number or a statistic that has changed is only a reason to compare rows.
class RewindDetector {
 public:
  // The witnesses' positions are in this `order`. A copy shows by itself what a server has lost.
  RewindDetector(const WatchedTable& table, ServerHistory& history, SequenceEvidence& evidence,
                 const std::optional<CursorProgress>& cursor, const SpanSweepProgress& sweep,
                 std::vector<Column> order, bool has_copy)
      : table_(table),
        history_(history),
        evidence_(evidence),
        cursor_(cursor),
        sweep_(sweep),
        has_copy_(has_copy),
        witnesses_(table, history, std::move(order)) {}

  // `can_read_spans` is false if they were made under another cursor or key.
  Rewind check(const Observation& seen, bool can_read_spans);
  // This follows a check that has let the job go on. `order` knows the maximum, the base, and the values of
  // the watermarks and the evidence.
  void check_maximum(const Observation& seen, const CursorOrder& order, Rewind& rewind);

  // Whether the table has a row that the job has seen.
  bool has_known_row() const;
  // Whether a table that was made anew shows no sign of being a copy of the old one, even with other values.
  bool has_only_new_rows() const;

 private:
  Rewind check_server(ServerHistory::Finding finding, const ServerState& server, bool can_read_spans);
  Rewind check_unknown_fork(const Sightings& found, const ServerState& server, bool can_read_spans);
  Rewind after_loss(const Sightings& found, std::int64_t kept_wal);
  Rewind check_table(const Storage& storage);
  Rewind last_sure_position(std::size_t survivors);
  std::string lossless_start(std::size_t survivors) const;
  bool was_newest_edited(const Sightings& found) const;
  void note_doubt(const Sightings& found);
  bool has_rows(const Position& after, const Position& upto) const;

  const WatchedTable& table_;
  ServerHistory& history_;
  SequenceEvidence& evidence_;
  const std::optional<CursorProgress>& cursor_;
  const SpanSweepProgress& sweep_;
  bool has_copy_;
  Witnesses witnesses_;
};

}  // namespace rowcall
