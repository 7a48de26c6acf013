#include "agent/check/test_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "agent/config/steps.hpp"
#include "agent/delivery/message_builder.hpp"
#include "agent/health/alert.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/related.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// Remembers nothing, and lets nothing be saved.
class PreviewHost : public SinkHost {
 public:
  PreviewHost(const std::string& job, bool is_offline) : job_(job), is_offline_(is_offline) {}

  const std::string& job() const override { return job_; }
  bool is_offline() const override { return is_offline_; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return std::vector<std::optional<std::string>>(keys.size());
  }
  void remember(const std::vector<Entry>& /*values*/) override { throw Error("a test saves nothing"); }
  void commit_write(pg::Transaction& /*transaction*/, const Event& /*cause*/,
                    const std::function<void()>& /*write*/) override {
    throw Error("a test writes nothing");
  }

 private:
  const std::string& job_;
  bool is_offline_;
};

std::string why_no_change_counts(const JobConfig& job, const Event& event) {
  const auto changed = changed_columns(Json::parse(event.old_row), Json::parse(event.row));
  if (changed.empty()) return "no column changed";
  if (job.changed.empty())
    return fmt::format("only {} changed, which the job ignores", quoted_list(changed, "and"));
  return fmt::format("{} changed, and the job waits for a change of {}", quoted_list(changed, "and"),
                     quoted_list(job.changed));
}

std::string reason_for(const JobConfig& job, const Event& event, const Judgement& judgement) {
  const std::string condition = job.when ? joined_lines(job.when->source()) : "";
  switch (judgement.kind) {
    case Judgement::Kind::fires:
      return job.when && event.kind != EventKind::import ? "`when` holds: " + condition : "";
    case Judgement::Kind::not_in_events:
      return fmt::format(
          "\"{}\" is not in the job's events{}", name_of(event.kind),
          job.events.contains(EventKind::update) && !event.by_filter ? "; --old makes it an update" : "");
    case Judgement::Kind::no_watched_column_changed:
      return why_no_change_counts(job, event);
    case Judgement::Kind::when_is_false:
      return "`when` is false: " + condition;
    case Judgement::Kind::when_failed:
      break;
  }
  return "`when` fails: " + judgement.error;
}

std::string timing_of(const JobConfig& job, const Event& event, const Plan& plan) {
  if (plan.kind == Plan::Kind::no_date) return "never, since the column of `due` holds no date";
  if (plan.kind == Plan::Kind::past)
    return fmt::format("never, since {} has passed and if_past is \"skip\"", format_time(plan.time));
  std::string when = "at once";
  if (plan.kind == Plan::Kind::later)
    when = fmt::format("at {}, in {}", format_time(plan.time), format_duration(plan.time - event.time));
  if (job.debounce && !event.entity.empty()) {
    when = fmt::format("once the entity has been quiet for {}, or after {} at most; then {}",
                       format_duration(*job.debounce), format_duration(job.debounce_max), when);
  }
  if (job.recheck && event.kind != EventKind::remove) when += ", if the row still passes then";
  return when;
}

void add_related(const JobConfig& job, const TestOptions& options, TestReport& report) {
  if (job.related.empty()) return;
  if (options.related || options.is_offline) {
    Json::Object rows;
    for (const RelatedQuery& query : job.related) {
      const Json* given = options.related ? options.related->find(query.name) : nullptr;
      rows.emplace_back(query.name, given != nullptr ? *given : Json::Array());
      if (given == nullptr)
        report.notes.push_back(fmt::format("$Related.{} is empty here; give it with --related", query.name));
    }
    report.event.related = Json(std::move(rows)).dump();
    return;
  }
  pg::Connection connection(*job.database);
  const RelatedRows rows = read_related(connection, job, report.event);
  if (const Error* error = std::get_if<Error>(&rows)) {
    report.related_error = *error;
  } else {
    report.event.related = std::get<std::string>(rows);
  }
}

void note_delivery(const SinkConfig& sink, std::vector<std::string>& notes) {
  if (!sink.after.empty()) notes.push_back(fmt::format("once sink \"{}\" has delivered it", sink.after));
  if (sink.batch_wait) {
    notes.push_back(fmt::format("in a batch of up to {}, which waits up to {} to fill", sink.batch,
                                format_duration(*sink.batch_wait)));
  }
  if (!sink.gap) return;
  const double gap = std::chrono::duration<double>(*sink.gap).count();
  notes.push_back(gap < 1 ? fmt::format("at most {:.4g} a second, over all jobs", 1 / gap)
                          : fmt::format("at most one in {}, over all jobs",
                                        format_duration(std::chrono::round<Duration>(*sink.gap))));
}

