#include "cursor/poll_context.hpp"

#include <limits>

#include "core/event/row_diff.hpp"

namespace rowcall {
namespace {

// Turns `change`, which comes as an insert, into what has happened to the row. Returns whether it fires.
bool classify_change(Change& change, std::optional<CopiedRow>& copied, bool flagged, CompareMode mode) {
  const bool inside = !change.row.empty();
  if (!copied) return inside && (mode != CompareMode::first_copy || flagged);
  if (inside && !copied->json.empty()) {
    if (copied->never_read) return true;
    change.kind = EventKind::update;
    change.old_row = std::move(copied->json);
    // A column that is only in one of the two was added or dropped, which is no change.
    return !change.fault.empty() || !changed_columns_in_text(change.old_row, change.row).empty();
  }
  if (!inside && copied->json.empty()) return false;
  change.by_filter = true;
  if (!inside) {
    change.kind = EventKind::remove;
    change.row = std::move(copied->json);
  }
  return mode == CompareMode::normal || (mode == CompareMode::where_edited && flagged == inside);
}

// A job without a cursor sweeps at every poll, so it saves the time of a sweep that found nothing only now
// and then. A state on the watched server would otherwise cause the next sweep with each of these writes.
bool is_worth_saving(const Progress& progress, const std::optional<Progress>& saved) {
  if (progress.cursor || !progress.copy || !saved || !saved->copy ||
      std::chrono::abs(progress.copy->swept - saved->copy->swept) >= std::chrono::minutes(1))
    return progress != saved;
  Progress renewed = *saved;
  renewed.copy->swept = progress.copy->swept;
  return progress != renewed;
}

}  // namespace

Generator<Batch> PollContext::commit() {
  if (budget.rows) budget.rows = std::max<std::int64_t>(0, *budget.rows - std::ssize(batch.changes));
  if (!batch.changes.empty() || !edit.is_empty()) {
    has_saved_rows = true;
    progress.server.note_read(server);
  }
  // Every poll rereads from `safe` anyway. To save that would make an idle poll write.
  const auto reread_from = progress.cursor ? progress.cursor->watermarks.reread_from : std::nullopt;
  if (progress.cursor) progress.cursor->watermarks.drop_implied_reread();
  if (!batch.changes.empty() || !edit.is_empty() || must_last ||
      is_worth_saving(progress, last_checkpoint.progress)) {
    batch.checkpoint = {progress, last_checkpoint.revision++, std::exchange(edit, {}), must_last};
    last_checkpoint.progress = progress;
  }
  if (progress.cursor) progress.cursor->watermarks.reread_from = reread_from;
  must_last = false;
  Batch full = std::exchange(batch, {});
  if (full.checkpoint || full.may_stop) co_yield full;
}

Generator<Batch> PollContext::offer_stop() {
  batch.may_stop = true;
  return commit();
}

int PollContext::compare_with_copy(const RangeReader& reader, const Page& page, const KnownRows& known,
                                   CompareMode mode, std::optional<std::int64_t> bucket) {
  std::vector<int> rows;
  std::vector<std::string> keys;
  for (int row = 0; row < page.size(); ++row) {
    if (known.contains(page.fingerprint(row))) continue;
    rows.push_back(row);
    keys.push_back(reader.key_of(page, row));
  }
  auto copies =
      store.copied_rows(keys, bucket ? PageSize::most_bytes : std::numeric_limits<std::size_t>::max());

  for (std::size_t index = 0; index < rows.size(); ++index) {
    const int row = rows[index];
    if (index == copies.size() || (bucket && std::ssize(batch.changes) == budget.rows)) return row;
    std::optional<CopiedRow>& copied = copies[index];
    Change change = reader.change_for(page, row);
    const bool unreadable = !change.fault.empty();
    CopiedRow current{std::move(keys[index]), bucket.value_or(copied ? copied->bucket : no_bucket),
                      page.fingerprint(row), change.row, unreadable};
    // The row may have been copied before a column was excluded.
    const bool had_excluded = copied && drop_columns_from_text(copied->json, spec.excluded_columns);
    if (copied && !had_excluded && copied->fingerprint == current.fingerprint &&
        (unreadable || current.json == copied->json)) {
      if (copied->bucket != current.bucket) edit.move_rows.emplace_back(current.key, current.bucket);
      continue;
    }
    // The next change of an unreadable row starts from the last values that could be delivered.
    if (unreadable && copied && !copied->json.empty()) {
      current.json = copied->json;
      current.never_read = copied->never_read;
    }
    edit.put_rows.push_back(std::move(current));
    if (!bucket) change.cursor = page.value(row, 0);
    const bool flagged = !reader.layout().flag.empty() && page.flagged(row);
    if (classify_change(change, copied, flagged, mode)) batch.changes.push_back(std::move(change));
  }
  return page.size();
}

}  // namespace rowcall
