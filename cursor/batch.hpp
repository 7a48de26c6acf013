#pragma once

#include "core/event/change.hpp"
#include "cursor/stored/cursor_store.hpp"

// What a poller hands to its caller.
namespace rowcall {

// Changes to what a CursorStore holds. They are applied in the order of these members.
struct CursorEdit {
  bool forget_spans = false;
  bool forget_copy = false;
  std::vector<Position> drop_spans;                      // Each is named by its `after`.
  std::vector<std::pair<Span, Fingerprints>> put_spans;  // Each replaces those that share a bound with it.
  std::vector<Bucket> put_buckets;                       // One whose id is known keeps its rows.
  std::vector<std::pair<std::int64_t, std::int64_t>> merge_buckets;  // The second takes the first's rows.
  std::vector<std::pair<std::string, std::int64_t>> move_rows;       // The key goes to the bucket.
  std::vector<CopiedRow> put_rows;
  std::vector<std::string> drop_rows;
  // The bucket keeps only the rows with these keys, and its others go to `no_bucket`.
  std::vector<std::pair<std::int64_t, std::vector<std::string>>> trim_buckets;

  bool is_empty() const {
    return !forget_spans && !forget_copy && drop_spans.empty() && put_spans.empty() && put_buckets.empty() &&
           merge_buckets.empty() && move_rows.empty() && put_rows.empty() && drop_rows.empty() &&
           trim_buckets.empty();
  }
};

struct Checkpoint {
  Progress progress;
  std::int64_t revision = 0;  // The stored revision that this follows. A store refuses it at any other.
  CursorEdit edit;
  bool must_last = false;  // It must be synced even if its batch has no changes.
};

// The caller commits the changes and the checkpoint together, before it asks for the next batch.
struct Batch {
  std::vector<Change> changes;
  std::optional<Checkpoint> checkpoint;  // This is absent only if there are no changes and nothing to save.
  std::int64_t rows_listed = 0;          // This many were read for the baseline, and fire nothing.
  bool is_first = false;                 // This batch registers the table.
  bool may_stop = false;                 // The caller may end the poll once it has committed this batch.
};

}  // namespace rowcall
