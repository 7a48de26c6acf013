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
};

constexpr auto routes = std::to_array<Route>({
    {"GET", "/metrics", get_metrics},
    {"GET", "/healthz", get_health},
    {"GET", "/api/status", get_status},
    {"GET", "/api/runs", get_runs},
    {"GET", "/api/row", get_row},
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
  if (request.method == route.method) return route.endpoint(context, request);
  Response response = error_response(405, Error(fmt::format("this address takes only {}", route.method)));
  response.headers.emplace_back("Allow", route.method);
  return response;
}

Response answer(const Context& context, const Request& request) {
  if (webhook_job(request.path)) return follow({"POST", {}, post_webhook}, context, request);

  std::optional<Response> file = console_file(request.path);
  if (file || request.path.starts_with("/api/")) {
    const std::optional<Secret>& token = context.config->token;
    if (!token) throw Refusal(404, "the console is off", "set `token` under [agent]");
    // The page holds no data, and asks for the token itself.
    if (file && request.method == "GET") return std::move(*file);
    refuse_cross_site(request);
    require_token(request, *token);
  }
  const auto* route = std::ranges::find(routes, request.path, &Route::path);
  if (route == routes.end()) throw Refusal(404, "there is nothing at this address");
  return follow(*route, context, request);
}

}  // namespace

Server::Server(const ListenAddress& address, std::shared_ptr<const Config> config,
               std::vector<std::string> only_jobs, std::function<void()> wake_service)
    : config_(std::move(config)),
      only_jobs_(std::move(only_jobs)),
      wake_service_(std::move(wake_service)),
      reader_(state::Store::open(config_->state)),
      searcher_(state::Store::open(config_->state)),
      writer_(state::Store::open(config_->state)),
      listener_(address, [this](const Request& request) { return answer(context(), request); }) {}

Context Server::context() {
  const std::lock_guard lock(config_mutex_);
  return {config_, only_jobs_, *reader_, *searcher_, *writer_, monitor_, wake_service_};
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
