#include "agent/why/answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <tuple>
#include <utility>

#include "agent/health/diagnosis.hpp"
#include "agent/pipeline/arrivals.hpp"
#include "agent/pipeline/conditions.hpp"
#include "core/text.hpp"

namespace rowcall::why {
namespace {

using Kind = Answer::Kind;
using Stage = RowTrace::Stage;
using Age = RowTrace::Age;
using state::RunReport;

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-.,:").find(static_cast<char>(c)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + '\'';
}

// Whether the condition can tell one change of a row from another.
bool reads_event(const Expression& condition) {
  return condition.uses_variable("Event") ||
         std::ranges::any_of(condition.bare_names(),
                             [](const std::string& name) { return name == "data" || name == "trigger"; });
}

// A failed run that a later one has overtaken needs nothing more.
Kind kind_of(const RunReport& run) {
  using enum RunReport::Wait;
  if (run.status == "ok") return Kind::delivered;
  if (run.status == "skipped" || run.overtaken) return Kind::skipped;
  if (run.status == "failed") return Kind::failed;
  if (run.status == "running") return Kind::running;
  if (run.wait == first_step) return Kind::waits_for_step;
  if (run.wait != none) return Kind::waits_for_timer;
  return run.tries > 0 ? Kind::retrying : Kind::queued;
}

std::int64_t number_of(const RunReport& run) {
  return EventId::parse(run.id).value_or(EventId()).number;
}

std::string subject_of(EventKind kind) {
  return fmt::format("its {}", rowcall::name_of(kind));
}

std::string subject_of(const RunReport& run) {
  if (!run.cause) return "its event";
  const EventSource source = run.cause->source;
  if (source == EventSource::records) return subject_of(run.cause->kind);
  return source == EventSource::manual ? "its run by hand" : fmt::format("its {}", rowcall::name_of(source));
}

std::string skip_of(const RunReport& run) {
  return fmt::format("{} was skipped for sink \"{}\": {}", subject_of(run), run.sink, run.error);
}

// Adds the condition, and the values that it reads.
Answer showing(const Expression& condition, const Event& event, Answer answer) {
  answer.condition = condition.source();
  const Json row = Json::parse(event.row);
  const Json old = event.old_row.empty() ? Json() : Json::parse(event.old_row);
  for (const std::string& column : condition.column_names()) {
    const Json* value = row.find(column);
    if (value == nullptr || std::ranges::count(answer.values, column, &Json::Member::first) > 0) continue;
    answer.values.emplace_back(column, *value);
    if (const Json* was = old.find(column); was != nullptr && *was != *value)
      answer.values.emplace_back("old " + column, *was);
  }
  return answer;
}

// Goes from the row's latest known fate back to its earliest, and gives the first that holds.
class Explanation {
 public:
  Explanation(const Facts& facts, const std::string& key)
      : facts_(facts), job_(facts.job), found_(facts.found), key_(key) {}

  Answer answer() const {
    if (!facts_.tables.empty()) {
      return {Kind::several_tables,
              fmt::format("{} of the job's tables may have this key", facts_.tables.size()),
              "say which one, as in --table " + shell_word(facts_.tables[0])};
    }
    std::optional<Answer> answer = of_unfinished_runs();
    if (!answer && found_) answer = of_coming_change();
    if (!answer && !facts_.runs.empty()) answer = of_finished_runs();
    if (!answer && found_) answer = without_runs();
    if (!answer && facts_.failure) {
      answer = {Kind::unknown,
                "the key has no run, and the table cannot be read: " + facts_.failure->reason(),
                facts_.failure->hint()};
    }
    add_notes(answer.value());
    return std::move(*answer);
  }

 private:
  const RowTrace& trace() const { return found_->trace; }
  bool fires(EventKind kind) const { return job_.events.contains(kind); }

