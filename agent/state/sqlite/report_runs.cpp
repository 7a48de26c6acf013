#include <algorithm>

#include "agent/state/event_codec.hpp"
#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/steps.hpp"

namespace rowcall::state {
namespace {

class SinkRuns {
 public:
  SinkRuns(Sqlite& state, const RunFilter& filter, const Sqlite::Query& sink, std::vector<RunReport>& out)
      : state_(state),
        filter_(filter),
        out_(out),
        job_(sink.integer(0)),
        sink_(sink.integer(1)),
        blank_{.job = sink.text(2), .sink = sink.text(3)},
        place_(read_place(state, sink_)),
        first_steps_(state, sink_),
        first_sink_(sink.text(4)),
        limit_(static_cast<std::int64_t>(filter.limit)) {}

  void add_finished() {
    for (auto rows = state_.query("SELECT * FROM (SELECT event_id, iif(skipped, 'skipped', 'ok') status, "
                                  "tries, reason, duration, time, "
                                  "number FROM finished WHERE sink = ? AND event_id = coalesce(?, event_id) "
                                  "AND status = coalesce(?, status) "
                                  "ORDER BY number DESC LIMIT ?) ORDER BY number",
                                  sink_, filter_.id, filter_.status, limit_);
         rows.next();) {
      add_tried(rows);
    }
  }

  void add_saved() {
    if (!wants("failed") && !wants("queued") && !wants("running")) return;
    const std::optional<std::int64_t> failed = filter_.status ? std::optional(wants("failed")) : std::nullopt;
    std::int64_t left = limit_;
    for (auto rows = state_.query(
             "SELECT event_id, iif(failed = 1, 'failed', 'queued'), tries, error, duration, since, "
             "position, due, iif(?, event, NULL) FROM runs WHERE sink = ? AND "
             "event_id = coalesce(?, event_id) AND coalesce((failed = 1) = ?, 1) ORDER BY position",
             filter_.with_rows, sink_, filter_.id, failed);
         left > 0 && rows.next();) {
      if (place_.done.contains(rows.integer(6))) continue;
      --left;
      RunReport& run = add_tried(rows);
      if (is_running(rows.integer(6))) run.status = "running";
      run.next_try = rows.maybe_time(7);
      if (run.status == "queued") note_first_step(run, rows.integer(6));
      if (filter_.with_rows) run.row = EventReader(rows.view(8)).next().row;
      if (!wants(run.status)) out_.pop_back();
    }
  }

  void add_logged() {
    if (!wants("queued") && !wants("running")) return;
    const std::size_t most = out_.size() + filter_.limit;
    const auto running = place_.running.bounds();
    const std::int64_t end = wants("queued") ? INT64_MAX : running.empty() ? 0 : running.back();
    for (std::int64_t position = place_.position; out_.size() < most && position < end;) {
      const std::list<Run> chunk = read_chunk(state_, job_, position);
      if (chunk.empty()) return;
      position = chunk.back().position + 1;
      for (const Run& run : chunk) {
        if (out_.size() == most || place_.has_passed(run.position)) continue;
        if (add_untried(run.event, is_running(run.position) ? "running" : "queued", place_.not_before))
          note_first_step(out_.back(), run.position);
      }
    }
  }

  void add_timers() {
    if (!wants("queued")) return;
    const std::size_t most = out_.size() + filter_.limit;
    for (auto rows =
             state_.query("SELECT event, due FROM timers WHERE job = ? AND kind > ? ORDER BY kind, due", job_,
                          static_cast<std::int64_t>(Destination::held));
         out_.size() < most && rows.next();) {
      add_untried(EventReader(rows.view(0)).next(), "queued", rows.time(1));
    }
  }

 private:
  bool wants(const std::string& status) const { return !filter_.status || filter_.status == status; }
  bool is_running(std::int64_t position) const {
    return filter_.agent_is_running && place_.running.contains(position);
  }

  RunReport& add_tried(const Sqlite::Query& row) {
    RunReport& run = out_.emplace_back(blank_);
    run.id = row.text(0);
    run.status = row.text(1);
    run.tries = row.integer(2);
    run.error = row.text(3);
    if (run.tries > 0) run.duration = Duration(row.integer(4));
    run.time = row.time(5);
    return run;
  }

  void note_first_step(RunReport& run, std::int64_t position) const {
    if (first_steps_.of(position).is_pending()) run.error = "waits for sink \"" + first_sink_ + '"';
  }

  // False if the filter leaves it out.
  bool add_untried(const Event& event, const std::string& status, std::optional<Time> next_try) {
    if (!wants(status) || (filter_.id && filter_.id != event.id.text())) return false;
    RunReport& run = out_.emplace_back(blank_);
    run.id = event.id.text();
    run.status = status;
    run.error = place_.outage;
    run.next_try = next_try;
    run.time = event.time;
    if (filter_.with_rows) run.row = event.row;
    return true;
  }

  Sqlite& state_;
  const RunFilter& filter_;
  std::vector<RunReport>& out_;
  std::int64_t job_;
  std::int64_t sink_;
  RunReport blank_;
  SinkPlace place_;
  FirstSteps first_steps_;
  std::string first_sink_;
  std::int64_t limit_;
};

}  // namespace

std::vector<RunReport> SqliteStore::report_runs(const RunFilter& filter) {
  Sqlite& state = *file_;
  const Transaction snapshot(state, Transaction::Mode::read);
  std::vector<RunReport> runs;
  for (auto sinks =
           state.query("SELECT j.id, s.id, j.name, s.name, f.name FROM sinks s JOIN jobs j ON j.id = s.job "
                       "LEFT JOIN sinks f ON f.id = s.first_sink "
                       "WHERE j.name = coalesce(?, j.name) ORDER BY j.name, s.name",
                       filter.job);
       sinks.next();) {
    SinkRuns sink(state, filter, sinks, runs);
    sink.add_finished();
    sink.add_saved();
    sink.add_logged();
    sink.add_timers();
  }
  return runs;
}

}  // namespace rowcall::state
