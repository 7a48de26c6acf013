#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "agent/state/reports/report.hpp"

namespace rowcall::http {

// What only a running service knows of its jobs: their last minutes. Thread-safe.
class Monitor {
 public:
  static constexpr Duration sample_interval = std::chrono::seconds(5);

  // The jobs are all that the service runs.
  void sample(const std::vector<state::JobReport>& jobs);
  // [[milliseconds since 1970, events so far, seconds of lag], ...], oldest first.
  Json samples_of(const std::string& job);

 private:
  std::mutex mutex_;
  std::map<std::string, std::deque<Json>> samples_;
};

}  // namespace rowcall::http
