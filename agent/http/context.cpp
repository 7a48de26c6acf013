#include "agent/http/context.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "agent/health/diagnosis.hpp"

namespace rowcall::http {

bool Context::covers(const std::string& job) const {
  return only_jobs.empty() || std::ranges::count(only_jobs, job) > 0;
}

std::vector<state::JobReport> Context::reports() const {
  std::vector<state::JobReport> jobs = reader.reports().jobs(*config);
  std::erase_if(jobs, [&](const state::JobReport& job) { return !covers(job.name); });
  return health::diagnosed(std::move(jobs), now());
}

std::shared_ptr<const JobConfig> Context::job(const std::string& name) const {
  auto found = config->find_job(name);
  if (!found || !covers(name)) throw Refusal(404, fmt::format("this agent runs no job \"{}\"", name));
  return found;
}

}  // namespace rowcall::http
