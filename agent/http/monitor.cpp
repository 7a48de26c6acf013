#include "agent/http/monitor.hpp"

#include <algorithm>

#include "agent/http/metrics.hpp"

namespace rowcall::http {
namespace {

using namespace std::chrono_literals;
using state::JobState;

constexpr std::size_t samples_kept = 10min / Monitor::sample_interval;

// How overdue a poll may be.
Duration grace_for(const JobConfig& config, const state::JobReport& job) {
  const Duration grace = config.schedule ? 5min : std::clamp<Duration>(3 * config.interval, 10s, 5min);
  if (job.state != JobState::ok && job.state != JobState::never_polled) return grace;
  // Nothing has gone wrong yet, so it may only be slow.
  return grace + 2 * job.health.poll_time + (config.database ? config.database->timeout : 0s);
}

}  // namespace

Monitor::Track& Monitor::observe(const state::JobReport& job) {
  Track& track = tracks_[job.name];
  std::vector<std::optional<std::string>> cursors;
  cursors.reserve(job.tables.size());
  for (const auto& table : job.tables) cursors.push_back(table.cursor);
  // A backfill that outruns its sinks keeps waiting for room, and finishes no poll until its end.
  const bool advancing = job.state == JobState::waiting && cursors != track.cursors;
  if (advancing || job.state == JobState::paused) track.excused = now();
  track.cursors = std::move(cursors);
  return track;
}

void Monitor::sample(const std::vector<state::JobReport>& jobs) {
  const std::lock_guard lock(mutex_);
  std::erase_if(tracks_, [&](const auto& track) {
    return std::ranges::find(jobs, track.first, &state::JobReport::name) == jobs.end();
  });
  for (const auto& job : jobs) {
    std::deque<Json>& samples = observe(job).samples;
    samples.emplace_back(Json::Array{std::int64_t{now().time_since_epoch().count()}, job.events,
                                     std::chrono::duration<double>(job.lag).count()});
    if (samples.size() > samples_kept) samples.pop_front();
  }
}

void Monitor::excuse(const std::string& job) {
  const std::lock_guard lock(mutex_);
  tracks_[job].excused = now();
}

std::optional<std::string> Monitor::fault(const JobConfig& config, const state::JobReport& job) {
  if (job.state == JobState::stopped) return "stopped";
  if (config.tables.empty() && !config.schedule) return std::nullopt;
  const Time due = next_poll_due(config, job).value_or(Time());
  const std::lock_guard lock(mutex_);
  if (now() <= std::max(due, observe(job).excused) + grace_for(config, job)) return std::nullopt;
  return "stale";
}

Json Monitor::history(const std::string& job) {
  const std::lock_guard lock(mutex_);
  const std::deque<Json>& samples = tracks_[job].samples;
  return Json::Array(samples.begin(), samples.end());
}

}  // namespace rowcall::http
