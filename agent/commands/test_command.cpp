#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "agent/check/trial.hpp"
#include "agent/commands/command.hpp"
#include "agent/config/delivery.hpp"
#include "agent/delivery/message_builder.hpp"
#include "agent/health/alert.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/related.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

// Remembers nothing, and lets nothing be saved.
class PreviewHost : public SinkHost {
 public:
  explicit PreviewHost(const std::string& job) : job_(job) {}

  const std::string& job() const override { return job_; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return std::vector<std::optional<std::string>>(keys.size());
  }
  void remember(const std::vector<Entry>& /*values*/) override { throw Error("a test saves nothing"); }
  void commit_write(pg::Transaction& /*transaction*/, const pg::Database& /*database*/,
                    const Event& /*cause*/, const std::function<void()>& /*write*/) override {
    throw Error("a test writes nothing");
  }

 private:
  const std::string& job_;
};

EventKind chosen_kind(const JobConfig& job, const Arguments& arguments) {
  using enum EventKind;
  const auto wanted = arguments.value("event");
  if (job.tables.empty()) {
    if (wanted || arguments.has("old")) {
      throw ExitError(
          Exit::usage,
          fmt::format("job \"{}\" has no table, so it takes neither --event nor --old", job.name));
    }
    return job.schedule && !arguments.has("row") ? schedule : insert;
  }
  if (!wanted) {
    if (arguments.has("old")) return update;
    return job.events.contains(remove) && !job.events.contains(insert) ? remove : insert;
  }
  for (const EventKind kind : {insert, update, remove, import}) {
    if (name_of(kind) == (*wanted == "create" ? "insert" : *wanted)) return kind;
  }
  throw ExitError(Exit::usage,
                  fmt::format("--event must be insert, update, delete or import, not \"{}\"", *wanted));
}

TrialRequest request_from(const JobConfig& job, const Arguments& arguments) {
  TrialRequest request{chosen_table(job, arguments.value("table")), chosen_kind(job, arguments),
                       object_option(arguments, "row"), object_option(arguments, "old")};
  if (request.kind == EventKind::remove && !request.row) std::swap(request.row, request.old);
  if (request.kind == EventKind::update && !request.old) {
    throw ExitError(Exit::usage, "an update needs --old",
                    R"(give the columns that differed, as in --old '{"status": "NEW"}')");
  }
  if (request.kind != EventKind::update && request.old) throw ExitError(Exit::usage, "--old is for updates");
  if (request.kind == EventKind::import && !request.row) {
    throw ExitError(Exit::usage, "an import needs --row", R"(give its data, as in --row '{"count": 5000}')");
  }
  return request;
}

void say(std::string_view label, std::string_view text) {
  fmt::print("{:7}{}\n", label, log::printable(redact(text)));
}

void say_indented(const std::string& text) {
  std::istringstream lines(redact(text));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    fmt::print("  {}\n", log::printable(line));
  }
}

void describe(const JobConfig& job, const Trial& trial) {
  const Event& event = trial.event;
  const std::string& table = event.origin->table;
  say("event:", table.empty() ? std::string(name_of(event.source))
                              : fmt::format("{} of {}", name_of(event.kind), table));
  say("row:", event.row);
  if (!event.old_row.empty()) say("old:", event.old_row);
  for (const auto& note : trial.notes) say("note:", note);
  if (!job.enabled) say("note:", "the job has enabled = false");
  if (job.schedule) {
    say("tick:", "the next is at " + format_time(job.schedule->next(event.time, trial.timezone)));
  }
}

std::string why_no_change_counts(const JobConfig& job, const Event& event) {
  const auto changed = changed_columns(Json::parse(event.old_row), Json::parse(event.row));
  if (changed.empty()) return "no column changed";
  if (job.changed.empty())
    return fmt::format("only {} changed, which the job ignores", quoted_list(changed, "and"));
  return fmt::format("{} changed, and the job waits for a change of {}", quoted_list(changed, "and"),
                     quoted_list(job.changed));
}

std::string source_on_one_line(const Expression& expression) {
  std::istringstream lines(expression.source());
  std::string text;
  for (std::string line; std::getline(lines >> std::ws, line);) text += (text.empty() ? "" : " ") + line;
  return text;
}