  std::string command(std::string_view name) const {
    const bool needs_table = found_ && (job_.tables.size() > 1 || has_patterns(job_.tables));
    return fmt::format("`rowcall {} {}{} --key {}`", name, job_.name,
                       needs_table ? " --table " + shell_word(found_->table.text()) : "", shell_word(key_));
  }
  std::string to_send_it() const { return command("fire") + " sends it now"; }

  // Adds what keeps the job from polling, or else from delivering to this sink, and puts its cure first.
  Answer held_up(Answer answer, const std::string& sink = {}) const {
    using enum state::JobProblem::Kind;
    const state::JobReport& report = facts_.report;
    const bool needs_poll = answer.kind == Kind::waits_for_poll || answer.kind == Kind::waits_for_sweep;
    const auto problem = std::ranges::find_if(report.problems, [&](const state::JobProblem& each) {
      if (each.kind == no_agent || each.kind == never_started) return true;
      if (needs_poll)
        return each.kind == job_stopped || each.kind == polls_failing || each.kind == polls_stale;
      return each.sink == sink &&
             (each.kind == sink_unreachable || each.kind == sink_blocked || each.kind == sink_removed);
    });
    const auto of_sink = std::ranges::find(report.sinks, sink, &state::SinkReport::name);
    std::pair<std::string, std::string> obstacle;
    if (report.state == state::JobState::paused) {
      obstacle = {"the job is paused", report.standing.listing == state::Listing::disabled
                                           ? "take `enabled = false` out of the job, and reload"
                                           : fmt::format("`rowcall resume {}` lets it go on", job_.name)};
    } else if (of_sink != report.sinks.end() && of_sink->state == "paused") {
      obstacle = {"that sink is paused",
                  fmt::format("`rowcall resume {} --sink {}` lets it go on", job_.name, sink)};
    } else if (problem != report.problems.end()) {
      obstacle = {problem->cause, problem->cure};
    } else if (needs_poll && report.state == state::JobState::waiting) {
      obstacle = {report.health.error, report.health.hint};
    } else if (!facts_.agent_is_running) {
      obstacle = {"no agent is running", "start `rowcall run`, or wait for the next `rowcall run --once`"};
    } else {
      return answer;
    }
    answer.reason = answer.reason + ", but " + obstacle.first;
    answer.hint = obstacle.second;
    return answer;
  }

  std::optional<Answer> of_unfinished_runs() const {
    for (const Kind kind : {Kind::failed, Kind::retrying, Kind::running, Kind::queued, Kind::waits_for_step,
                            Kind::waits_for_timer}) {
      const auto run = std::ranges::find(facts_.runs, kind, kind_of);
      if (run != facts_.runs.end()) return of_unfinished(kind, *run);
    }
    return std::nullopt;
  }

  Answer of_unfinished(Kind kind, const RunReport& run) const {
    const std::string subject = subject_of(run);
    const std::string chosen = fmt::format("{} --sink {} --id {}", job_.name, run.sink, run.id);
    const std::string next_try = run.next_try ? format_time(*run.next_try) : "";
    if (kind == Kind::failed) {
      return {
          kind, fmt::format("{} has failed for sink \"{}\": {}", subject, run.sink, run.error),
          fmt::format("`rowcall retry {0}` sends it again, and `rowcall discard {0}` gives it up", chosen)};
    }
    if (kind == Kind::running)
      return {kind, fmt::format("{} is being sent to sink \"{}\"", subject, run.sink)};
    Answer answer{kind};
    if (kind == Kind::retrying) {
      answer.reason = fmt::format("{} waits for another try for sink \"{}\"{}", subject, run.sink,
                                  next_try.empty() ? "" : " at " + next_try);
      answer.hint = fmt::format("`rowcall retry {}` ends the wait", chosen);
      answer.notes.emplace_back("the last try: " + run.error);
    } else if (kind == Kind::waits_for_timer) {
      const char* timer = run.wait == RunReport::Wait::debounce ? "debounce" : job_.due ? "due" : "delay";
      answer.reason = fmt::format("{} waits for the job's `{}` until {}", subject, timer, next_try);
      answer.hint = "wait until then";
    } else if (kind == Kind::waits_for_step) {
      answer.reason = fmt::format("{} for sink \"{}\" {}", subject, run.sink, run.error);
    } else {
      answer.reason = fmt::format("{} is queued for sink \"{}\"{}", subject, run.sink,
                                  next_try.empty() ? "" : " until " + next_try);
      answer.hint = what_paces(run.sink);
    }
    for (const RunReport& other : facts_.runs) {
      if (kind != Kind::waits_for_step && other.id == run.id && kind_of(other) == Kind::waits_for_step)
        answer.notes.emplace_back(fmt::format("sink \"{}\" {}", other.sink, other.error));
    }
    return held_up(std::move(answer), run.sink);
  }

