#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/runtime/moment.hpp"
#include "agent/state/store.hpp"

namespace rowcall::testing {

using namespace std::chrono_literals;

// The start of every fake clock.
inline const Moment dawn{Stopwatch::time_point(1000h),
                         Time(std::chrono::sys_days(std::chrono::year(2030) / 1 / 1))};

// A job with the table `t`, and with sinks that have only a name.
inline std::shared_ptr<JobConfig> job_named(const std::string& name,
                                            const std::vector<std::string>& sinks = {"out"}) {
  auto job = std::make_shared<JobConfig>(JobConfig{name});
  job->tables.push_back({pg::QualifiedName::parse("t")});
  for (const auto& sink : sinks) job->sinks.push_back(std::make_shared<SinkConfig>(SinkConfig{{sink}}));
  return job;
}

inline Event event_of(const std::string& entity, const std::string& row, EventKind kind = EventKind::insert) {
  static const auto origin = std::make_shared<const Origin>(Origin{"t", {"id"}, "id"});
  return {.kind = kind, .time = dawn.wall, .due = dawn.wall, .origin = origin, .entity = entity, .row = row};
}

// Whether the suites are to run on PostgreSQL, which the PG* variables then lead to.
bool state_is_in_postgres();

// A place for a state, which several stores can open: a folder, or a schema.
class StatePlace {
 public:
  StatePlace();
  StatePlace(const StatePlace&) = delete;
  ~StatePlace();

  std::unique_ptr<state::Store> open() const { return state::Store::open(config_); }
  // The statement is in the store's dialect.
  void run_sql(const std::string& sql) const;
  // Lets another store take the job, while its owner still believes that it has it.
  void free_job(const std::string& name) const;

 private:
  Config config_;
};

}  // namespace rowcall::testing
