#include "cursor/poll.hpp"

#include <fmt/core.h>

#include "cursor/adaptation.hpp"
#include "cursor/compare/unfired_rows.hpp"
#include "cursor/rewind/go_back.hpp"
#include "cursor/table_start.hpp"

namespace rowcall {

Poll::Poll(const WatchedTable& table, Progress& progress, const Observation& seen)
    : table_(table), progress_(progress), seen_(seen) {
  table_.untold = &progress.untold;
  // A standby's snapshot does not list the transactions that are open, so a commit may leave it the same.
  if (!seen.server.standby || seen.server.xmin == seen.server.xmax) snapshot_ = seen.snapshot;
}

Generator<Finds> Poll::run(const Activity& activity, const std::optional<Start>& start,
                           const PollRequest& request, const std::function<bool()>& sweeps) {
  is_awaited_ = request.is_awaited;
  co_yield noted(begin(activity, start));
  if (is_put_off_) co_return;
  const Mode mode = mode_for(table_);
  if (!progress_.old_rows.is_empty()) co_yield noted(pass_old_rows());
  if (progress_.is_starting) co_yield noted(start_watching());
  if (!is_in_mode(progress_, mode)) co_yield noted(change_mode(table_, progress_, order_));
  switch (mode) {
    case Mode::keys:
      co_yield noted(compare_keys(sweeps()));
      break;
    case Mode::cursor:
      co_yield noted(read_by_cursor(sweeps(), request.sweep_every == Duration(0)));
      break;
    case Mode::copy:
    case Mode::cursor_and_copy:
      co_yield noted(read_with_copy(sweeps(), request.sweep_every == Duration(0)));
  }
  progress_.first_read.reset();
  co_yield end();
}

// The copy stays if it can, since it tells which changes are dropped, and what a sink may still have of them.
Generator<Finds> Poll::reset(const Activity& activity, const Start& start) {
  Finds counted;
  const bool keeps_record =
      adapts_unchanged(table_, progress_, seen_) && is_in_mode(progress_, mode_for(table_));
  if (keeps_record && !progress_.copy && start.kind == Start::Kind::now) {
    const UnfiredRows unfired = count_unfired_rows(
        table_, progress_.cursor ? progress_.cursor->spans : SpanProgress(), seen_.maximum.value);
    counted.skipped = unfired.count;
    has_counted_skipped_ = unfired.is_all;
  }
  counted.edit.has_gone_back =
      progress_.server.reset_to || progress_.evidence.verdict != SequenceEvidence::Verdict::none;
  const bool keeps_copy =
      keeps_record && progress_.copy && progress_.copy->stage == CopyProgress::Stage::built;
  progress_ = {.copy = keeps_copy ? std::move(progress_.copy) : std::nullopt};
  const std::optional<Start> new_start = start;
  co_yield noted(begin(activity, new_start));
  co_yield counted;
  if (progress_.is_starting) co_yield noted(start_watching());
  if (progress_.copy && start.kind == Start::Kind::now) {
    co_yield noted(sweep_copy(table_, *progress_.copy));
    has_counted_skipped_ = keeps_copy;
  }
  co_yield end();
}

Generator<Finds> Poll::foresee(const Activity& activity, const std::optional<Start>& start) {
  return begin(activity, start);
}

bool Poll::is_settled(const Activity& activity) {
  try {
    if (begin(activity, std::nullopt).next() || is_put_off_) return false;
  } catch (const Stopped&) {
    return false;
  } catch (const PutOff&) {
    return false;
  }
  if (!progress_.old_rows.is_empty() || !is_in_mode(progress_, mode_for(table_))) return false;
  return progress_.copy ? !progress_.copy->is_out_of_step(table_) : !progress_.is_starting;
}

Generator<Finds> Poll::sweep_slice(MustPause must_pause) {
  if (progress_.copy) {
    co_yield noted(sweep_copy(table_, *progress_.copy, must_pause));
  } else {
    rank_known_values();
    CursorScan cursor = scan();
    SpanSweep sweep = cursor.span_sweep();
    co_yield noted(sweep.run(progress_.cursor->spans, must_pause));
  }
  if (has_saved_rows_ || witnesses().need_reading(seen_.server)) witnesses().read();
  Finds nothing;
  co_yield nothing;
}

void Poll::rank_known_values() {
  if (!progress_.cursor) return;
  std::vector<CursorValue> values = progress_.cursor->watermarks.values();
  values.insert(values.end(),
                {seen_.maximum.value, seen_.maximum.clock_floor, progress_.cursor->base,
                 progress_.cursor->spans.frontier.first_value(), progress_.evidence.reused_after});
  order_ = table_.reader.rank(*table_.shape.cursor, values);
}

// Makes sure of the table and the server, and does step 3.
Generator<Finds> Poll::begin(const Activity& activity, std::optional<Start> start) {
  Finds first;
  if (!start) co_yield go_on(first, start);
  if (is_put_off_) co_return;
  if (start) {
    const std::optional<AwaitedTable> awaited = std::exchange(progress_.awaited, std::nullopt);
    if (awaited && !awaited->writers) start = {Start::Kind::beginning};
    progress_.identity = identity_of(table_.shape, seen_);
    progress_.columns = *table_.shape.history;
    const bool has_gone_back = first.edit.has_gone_back;
    first.edit = set_start(table_, progress_, *start, seen_.maximum, awaited);
    first.edit.has_gone_back = has_gone_back;
    // A job that goes from a trigger's log to polling has its start already.
    if (!progress_.started)
      progress_.started =
          record_of(*start, table_, progress_, seen_, awaited ? awaited->writers : std::nullopt);
    first.start = start;
    // A first copy tells old rows from new ones by itself, so it need not be waited for.
    if (progress_.copy || !progress_.old_rows.is_empty())
      first.is_durable = first.starts_watching = std::exchange(progress_.is_starting, false);
    detector(span_order(table_.shape, progress_.goes_by_copy())).check(seen_, true);
    rank_known_values();
  }
  // The witnesses are read now, and not only at the end: a job whose polls are all cut short by
  // max_rows_per_poll would otherwise never have any.
  if (witnesses().need_reading(seen_.server)) witnesses().read();

  if (std::optional<CursorProgress>& cursor = progress_.cursor) {
    cursor->future_rows = seen_.future_rows;
    cursor->null_rows = seen_.null_rows;
    cursor->watermarks.advance(seen_.maximum, activity, table_.spec.lookback, order_);
  }
  if (start || !first.edit.is_empty()) co_yield first;
}

// Follows what has happened to the job, the table and the server since the last poll. It sets `start` if the
// table has been made anew, and yields only before it throws.
Generator<Finds> Poll::go_on(Finds& first, std::optional<Start>& start) {
  using enum Rewind::Kind;
  if ((is_put_off_ = is_being_restored(table_, progress_.identity))) co_return;
  Progress before = progress_;
  Adaptation adaptation(table_, progress_, seen_);
  const bool had_rows = !progress_.server.samples().empty();
  const auto has_known_row = [&] { return detector(adaptation.saved_order()).has_known_row(); };
  Rewind rewind = detector(adaptation.saved_order()).check(seen_, adaptation.keeps_layout());
  if (adaptation.is_elsewhere() && rewind.kind != behind &&
      !(progress_.goes_by_copy() ? has_copied_rows(table_)
        : had_rows               ? rewind.lets_job_go_on() && has_known_row()
                   : table_.reader.count_rows(cursor_then_key(table_.shape)[0], {}, {}, 1) == 0))
    throw adaptation.refusal_of_database();
  // A pattern's table was dropped, and another has its name.
  if (rewind.kind == set_back && table_.spec.is_match && table_.shape.is_table() &&
      before.identity.table_oid != table_.shape.oid &&
      before.identity.database_oid == table_.shape.database_oid &&
      before.identity.system == seen_.server.system &&
      detector(adaptation.saved_order()).has_only_new_rows()) {
    progress_ = {};
    first.edit.has_gone_back = true;
    start = {Start::Kind::beginning};
    co_return;
  }
  // The spans that would have to be cut are about to be shelved, or have been.
  if (rewind.reread_after && (!adaptation.keeps_layout() || !progress_.old_rows.is_empty()) &&
      !progress_.goes_by_copy()) {
    rewind.kind = untold;
    progress_.server.reset_to = "beginning";
  }
  if (!rewind.lets_job_go_on()) {
    before.server.reset_to = progress_.server.reset_to;
    before.evidence.verdict = progress_.evidence.verdict;
    progress_ = std::move(before);
    is_put_off_ = rewind.kind == unproven;
    if (!is_put_off_) co_yield refuse(rewind.kind);
    co_return;
  }

  first.edit = adaptation.apply();
  if (rewind.kind != none) follow(rewind, first.edit);
  rank_known_values();
  if (!progress_.old_rows.is_empty() || (progress_.copy && !is_in_mode(progress_, mode_for(table_))) ||
      !first.edit.is_empty())
    co_return;
  detector(adaptation.saved_order()).check_maximum(seen_, order_, rewind);
  if (rewind.kind == set_back) co_yield refuse(rewind.kind);
  if (rewind.fallen_to) follow_fall(*rewind.fallen_to, first.edit);
}

Generator<Finds> Poll::refuse(Rewind::Kind kind) {
  if (kind == Rewind::Kind::behind) {
    throw ServerBehind(
        "polling waits, since the server is a standby that is behind what the job has already read",
        "it goes on when the standby has caught up or is promoted, or a primary is back; nothing is lost "
        "meanwhile");
  }
  // The verdict is saved, since new rows may soon hide what it was based on.
  Finds verdict;
  co_yield verdict;
  const std::string table = table_.spec.name.text();
  if (kind == Rewind::Kind::set_back && !table_.shape.cursor)
    throw stopped(fmt::format("{} was made anew, and has other rows under the same keys", table));
  if (kind == Rewind::Kind::set_back) {
    throw stopped(
        fmt::format("the cursor \"{}\" of {} was set back, or the table has other rows under the same "
                    "values, so new rows would be missed",
                    progress_.identity.cursor, table));
  }
  throw Stopped(fmt::format("the server or the table may have gone back, and the new rows of {} cannot be "
                            "told from the old ones",
                            table),
                fmt::format("`rowcall reset JOB --to {}` loses no row, but sends old ones too",
                            *progress_.server.reset_to));
}

void Poll::follow(const Rewind& rewind, CursorEdit& edit) {
  std::optional<CursorProgress>& cursor = progress_.cursor;
  Boxed<CopyProgress>& copy = progress_.copy;
  if (rewind.reread_after) edit = go_back_to(table_, cursor, progress_.sweep, *rewind.reread_after);
  edit.has_gone_back = rewind.reread_after.has_value();
  progress_.sweep.start_over();
  // The server will give out the lost transactions' ids again.
  if (progress_.sweep.folded && rewind.kind == Rewind::Kind::lost_commits)
    progress_.sweep.folded->gap_since.start = {};
  if (!copy) return;
  copy->start_over();
  if (rewind.kind != Rewind::Kind::lost_commits) return;
  if (progress_.copy_follows_spans()) {
    // The spans have other rows now, so they are gone through again.
    copy->stage = CopyProgress::Stage::from_spans;
    copy->spans_from = copy->next_span = cursor ? cursor->spans.oldest : Position();
    copy->resume.reset();
  } else if (cursor || copy->retirement != CopyProgress::Retirement::none) {
    edit = restart_cursor_of_copy(table_, progress_, seen_.maximum.value);
  }
  if (copy->start) copy->start->writers.xmax = std::min(copy->start->writers.xmax, seen_.server.xmax);
  copy->unswept.xmax = std::min(copy->unswept.xmax, seen_.server.xmax);
}

void Poll::follow_fall(const CursorValue& value, CursorEdit& edit) {
  CursorProgress& cursor = *progress_.cursor;
  if (!progress_.copy) {
    edit = go_back_to(table_, progress_.cursor, progress_.sweep, Position::at(value));
  } else {
    cursor.watermarks.go_back_to(value, order_);
    if (order_.below(value, cursor.base))
      std::tie(cursor.base, cursor.base_is) = std::pair(value, CursorProgress::Base::exclusive);
    edit = scan().forget_all_spans();
  }
  edit.has_gone_back = true;
  rank_known_values();
}

// Reads the table into the new spans, up to where the cursor is now. Only then can any other part use them.
Generator<Finds> Poll::pass_old_rows() {
  const OldRows old_rows(table_, progress_.old_rows);
  WatchedTable table = table_;
  table.old_rows = &old_rows;
  if (progress_.cursor) {
    CursorScan reading(table, *progress_.cursor, progress_.sweep, order_, false);
    co_yield reading.read_to_top(SpanChain::Rows::fire);
    // Rows from before the job's start may lie anywhere among these, so no rewind may go back into them.
    CursorProgress& cursor = *progress_.cursor;
    cursor.base = cursor.spans.frontier.first_value();
    const bool is_exclusive =
        !cursor.base || (table_.shape.cursor_is_unique && !cursor.spans.frontier.before);
    cursor.base_is = is_exclusive ? CursorProgress::Base::exclusive : CursorProgress::Base::ties_listed;
    progress_.server.witnesses.clear();
    progress_.server.add_witness({cursor.spans.frontier});
  } else {
    SpanChain chain(table, {}, false);
    SpanSweep sweep(table, progress_.sweep, chain);
    co_yield sweep.list_keys();
  }
  Finds passed{.edit = OldRows::forget(table_, progress_.old_rows)};
  co_yield passed;
}

// Nothing tells a row that comes below the cursor while the old rows are listed from one of them. So a job
// that goes by its spans promises to find every row only once the listing has ended.
Generator<Finds> Poll::start_watching() {
  WatchedTable unwatched = table_;
  unwatched.untold = nullptr;
  co_yield list_old_rows(unwatched, progress_, order_);
  if (std::optional<FoldedProgress>& folded = progress_.sweep.folded; folded && folded->gap)
    folded->gap_since = UnsweptSince::now(table_);
  progress_.is_starting = false;
  Finds started{.is_durable = true, .starts_watching = true};
  co_yield started;
}

Generator<Finds> Poll::compare_keys(bool sweeps) {
  progress_.sweep.key_types = types_of(table_.shape.key);
  SpanProgress all;
  SpanChain chain(table_, all, false);
  SpanSweep sweep(table_, progress_.sweep, chain);
  co_yield sweep.list_keys();
  // A poll that was cut short has left its first keys unchecked since, so a whole sweep follows its rest.
  if (progress_.sweep.resume) co_yield sweep.run(all);
  if (sweeps) co_yield sweep.run(all);
}

Generator<Finds> Poll::read_by_cursor(bool sweeps, bool finds_all) {
  CursorScan reading = scan();
  co_yield reading.prepare();
  co_yield reading.catch_up();
  if (!sweeps || progress_.sweep.baseline_from) co_return;
  // The watermarks have moved, and with them the line between a late row and one below the cursor.
  CursorScan caught_up = scan();
  SpanSweep sweep = caught_up.span_sweep();
  std::optional<FoldedProgress>& folded = progress_.sweep.folded;
  if (finds_all && folded) {
    progress_.sweep.resume = folded->resume = std::nullopt;
    folded->rows_left = 0;
  }
  do {
    co_yield sweep.run(progress_.cursor->spans);
  } while (finds_all && folded && folded->resume && !folded->waits(table_.reader.now()));
}

Generator<Finds> Poll::read_with_copy(bool sweeps, bool finds_all) {
  CopyProgress& copy = *progress_.copy;
  const bool resumes = copy.resume.has_value();
  const bool sweeps_first = copy.is_out_of_step(table_);
  std::optional<CursorScan> reading;
  if (progress_.cursor) co_yield reading.emplace(scan()).prepare();
  if (sweeps_first) co_yield sweep_copy(table_, copy);
  if (reading) co_yield reading->catch_up();
  if (sweeps && !sweeps_first) co_yield sweep_copy(table_, copy);
  // This poll is to find every change, also in the buckets that an earlier one went through.
  if (resumes && finds_all) co_yield sweep_copy(table_, copy);
}

// Tells the other parts what one has found, before that is saved.
Generator<Finds> Poll::noted(Generator<Finds> work) {
  constexpr std::int64_t few_rows = 100;
  const std::optional<CursorProgress>& cursor = progress_.cursor;
  while (std::optional<Finds> finds = work.next()) {
    if (!finds->changes.empty() || !finds->edit.is_empty()) {
      has_saved_rows_ = true;
      progress_.server.note_read(table_.reader.server_now());
    }
    mark_first_rows(table_, progress_, finds->changes);
    // A witness may be among the rows that have gone.
    if (!cursor && !progress_.copy && !finds->new_rows && !finds->edit.is_empty())
      progress_.server.witnesses_read = {};
    // The new spans may be in another order.
    if (cursor && finds->edit.forget_spans) progress_.server.shorten_witnesses();
    if (const std::optional<NewRows>& rows = finds->new_rows) {
      if (cursor) progress_.late.note(table_, *rows, cursor->watermarks.top);
      if (cursor && !cursor->spans.hashed.empty())
        progress_.cursor->unread = {table_.reader.server_now().xmax, seen_.writers.open};
      // A copy shows by itself what a server has lost.
      if (!table_.spec.keeps_copy)
        witnesses().note(*rows, cursor ? std::optional(cursor->spans.frontier) : std::nullopt);
      // A few rows at the top are the poll's last, so their witness is read now and saved with them.
      if (cursor && !is_awaited_ && !rows->lowest && rows->count < few_rows &&
          cursor->spans.frontier.first_value() == cursor->watermarks.top) {
        witnesses().read();
        has_saved_rows_ = false;
      }
    }
    co_yield *finds;
  }
}

// Pages are read later than the poll's first look at the server, so it takes a last one. The settled spans go
// after that, mostly in the same commit.
Generator<Finds> Poll::end() {
  progress_.partitions.note(table_, progress_.whole_sweeps().last.lowest_writer());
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
