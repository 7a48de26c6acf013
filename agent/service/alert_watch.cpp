#include "agent/service/alert_watch.hpp"

#include <algorithm>
#include <ctime>
#include <string>
#include <utility>
#include <vector>

#include "agent/health/diagnosis.hpp"
#include "agent/health/episodes.hpp"
#include "core/rest.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

// After a start, the store holds what an earlier agent found until the first polls and tries have ended.
constexpr Duration pause_before_first_look = 3s;
// A look reads every job, so the rest after it grows with its cost. Looks then take 0.5 % of a core.
constexpr Rest rest{.times_the_cost = 200, .shortest = 1s, .longest = 30s};

std::chrono::nanoseconds thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

AlertWatch::AlertWatch(state::Store& store, const Agent& agent, const Policies& policies)
    : store_(store),
      agent_(agent),
      policies_(policies),
      next_look_(Stopwatch::now() + pause_before_first_look) {}

bool AlertWatch::look(const Config& config) {
  // This stands if the look fails.
  next_look_ = Stopwatch::now() + rest.shortest;
  const auto before = thread_cpu_time();
  const bool has_queued = queue_alerts(config);
  next_look_ = Stopwatch::now() + rest.after(thread_cpu_time() - before);
  return has_queued;
}

bool AlertWatch::queue_alerts(const Config& config) {
  const Time time = now();
  const std::vector<state::JobReport> reports = health::diagnosed(store_.reports().jobs(config), time);
  std::vector<health::Episodes::Job> jobs;
  for (const state::JobReport& report : reports) {
    // The state has no place for the episode of a job that it does not know.
    if (report.id == 0 || (report.state == state::JobState::removed && report.is_healthy())) continue;
    jobs.push_back({&report, health::is_unproven(report, time)});
  }

  bool has_queued = false;
  for (const state::JobReport& alerts : store_.reports().alerts(config)) {
    if (!agent_.has_job(alerts.id)) continue;
    const auto queue = store_.open_job(alerts.id, state::Store::Role::owner);
    health::Episodes episodes(alerts.sinks.front().name, queue->episodes());
    const std::string before = episodes.encode();
    state::Append to_save;
    for (const Json& alert : episodes.advance({.jobs = jobs,

                             .time = time,
                             .calm = calm_under(policies_),
                             .pending_alerts = alerts.pending})) {
      to_save.entries.push_back({health::alert_event(alert, time)});
    }
    to_save.episodes = episodes.encode();
    if (to_save.episodes == before) continue;
    has_queued |= !to_save.entries.empty();
    queue->append(std::move(to_save));
  }
  return has_queued;
}

}  // namespace rowcall