std::string explain(const JobConfig& job, const Event& event, const Judgement& verdict) {
  const std::string condition = job.when ? source_on_one_line(*job.when) : "";
  switch (verdict.kind) {
    case Judgement::Kind::fires:
      return job.when && event.kind != EventKind::import ? "yes, since `when` holds: " + condition : "yes";
    case Judgement::Kind::not_in_events:
      return fmt::format(
          "no, since \"{}\" is not in the job's events{}", name_of(event.kind),
          job.events.contains(EventKind::update) && !event.by_filter ? "; --old makes it an update" : "");
    case Judgement::Kind::no_watched_column_changed:
      return "no, since " + why_no_change_counts(job, event);
    case Judgement::Kind::when_is_false:
      return "no, since `when` is false: " + condition;
    case Judgement::Kind::when_failed:
      break;
  }
  return "as a failed run, since `when` fails: " + verdict.error;
}

// False if no run is planned.
bool describe_timing(const JobConfig& job, const Trial& trial) {
  const Plan plan = planned_time(job, trial.event, trial.timezone);
  if (plan.kind == Plan::Kind::no_date || plan.kind == Plan::Kind::past) {
    say("runs:",
        plan.kind == Plan::Kind::no_date
            ? "never, since the column of `due` holds no date"
            : fmt::format("never, since {} has passed and if_past is \"skip\"", format_time(plan.time)));
    return false;
  }
  std::string when = "at once";
  if (plan.kind == Plan::Kind::later) {
    when = fmt::format("at {}, in {}", format_time(plan.time), format_duration(plan.time - trial.event.time));
  }
  if (job.debounce && !trial.event.entity.empty()) {
    when = fmt::format("once the entity has been quiet for {}, or after {} at most; then {}",
                       format_duration(*job.debounce), format_duration(job.debounce_max), when);
  }
  if (job.recheck && trial.event.kind != EventKind::remove) when += ", if the row still passes then";
  say("runs:", when);
  return true;
}

// Gives the event its $Related. False if that would make a failed run.
bool describe_related(const JobConfig& job, Event& event) {
  if (job.related.empty()) return true;
  pg::Connection connection(*job.database);
  const RelatedRows rows = read_related(connection, job, event);
  if (const Error* error = std::get_if<Error>(&rows)) {
    say("fails:", error->what());
    if (!error->hint().empty()) say("hint:", error->hint());
    return false;
  }
  event.related = std::get<std::string>(rows);
  const Json related = Json::parse(event.related);
  for (const auto& [name, value] : related.members())
    say("with:", fmt::format("$Related.{} = {}", name, value.dump()));
  return true;
}

// What `--answer` says that each sink would answer. One for all sinks has the empty name.
using Answers = std::map<std::string, std::string>;

Answers answers_from(const JobConfig& job, const Arguments& arguments) {
  Answers answers;
  for (const std::string& given : arguments.values("answer")) {
    const std::string name = given.substr(0, given.find('='));
    const bool is_named = name.size() < given.size() && job.find_sink(name) != nullptr;
    const auto takes_it = [&](const auto& sink) {
      return is_named ? sink->after == name : !sink->after.empty();
    };
    if (std::ranges::none_of(job.sinks, takes_it)) {
      throw ExitError(Exit::usage,
                      fmt::format("--answer has no effect, since no sink of job \"{}\" runs after {}",
                                  job.name, is_named ? '"' + name + '"' : "another"));
    }
    answers[is_named ? name : ""] = given.substr(is_named ? name.size() + 1 : 0);
  }
  return answers;
}

void describe_delivery(const SinkConfig& sink) {
  if (!sink.after.empty()) say_indented(fmt::format("once sink \"{}\" has delivered it", sink.after));
  if (sink.batch_wait)
    say_indented(fmt::format("in a batch of up to {}, which waits up to {} to fill", sink.batch,
                             format_duration(*sink.batch_wait)));
  if (!sink.gap) return;
  const double gap = std::chrono::duration<double>(*sink.gap).count();
  say_indented(gap < 1 ? fmt::format("at most {:.4g} a second, over all jobs", 1 / gap)
                       : fmt::format("at most one in {}, over all jobs",
                                     format_duration(std::chrono::round<Duration>(*sink.gap))));
}

