#include <fmt/core.h>

#include "agent/http/context.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace rowcall::http {
namespace {

Response change_runs(const Context& context, const Request& request,
                     std::int64_t (state::Commands::*action)(const state::RunChoice&),
                     std::string_view done) {
  const Json body = request.read_object();
  const state::RunChoice choice{required_text(body, "job"), optional_text(body, "sink"),
                                checked_id(optional_text(body, "id"))};
  // A removed job's runs can be retried and discarded too.
  const auto job = context.writer.find_job(choice.job);
  if (!job || !context.covers(choice.job)) context.job(choice.job);
  if (job && choice.sink && !job->sinks.contains(*choice.sink))
    throw Refusal(404, fmt::format("job \"{}\" has no sink \"{}\"", choice.job, *choice.sink));
  const std::int64_t count = (context.writer.commands().*action)(choice);
  context.wake_service();
  if (count == 0 && choice.id) {
    throw Refusal(404, fmt::format("job \"{}\" has no failed or retrying run of {}", choice.job, *choice.id));
  }
  log::write(log::Level::info, {choice.job},
             fmt::format("{} {} from the console", count_of(count, "run"), done));
  return json_response(Json::Object{{"runs", count}});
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
  return change_runs(context, request, &state::Commands::retry_runs, "queued again");
}

Response post_discard(const Context& context, const Request& request) {
  return change_runs(context, request, &state::Commands::discard_runs, "discarded");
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
