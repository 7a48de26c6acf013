#pragma once

#include "agent/config/config.hpp"
#include "agent/state/reports/report.hpp"

namespace rowcall::state {

class Engine;
class Store;

// What `status`, `runs`, `check`, the alerts and the console read.
class Reports {
 public:
  Reports(Store& store, Engine& state) : store_(store), state_(state) {}

  // The configured jobs, then the others that the state has.
  std::vector<JobReport> jobs(const Config& config);
  // The configured jobs of alerts, which jobs() leaves out.
  std::vector<JobReport> alerts(const Config& config);
  // For each sink: finished runs, oldest first; saved runs; the log's; then timers, by when they are due.
  // The filter's limit holds for each sink and each of these kinds.
  std::vector<RunReport> runs(const RunFilter& filter);
  // Up to the filter's limit of runs of all sinks and kinds: the newest, or those after an earlier page.
  RunPage list_runs(const RunFilter& filter, const std::optional<RunPosition>& after);
  HistoryReport history();

  // Whether a service is running with this configuration's file, and listens otherwise than that now says.
  bool would_refuse_listen(const Config& config);
  // Throws Failure if `rename` or `forget` has taken away the name of one of its jobs. So does `take_jobs`,
  // unless it has been given this configuration before.
  void require_present_names(const Config& config);

 private:
  Store& store_;
  Engine& state_;
};

}  // namespace rowcall::state
