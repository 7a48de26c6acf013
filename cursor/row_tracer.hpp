#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// Looks one row up in what a poller has saved. It changes nothing.
class RowTracer {
 public:
  // The table and the progress outlive it. The key is a JSON object.
  RowTracer(const WatchedTable& table, const Progress& progress, const std::string& key);

  // Tells all that does not depend on the spans or the copy, which an unsettled progress cannot be asked for.
  RowTrace since_start(const Observation& seen) const;
  // Adds the stage and the change. The progress is in the table's mode.
  void locate(const Observation& seen, RowTrace& trace) const;

 private:
  RowTrace::Age age_at(const StartRecord& start, const Observation& seen) const;
  RowTrace::Stage stage_by_copy(const Observation& seen, std::vector<Change>& changes) const;
  RowTrace::Stage stage_by_spans(const Observation& seen, std::vector<Change>& changes) const;
  std::optional<Span> span_of_row(const SpanProgress& spans, RangeReader& reader) const;
  bool is_reread() const;
  bool passes(RowTest test) const;
  bool is_above(const Position& place) const;

  const WatchedTable& table_;
  const Progress& progress_;
  const std::string key_;
  const KeyFilter filter_;
};

}  // namespace rowcall
