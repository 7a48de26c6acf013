#include <fmt/core.h>

#include "agent/http/context.hpp"
#include "agent/pipeline/submit.hpp"
#include "agent/state/event_log.hpp"
#include "agent/state/jobs.hpp"

namespace rowcall::http {
namespace {

constexpr std::size_t longest_key = 255;

// The body stands for a row of the job's first table, as with `rowcall fire --row`.
void require_room(state::File& state, const JobConfig& job, const std::optional<std::string>& key) {
  const std::optional<state::JobRow> row = state::find_job(state, job.name);
  // A repeat takes no room, and its sender should learn that the first one arrived.
  if (row && key && state::find_idempotency_key(state, row->id, *key)) return;
  if (state.disk_is_nearly_full())
    throw Refusal(503, "the agent's disk is nearly full", "send it again later");
  if (row && state::backlog_bytes(state, row->id) >= job.max_backlog) {
    throw Refusal(503, "the job's backlog has reached max_backlog", "send it again later");
  }
}

}  // namespace

std::optional<std::string> webhook_job(std::string_view path) {
  constexpr std::string_view before = "/jobs/";
  constexpr std::string_view after = "/fire";
  if (!path.starts_with(before)) return std::nullopt;
  path.remove_prefix(before.size());
  if (!path.ends_with(after)) return std::nullopt;
  path.remove_suffix(after.size());
  return std::string(path);
}

Response post_webhook(const Context& context, const Request& request) {
  const auto job = context.config->find_job(webhook_job(request.path).value_or(""));
  if (!job || !job->webhook_token || !context.covers(job->name))
    throw Refusal(404, "no job of this name takes webhooks");
  refuse_cross_site(request);
  require_token(request, *job->webhook_token);
  const std::optional<std::string> key = request.header("idempotency-key");
  if (key && key->size() > longest_key)
    throw Refusal(400, fmt::format("the Idempotency-Key is longer than {} bytes", longest_key));

  const Submission submission{
      EventSource::webhook,
      last_seen_origin(context.writer, *job, job->tables.empty() ? nullptr : job->tables.data()),
      request.read_object().dump(), key};
  require_room(context.writer, *job, key);
  const EventId id = submit(context.writer, *job, submission);
  context.wake_service();
  return json_response(Json::Object{{"id", id.text()}}, 202);
}

}  // namespace rowcall::http
