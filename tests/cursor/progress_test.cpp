#include "cursor/progress.hpp"

#include <doctest/doctest.h>

namespace rowcall {
namespace {

TEST_CASE("a progress is decoded as it was encoded, also where an optional holds a default") {
  Progress progress{.identity = {.table = "a\"[\n", .key = {"", "["}}, .is_starting = true};
  progress.cursor = CursorProgress::starting_at("7", true);
  progress.cursor->watermarks.reread_from.emplace();
  progress.cursor->watermarks.top_writers = Watermarks::TopWriters();
  progress.copy =
      CopyProgress{.stage = CopyProgress::Stage::from_spans, .start = CopyStart(), .spans_from = Position()};
  progress.sweep.keys = SpanSweepProgress::Keys::listing;
  progress.evidence = {Storage{"s", 1, 2}, "3", "9", SequenceEvidence::Verdict::elsewhere};
  progress.late.late = 3;
  CHECK(Progress::decode(progress.encode()) == progress);
  CHECK(Progress::decode(Progress().encode()) == Progress());
}

TEST_CASE("the booleans and the moved fields of format 5 are read") {
  const Progress by_cursor = Progress::decode(R"({
    "cursor": [{"base_is_history": true, "priming": true, "base_skips_ahead": false, "late_rows": 4, "order": ["id"],
                "oldest": {"values": ["3"], "before": false},
                "lineage": {"identity": "77 16384 2 16390", "top_hash": "h", "set_back": true, "is_elsewhere": true}}],
    "copy": [{"building": true, "settling": false, "unsettled_after": [{"values": ["1"], "before": false}]}],
    "sweep": {"rows_below_cursor": 5, "cause": "pools", "incarnation": ""}})");
  CHECK(by_cursor.cursor->base_is == CursorProgress::Base::listing_ties);
  CHECK(by_cursor.late == LateRows{4, 5, "pools"});
  CHECK(by_cursor.evidence ==
        SequenceEvidence{Storage{"77", 16384, 16390}, {}, {}, SequenceEvidence::Verdict::set_back});
  CHECK(by_cursor.server.timeline == 2);
  CHECK(by_cursor.copy->stage == CopyProgress::Stage::from_spans);
  CHECK(by_cursor.copy->next_span == Position::at("3"));

  const Progress by_keys = Progress::decode(
      R"({"sweep": {"has_key_spans": true, "listing_keys": true, "incarnation": " 16384"}})");
  CHECK(by_keys.sweep.keys == SpanSweepProgress::Keys::listing);
  CHECK(by_keys.evidence.storage == Storage{"", 16384});
}

}  // namespace
}  // namespace rowcall
