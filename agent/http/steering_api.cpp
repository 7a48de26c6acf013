#include <fmt/core.h>

#include <utility>

#include "agent/http/context.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace rowcall::http {
namespace {

Json selection_json(const state::RunSet& runs) {
  Json::Object sinks;
  for (const auto& [sink, positions] : runs) {
    const std::vector<std::int64_t> bounds = positions.bounds();
    sinks.emplace_back(sink, Json::Array(bounds.begin(), bounds.end()));
  }
  return sinks;
}

std::optional<state::RunSet> selection_in(const Json& body) {
  const Json* selection = body.find("selection");
  if (selection == nullptr) return std::nullopt;
  try {
    state::RunSet runs;
    for (const auto& [sink, list] : selection->members()) {
      const Json::Array& bounds = list.items();
      for (std::size_t end = 1; end < bounds.size(); end += 2)
        runs[sink].add_range(bounds[end - 1].as_int().value_or(INT64_MAX), bounds[end].as_int().value_or(0));
    }
    return runs;
  } catch (const Error&) {
    throw Refusal(400, "\"selection\" must be what /api/discardable has given");
  }
}

// A removed job's runs can be retried and discarded too. Gives nothing for a job that has not run yet.
std::optional<state::SavedJob> require_job(const Context& context, const std::string& name) {
  auto job = context.writer.find_job(name);
  if (!job || !context.covers(name)) context.job(name);
  return job;
}

void require_sink(const state::SavedJob& job, const std::optional<std::string>& sink) {
  if (sink && !job.sinks.contains(*sink))
    throw Refusal(404, fmt::format(R"(job "{}" has no sink "{}")", job.name, *sink));
}

state::RunChoice choice_of(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const Json* overtaken = body.find("overtaken");
  if (overtaken != nullptr && overtaken->type() != Json::Type::boolean)
    throw Refusal(400, "\"overtaken\" must be true or false");
  state::RunChoice choice{required_text(body, "job"), optional_text(body, "sink"),
                          checked_id(optional_text(body, "id")), overtaken != nullptr && overtaken->as_bool(),
                          selection_in(body)};
  if (const auto job = require_job(context, choice.job)) require_sink(*job, choice.sink);
  return choice;
}

// `left` more runs were chosen, but are as they were.
void note_changed_runs(const Context& context, const state::RunChoice& choice, std::int64_t count,
                       std::int64_t left, std::string_view done) {
  context.wake_service();
  if (count + left == 0 && choice.id) {
    throw Refusal(404, fmt::format("job \"{}\" has no failed or retrying run of {}", choice.job, *choice.id));
  }
  log::write(log::Level::info, {choice.job},
             fmt::format("{} {} from the console", count_of(count, "run"), done));
}

// With a shared state, the job may be one that only another agent has in its files.
state::JobReport report_of(const Context& context, const std::string& name) {
  for (state::JobReport& job : context.reports()) {
    if (job.name == name) return std::move(job);
  }
  throw Refusal(404, fmt::format("this agent runs no job \"{}\"", name));
}

// Why runs that are queued again are not sent for now; empty if they are.
std::string why_unsent(const state::JobReport& job, const state::RunChoice& choice) {
  if (job.state == state::JobState::removed) return "they wait until the job is configured again";
  if (job.state == state::JobState::paused) return "they wait while the job is paused";
  if (job.standing.runner != state::Runner::present) return "they wait until an agent runs the job";
  for (const state::SinkReport& sink : job.sinks) {
    if (choice.sink.value_or(sink.name) == sink.name && sink.pending > 0 &&
        (sink.state == "removed" || sink.state == "paused"))
      return fmt::format("those of sink \"{}\" wait, since it is {}", sink.name, sink.state);
  }
  return {};
}

Response set_paused(const Context& context, const Request& request, bool paused) {
  const Json body = request.read_object();
  const state::JobReport job = report_of(context, required_text(body, "job"));
  const std::optional<std::string> sink = optional_text(body, "sink");
  if (!paused && !sink && job.standing.listing == state::Listing::disabled) {
    throw Refusal(409, fmt::format("job \"{}\" stays paused, since it has enabled = false", job.name),
                  "take that out of the configuration, and reload");
  }
  const auto saved = job.state != state::JobState::removed ? context.writer.find_job(job.name) : std::nullopt;
  const state::SavedJob known = saved ? *saved : context.writer.known_job(*context.job(job.name));
  require_sink(known, sink);
  const bool did = sink
                       ? context.writer.commands().set_sink_paused(known.id, known.sinks.at(*sink).id, paused)
                       : context.writer.commands().set_paused(known.id, paused);
  context.wake_service();
  if (did)
    log::write(log::Level::info, {job.name, sink.value_or("")},
               fmt::format("{} from the console", paused ? "paused" : "resumed"));
  return json_response(Json::Object{{"changed", did}});
}

}  // namespace

Response get_discardable(const Context& context, const Request& request) {
  using enum state::Discardable;
  const std::string job = request.parameter("job").value_or("");
  require_job(context, job);
  const auto kind = request.choice("runs", {"failed", "overtaken", "retrying"});
  const state::RunSet runs = context.searcher.commands().discardable_runs(job, kind == "overtaken" ? overtaken
                                                                               : kind == "retrying" ? retrying
                                                                                                    : failed);
  std::int64_t count = 0;
  for (const auto& [sink, positions] : runs) count += positions.size();
  return json_response(Json::Object{{"runs", count}, {"selection", selection_json(runs)}});
}

Response post_retry(const Context& context, const Request& request) {
  const state::RunChoice choice = choice_of(context, request);
  const state::Retried retried = context.writer.commands().retry_runs(choice, context.config.get());
  note_changed_runs(context, choice, retried.runs, retried.overtaken, "queued again");
  Json::Object answer{{"runs", retried.runs}};
  std::string note = retried.runs > 0 ? why_unsent(report_of(context, choice.job), choice) : "";
  if (retried.overtaken > 0) {
    answer.emplace_back("overtaken", retried.overtaken);
    note += (note.empty() ? "" : "; ") + retried.why_left();
  }
  if (!note.empty()) answer.emplace_back("note", note);
  return json_response(std::move(answer));
}

Response post_discard(const Context& context, const Request& request) {
  const state::RunChoice choice = choice_of(context, request);
  const std::int64_t count = context.writer.commands().discard_runs(choice);
  note_changed_runs(context, choice, count, 0, "discarded");
  return json_response(Json::Object{{"runs", count}});
}

Response post_pause(const Context& context, const Request& request) {
  return set_paused(context, request, true);
}

Response post_resume(const Context& context, const Request& request) {
  return set_paused(context, request, false);
}

}  // namespace rowcall::http
