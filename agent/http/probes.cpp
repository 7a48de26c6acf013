#include "agent/http/probes.hpp"

#include "agent/http/context.hpp"
#include "agent/runtime/heartbeat.hpp"

namespace rowcall::http {
namespace {

// The probes need no token, so a fault is one fixed word.
Response probe_response(std::string_view fault) {
  if (fault.empty()) return json_response(Json::Object{{"status", "ok"}});
  return json_response(Json::Object{{"status", std::string(fault)}}, 503);
}

Response liveness() {
  return probe_response(Heartbeat::has_stopped() ? "hung" : "");
}

// A job's full backlog is no fault here: it is as full at every other agent, and other jobs still have room.
std::string_view obstacle_to_webhooks(const Context& context) {
  // A lease that holds proves that the state has just taken a write. Asking for it waits for no server.
  if (!context.ownership.lease()->holds()) return "state_unreachable";
  try {
    context.reader.outside_version();
    return context.reader.upkeep().has_room() ? "" : "disk_nearly_full";
  } catch (const state::Failure&) {
    return "state_unreachable";  // The main loop logs the cause.
  }
}

}  // namespace

Response get_liveness(const Context& /*context*/, const Request& /*request*/) {
  return liveness();
}

Response get_readiness(const Context& context, const Request& /*request*/) {
  return probe_response(obstacle_to_webhooks(context));
}

std::unique_ptr<Listener> listen_while_starting(const ListenAddress& address) {
  auto listener = std::make_unique<Listener>(address, [](const Request& request) {
    if (request.path == "/livez") return liveness();
    if (request.path == "/readyz") return probe_response("starting");
    throw Refusal(503, "the agent is starting", "send it again later");
  });
  listener->start();
  return listener;
}

}  // namespace rowcall::http
