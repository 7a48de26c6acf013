#include "cursor/sweep_plan.hpp"

namespace rowcall {

using Evidence = SweepPace::Evidence;

namespace {

// A table without a cursor has only its sweeps.
Duration time_between_sweeps(const SweepPlan::Moment& moment) {
  return moment.progress.cursor ? moment.request.sweep_every : Duration(0);
}

bool is_each_poll_a_sweep(const SweepPlan::Moment& moment) {
  return time_between_sweeps(moment) == Duration(0) && (moment.progress.copy || !moment.progress.cursor);
}

}  // namespace

bool SweepPlan::is_part_of_poll(const Moment& moment) {
  return !moment.request.sweeps_between_polls || is_each_poll_a_sweep(moment);
}

bool SweepPlan::is_small(const TableShape& shape) const {
  return shape.is_table() && shape.estimated_rows <= ranges_per_page * reader_.rows_per_page();
}

Evidence SweepPlan::evidence(const Moment& moment) const {
  const SweepStart& last = moment.progress.whole_sweeps().last;
  if (!last.snapshot.empty() && last.snapshot == moment.snapshot) {
    // A view may depend on the time in a way that its definition does not show.
    const bool is_doubted = !moment.shape.is_table() &&
                            has_passed(longest_wait_for_sweep, moment.progress.sweeps().ended, reader_.now());
    return is_doubted ? Evidence::unreported : Evidence::none;
  }
  // A caller that does not come back soon, or was told of a write, cannot wait for the statistics.
  const bool trusts_count =
      moment.request.sweeps_between_polls && !(moment.request.is_awaited && is_part_of_poll(moment));
  if (!trusts_count || has_other_versions_ || last.write_count.empty() ||
      write_count_.value_or(last.write_count) != last.write_count)
    return Evidence::written;
  return last.snapshot.empty() ? Evidence::unknown : Evidence::unreported;
}

std::optional<SweepNeed> SweepPlan::need(const Moment& moment) const {
  const auto& [progress, shape, request, snapshot] = moment;
  if (!progress.copy && progress.cursor && (!spec_.sweep_rows || progress.sweep.baseline_from))
    return std::nullopt;
  const SweepPace::Facts facts{
      reader_.now(), progress.sweeps().ended, evidence(moment),
      request.sweeps_when_written ? std::nullopt : std::optional(time_between_sweeps(moment)),
      is_small(shape)};
  std::optional<SweepNeed> need = pace_.need(facts);
  if (progress.is_sweeping()) need = std::max(need.value_or(begun_as_), begun_as_);
  if (const std::optional<FoldedProgress>& folded = progress.sweep.folded; folded && !progress.copy) {
    const bool is_listing = folded->gap && !folded->gap_is_blocked && !folded->waits(reader_.now());
    // A new row among those that are not listed yet may not be told from an updated one, so the listing
    // hurries while that is harmless.
    constexpr int newest_rows_hurried = 16;
    if (is_listing && folded->rows_listed / newest_rows_hurried < *spec_.sweep_rows) return SweepNeed::now;
    if (is_listing || (folded->resume && facts.evidence == Evidence::written))
      need = std::max(need.value_or(SweepNeed::share), SweepNeed::share);
  }
  // A copy keeps to the time that it was given, whatever that costs.
  return need && facts.every && progress.copy ? SweepNeed::now : need;
}

void SweepPlan::note_poll(const Moment& moment) {
  may_begin_ = true;
  write_count_.reset();
  const PollRequest& request = moment.request;
  const Progress& progress = moment.progress;
  if (!progress.copy && progress.cursor && !spec_.sweep_rows) return;
  const bool matters = request.sweeps_when_written ||
                       (progress.sweep.folded && progress.sweep.folded->resume) ||
                       (!pace_.is_cheap(is_small(moment.shape)) &&
                        has_passed(time_between_sweeps(moment), progress.sweeps().ended, reader_.now()));
  const Evidence so_far = evidence(moment);
  if (matters && (so_far == Evidence::unreported || so_far == Evidence::unknown))
    write_count_ = reader_.write_count(request.due, moment.snapshot);
  if (matters && evidence(moment) == Evidence::unreported) compare_versions(moment);
}

// A sweep of a larger table takes so long that late statistics hardly count.
void SweepPlan::compare_versions(const Moment& moment) {
  constexpr std::int64_t most_pages = 1250;
  constexpr int most_parts = 30;
  const TableShape& shape = moment.shape;
  if (!shape.has_xmin || shape.estimated_rows > most_pages * reader_.rows_per_page() ||
      shape.lock_cost.tables > most_parts || moment.progress.is_sweeping())
    return;
  const Duration rest = moment.progress.cursor ? std::chrono::seconds(5) : Duration(0);
  if (const std::optional<std::string> digest = reader_.version_digest(rest))
    has_other_versions_ = std::exchange(versions_, *digest) != *digest;
}

bool SweepPlan::sweeps_in_poll(const Moment& moment) const {
  return is_due_in_poll(moment) || (is_each_poll_a_sweep(moment) && (!moment.request.sweeps_between_polls ||
                                                                     pace_.is_cheap(is_small(moment.shape))));
}

std::optional<OwedSweep> SweepPlan::owed_between_polls(const Moment& moment) const {
  const bool is_under_way = moment.progress.is_sweeping();
  if (is_part_of_poll(moment) || (!is_under_way && !may_begin_)) return std::nullopt;
  const std::optional<SweepNeed> owed = need(moment);
  return owed ? std::optional(OwedSweep{*owed, moment.progress.sweeps().ended, is_under_way}) : std::nullopt;
}

void SweepPlan::prepare(const Moment& moment, SweepRecord& record) {
  const std::optional<SweepNeed> owed = need(moment);
  if (!moment.progress.is_sweeping()) {
    // One that could not wait keeps to its share again once the newest rows are done.
    begun_as_ = std::min(owed.value_or(SweepNeed::share), SweepNeed::share);
    begun_on_ = evidence(moment);
  }
  const Boxed<CopyProgress>& copy = moment.progress.copy;
  if (owed < SweepNeed::share || (copy && copy->stage != CopyProgress::Stage::built)) {
    record.overdue_at.reset();
  } else if (!record.overdue_at && (owed == SweepNeed::now || !moment.request.sweeps_when_written)) {
    record.overdue_at = reader_.now() + 2 * std::max(moment.request.sweep_every, longest_wait_for_sweep);
  }
}

Generator<Finds> SweepPlan::measured(Generator<Finds> work, Moment moment, bool is_slice) {
  const Progress& progress = moment.progress;
  const Time last_end = progress.sweeps().ended;
  const Time began = reader_.now();
  while (std::optional<Finds> finds = work.next()) {
    if (!finds->changes.empty()) pace_.note_changes();
    co_yield *finds;
  }
  const SweepRecord& record = progress.sweeps();
  const bool has_swept = is_slice || (is_part_of_poll(moment) && record.ended != last_end);
  if (has_swept) pace_.note_work(std::max(reader_.now() - began, Duration(0)));
  if (!has_swept || progress.is_sweeping()) co_return;
  may_begin_ = has_other_versions_ = false;
  // The next sweep compares versions, if it can, for a fraction of what this one has cost.
  pace_.note_end(begun_on_, record.content_compared != record.ended || record.last.storage.empty());
}

}  // namespace rowcall
