#include "cursor/poll.hpp"

#include <fmt/core.h>

#include "cursor/rewind/go_back.hpp"
#include "cursor/table_start.hpp"

namespace rowcall {

Poll::Poll(const WatchedTable& table, Progress& progress, const Observation& seen)
    : table_(table), progress_(progress), seen_(seen) {
  // A standby's snapshot does not list the transactions that are open, so a commit may leave it the same.
  if (table.shape.is_stored() && (!seen.server.standby || seen.server.xmin == seen.server.xmax))
    snapshot_ = seen.snapshot;
}

Generator<Finds> Poll::run(const Activity& activity, const std::optional<Start>& start,
                           const PollRequest& request) {
  co_yield noted(begin(activity, start));
  const Mode mode = mode_for(table_);
  if (progress_.is_starting) co_yield noted(start_watching());
  if (!is_in_mode(progress_, mode)) co_yield noted(change_mode(table_, progress_, order_));
  switch (mode) {
    case Mode::keys:
      co_yield noted(compare_keys());
      break;
    case Mode::cursor:
      co_yield noted(read_by_cursor(request));
      break;
    case Mode::copy:
    case Mode::cursor_and_copy:
      co_yield noted(read_with_copy(request.sweep_every));
  }
  co_yield end();
}

Generator<Finds> Poll::reset(const Activity& activity, const Start& start) {
  const std::optional<Start> new_start = start;
  co_yield noted(begin(activity, new_start));
  if (progress_.is_starting) co_yield noted(start_watching());
  if (progress_.copy && start.kind == Start::Kind::now) co_yield noted(sweep_copy(table_, *progress_.copy));
  co_yield end();
}

Generator<Finds> Poll::sweep_slice() {
  rank_known_values();
  CursorScan cursor = scan();
  SpanSweep sweep = cursor.span_sweep();
  co_yield noted(sweep.run_slice(progress_.cursor->spans, snapshot_));
  if (has_saved_rows_ || witnesses().need_reading(seen_.server)) witnesses().read();
  Finds nothing;
  co_yield nothing;
}

void Poll::rank_known_values() {
  if (!progress_.cursor) return;
  std::vector<CursorValue> values = progress_.cursor->watermarks.values();
  values.insert(values.end(), {seen_.maximum.value, seen_.maximum.clock_floor,
                               progress_.cursor->spans.frontier.first_value(),
                               progress_.evidence.last_maximum, progress_.evidence.last_lowest});
  order_ = table_.reader.rank(*table_.shape.cursor, values);
}

// Makes sure of the table and the server, and does step 3.
Generator<Finds> Poll::begin(const Activity& activity, std::optional<Start> start) {
  TableIdentity identity = identity_of(table_.shape, seen_);
  if (!start) require_same_table(table_, progress_, identity);
  const bool has_other_key = std::exchange(progress_.identity, identity).key != identity.key;
  // The job no longer wants its copy, which cannot have a last sweep under another key.
  if (has_other_key && progress_.copy) {
    progress_.copy.reset();
    Finds dropped{.edit = {.forget_copy = true}};
    co_yield dropped;
  }
  Finds first{.is_first = true};
  if (start) {
    first.edit = set_start(table_, progress_, *start, seen_.maximum.value);
    progress_.sweep.snapshot = snapshot_;
  }
  std::optional<CursorProgress>& cursor = progress_.cursor;
  rank_known_values();
  RewindDetector detector(table_, progress_.server, progress_.evidence, cursor, progress_.sweep,
                          progress_.goes_by_copy());
  const Rewind rewind =
      detector.check(seen_, order_, progress_.late.below_cursor > 0 && table_.spec.sweep_rows);
  if (rewind.kind != Rewind::Kind::none) co_yield follow(rewind);
  detector.remember(seen_, order_);
  // The witnesses are read now, and not only at the end: a job whose polls are all cut short by
  // max_rows_per_poll would otherwise never have any.
  if (witnesses().need_reading(seen_.server)) witnesses().read();

  if (cursor) {
    cursor->future_rows = seen_.future_rows;
    cursor->null_rows = seen_.null_rows;
    cursor->watermarks.advance(seen_.maximum, activity, table_.spec.lookback, order_);
  }
  if (!start) co_return;
  // A first copy tells old rows from new ones by itself, so it need not be waited for.
  if (progress_.copy) first.is_durable = first.starts_watching = std::exchange(progress_.is_starting, false);
  co_yield first;
}

Generator<Finds> Poll::follow(const Rewind& rewind) {
  using enum Rewind::Kind;
  const std::string table = table_.spec.name.text();
  std::optional<CursorProgress>& cursor = progress_.cursor;
  std::optional<CopyProgress>& copy = progress_.copy;
  Finds finds;
  if (rewind.kind == behind) {
    throw ServerBehind(
        "polling waits, since the server is a standby that is behind what the job has already read",
        "it goes on when the standby has caught up or is promoted, or a primary is back; nothing is lost "
        "meanwhile");
  }
  if (rewind.kind == past_start || (rewind.kind == set_back && !progress_.goes_by_copy())) {
    // The verdict is saved, since new rows may soon hide what it was based on.
    co_yield finds;
    if (rewind.kind == set_back) {
      throw stopped(fmt::format("the cursor \"{}\" of {} was set back below {}, so new rows would be missed",
                                table_.shape.cursor->name.name(), table,
                                cursor->watermarks.top.value_or("")));
    }
    throw Stopped(
        fmt::format("the server or the table has gone back, and the new rows of {} cannot be told from those "
                    "that were there at the job's start",
                    table),
        fmt::format("`rowcall reset JOB --to {}` loses no row, but sends old ones too",
                    *progress_.server.reset_to));
  }

  if (rewind.reread_after) finds.edit = go_back_to(table_, cursor, progress_.sweep, *rewind.reread_after);
  progress_.sweep.start_over();
  if (progress_.copy_follows_spans()) {
    // The spans have other rows now, so they are gone through again.
    copy->stage = CopyProgress::Stage::from_spans;
    copy->spans_from = copy->next_span = cursor ? cursor->spans.oldest : Position();
  } else if (copy && cursor) {
    // The cursor starts afresh, and a sweep makes up for it.
    cursor = CursorProgress::starting_at(seen_.maximum.value, !table_.shape.cursor_is_unique);
    finds.edit.forget_spans = true;
  }
  if (copy) {
    copy->swept = {};
    // What a job has listed for the time after its copy may have been lost too.
    copy->retirement = std::min(copy->retirement, CopyProgress::Retirement::due);
    if (copy->stage != CopyProgress::Stage::building) copy->resume.reset();
    // The server will give out the lost transactions' ids again.
    if (copy->start) copy->start->writers.xmax = std::min(copy->start->writers.xmax, seen_.server.xmax);
  }
  rank_known_values();
  co_yield finds;
}

// Nothing tells a row that comes below the cursor while the old rows are listed from one of them. So a job
// that goes by its spans promises to find every row only once the listing has ended.
Generator<Finds> Poll::start_watching() {
  co_yield list_old_rows(table_, progress_, order_);
  progress_.is_starting = false;
  Finds started{.is_durable = true, .starts_watching = true};
  co_yield started;
}

Generator<Finds> Poll::compare_keys() {
  progress_.sweep.key_types = types_of(table_.shape.key);
  const SpanProgress all;
  SpanChain chain(table_, all, false);
  SpanSweep sweep(table_, progress_.sweep, chain);
  co_yield sweep.list_keys();
  // A poll that was cut short has left its first keys unchecked since, so a whole sweep follows its rest.
  if (progress_.sweep.resume) co_yield sweep.run_to_end(all, snapshot_);
  co_yield sweep.run_to_end(all, snapshot_);
}

Generator<Finds> Poll::read_by_cursor(const PollRequest& request) {
  CursorScan reading = scan();
  co_yield reading.prepare();
  co_yield reading.catch_up();
  if (request.sweeps_between_polls || !table_.spec.sweep_rows ||
      !progress_.sweep.is_due(request.sweep_every, table_.reader.now(), snapshot_))
    co_return;
  // The watermarks have moved, and with them the line between a late row and one below the cursor.
  CursorScan caught_up = scan();
  SpanSweep sweep = caught_up.span_sweep();
  co_yield sweep.run_to_end(progress_.cursor->spans, snapshot_);
}

Generator<Finds> Poll::read_with_copy(Duration sweep_every) {
  CopyProgress& copy = *progress_.copy;
  const bool is_due = copy.is_sweep_due(sweep_every, table_.reader.now());
  const bool resumes = copy.resume.has_value();
  const bool sweeps_first = copy.is_out_of_step(table_);
  std::optional<CursorScan> reading;
  if (progress_.cursor) co_yield reading.emplace(scan()).prepare();
  if (sweeps_first) co_yield sweep_copy(table_, copy);
  if (reading) co_yield reading->catch_up();
  if (is_due && !sweeps_first) co_yield sweep_copy(table_, copy);
  // This poll is to find every change, also in the buckets that an earlier one went through.
  const bool sweeps_again = resumes && sweep_every == Duration(0);
  if (sweeps_again) co_yield sweep_copy(table_, copy);
  has_swept_copy_ = is_due && (!resumes || sweeps_again);
}

// Tells the other parts what one has found, before that is saved.
Generator<Finds> Poll::noted(Generator<Finds> work) {
  const std::optional<CursorProgress>& cursor = progress_.cursor;
  while (std::optional<Finds> finds = work.next()) {
    if (!finds->changes.empty() || !finds->edit.is_empty()) {
      has_saved_rows_ = true;
      progress_.server.note_read(seen_.server);
    }
    // The new spans may be in another order.
    if (cursor && finds->edit.forget_spans) progress_.server.shorten_witnesses();
    if (const std::optional<NewRows>& rows = finds->new_rows) {
      if (cursor) progress_.late.note(table_, *rows, cursor->watermarks.top);
      // A copy shows by itself what a server has lost.
      if (!table_.spec.keeps_copy)
        witnesses().note(*rows, cursor ? std::optional(cursor->spans.frontier) : std::nullopt);
    }
    co_yield *finds;
  }
}

// Pages are read later than the poll's first look at the server, so it takes a last one. The settled spans go
// after that, mostly in the same commit.
Generator<Finds> Poll::end() {
  if (has_saved_rows_ || witnesses().need_reading(seen_.server)) witnesses().read();
  if (progress_.cursor) {
    CursorScan settling = scan();
    co_yield noted(settling.forget_settled_spans());
    if (witnesses().need_reading(seen_.server)) witnesses().read();
  }
  Finds nothing;
  co_yield nothing;
}

}  // namespace rowcall
