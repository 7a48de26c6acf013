#include "cursor/compare/unfired_rows.hpp"

namespace rowcall {

UnfiredRows count_unfired_rows(const WatchedTable& table, const SpanProgress& spans, const CursorValue& top) {
  // A reset is also the way past a backlog that would take too long to read.
  constexpr std::int64_t most_rows = 100'000;
  UnfiredRows unfired;
  std::int64_t rows_read = 0;
  SpanChain chain(table, spans, false);
  try {
    // Without a cursor, the spans' two ends are written alike.
    bool at_start = !table.shape.cursor;
    for (Position next = spans.oldest; std::exchange(at_start, false) || next != spans.frontier;) {
      std::vector<Span> stored = chain.spans_after(next);
      next = stored.back().upto;
      std::erase_if(stored, [](const Span& span) { return span.dense; });
      for (auto pages = chain.reread(stored); const std::optional<Finds> finds = pages.next();) {
        unfired.count += std::ssize(finds->changes);
        if (finds->new_rows && (rows_read += finds->new_rows->count) > most_rows) return unfired;
      }
    }
    const Position end = Position::at(top);
    for (Position next = spans.frontier; top && next != end;) {
      const Page page = chain.read(next, end, SpanChain::Rows::fire);
      for (int row = 0; row < page.size(); ++row) unfired.count += static_cast<int>(page.wanted(row));
      if ((rows_read += page.size()) > most_rows) return unfired;
      next = page.end(end);
    }
  } catch (const BadKey&) {
    return unfired;
  } catch (const pg::Failure& failure) {
    // The reset may be meant to get past just this.
    if (failure.kind() != pg::Failure::Kind::timeout && !failure.blames_values()) throw;
    return unfired;
  }
  unfired.is_all = true;
  return unfired;
}

}  // namespace rowcall
