#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/report.hpp"

namespace rowcall::http {

// What only a running service knows of its jobs: their last minutes, and whether overdue polls have an
// excuse. Thread-safe.
class Monitor {
 public:
  static constexpr Duration sample_interval = std::chrono::seconds(5);

  // The jobs are all that the service runs.
  void sample(const std::vector<state::JobReport>& jobs);
  // A long poll of this job is under way, and has been saving pages.
  void excuse(const std::string& job);

  // Why the job makes the service unhealthy, if it does.
  std::optional<std::string> fault(const JobConfig& config, const state::JobReport& job);
  // [[milliseconds since 1970, events so far, seconds of lag], ...], oldest first.
  Json history(const std::string& job);

 private:
  struct Track {
    Time excused = now();
    std::vector<std::optional<std::string>> cursors;
    std::deque<Json> samples;
  };

  Track& observe(const state::JobReport& job);

  std::mutex mutex_;
  std::map<std::string, Track> tracks_;
};

}  // namespace rowcall::http