// False if the try would fail. A sink that gets nothing is added to `skipping`.
bool preview(const JobConfig& job, const SinkConfig& sink, const Event& event, const Answers& answers,
             std::set<std::string>& skipping) {
  fmt::print("\nsink \"{}\" ({}):\n", sink.name, sink.type);
  if (skipping.contains(sink.after)) {
    say_indented(fmt::format("nothing, since sink \"{}\" skips it", sink.after));
    skipping.insert(sink.name);
    return true;
  }
  const auto answer = answers.find(answers.contains(sink.after) ? sink.after : "");
  const bool lacks_answer = sink.reads_answer && answer == answers.end();
  if (lacks_answer)
    say_indented(fmt::format("note: $Answer is undefined here; give it with --answer '{}=...'", sink.after));
  try {
    Scope scope(event, job.name);
    if (sink.reads_answer && !lacks_answer) scope.bind(Scope::Part::answer, answer_value(answer->second));
    if (sink.when && !sink.when->holds(scope)) {
      say_indented("nothing, since its `when` is false: " + source_on_one_line(*sink.when));
      skipping.insert(sink.name);
      return true;
    }
    describe_delivery(sink);
    Message message{.event = &event};
    sink.sink->render(scope, message);
    PreviewHost host(job.name);
    say_indented(sink.sink->preview(message, host));
    return true;
  } catch (const Error& failure) {
    say_indented(fmt::format("fails{}: {}", lacks_answer ? " without it" : "", failure.what()));
    if (!failure.hint().empty()) say_indented("hint: " + failure.hint());
    return lacks_answer;
  }
}

Json sample_alert(const std::string& job, const std::string& wanted) {
  health::JobNews news{.job = job, .lasted = std::chrono::minutes(5)};
  if (wanted == "recovered") return health::alert_data(health::AlertState::recovered, {&news, 1});
  if (wanted != "unwell")
    throw ExitError(Exit::usage, fmt::format("--alert must be unwell or recovered, not \"{}\"", wanted));
  news.problems.push_back({.kind = state::JobProblem::Kind::polls_failing,
                           .cause = "polls fail: this is only a test",
                           .cure = "nothing needs to be done",
                           .since = now()});
  return health::alert_data(health::AlertState::unwell, {&news, 1});
}

Exit test_alert(const Arguments& arguments, const std::string& wanted) {
  for (const char* option : {"row", "old", "event", "answer", "table"}) {
    if (arguments.has(option))
      throw ExitError(Exit::usage, fmt::format("--{} has no effect with --alert", option));
  }
  const Config config = arguments.config();
  Event event =
      health::alert_event(sample_alert(job_named(config, arguments.operands[0])->name, wanted), now());
  event.id.number = 1;
  if (config.alert_jobs.empty())
    throw ExitError(Exit::usage, "no sink gets alerts", R"(add alerts = ["NAME"] under [agent])");
  say("alert:", event.row);
  bool all_work = true;
  std::set<std::string> skipping;
  for (const auto& job : config.alert_jobs)
    all_work = preview(*job, *job->sinks.front(), event, {}, skipping) && all_work;
  return all_work ? Exit::ok : Exit::failed;
}

}  // namespace

Exit test_command(const Arguments& arguments) {
  if (const auto wanted = arguments.value("alert")) return test_alert(arguments, *wanted);
  const auto job = job_named(arguments.config(), arguments.operands[0]);
  const Answers answers = answers_from(*job, arguments);
  Trial trial = prepare_trial(*job, request_from(*job, arguments));
  describe(*job, trial);
  if (!trial.is_watched) {
    say("fires:", "no, since the row does not pass `where`");
    return Exit::ok;
  }
  const Judgement verdict = judge(*job, trial.event);
  say("fires:", explain(*job, trial.event, verdict));
  if (verdict.kind == Judgement::Kind::when_failed) return Exit::failed;
  if (verdict.kind != Judgement::Kind::fires || !describe_timing(*job, trial)) return Exit::ok;
  if (!describe_related(*job, trial.event)) return Exit::failed;

  bool all_work = true;
  std::set<std::string> skipping;
  for (const SinkConfig* sink : sinks_in_order_of_steps(*job))
    all_work = preview(*job, *sink, trial.event, answers, skipping) && all_work;
  return all_work ? Exit::ok : Exit::failed;
}

}  // namespace rowcall
