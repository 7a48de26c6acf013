#include "cursor/capture_state.hpp"

#include "cursor/capture/dropped_table.hpp"

namespace rowcall {

void CaptureState::load(bool is_reset) {
  const CursorStore::Saved stored = store_.load();
  revision_ = stored.revision;
  progress = {};
  try {
    if (stored.progress) progress = Progress::decode(*stored.progress);
  } catch (const Damaged&) {
    if (!is_reset) throw;
  }
  saved_ = progress;
}

Checkpoint CaptureState::checkpoint(CursorEdit edit, bool is_durable) {
  saved_ = progress;
  return {progress.encode(), revision_++, std::move(edit), is_durable};
}

// A mark that has only passed other tables' commits is not worth saving. With the state on the same server,
// each poll would otherwise cause the next one's write.
bool CaptureState::is_worth_saving() const {
  Progress renewed = saved_;
  if (renewed.capture && renewed.capture->mark.life == progress.capture->mark.life)
    renewed.capture->mark = progress.capture->mark;
  return renewed != progress;
}

void CaptureState::note_table(const TableSpec& spec, const TableShape& shape) {
  if (capture::is_dropped(shape)) return;
  progress.identity = {.table = shape.full_name, .key = names_of(shape.key)};
  progress.columns = *shape.history;
  if (spec.is_match) capture::remember_columns(spec, shape, *progress.capture);
}

}  // namespace rowcall
