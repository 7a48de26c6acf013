#pragma once

#include <deque>

#include "cursor/compare/finds.hpp"

// The one way in which saved ranges of a table, spans or buckets, are compared with the table.
namespace rowcall {

constexpr int ranges_per_page = 16;

template <typename Range>
std::vector<Range> required(std::vector<Range> ranges) {
  if (ranges.empty()) throw Damaged("a range of its rows is missing");
  return ranges;
}

template <typename Range>
struct Joined {
  Range range;
  std::span<const Range> parts;
};

// Deletes and paced polls leave small ranges, each of which would cost a statement in every sweep. So each is
// joined to the one before it, if `fits` says that the two fit into one.
template <typename Range, typename Fits>
std::vector<Joined<Range>> join_small(const std::vector<Range>& ranges, const Fits& fits) {
  std::vector<Joined<Range>> joined;
  for (const Range& next : ranges) {
    if (joined.empty() || !fits(joined.back().range, next)) {
      joined.push_back({next, {&next, 1}});
      continue;
    }
    auto& [range, parts] = joined.back();
    range.upto = next.upto;
    range.digest = {range.digest.count + next.digest.count, range.digest.sum + next.digest.sum};
    if constexpr (std::same_as<Range, Bucket>) range.bytes += next.bytes;
    parts = {parts.data(), parts.size() + 1};
  }
  return joined;
}

// What is left to read of a range, with the saved fingerprints that have not been met yet.
template <typename Range>
struct Unread {
  Range range;
  KnownRows known;
  bool is_done = false;
  bool has_only_lost_rows = false;
};

enum class Expect {
  few_changes,  // A range is read only if its digest differs.
  few_writes,   // Likewise, but one with a row that was written is likely to differ, and is read at once.
  changes,      // Every range is read, so that the server need not hash its rows twice.
  other_rows,   // The saved fingerprints are not to be trusted either.
};

enum class RangeChange { none, rows_gone, any };

// Tells for each range whether its rows are those of its digest. With a `horizon`, the server hashes only
// those that have a row from a transaction of at least that id; see SweepRecord.
template <typename Range>
std::vector<RangeChange> changes_in(RangeReader& reader, const std::vector<Range>& ranges,
                                    std::int64_t horizon, Expect expect = Expect::few_changes) {
  std::vector<RangeReader::Range> saved;
  for (const Range& range : ranges) {
    saved.push_back({range.after, range.upto, range.digest});
    if constexpr (std::same_as<Range, Span>) saved.back().is_dense = range.dense;
  }
  std::vector<RangeReader::Versions> versions;
  if (horizon != 0) versions = reader.count_versions(saved, horizon);
  std::vector<RangeChange> changes(ranges.size());
  std::vector<RangeReader::Range> doubted;
  std::vector<std::size_t> places;
  for (std::size_t at = 0; at < ranges.size(); ++at) {
    const std::int64_t gained = horizon != 0 ? versions[at].rows - saved[at].digest.count : 0;
    if (horizon != 0 && !versions[at].has_written_row && gained <= 0) {
      changes[at] = gained < 0 ? RangeChange::rows_gone : RangeChange::none;
    } else if (gained != 0 || (horizon != 0 && expect == Expect::few_writes)) {
      changes[at] = RangeChange::any;
    } else {
      doubted.push_back(saved[at]);
      places.push_back(at);
    }
  }
  for (std::size_t at = 0; const bool differs : reader.differ(doubted))
    changes[places[at++]] = differs ? RangeChange::any : RangeChange::none;
  return changes;
}

// Reads the ranges that may have changed, with JSON only for the rows whose fingerprints are not saved.
// `read_page` takes the next page off the first of the unread ranges, and returns what it has found there.
template <typename Range, typename ReadPage>
Generator<Finds> walk(RangeReader& reader, CursorStore& store, std::vector<Range> ranges, Expect expect,
                      std::int64_t horizon, ReadPage read_page) {
  std::vector<RangeChange> changes(ranges.size(), RangeChange::any);
  if (expect <= Expect::few_writes) changes = changes_in(reader, ranges, horizon, expect);
  std::vector<Range> changed;
  std::deque<Unread<Range>> unread;
  for (std::size_t at = 0; at < ranges.size(); ++at) {
    if (changes[at] == RangeChange::none) continue;
    changed.push_back(ranges[at]);
    unread.push_back({.range = ranges[at], .has_only_lost_rows = changes[at] == RangeChange::rows_gone});
  }
  if (expect != Expect::other_rows && !changed.empty()) {
    for (auto next = unread.begin(); Fingerprints & known : store.fingerprints_of(changed))
      (next++)->known = KnownRows(std::move(known));
  }

  while (!unread.empty()) {
    co_yield offer_stop();
    Finds finds = read_page(unread);
    if (unread.front().is_done) unread.pop_front();
    co_yield finds;
  }
}

}  // namespace rowcall
