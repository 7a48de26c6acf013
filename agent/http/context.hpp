#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "agent/http/exchange.hpp"
#include "agent/http/monitor.hpp"
#include "agent/state/store.hpp"

namespace rowcall::http {

// What a request may do: with no token, with `read_token`, or with `token`. Each includes the one before it.
enum class Access { open, read, full };

// What an endpoint works with. The configuration stays the same for the whole of a request.
struct Context {
  std::shared_ptr<const Config> config;
  const std::vector<std::string>& only_jobs;  // Of `run --job`; empty for all.
  // Three connections, so that neither a search through a long backlog nor a write that waits for its turn
  // holds up a probe.
  state::Store& reader;
  state::Store& searcher;
  state::Store& writer;
  state::Ownership& ownership;  // The service's.
  Monitor& monitor;
  const std::function<void()>& wake_service;
  Access access = Access::open;

  // These know only the jobs that this service runs and, if it runs all, the removed ones.
  bool covers(const std::string& job) const;
  std::vector<state::JobReport> reports() const;
  // Throws Refusal.
  std::shared_ptr<const JobConfig> job(const std::string& name) const;
};

// An endpoint holds one while it asks a job's or a sink's database. One that hangs must not tie up all of the
// server's threads, nor get a connection from each.
class DatabaseTurn {
 public:
  // Throws Refusal if too many are held.
  explicit DatabaseTurn(const std::string& asker);
  ~DatabaseTurn();
  DatabaseTurn(const DatabaseTurn&) = delete;
  DatabaseTurn& operator=(const DatabaseTurn&) = delete;
};

using Endpoint = Response(const Context& context, const Request& request);

// monitoring_endpoints.cpp
Endpoint get_metrics, get_health;
// probes.cpp
Endpoint get_liveness, get_readiness;
// webhook.cpp
Endpoint post_webhook;
// jobs_api.cpp
Endpoint get_status, get_jobs;
// runs_api.cpp
Endpoint get_runs, get_row;
Json runs_for_console(const std::vector<state::RunReport>& runs);
// why_api.cpp
Endpoint get_why;
// steering_api.cpp
Endpoint get_discardable, post_retry, post_discard, post_pause, post_resume;
// agent/rules/rules_api.cpp
Endpoint get_rules, get_sample_row, post_save_rule, post_delete_rule, post_try_rule;

// The NAME of /jobs/NAME/fire; nothing for any other path.
std::optional<std::string> webhook_job(std::string_view path);
// One of the files of the page; nothing for any other path.
std::optional<Response> console_file(std::string_view path);

}  // namespace rowcall::http
