#include <fmt/core.h>

#include "agent/http/context.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace rowcall::http {
namespace {

state::RunChoice choice_of(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const Json* overtaken = body.find("overtaken");
  if (overtaken != nullptr && overtaken->type() != Json::Type::boolean)
    throw Refusal(400, "\"overtaken\" must be true or false");
  state::RunChoice choice{required_text(body, "job"), optional_text(body, "sink"),
                          checked_id(optional_text(body, "id")),
                          overtaken != nullptr && overtaken->as_bool()};
  // A removed job's runs can be retried and discarded too.
  const auto job = context.writer.find_job(choice.job);
  if (!job || !context.covers(choice.job)) context.job(choice.job);
  if (job && choice.sink && !job->sinks.contains(*choice.sink))
    throw Refusal(404, fmt::format("job \"{}\" has no sink \"{}\"", choice.job, *choice.sink));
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

Response set_paused(const Context& context, const JobConfig& job, bool paused) {
  const bool did = context.writer.commands().set_paused(context.writer.known_job(job).id, paused);
  context.wake_service();
  if (did)
    log::write(log::Level::info, {job.name},
               fmt::format("{} from the console", paused ? "paused" : "resumed"));
  return json_response(Json::Object{{"changed", did}});
}

}  // namespace

Response post_retry(const Context& context, const Request& request) {
  const state::RunChoice choice = choice_of(context, request);
  const state::Retried retried = context.writer.commands().retry_runs(choice, context.config.get());
  note_changed_runs(context, choice, retried.runs, retried.overtaken, "queued again");
  Json::Object answer{{"runs", retried.runs}};
  if (retried.overtaken > 0)
    answer.insert(answer.end(), {{"overtaken", retried.overtaken}, {"note", retried.why_left()}});
  return json_response(std::move(answer));
}

Response post_discard(const Context& context, const Request& request) {
  const state::RunChoice choice = choice_of(context, request);
  const std::int64_t count = context.writer.commands().discard_runs(choice);
  note_changed_runs(context, choice, count, 0, "discarded");
  return json_response(Json::Object{{"runs", count}});
}

Response post_pause(const Context& context, const Request& request) {
  const auto job = context.job(required_text(request.read_object(), "job"));
  return set_paused(context, *job, true);
}

Response post_resume(const Context& context, const Request& request) {
  const auto job = context.job(required_text(request.read_object(), "job"));
  if (!job->enabled) {
    throw Refusal(409, fmt::format("job \"{}\" stays paused, since it has enabled = false", job->name),
                  "take that out of the configuration, and reload");
  }
  return set_paused(context, *job, false);
}

}  // namespace rowcall::http
