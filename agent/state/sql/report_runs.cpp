#include <algorithm>
#include <iterator>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/reports/run_matcher.hpp"
#include "agent/state/reports/run_selection.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/steps.hpp"
#include "agent/state/sql/timers.hpp"

namespace rowcall::state {
namespace {

#define SAVED_RUN                                                                                           \
  "SELECT event_id, failed, tries, error, duration, since, position, due, event, attempts, overtaken FROM " \
  "runs "

// What for_each_sink() reads after a sink's place. The last four spare the questions that would find nothing.
enum SinkColumn : std::uint8_t {
  job_id = place_column_count,
  sink_id,
  job_name,
  sink_name,
  first_sink_name,
  recent_runs,
  has_chunks,
  has_saved_runs,
  has_log,
  has_timers,
};

// Offers the runs of one sink that a filter lets through to a selection, and reads no more than that needs.
class SinkRuns {
 public:
  // The row is one of for_each_sink(), and outlives this.
  SinkRuns(Engine& state, const RunFilter& filter, const Query& sink)
      : state_(state),
        filter_(filter),
        row_(sink),
        job_(sink.integer(job_id)),
        sink_(sink.integer(sink_id)),
        job_name_(sink.text(job_name)),
        sink_name_(sink.text(sink_name)),
        matcher_(filter, job_name_, sink_name_),
        place_(place_in(sink)),
        first_steps_(sink.is_null(first_sink_name) ? std::nullopt : std::optional(FirstSteps(state, sink_))),
        waits_for_first_(Reason("waits for sink \"" + sink.text(first_sink_name) + '"').saved()),
        outage_(place_.outage.saved()),
        since_(filter.since.value_or(Time::min())) {}

  void offer_finished(RunSelection& selection) const {
    offer_history(selection, row_.view(recent_runs));
    if (lacks(has_chunks)) return;
    if (!matcher_.wants(RunStatus::ok) && !matcher_.wants(RunStatus::skipped)) return;
    const auto id = EventId::parse(filter_.id.value_or(""));
    auto rows = state_.scan(
        "SELECT size, runs, newest FROM history {INDEXED BY history_of_sink|} WHERE sink = ? "
        "AND newest >= ? AND oldest <= ? AND ? * delivered + ? * skipped > 0 "
        "AND coalesce(? BETWEEN least_number AND greatest_number, true) "
        "AND coalesce(? BETWEEN least_key AND greatest_key, true) ORDER BY newest DESC",
        sink_, since_, selection.latest(), matcher_.wants(RunStatus::ok), matcher_.wants(RunStatus::skipped),
        id ? std::optional(id->number) : std::nullopt, integer_key(filter_.key.value_or("")));
    while (rows.next() && selection.is_open_to(rows.time(2))) {
      offer_history(selection, HistoryChunk(state_, rows).bytes());
    }
  }

  void offer_saved(RunSelection& selection) const {
    const bool wants_failed = matcher_.wants(RunStatus::failed);
    if (lacks(has_saved_runs) || (!wants_failed && !wants_pending())) return;
    if (!selection.keeps_newest()) {
      auto rows = state_.scan(SAVED_RUN
                              "WHERE sink = ? AND CASE failed WHEN 1 THEN ? ELSE ? END = 1 AND "
                              "event_id = coalesce(?, event_id) ORDER BY position",
                              sink_, wants_failed, wants_pending(), filter_.id);
      return offer_saved_rows(selection, rows);
    }
    for (const RunState run_state : {run_has_failed, run_waits, run_awaits_first_step}) {
      if (!(run_state == run_has_failed ? wants_failed : wants_pending())) continue;
      auto rows = state_.scan(SAVED_RUN
                              "{INDEXED BY runs_by_state|} WHERE sink = ? AND failed = ? AND since <= ? "
                              "AND event_id = coalesce(?, event_id) ORDER BY since DESC",
                              sink_, run_state, selection.latest(), filter_.id);
      offer_saved_rows(selection, rows);
    }
  }

