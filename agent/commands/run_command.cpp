#include "agent/commands/command.hpp"
#include "agent/http/probes.hpp"
#include "agent/runtime/heartbeat.hpp"
#include "agent/service/await_state.hpp"
#include "agent/service/service.hpp"

namespace rowcall {
namespace {

Exit run_agent(const std::shared_ptr<const Config>& config, const Agent::Options& options, bool creates_state,
               OutageAlerts& outage_alerts) {
  const Heartbeat heartbeat;
  std::unique_ptr<http::Listener> early_listener;
  const auto listen_early = [&] {
    if (!config->listen || !options.policies.serves) return;
    const Signals before_the_listeners_threads;
    early_listener = http::listen_while_starting(*config->listen);
  };
  // With a state file it waits for the lock, which tells a second agent more than a busy port would.
  if (config->state_schema) listen_early();
  const auto check_presence = [&] {
    if (!creates_state) return state::Store::require_if_configured(*config);
    if (!state::Store::exists(*config)) return;
    throw Error(state::describe_state(*config) + " exists already",
                "leave out --create-state; in a lasting command line it would defeat require_state");
  };
  // This comes before the lock, whose file and folder would litter the place of a missing volume.
  if (!config->state_schema || !options.policies.waits_out_outages) {
    check_presence();
  } else if (!await_state(outage_alerts, [&] {
               check_presence();
               state::Store::open(*config)->is_in_use();
             })) {
    return Exit::ok;
  }

  std::optional<state::AgentLock> lock;
  if (!config->state_schema && !(lock = state::AgentLock::take(config->state))) {
    throw ExitError(Exit::state_in_use, "another agent is using " + state::describe_state(*config),
                    "stop it first, or give this configuration a `state` of its own");
  }
  if (lock) listen_early();
  Service service(config, options, lock ? &*lock : nullptr, outage_alerts, std::move(early_listener));
  return service.run() ? Exit::ok : Exit::failed;
}

}  // namespace

Exit run_command(const Arguments& arguments) {
  const auto config = std::make_shared<const Config>(arguments.config());
  const Agent::Options options{arguments.has("once") ? Policies::of_one_run() : Policies(),
                               arguments.values("job")};
  for (const auto& name : options.only_jobs) job_named(*config, name);

  OutageAlerts outage_alerts(config, options.policies);
  try {
    return run_agent(config, options, arguments.has("create-state"), outage_alerts);
  } catch (const state::Failure& failure) {
    outage_alerts.note_last_failure(failure);
    throw;
  }
}

}  // namespace rowcall
