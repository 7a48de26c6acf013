#include <fmt/core.h>

#include "agent/http/context.hpp"
#include "agent/pipeline/intake.hpp"

namespace rowcall::http {
namespace {

constexpr std::size_t longest_key = 255;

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

  const std::string row = request.read_object().dump();
  const state::SavedJob saved = context.writer.known_job(*job);
  const auto store = context.writer.open_job(saved.id, state::Store::Role::guest);
  if (const state::Room room = store->room(job->max_backlog, key); room != state::Room::enough) {
    throw Refusal(503,
                  room == state::Room::backlog_full ? "the job's backlog has reached max_backlog"
                                                    : "the agent's disk is nearly full",
                  "send it again later");
  }
  // The body stands for a row of the job's first table, as with `rowcall fire --row`.
  const Origin origin = last_seen_origin(*store, saved, job->tables.empty() ? nullptr : job->tables.data());
  const EventId id = submit(*store, *job, {EventSource::webhook, origin, row, key});
  context.wake_service();
  return json_response(Json::Object{{"id", id.text()}}, 202);
}

}  // namespace rowcall::http
