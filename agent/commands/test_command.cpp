#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "agent/check/test_report.hpp"
#include "agent/commands/command.hpp"
#include "agent/commands/text_table.hpp"
#include "agent/config/vars.hpp"

namespace rowcall {
namespace {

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
  if (const auto kind = event_named(*wanted)) return *kind;
  throw ExitError(Exit::usage,
                  fmt::format("--event must be insert, update, delete or import, not \"{}\"", *wanted));
}

TrialRequest request_from(const JobConfig& job, const Arguments& arguments) {
  TrialRequest request{chosen_table(job, arguments.value("table")),
                       chosen_kind(job, arguments),
                       object_option(arguments, "row"),
                       object_option(arguments, "old"),
                       arguments.has("offline"),
                       arguments.value("key")};
  if (request.key) {
    require_table(job);
    for (const char* option : {"row", "offline"}) {
      if (arguments.has(option))
        throw ExitError(Exit::usage,
                        fmt::format("--key reads the row from the table, so it takes no --{}", option));
    }
    request.table = only_table(job, request.table.value());
  }
  if (request.kind == EventKind::remove && !request.row && !request.key) std::swap(request.row, request.old);
  if (request.kind == EventKind::update && !request.old) {
    throw ExitError(Exit::usage, "an update needs --old",
                    R"(give the columns that differed, as in --old '{"status": "NEW"}')");
  }
  if (request.kind != EventKind::update && request.old) throw ExitError(Exit::usage, "--old is for updates");
  if (request.kind == EventKind::import && !request.row) {
    throw ExitError(Exit::usage, "an import needs --row", R"(give its data, as in --row '{"count": 5000}')");
  }
  if (request.is_offline && request.table && !request.row)
    throw ExitError(Exit::usage, "--offline needs --row", R"(make one up, as in --row '{"id": 1}')");
  return request;
}

void say_indented(const std::string& text) {
  std::istringstream lines(redact(text));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    fmt::print("  {}\n", log::printable(line));
  }
}

std::map<std::string, std::string> answers_from(const JobConfig& job, const Arguments& arguments) {
  std::map<std::string, std::string> answers;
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

std::optional<Json> related_from(const JobConfig& job, const Arguments& arguments) {
  std::optional<Json> related = object_option(arguments, "related");
  if (!related) return related;
  for (const auto& [name, rows] : related->members()) {
    if (std::ranges::count(job.related, name, &RelatedQuery::name) == 0)
      throw ExitError(Exit::usage, fmt::format(R"(--related: job "{}" has no query "{}")", job.name, name));
    if (rows.type() != Json::Type::array)
      throw ExitError(Exit::usage, fmt::format("--related: \"{}\" must be an array of rows", name));
  }
  return related;
}

Config config_from(const Arguments& arguments) {
  Config config = arguments.config(arguments.has("offline") ? Secrets::withheld : Secrets::required);
  // A condition on such a var would be false without a word.
  if (const auto unset = unset_vars(config.vars); !unset.empty()) {
    throw ExitError(Exit::bad_config,
                    fmt::format("the environment variable of var \"{}\" is not set", unset[0]),
                    "set it, or give the var a default");
  }
  return config;
}

void print_trial(const TestReport& report) {
  const Event& event = report.event;
  const std::string& table = event.origin->table;
  print_labelled("event:", table.empty() ? std::string(name_of(event.source))
                                         : fmt::format("{} of {}", name_of(event.kind), table));
  print_labelled("row:", event.row);
  if (!event.old_row.empty()) print_labelled("old:", event.old_row);
  for (const auto& note : report.notes) print_labelled("note:", note);
  if (report.next_tick) print_labelled("tick:", "the next is at " + format_time(*report.next_tick));
  using enum TestReport::Verdict;
  const std::string verdict = report.verdict == fires   ? "yes"
                              : report.verdict == fails ? "as a failed run"
                                                        : "no";
  print_labelled("fires:", report.reason.empty() ? verdict : verdict + ", since " + report.reason);
  if (!report.timing.empty()) print_labelled("runs:", report.timing);
  if (const auto& error = report.related_error) {
    print_labelled("fails:", error->reveal());
    if (!error->hint().empty()) print_labelled("hint:", error->hint());
  }
  if (event.related.empty()) return;
  const Json related = Json::parse(event.related);
  for (const auto& [name, rows] : related.members())
    print_labelled("with:", fmt::format("$Related.{} = {}", name, rows.dump()));
}

void print_preview(const SinkPreview& preview) {
  using enum SinkPreview::Outcome;
  fmt::print("\nsink \"{}\" ({}):\n", preview.sink->name, preview.sink->type);
  for (const std::string& note : preview.notes) say_indented(note);
  if (preview.outcome == sent) say_indented(preview.text);
  if (preview.outcome == skipped) say_indented("nothing, since " + preview.reason);
  if (preview.outcome == failed)
    say_indented(fmt::format("fails{}: {}", preview.lacks_answer ? " without it" : "", preview.reason));
  if (!preview.hint.empty()) say_indented("hint: " + preview.hint);
}

TestReport test_alert(const Config& config, const JobConfig& job, const Arguments& arguments,
                      const std::string& state) {
  for (const char* option : {"row", "key", "old", "event", "answer", "related", "table"}) {
    if (arguments.has(option))
      throw ExitError(Exit::usage, fmt::format("--{} has no effect with --alert", option));
  }
  if (state != "unwell" && state != "recovered")
    throw ExitError(Exit::usage, fmt::format("--alert must be unwell or recovered, not \"{}\"", state));
  if (config.alert_jobs.empty())
    throw ExitError(Exit::usage, "no sink gets alerts", R"(add alerts = ["NAME"] under [agent])");
  return report_on_alert(config, job.name, state == "recovered", {.is_offline = arguments.has("offline")});
}

TestReport test_row(const JobConfig& job, const Arguments& arguments) {
  const TestOptions options{answers_from(job, arguments), related_from(job, arguments),
                            arguments.has("offline")};
  return report_on_trial(job, prepare_trial(job, request_from(job, arguments)), options);
}

}  // namespace

Exit test_command(const Arguments& arguments) {
  const Config config = config_from(arguments);
  const auto job = job_named(config, arguments.operands[0]);
  const std::optional<std::string> alert = arguments.value("alert");
  const TestReport report = alert ? test_alert(config, *job, arguments, *alert) : test_row(*job, arguments);
  if (arguments.has("json")) {
    fmt::print("{}\n", report.to_json().dump());
  } else {
    alert ? print_labelled("alert:", report.event.row) : print_trial(report);
    for (const SinkPreview& preview : report.sinks) print_preview(preview);
  }
  return report.works() ? Exit::ok : Exit::failed;
}

}  // namespace rowcall
