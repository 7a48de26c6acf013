#pragma once

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "agent/runtime/moment.hpp"
#include "agent/state/sqlite/file.hpp"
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

// A place for a state, which several stores can open. To run the suites on another back end, change this.
class StateFolder {
 public:
  StateFolder() { std::filesystem::create_directory(folder_); }
  StateFolder(const StateFolder&) = delete;
  ~StateFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path file() const { return folder_ / "state.db"; }
  std::unique_ptr<state::Store> open() const { return state::Store::open(file()); }
  void run_sql(const std::string& sql) const { state::File::open(file())->run_script(sql); }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("rowcall-test-" + std::to_string(::getpid()));
};

}  // namespace rowcall::testing