  void offer_logged(RunSelection& selection) const {
    if (lacks(has_log) || !wants_pending()) return;
    const auto running = place_.running.bounds();
    const std::int64_t running_end = running.empty() ? 0 : running.back();
    const std::int64_t end = matcher_.wants(RunStatus::queued) ? INT64_MAX : running_end;
    const bool backwards = selection.keeps_newest();
    auto chunks =
        state_.scan(backwards ? "SELECT first, newest FROM log WHERE job = ? AND last >= ? ORDER BY last DESC"
                              : "SELECT first, newest FROM log WHERE job = ? AND last >= ? ORDER BY last",
                    job_, place_.position);
    while (selection.is_open_to(Time::max()) && chunks.next()) {
      // An earlier chunk may hold newer events, since those that a timer has held are old when they are
      // logged.
      const Time newest = chunks.maybe_time(1).value_or(Time::max());
      if (chunks.integer(0) >= end || newest < since_ || !selection.is_open_to(newest)) continue;
      std::list<Run> runs = read_chunk(state_, job_, std::max(chunks.integer(0), place_.position));
      if (backwards) runs.reverse();
      for (const Run& run : runs) {
        if (!place_.has_passed(run.position))
          offer_untried(selection, run.event, run.position, place_.not_before);
      }
    }
  }

  void offer_timers(RunSelection& selection) const {
    if (lacks(has_timers) || !matcher_.wants(RunStatus::queued)) return;
    for (auto rows = state_.scan(
             selection.keeps_newest()
                 ? "SELECT " TIMER_COLUMNS
                   " FROM timers WHERE job = ? AND kind > ? ORDER BY kind DESC, due DESC, "
                   "id DESC"
                 : "SELECT " TIMER_COLUMNS " FROM timers WHERE job = ? AND kind > ? ORDER BY kind, due, id",
             job_, Destination::held);
         selection.is_open_to(Time::max()) && rows.next();) {
      std::vector<Timer> timers = timers_in(rows);
      if (selection.keeps_newest()) std::ranges::reverse(timers);
      for (const Timer& timer : timers)
        offer_untried(selection, timer.event, std::nullopt, timer.event.due,
                      timer.kind == Destination::debouncing ? Wait::debounce : Wait::timer);
    }
  }

 private:
  using Wait = RunReport::Wait;

  bool lacks(SinkColumn kind) const { return row_.integer(kind) == 0; }
  bool awaits_first_step(std::int64_t position) const {
    return first_steps_ && first_steps_->of(position).is_pending();
  }
  bool wants_pending() const {
    return matcher_.wants(RunStatus::queued) || matcher_.wants(RunStatus::running);
  }
  RunStatus pending_status(std::int64_t position) const {
    const bool is_running = filter_.agent_is_running && place_.running.contains(position);
    return is_running ? RunStatus::running : RunStatus::queued;
  }
  RunPosition position_of(const RunView& run) const { return {run.time, run.id.number, sink_}; }

  void offer_history(RunSelection& selection, std::string_view bytes) const {
    std::vector<RunView> matches;
    HistoryReader reader(bytes);
    while (const RunView* run = reader.next()) {
      if (matcher_.matches(*run)) matches.push_back(*run);
    }
    // With the newest first, few runs are reported only to be pushed out again.
    for (auto run = matches.rbegin(); run != matches.rend(); ++run) {
      if (selection.admits(position_of(*run))) selection.add(position_of(*run), report_of(*run));
    }
  }

  // The rows are SAVED_RUN.
  void offer_saved_rows(RunSelection& selection, Query& rows) const {
    while (rows.next() && selection.is_open_to(rows.time(5))) {
      const std::int64_t position = rows.integer(6);
      RunView run{.id = EventId::parse(rows.view(0)).value_or(EventId()),
                  .status = rows.integer(1) == run_has_failed ? RunStatus::failed : pending_status(position),
                  .tries = rows.integer(2),
                  .error = rows.view(3),
                  .duration = Duration(rows.integer(4)),
                  .time = rows.time(5),
                  .attempts = rows.view(9)};
      if (place_.done.contains(position) || !selection.admits(position_of(run))) continue;
      const Event event = EventReader(rows.view(8)).next();
      const bool waits = run.status == RunStatus::queued && awaits_first_step(position);
      std::string attempts;
      if (waits) {
        attempts = encode_attempts(decode_attempts(run.attempts, run.error), waits_for_first_);
        run.error = waits_for_first_;
        run.attempts = attempts;
      }
      offer_unfinished(selection, run, event, rows.maybe_time(7), waits ? Wait::first_step : Wait::none,
                       run.status == RunStatus::failed && rows.integer(10) != 0);
    }
  }

  // An event that a timer holds has no position yet.
  void offer_untried(RunSelection& selection, const Event& event, std::optional<std::int64_t> position,
                     std::optional<Time> next_try, Wait wait = Wait::none) const {
    RunView run{.id = event.id,
                .status = position ? pending_status(*position) : RunStatus::queued,
                .error = position ? std::string_view(outage_) : std::string_view(),
                .time = event.time};
    if (event.is_hidden_from(sink_name_) || !selection.admits(position_of(run))) return;
    if (position && awaits_first_step(*position)) {
      run.error = waits_for_first_;
      wait = Wait::first_step;
    }
    offer_unfinished(selection, run, event, next_try, wait);
  }

