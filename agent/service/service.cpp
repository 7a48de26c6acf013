#include "agent/service/service.hpp"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>
#include <utility>

#include "core/pg/login.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "sinks/shell/secret_command.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

constexpr Duration house_keeping_interval = 200ms;
constexpr Duration retention_check = 10s;
constexpr Duration repair_reminder = 15min;
constexpr const char* repair_hint =
    "find out what did that; to start anew, stop the agent first. A reload ends this reminder";
// A poll or the rules editor can be stuck in making a connection, and abandoning it loses nothing.
constexpr Duration patience_with_polls = 1s;

}  // namespace

Service::Service(std::shared_ptr<const Config> config, Agent::Options options, state::AgentLock* lock,
                 OutageAlerts& outage_alerts, std::unique_ptr<http::Listener> early_listener)
    : config_(std::move(config)),
      options_(std::move(options)),
      outage_alerts_(outage_alerts),
      store_(state::Store::open(*config_)),
      agent_(*store_, alarm_, options_) {
  store_->upkeep().verify();
  *config_->recall = store_->recall();
  change_watch_.watch(config_->inputs);
  early_listener.reset();
  if (const std::optional<ListenAddress>& listen = config_->listen; listen && policies_.serves) {
    server_ = std::make_unique<http::Server>(*listen, config_, *store_, options_.only_jobs, [this] {
      server_has_written_ = true;
      alarm_.ring();
    });
  }
  guard_ = store_->ownership().guard(lock, config_->state);
}

bool Service::run() {
  agent_.apply(config_);
  // The first probe must already find the jobs in their grace period.
  if (server_) keep_house();
  if (const std::optional<ListenAddress>& listen = config_->listen; listen && server_) {
    server_->start();
    log::write(log::Level::info, {}, fmt::format("listening on port {} of {}", listen->port, listen->host));
  }
  const std::string jobs = job_count();
  announce(fmt::format("rowcall {} is ready, with {}", version(), jobs));
  tell_systemd("READY=1", "Running " + jobs);
  bool well = false;
  try {
    well = serve();
  } catch (const std::exception& failure) {
    log::write(log::Level::error, {}, failure.what(), hint_of(failure));
  }
  return shut_down(well);
}

void Service::announce(const std::string& news) const {
  if (policies_.serves) log::write(log::Level::info, {}, news);
}

void Service::tell_systemd(std::string fields, const std::string& status) const {
  if (!status.empty()) fields += (fields.empty() ? "STATUS=" : "\nSTATUS=") + log::printable(redact(status));
  if (policies_.serves) sd_notify(0, fields.c_str());
}

std::string Service::job_count() const {
  return count_of(static_cast<std::int64_t>(agent_.job_count()), "job");
}

bool Service::serve() {
  bool has_looked = false;
  while (true) {
    if (server_has_written_.exchange(false) || since(house_kept_) >= house_keeping_interval) keep_house();
    if (!guard_) return false;
    agent_.tend();
    if (policies_.ends_when_idle && agent_.is_finished()) {
      // `run --once` judges its jobs when they are done, and then stays to deliver the alerts.
      if (std::exchange(has_looked, true) || !queue_alerts()) return agent_.went_well();
      continue;
    }
    const Signals::Request request = signals_.wait(house_keeping_interval - since(house_kept_), alarm_);
    if (request == Signals::Request::stop) return !policies_.ends_when_idle;
    if (!policies_.serves) continue;
    if (request == Signals::Request::reload ||
        (config_->reloads_on_change ? change_watch_.is_reload_due(!is_waiting_for_state_)
                                    : change_watch_.is_repeat_due(!is_waiting_for_state_)))
      reload();
  }
}

void Service::keep_house() {
  house_kept_ = Stopwatch::now();
  tell_systemd("WATCHDOG=1");
  if (progress_line_.is_wanted()) progress_line_.show(agent_.progress());
  guard_state(state::Guard::Urgency::routine);
  if (!guard_) return;
  try {
    agent_.share_jobs();
    agent_.notice_commands();
    agent_.notice_clock();
    agent_.save_health();
    store_->ownership().keep_refused_reload(refused_reload_);
    if (server_) server_->keep_watch();
    if (std::chrono::abs(now() - expired_dropped_) >= retention_check) drop_expired();
    if (since(space_checked_) >= 2s && !agent_.is_delivering()) {
      space_checked_ = Stopwatch::now();
      store_->upkeep().give_space_back();
    }
    if (!policies_.ends_when_idle && alert_watch_.is_due()) queue_alerts();
    upkeep_error_.ended({}, config_->state_schema ? "the state works again" : "the state file works again");
    if (std::exchange(is_waiting_for_state_, false)) tell_systemd({}, "Running " + job_count());
    outage_alerts_.note_success();
  } catch (const state::Unavailable& failure) {
    outage_alerts_.note_failure(failure);
    const std::string message = std::string("waiting: ") + failure.what();
    upkeep_error_.failed({}, message, failure.hint());
    is_waiting_for_state_ = true;
    tell_systemd({}, message);
  } catch (const state::Failure& failure) {
    outage_alerts_.note_failure(failure);
    upkeep_error_.failed({}, failure.what(), failure.hint());
  } catch (const std::exception& failure) {
    upkeep_error_.failed({}, failure.what(), hint_of(failure));
  }
}