  std::string what_paces(const std::string& name) const {
    const SinkConfig* sink = job_.find_sink(name);
    if (sink != nullptr && sink->batch_wait) return "it goes when its batch is full, or after `batch_wait`";
    if (sink != nullptr && sink->gap) return "it goes when the sink's `rate` allows";
    return "it goes after the runs ahead of it; `rowcall status` shows how many wait";
  }

  Event event_of(Change change) const {
    return event_for(job_, std::move(change), std::make_shared<const Origin>(found_->origin), facts_.time);
  }

  Answer fails_where() const {
    return {.kind = Kind::fails_where,
            .reason = "the row does not pass the job's `where`",
            .hint = "widen `where` if such rows should arrive; " + command("fire") + " sends just this one",
            .condition = found_->table.where,
            .values = found_->where_values};
  }

  Answer fails_when(const Event& event, std::string reason) const {
    return showing(*job_.when, event,
                   {Kind::fails_when, std::move(reason),
                    "widen `when` if such rows should arrive; " + command("fire") + " sends just this one"});
  }

  Answer not_watched(const std::string& why) const {
    return {Kind::not_watched, why, "the job's `events`, `changed` and `ignore` say what fires"};
  }

  std::optional<Answer> lacks_date(const Event& event) const try {
    if (planned_time(job_, event, found_->timezone).kind != Plan::Kind::no_date) return std::nullopt;
    return Answer{Kind::no_date, "the column of the job's `due` holds no date, so no run is planned",
                  "give the row a date there"};
  } catch (const Error&) {
    // That makes a failed run.
    return std::nullopt;
  }

  // Gives what keeps the event from making a run, if anything does.
  std::optional<Answer> drops(const Event& event) const {
    using enum Judgement::Kind;
    const std::string subject = subject_of(event.kind);
    const Judgement::Kind judged = judge(job_, event).kind;
    if (judged == not_in_events) return not_watched(subject + " is not among the job's `events`");
    if (judged == no_watched_column_changed)
      return not_watched(subject + " has changed no column that the job watches");
    if (judged == when_is_false) return fails_when(event, "the job's `when` is false for " + subject);
    return judged == Judgement::Kind::fires ? lacks_date(event) : std::nullopt;
  }

  Answer waits_for_poll(std::string reason) const {
    const std::optional<Time> due = health::next_poll_due(facts_.report);
    return held_up(
        {Kind::waits_for_poll, std::move(reason),
         due && *due > facts_.time ? "the next is due by " + format_time(*due) : "the next is due now"});
  }