  void offer_unfinished(RunSelection& selection, RunView run, const Event& event,
                        std::optional<Time> next_try, Wait wait, bool is_overtaken = false) const {
    const std::string key = key_of(event);
    run.found = event.time;
    run.table = event.origin->table;
    run.key = key;
    run.cause = {event.kind, event.source};
    if (!matcher_.matches(run)) return;
    RunReport report = report_of(run);
    report.next_try = next_try;
    report.overtaken = is_overtaken;
    report.wait = wait;
    if (filter_.with_rows) report.row = event.row;
    selection.add(position_of(run), std::move(report));
  }

  RunReport report_of(const RunView& run) const {
    const Reason error = Reason::from_saved(run.error);
    RunReport report{
        .id = run.id.text(),
        .job = job_name_,
        .sink = sink_name_,
        .status = std::string(name_of(run.status)),
        .tries = run.tries,
        .error = filter_.with_outside_words ? error.reveal() : error.pointing_to(runs_command(run.id.text())),
        .duration = run.tries > 0 ? std::optional(run.duration) : std::nullopt,
        .time = run.time,
        .found = run.found,
        .table = std::string(run.table),
        .key = parse_key(run.key),
        .attempts = decode_attempts(run.attempts, run.error),
        .cause = run.cause};
    if (!filter_.with_outside_words) drop_outside_words(report.attempts);
    if (run.status == RunStatus::ok) report.attempts.push_back({run.time});
    return report;
  }

  Engine& state_;
  const RunFilter& filter_;
  const Query& row_;
  const std::int64_t job_;
  const std::int64_t sink_;
  const std::string job_name_;
  const std::string sink_name_;
  const RunMatcher matcher_;
  const SinkPlace place_;
  const std::optional<FirstSteps> first_steps_;
  const std::string waits_for_first_;
  const std::string outage_;
  const Time since_;
};

#undef SAVED_RUN

void for_each_sink(Engine& state, const RunFilter& filter, const auto& action) {
  const Transaction snapshot(state, Transaction::Mode::read);
  for (auto sinks = state.query(
           "SELECT " PLACE_COLUMNS ", j.id, s.id, j.name, s.name, "
           "(SELECT name FROM sinks WHERE id = s.first_sink), recent, "
           "EXISTS (SELECT 1 FROM history WHERE sink = s.id), EXISTS (SELECT 1 FROM runs WHERE sink = s.id), "
           "log_end > position, EXISTS (SELECT 1 FROM timers WHERE job = j.id) "
           "FROM sinks s JOIN jobs j ON j.id = s.job "
           "WHERE j.name = coalesce(?, j.name) AND s.name = coalesce(?, s.name) ORDER BY j.name, s.name",
           filter.job, filter.sink);
       sinks.next();) {
    if (filter.only_jobs.empty() || std::ranges::count(filter.only_jobs, sinks.view(job_name)) > 0)
      action(SinkRuns(state, filter, sinks));
  }
}

}  // namespace

std::vector<RunReport> Reports::runs(const RunFilter& filter) {
  std::vector<RunReport> runs;
  for_each_sink(state_, filter, [&](const SinkRuns& sink) {
    RunSelection newest = RunSelection::newest(filter.limit, std::nullopt);
    sink.offer_finished(newest);
    RunPage finished = std::move(newest).page();
    std::move(finished.runs.rbegin(), finished.runs.rend(), std::back_inserter(runs));
    for (const auto offer : {&SinkRuns::offer_saved, &SinkRuns::offer_logged, &SinkRuns::offer_timers}) {
      RunSelection first = RunSelection::first(filter.limit);
      (sink.*offer)(first);
      RunPage page = std::move(first).page();
      std::ranges::move(page.runs, std::back_inserter(runs));
    }
  });
  return runs;
}

RunPage Reports::list_runs(const RunFilter& filter, const std::optional<RunPosition>& after) {
  RunSelection selection = RunSelection::newest(filter.limit, after);
  for_each_sink(state_, filter, [&](const SinkRuns& sink) {
    sink.offer_logged(selection);
    sink.offer_saved(selection);
    sink.offer_finished(selection);
    sink.offer_timers(selection);
  });
  return std::move(selection).page();
}

HistoryReport Reports::history() {
  return read_history_report(state_);
}

}  // namespace rowcall::state