// False if none was due.
bool Service::queue_alerts() {
  if (!agent_.has_alerts()) return false;
  agent_.save_health(policies_.ends_when_idle);
  try {
    if (!alert_watch_.look(*config_)) return false;
  } catch (const std::exception&) {
    // A write that has failed may have happened all the same.
    agent_.wake_alerts();
    throw;
  }
  agent_.wake_alerts();
  return true;
}

// False if the next start would not find this agent's state.
bool Service::guard_state(state::Guard::Urgency urgency) {
  if (!guard_) return false;
  try {
    if (std::optional<std::string> repair = guard_->check(urgency)) {
      repair_ = std::move(*repair);
      repair_reported_ = now();
      log::write(log::Level::error, {}, repair_, repair_hint);
      tell_systemd({}, repair_);
    } else if (!repair_.empty() && std::chrono::abs(now() - repair_reported_) >= repair_reminder) {
      repair_reported_ = now();
      log::write(log::Level::warn, {}, "earlier, " + repair_, repair_hint);
    }
    guard_error_.ended({}, "the state file is in its place again");
    return true;
  } catch (const state::Displaced& failure) {
    guard_.reset();
    log::write(log::Level::error, {}, failure.what(), failure.hint());
    tell_systemd({}, failure.what());
  } catch (const std::exception& failure) {
    if (urgency == state::Guard::Urgency::last_chance) {
      log::write(log::Level::error, {}, failure.what(),
                 "restore a backup, or choose each job's cursor with `rowcall reset`, before the next start");
    } else {
      guard_error_.failed({}, failure.what(), hint_of(failure));
    }
    tell_systemd({}, failure.what());
  }
  return false;
}

void Service::drop_expired() {
  expired_dropped_ = now();
  for (const auto& what : store_->upkeep().drop_older_than(now() - config_->retention)) {
    log::write(log::Level::info, {}, fmt::format("dropped the state of the removed {}", what));
  }
}

void Service::reload() {
  tell_systemd("RELOADING=1");
  try {
    Problems problems;
    auto config = std::make_shared<const Config>(load_config(config_->file, problems));
    change_watch_.watch(config->inputs);
    for (const Problem& problem : problems.all()) {
      if (problem.severity != Problem::Severity::error) continue;
      log::write(log::Level::error, {}, Problem{.place = problem.place, .message = problem.message}.text(),
                 problem.hint);
    }
    if (problems.has_errors())
      throw Error("the new one has errors", "`rowcall check` lists them; then reload again");
    if (config->state != config_->state || config->state_schema != config_->state_schema ||
        config->listen != config_->listen) {
      throw Error("`state` and `listen` cannot change in a running service", "restart it instead");
    }
    // This comes first, since the rest needs the state, which may be refusing the old password.
    if (state_login_) state_login_->adopt(*config->state_schema->database.connection.login);
    *config->recall = store_->recall();
    agent_.apply(config);
    config_ = config;
    repair_.clear();
    if (server_) server_->reconfigure(config_);
    log::configure(config_->log_level, config_->log_format);
    outage_alerts_.reconfigure(config_);
    refused_reload_.reset();
  } catch (const state::Unavailable& failure) {
    change_watch_.repeat_when_state_works();
    refused_reload_ = {now(), failure.what(), "the reload is repeated once the state is back"};
  } catch (const std::exception& failure) {
    refused_reload_ = {now(), failure.what(), hint_of(failure)};
  }
  // Whoever has read the log line finds the same in `status`.
  keep_house();
  const std::string status = refused_reload_ ? "keeping the old configuration: " + refused_reload_->cause
                                             : "configuration reloaded, with " + job_count();
  log::write(refused_reload_ ? log::Level::error : log::Level::info, {}, status,
             refused_reload_ ? refused_reload_->hint : "");
  tell_systemd("READY=1", status);
}

// One slow try then delays only its own job's next owner.
void Service::release_jobs() {
  try {
    agent_.release_jobs();
  } catch (const state::Failure& failure) {
    upkeep_error_.failed({}, failure.what(), failure.hint());
  }
}

bool Service::shut_down(bool well) {
  tell_systemd("STOPPING=1");
  announce("stopping, once the tries in flight have ended");
  if (server_) server_->stop();
  agent_.stop();
  progress_line_.show({});
  bool abandon = false;
  for (auto delivered = Stopwatch::now(); !abandon;
       abandon = abandon || since(delivered) > patience_with_polls) {
    agent_.tend();
    release_jobs();
    guard_state(state::Guard::Urgency::routine);
    if (agent_.has_stopped() && (!server_ || server_->has_stopped())) break;
    if (agent_.is_delivering()) delivered = Stopwatch::now();
    if (signals_.wait(20ms, alarm_) == Signals::Request::stop) {
      log::write(log::Level::warn, {}, "stopping at once; the runs that are in flight will be repeated");
      abandon = true;
    }
  }
  try {
    if (guard_) {
      release_jobs();
      agent_.save_health(true);
      store_->upkeep().give_space_back();
      store_->upkeep().flush();
    }
  } catch (const std::exception& failure) {
    log::write(log::Level::error, {}, failure.what(), hint_of(failure));
    well = well && !policies_.ends_when_idle;
  }
  if (state::Sharing* sharing = store_->ownership().sharing()) sharing->leave();
  well = guard_state(state::Guard::Urgency::last_chance) && well;
  announce("stopped");
  // Threads that are still at work cannot be joined.
  if (!abandon) return well;
  shell::end_secret_fetches();
  std::_Exit(well ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace rowcall
