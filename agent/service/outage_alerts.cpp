#include "agent/service/outage_alerts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "agent/config/state.hpp"
#include "agent/service/alert_watch.hpp"
#include "agent/service/signals.hpp"
#include "core/settings/text_file.hpp"

namespace rowcall {
namespace {

// Files of one name in several folders may be those of different agents.
std::filesystem::path outage_note(const Config& config) {
  const std::size_t hash = std::hash<std::string>()(config.file.lexically_normal().string());
  return default_state(config.file).replace_extension(fmt::format("{:08x}.outage", hash & UINT32_MAX));
}

}  // namespace

// An agent that has only the jobs of alerts.
class OutageAlerts::Courier {
 public:
  explicit Courier(Policies policies) : policies_(policies), agent_(*store_, alarm_, {policies}) {}

  void apply(const Config& config) {
    config_ = std::make_shared<Config>(config);
    config_->jobs.clear();
    config_->jobs_by_name.clear();
    agent_.apply(config_);
  }

  void send(const Json& alert) {
    for (const auto& [id, job] : store_->jobs()) {
      if (agent_.has_job(id))
        store_->open_job(id, state::Store::Role::owner)
            ->append({.entries = {{health::alert_event(alert, now())}}});
    }
    agent_.wake_alerts();
  }

  void tend() { agent_.tend(); }

  // True if a sink has taken all of its alerts.
  bool end() {
    if (policies_.ends_when_idle) wait_until([this] { return agent_.is_finished(); });
    agent_.stop();
    wait_until([this] { return agent_.has_stopped(); });
    return std::ranges::any_of(store_->reports().alerts(*config_),
                               [](const auto& queue) { return queue.pending + queue.failed == 0; });
  }

 private:
  void wait_until(const auto& is_done) {
    for (agent_.tend(); !is_done(); agent_.tend()) {
      // Threads that are still at work cannot be joined.
      if (signals_.wait(Duration(20), alarm_) == Signals::Request::stop) std::_Exit(EXIT_FAILURE);
    }
  }

  Signals signals_;  // It comes before any thread, which would otherwise take a signal and end the process.
  const Policies policies_;
  std::shared_ptr<Config> config_;
  const std::unique_ptr<state::Store> store_ = state::Store::temporary();
  Alarm alarm_;
  Agent agent_;
};

OutageAlerts::OutageAlerts(std::shared_ptr<const Config> config, Policies policies)
    : config_(std::move(config)), policies_(policies) {
  if (config_->alert_jobs.empty()) return;
  try {
    note_ = read_text_file(outage_note(*config_), 1 << 16);
    episodes_ = {{}, note_};
  } catch (const Error&) {
    // There is a note only during an outage, and one that is cut short tells nothing.
    note_.clear();
  }
}

OutageAlerts::~OutageAlerts() {
  try {
    // `run --once` has left its work undone.
    if (policies_.ends_when_idle && failure_) note_last_failure(Error(*failure_));
    // What nobody has heard is left for the next process to tell.
    if (courier_ && !courier_->end()) save_note(earlier_note_);
  } catch (const std::exception& failure) {
    log::write(log::Level::error, {}, failure.what(), hint_of(failure));
  }
}

void OutageAlerts::reconfigure(std::shared_ptr<const Config> config) {
  config_ = std::move(config);
  if (courier_) courier_->apply(*config_);
}

void OutageAlerts::note_failure(const Error& failure) {
  failure_ = failure;
  send(due_alerts(), policies_);
}

void OutageAlerts::note_success() {
  failure_.reset();
  last_success_ = now();
  send(due_alerts(), policies_);
}

void OutageAlerts::note_last_failure(const Error& failure) {
  if (config_->alert_jobs.empty()) return;
  failure_ = failure;
  last_success_ = now() - health::Episodes::longest_blip;
  send(due_alerts(), Policies::of_one_run());
  // systemd starts a service again within seconds, and without a note each start would tell the same.
  if (!policies_.serves || std::getenv("NOTIFY_SOCKET") == nullptr || save_note(note_)) return;
  log::write(log::Level::error, {}, failure.what(), failure.hint());
  Signals().wait(health::Episodes::refill, Alarm());
}

std::vector<Json> OutageAlerts::due_alerts() {
  if (config_->alert_jobs.empty() || (!failure_ && episodes_.is_empty())) return {};
  state::JobReport all_jobs{.name = std::string(health::all_jobs)};
  if (failure_) {
    all_jobs.problems.push_back(
        {.kind = state::JobProblem::Kind::state_unreachable,
         .cause = redact(failure_->what()),
         .cure = failure_->hint().empty() ? "`rowcall check` on that host tests the state" : failure_->hint(),
         .since = last_success_});
  }
  const std::array jobs{health::Episodes::Job{&all_jobs}};
  std::vector<Json> alerts = episodes_.advance({.jobs = jobs, .time = now(), .calm = calm_under(policies_)});
  Json::Array names;
  for (const auto& job : config_->jobs) names.emplace_back(job->name);
  for (Json& alert : alerts) {
    Json::Object members = alert.members();
    members.emplace_back("jobs", names);
    alert = std::move(members);
  }
  return alerts;
}

void OutageAlerts::send(const std::vector<Json>& alerts, Policies policies) {
  for (const Json& alert : alerts) {
    earlier_note_ = note_;
    save_note(episodes_.is_empty() ? "" : episodes_.encode());
    if (!courier_) (courier_ = std::make_unique<Courier>(policies))->apply(*config_);
    courier_->send(alert);
  }
  if (courier_) courier_->tend();
}

// A container may have nowhere to write. Only this process then knows what it has told.
bool OutageAlerts::save_note(const std::string& text) {
  note_ = text;
  std::error_code ignored;
  if (text.empty()) return std::filesystem::remove(outage_note(*config_), ignored);
  return static_cast<bool>(std::ofstream(outage_note(*config_)) << text << std::flush);
}

}  // namespace rowcall