// The report has the previews of the earlier steps.
SinkPreview preview_of(const JobConfig& job, const SinkConfig& sink, const TestReport& report,
                       const TestOptions& options) {
  using enum SinkPreview::Outcome;
  const auto is_skipped_first_step = [&](const SinkPreview& other) {
    return other.sink->name == sink.after && other.outcome == skipped;
  };
  if (std::ranges::any_of(report.sinks, is_skipped_first_step))
    return {.sink = &sink, .outcome = skipped, .reason = fmt::format("sink \"{}\" skips it", sink.after)};

  const auto answer = options.answers.find(options.answers.contains(sink.after) ? sink.after : "");
  SinkPreview preview{.sink = &sink, .lacks_answer = sink.reads_answer && answer == options.answers.end()};
  if (preview.lacks_answer)
    preview.notes.push_back(
        fmt::format("$Answer is undefined here; give it with --answer '{}=...'", sink.after));
  try {
    Scope scope(report.event, job.name);
    const std::string database = options.is_offline ? "" : database_name_for(job, sink);
    scope.set_database(database);
    if (sink.reads_answer && !preview.lacks_answer)
      scope.bind(Scope::Part::answer, answer_value(answer->second));
    if (sink.when && !sink.when->holds(scope)) {
      preview.outcome = skipped;
      preview.reason = "its `when` is false: " + joined_lines(sink.when->source());
      return preview;
    }
    note_delivery(sink, preview.notes);
    Message message{.event = &report.event};
    sink.sink->render(scope, message);
    if (message.has_no_lines)
      return {.sink = &sink, .outcome = skipped, .reason = Outcome::no_lines().reason.sentence};
    PreviewHost host(job.name, options.is_offline);
    preview.text = sink.sink->preview(message, host);
    if (!message.body.empty())
      preview.body = sink.body.format() == BodyFormat::json ? Json::parse(message.body) : Json(message.body);
  } catch (const Error& failure) {
    preview.outcome = failed;
    preview.reason = failure.reveal();
    preview.hint = failure.hint();
  }
  return preview;
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(redact(text));
}

Json redacted(const Json& value) {
  if (value.type() == Json::Type::string) return redact(value.as_string());
  if (value.type() == Json::Type::array) {
    Json::Array items(value.items().size());
    std::ranges::transform(value.items(), items.begin(), redacted);
    return items;
  }
  if (value.type() != Json::Type::object) return value;
  Json::Object members = value.members();
  for (Json::Member& member : members) member.second = redacted(member.second);
  return members;
}

Json json_or_null(const std::string& text) {
  return text.empty() ? Json() : redacted(Json::parse(text));
}

Json redacted_list(const std::vector<std::string>& texts) {
  Json::Array list(texts.size());
  std::ranges::transform(texts, list.begin(), text_or_null);
  return list;
}

}  // namespace

bool TestReport::works() const {
  return verdict != Verdict::fails && !related_error && std::ranges::all_of(sinks, &SinkPreview::works);
}

Json TestReport::to_json() const {
  constexpr std::array outcomes{"sent", "skipped", "failed"};
  Json::Object previews;
  for (const SinkPreview& each : sinks) {
    previews.emplace_back(each.sink->name,
                          Json::Object{{"type", each.sink->type},
                                       {"outcome", outcomes.at(static_cast<std::size_t>(each.outcome))},
                                       {"reason", text_or_null(each.reason)},
                                       {"body", redacted(each.body)},
                                       {"text", text_or_null(each.text)},
                                       {"notes", redacted_list(each.notes)}});
  }
  const std::string error = related_error ? related_error->reveal() : verdict == Verdict::fails ? reason : "";
  return Json::Object{{"fires", verdict == Verdict::fires},
                      {"reason", reason.empty() ? "no condition stands in its way" : redact(reason)},
                      {"error", text_or_null(error)},
                      {"event", std::string(name_of(event.kind))},
                      {"table", text_or_null(event.origin->table)},
                      {"row", json_or_null(event.row)},
                      {"old", json_or_null(event.old_row)},
                      {"related", json_or_null(event.related)},
                      {"runs", text_or_null(timing)},
                      {"notes", redacted_list(notes)},
                      {"sinks", Json(std::move(previews))}};
}

TestReport report_on_trial(const JobConfig& job, const Trial& trial, const TestOptions& options) {
  TestReport report{.event = trial.event, .notes = trial.notes};
  if (!job.enabled) report.notes.emplace_back("the job has enabled = false");
  if (job.schedule) report.next_tick = job.schedule->next(trial.event.time, trial.timezone);
  if (!trial.is_watched) {
    report.reason = "the row does not pass `where`";
    return report;
  }
  const Judgement judgement = judge(job, trial.event);
  report.reason = reason_for(job, trial.event, judgement);
  if (judgement.kind == Judgement::Kind::when_failed) report.verdict = TestReport::Verdict::fails;
  if (judgement.kind != Judgement::Kind::fires) return report;

  Plan plan;
  try {
    plan = planned_time(job, trial.event, trial.timezone);
  } catch (const Error& failure) {
    report.verdict = TestReport::Verdict::fails;
    report.reason = fmt::format("`due` fails: {}", failure.reveal());
    return report;
  }
  report.verdict = TestReport::Verdict::fires;
  report.timing = timing_of(job, trial.event, plan);
  if (plan.kind == Plan::Kind::no_date || plan.kind == Plan::Kind::past) return report;
  add_related(job, options, report);
  if (report.related_error) return report;
  for (const SinkConfig* sink : sinks_in_order_of_steps(job))
    report.sinks.push_back(preview_of(job, *sink, report, options));
  return report;
}

TestReport report_on_alert(const Config& config, const std::string& job, bool has_recovered,
                           const TestOptions& options) {
  health::JobNews news{.job = job, .lasted = std::chrono::minutes(5)};
  if (!has_recovered) {
    news.problems.push_back({.kind = state::JobProblem::Kind::polls_failing,
                             .cause = "polls fail: this is only a test",
                             .cure = "nothing needs to be done",
                             .since = now()});
  }
  const auto state = has_recovered ? health::AlertState::recovered : health::AlertState::unwell;
  TestReport report{.event = health::alert_event(health::alert_data(state, {&news, 1}), now()),
                    .verdict = TestReport::Verdict::fires};
  report.event.id.number = 1;
  for (const auto& alerts : config.alert_jobs)
    report.sinks.push_back(preview_of(*alerts, *alerts->sinks.front(), report, options));
  return report;
}

}  // namespace rowcall
