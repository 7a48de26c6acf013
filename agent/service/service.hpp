#pragma once

#include <atomic>
#include <memory>

#include "agent/config/config.hpp"
#include "agent/http/server.hpp"
#include "agent/service/agent.hpp"
#include "agent/service/alert_watch.hpp"
#include "agent/service/change_watch.hpp"
#include "agent/service/outage_alerts.hpp"
#include "agent/service/progress_line.hpp"
#include "agent/service/signals.hpp"

namespace rowcall {

// The main loop of `rowcall run`: signals, reloads, systemd, and the upkeep of the state.
class Service {
 public:
  // `lock` is the state file's; a shared state has none. It and the alerts outlive the service.
  // `early_listener`, if there is one, keeps the port until the state is open.
  Service(std::shared_ptr<const Config> config, Agent::Options options, state::AgentLock* lock,
          OutageAlerts& outage_alerts, std::unique_ptr<http::Listener> early_listener);

  // Returns after a stop signal or, if it ends when idle, when all is done. False if it then left something
  // undone, or if the state file was replaced.
  bool run();

 private:
  bool serve();
  void reload();
  void keep_house();
  bool queue_alerts();
  bool guard_state(state::Guard::Urgency urgency);
  void drop_expired();
  bool shut_down(bool well);
  void release_jobs();
  void announce(const std::string& news) const;
  void tell_systemd(std::string fields, const std::string& status = {}) const;
  std::string job_count() const;

  Signals signals_;
  Alarm alarm_;
  std::shared_ptr<const Config> config_;
  const Agent::Options options_;
  const Policies& policies_ = options_.policies;
  OutageAlerts& outage_alerts_;
  // The store keeps the first configuration's, whatever is reloaded. Null for a state in a file.
  const std::shared_ptr<pg::Login> state_login_ =
      config_->state_schema ? config_->state_schema->database.connection.login : nullptr;
  std::unique_ptr<state::Store> store_;
  Agent agent_;
  AlertWatch alert_watch_{*store_, agent_, policies_};
  ChangeWatch change_watch_;
  ProgressLine progress_line_;
  std::atomic<bool> server_has_written_ = false;
  std::unique_ptr<http::Server> server_;  // Null without `listen`, or if it does not serve.
  std::unique_ptr<state::Guard> guard_;   // Null once the agent has been displaced.

  Stopwatch::time_point house_kept_;
  Time expired_dropped_;
  Stopwatch::time_point space_checked_;
  std::optional<state::RefusedReload> refused_reload_;  // Until one is taken.
  log::LastingError upkeep_error_;
  bool is_waiting_for_state_ = false;
  log::LastingError guard_error_;
  std::string repair_;  // The guard's last one, of which the log is reminded until a reload.
  Time repair_reported_;
};

}  // namespace rowcall