  // A change that no poll or sweep has found yet is newer than any run.
  std::optional<Answer> of_coming_change() const {
    std::optional<Answer> dropped;
    for (const Change& change : trace().changes) {
      if ((dropped = drops(event_of(change)))) continue;
      const std::string subject = subject_of(change.kind);
      if (trace().stage == Stage::awaits_poll) return waits_for_poll(subject + " waits for the next poll");
      if (trace().stage == Stage::in_future) {
        return held_up({Kind::waits_for_poll,
                        fmt::format("its \"{}\" lies in the future, so no poll reads it before then",
                                    found_->origin.cursor),
                        "check the writer's clock and the job's `timezone`, or choose another cursor"});
      }
      return held_up({Kind::waits_for_sweep,
                      subject + " waits for a sweep, since the cursor does not show it",
                      job_.sweep ? "the job's `sweep` sets how often one runs"
                                 : "one follows soon after a write; `rowcall status` shows the last"});
    }
    if (!dropped || (!found_->row && !fires(EventKind::remove))) return std::nullopt;
    return found_->passes_where ? dropped : fails_where();
  }

  // What a change has been judged by is lost once it is taken, unless the row alone decides.
  std::optional<Answer> filters_present_row() const {
    if (!found_->passes_where) return fails_where();
    Event event = event_of({.row = *found_->row});
    // Only a poll's event is held against `events`.
    if (!fires(EventKind::insert)) event.source = EventSource::manual;
    const bool row_decides = job_.when && (!reads_event(*job_.when) || !fires(EventKind::update));
    if (row_decides && judge(job_, event).kind == Judgement::Kind::when_is_false)
      return fails_when(event, "the job's `when` is false for the row");
    return lacks_date(event);
  }

  Answer of_finished_runs() const {
    const RunReport& last = *std::ranges::max_element(
        facts_.runs, {}, [](const RunReport& run) { return std::tuple(number_of(run), run.time); });
    const bool was_polled = last.cause && last.cause->source == EventSource::records;
    // If the row could not make that run now, it has changed since, or the job has.
    const bool may_be_outdated = found_ && found_->row && fires(EventKind::update) && was_polled &&
                                 last.cause->kind != EventKind::remove;
    if (std::optional<Answer> filtered = may_be_outdated ? filters_present_row() : std::nullopt) {
      filtered->reason = "since its last run, " + filtered->reason;
      return std::move(*filtered);
    }

    const std::string subject = subject_of(last);
    std::vector<std::string> delivered;
    std::vector<Reason> skips;
    for (const RunReport& run : facts_.runs) {
      if (run.id != last.id) continue;
      if (run.status == "ok") delivered.push_back(run.sink);
      if (run.status != "ok") skips.emplace_back(skip_of(run));
    }
    if (delivered.empty()) return with_later_changes(skipped(last, std::move(skips)), last);
    Answer answer{
        Kind::delivered,
        fmt::format("{} was delivered to {} {} at {}", subject, delivered.size() == 1 ? "sink" : "sinks",
                    quoted_list(delivered, "and"), format_time(last.time)),
        fmt::format("look for {} at the receiver", last.id), std::move(skips)};
    for (const auto& sink : job_.sinks) {
      const auto has_it = [&](const RunReport& run) { return run.id == last.id && run.sink == sink->name; };
      if (was_polled && std::ranges::none_of(facts_.runs, has_it))
        answer.notes.emplace_back(
            fmt::format("sink \"{}\" has no run of it, as when it was added later", sink->name));
    }
    return with_later_changes(std::move(answer), last);
  }

  // No sink has had the event. The first one's skip is the answer, since its later steps only follow it.
  Answer skipped(const RunReport& last, std::vector<Reason> skips) const {
    const auto is_first_step = [&](const RunReport& run) {
      const SinkConfig* sink = job_.find_sink(run.sink);
      return run.id == last.id && sink != nullptr && sink->after.empty();
    };
    const auto found = std::ranges::find_if(facts_.runs, is_first_step);
    const RunReport& run = found != facts_.runs.end() ? *found : last;
    std::erase(skips, Reason(skip_of(run)));
    Answer answer{Kind::skipped, skip_of(run), {}, std::move(skips)};
    if (!found_ || !found_->row) return answer;
    const SinkConfig* sink = job_.find_sink(run.sink);
    if (sink == nullptr || !sink->when || run.error.find("sink's `when`") == std::string::npos) {
      answer.hint = to_send_it();
      return answer;
    }
    answer.hint = "widen the sink's `when` if such rows should arrive; then " + to_send_it();
    return showing(*sink->when, event_of({.row = *found_->row}), std::move(answer));
  }

