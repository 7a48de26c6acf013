#include "agent/http/monitor.hpp"

#include <utility>

namespace rowcall::http {
namespace {

constexpr std::size_t samples_kept = std::chrono::minutes(10) / Monitor::sample_interval;

}  // namespace

void Monitor::sample(const std::vector<state::JobReport>& jobs) {
  const std::lock_guard lock(mutex_);
  auto earlier = std::exchange(samples_, {});
  for (const auto& job : jobs) {
    samples_.insert(earlier.extract(job.name));
    std::deque<Json>& samples = samples_[job.name];
    samples.emplace_back(Json::Array{std::int64_t{now().time_since_epoch().count()}, job.events,
                                     std::chrono::duration<double>(job.lag).count()});
    if (samples.size() > samples_kept) samples.pop_front();
  }
}

Json Monitor::samples_of(const std::string& job) {
  const std::lock_guard lock(mutex_);
  const std::deque<Json>& samples = samples_[job];
  return Json::Array(samples.begin(), samples.end());
}

}  // namespace rowcall::http
