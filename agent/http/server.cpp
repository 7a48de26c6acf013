#include "agent/http/server.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace rowcall::http {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;
  Endpoint* endpoint;
  Access needs = Access::full;
};

constexpr auto routes = std::to_array<Route>({
    {"GET", "/metrics", get_metrics, Access::open},
    {"GET", "/healthz", get_health, Access::open},
    {"GET", "/livez", get_liveness, Access::open},
    {"GET", "/readyz", get_readiness, Access::open},
    {"GET", "/api/status", get_status, Access::read},
    {"GET", "/api/jobs", get_jobs, Access::read},
    {"GET", "/api/runs", get_runs, Access::read},
    {"GET", "/api/why", get_why, Access::read},
    {"GET", "/api/row", get_row},
    {"GET", "/api/discardable", get_discardable},
    {"POST", "/api/retry", post_retry},
    {"POST", "/api/discard", post_discard},
    {"POST", "/api/pause", post_pause},
    {"POST", "/api/resume", post_resume},
    {"GET", "/api/rules", get_rules},
    {"GET", "/api/rules/sample", get_sample_row},
    {"POST", "/api/rules/try", post_try_rule},
    {"POST", "/api/rules/save", post_save_rule},
    {"POST", "/api/rules/delete", post_delete_rule},
});

Response follow(const Route& route, const Context& context, const Request& request) {
  if (context.access < route.needs) {
    throw Refusal(403, "the read_token allows no change, and shows no rows or rules",
                  "use the `token` under [agent]");
  }
  if (request.method == route.method) return route.endpoint(context, request);
  Response response = error_response(405, Error(fmt::format("this address takes only {}", route.method)));
  response.headers.emplace_back("Allow", route.method);
  return response;
}

Access access_of(const Request& request, const Config& config) {
  if (config.token && has_token(request, *config.token)) return Access::full;
  if (config.read_token && has_token(request, *config.read_token)) return Access::read;
  throw wrong_token();
}

Response answer(Context context, const Request& request) {
  if (webhook_job(request.path)) return follow({"POST", {}, post_webhook, Access::open}, context, request);

  std::optional<Response> file = console_file(request.path);
  if (file || request.path.starts_with("/api/")) {
    const Config& config = *context.config;
    if (!config.token && !config.read_token)
      throw Refusal(404, "the console is off", "set `token` under [agent]");
    // The page holds no data, and asks for the token itself.
    if (file && request.method == "GET") return std::move(*file);
    refuse_cross_site(request);
    context.access = access_of(request, config);
  }
  const auto* route = std::ranges::find(routes, request.path, &Route::path);
  if (route == routes.end()) throw Refusal(404, "there is nothing at this address");
  return follow(*route, context, request);
}

}  // namespace

Server::Server(const ListenAddress& address, std::shared_ptr<const Config> config, state::Store& store,
               std::vector<std::string> only_jobs, std::function<void()> wake_service)
    : config_(std::move(config)),
      only_jobs_(std::move(only_jobs)),
      wake_service_(std::move(wake_service)),
      reader_(store.open_another()),
      searcher_(store.open_another()),
      writer_(store.open_another()),
      ownership_(store.ownership()),
      listener_(address, [this](const Request& request) { return answer(context(), request); }) {}

Context Server::context() {
  const std::lock_guard lock(config_mutex_);
  return {config_, only_jobs_, *reader_, *searcher_, *writer_, ownership_, monitor_, wake_service_};
}

void Server::reconfigure(std::shared_ptr<const Config> config) {
  const std::lock_guard lock(config_mutex_);
  config_ = std::move(config);
}

void Server::keep_watch() {
  if (since(sampled_) < Monitor::sample_interval) return;
  sampled_ = Stopwatch::now();
  monitor_.sample(context().reports());
}

}  // namespace rowcall::http
