#include "agent/http/context.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <semaphore>
#include <utility>

#include "agent/health/diagnosis.hpp"

namespace rowcall::http {

namespace {

std::counting_semaphore<> database_turns(4);

}  // namespace

DatabaseTurn::DatabaseTurn(const std::string& asker) {
  if (!database_turns.try_acquire()) throw Refusal(503, asker + " is busy", "try again in a moment");
}

DatabaseTurn::~DatabaseTurn() {
  database_turns.release();
}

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