  // Notes how the row may have changed since its last run without making another.
  Answer with_later_changes(Answer answer, const RunReport& last) const {
    if (!found_ || !found_->row) return answer;
    if (!fires(EventKind::update)) {
      answer.notes.emplace_back("the job does not watch updates");
    } else if (trace().stage == Stage::unsettled) {
      answer.notes.emplace_back(
          "no poll has caught up with the table as it is now, so a later change may still wait");
    } else if (job_.when || job_.ignore || !job_.changed.empty()) {
      answer.notes.emplace_back("a later update that `changed`, `ignore` or `when` has left out has no run");
    }
    if (trace().started > last.found)
      answer.notes.emplace_back(fmt::format("the job was reset at {}, which may have skipped a later change",
                                            format_time(*trace().started)));
    return answer;
  }

  Answer no_such_row() const {
    Answer answer{Kind::no_such_row,
                  facts_.table.empty() ? "none of the job's tables has a row with this key"
                                       : facts_.table + " has no row with this key",
                  fmt::format("the key is {}; a row shows only once its transaction has committed",
                              quoted_list(found_->origin.key, "and"))};
    if (!found_->table.captures)
      answer.notes.emplace_back("a row that comes and goes between two polls is never seen");
    if (found_->table.allow_row_security)
      answer.notes.emplace_back("row security may hide it from the job's role");
    return answer;
  }

  Answer before_job() const {
    const std::string at = trace().started ? " at " + format_time(*trace().started) : "";
    return {Kind::before_job,
            fmt::format("the row was there before the job started or was last reset{}{}", at,
                        found_->table.follows_rows() ? ", and has had no change since that counts" : ""),
            fmt::format("{}, and `rowcall replay {} --where true` sends all rows", to_send_it(), job_.name)};
  }

  Answer without_runs() const {
    if (!found_->row) return no_such_row();
    if (!found_->passes_where) return fails_where();
    if (!fires(EventKind::insert) && !fires(EventKind::update))
      return not_watched("the row is still there, and the job watches neither inserts nor updates");
    if (std::optional<Answer> filtered = filters_present_row()) return std::move(*filtered);
    if (trace().stage == Stage::null_cursor) {
      return {Kind::null_cursor,
              fmt::format("its \"{}\" is NULL, so no poll reads it", found_->origin.cursor),
              "give it a value, or choose a cursor that is never NULL"};
    }
    if (trace().age == Age::old) return before_job();
    if (trace().stage == Stage::not_started && found_->table.start.kind == Start::Kind::now) {
      return {Kind::before_job,
              "the job has not polled yet, and will pass over the rows that are there by then",
              R"(start = "beginning" fires for them; )" + to_send_it()};
    }
    if (trace().stage == Stage::not_started) {
      const bool fires_all = found_->table.start.kind == Start::Kind::beginning;
      return waits_for_poll(fmt::format("it waits for the job's first poll{}",
                                        fires_all ? "" : ", which fires the rows above `start`"));
    }
    if (trace().stage == Stage::unsettled)
      return waits_for_poll("it waits for a poll, which has yet to read the table as it and the job are now");
    return by_elimination();
  }

  // A change that fires nothing leaves no trace. So this lists what could have dropped it, given the job.
  Answer by_elimination() const {
    const TableSpec& table = found_->table;
    const Age age = trace().age;
    const bool has_all_runs = trace().started >= facts_.history_from;
    const bool is_unswept = trace().stage == Stage::unswept;
    const bool is_in_doubt =
        std::ranges::count(facts_.report.problems, state::JobProblem::Kind::rows_in_doubt,
                           &state::JobProblem::kind) > 0;
    if (age == Age::below_start && has_all_runs && !is_unswept && !is_in_doubt) return before_job();

    std::vector<std::pair<Kind, std::string>> causes;
    const auto may_be = [&](bool is_possible, Kind kind, const char* cause) {
      if (is_possible) causes.emplace_back(kind, cause);
    };
    const bool writes = std::ranges::any_of(
        job_.sinks, [](const auto& sink) { return sink->sink && sink->sink->writes_to() != nullptr; });
    may_be(!table.where.empty() && !table.follows_rows(), Kind::fails_where,
           "it did not pass `where` when the job first read it, and a later update fires nothing");
    may_be(job_.when.has_value(), Kind::fails_when,
           fires(EventKind::update) ? "none of its changes has met `when`"
                                    : "`when` was false when the job read it");
    may_be(job_.due && !fires(EventKind::update), Kind::no_date,
           "it had no date for `due` when the job read it");
    // Where `when` has to be met as well, that says it all.
    may_be(!fires(EventKind::insert) && !job_.when, Kind::not_watched,
           "the job does not watch inserts, and the row has had no update that counts");
    may_be(job_.import_threshold.has_value(), Kind::no_run, "it was counted into an import");
    may_be(writes, Kind::no_run, "one of the job's own sinks wrote it");
    may_be(is_unswept, Kind::no_run, "it came late, below the rows that `sweep` and `sweep_rows` cover");
    may_be(is_in_doubt, Kind::no_run, "it is among the rows that `rowcall status` says may have been missed");
    const bool is_filtered = !causes.empty() && age == Age::written && table.follows_rows();
    may_be(age != Age::above_start && !is_filtered, Kind::before_job, "it was there before the job");
    may_be(!has_all_runs, Kind::no_run, "its run is older than the history");
    may_be(causes.empty(), Kind::no_run, "the job had other conditions or sinks when it read the row");

    const Kind kind = causes.size() == 1 ? causes[0].first : Kind::no_run;
    if (kind == Kind::before_job) {
      Answer answer = before_job();
      answer.notes.emplace_back("unless the job had other conditions or sinks when it read the row");
      return answer;
    }
    std::string text = causes.size() == 1 ? "no run is known, since " : "no run is known, since either ";
    for (const auto& cause : causes) text += (&cause == causes.data() ? "" : ", or ") + cause.second;
    if (kind == Kind::fails_when) return fails_when(event_of({.row = *found_->row}), text);
    return {.kind = kind,
            .reason = text,
            .hint = to_send_it(),
            .condition = kind == Kind::fails_where ? table.where : ""};
  }

  void add_notes(Answer& answer) const {
    if (facts_.runs.empty()) {
      if (found_ && trace().age == Age::old && answer.kind != Kind::before_job)
        answer.notes.emplace_back("the row was also there before the job");
      return;
    }
    if (facts_.failure) answer.notes.push_back("the table cannot be read: " + facts_.failure->reason());
    if (found_ && !found_->row) answer.notes.emplace_back("the table no longer has the row");
  }

  const Facts& facts_;
  const JobConfig& job_;
  const std::optional<RowFacts>& found_;
  const std::string& key_;
};

}  // namespace

std::string_view name_of(Answer::Kind kind) {
  constexpr std::array names{"unknown",         "several_tables", "no_such_row",    "fails_where",
                             "fails_when",      "not_watched",    "no_date",        "null_cursor",
                             "before_job",      "no_run",         "waits_for_poll", "waits_for_sweep",
                             "waits_for_timer", "waits_for_step", "queued",         "running",
                             "retrying",        "failed",         "skipped",        "delivered"};
  return names.at(static_cast<std::size_t>(kind));
}

Answer answer_for(const Facts& facts, const std::string& key) {
  return Explanation(facts, key).answer();
}

}  // namespace rowcall::why
