#pragma once

#include <vector>

#include "agent/mirrors/mirror_jobs.hpp"
#include "agent/mirrors/table_comparison.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// Tells a mirror's lasting differences from changes that a running job is about to deliver. It writes no
// state.
//
// A difference lasts if the job has seen the source's row as it is, its sink has passed all that was logged
// by then, and neither row has changed from before the first of these until after the second.
class ChangesUnderWay {
 public:
  // All outlive it.
  ChangesUnderWay(const Config& config, state::Store& store, const MirroredTable& mirrored,
                  TableComparison& comparison);

  // False if nothing can be on its way, since no agent polls the job.
  bool are_possible() const;
  // Takes out those that do not last. Throws Error.
  void drop_from(std::vector<RowDifference>& differences);

 private:
  state::JobReport report() const;
  state::SinkReport sink_report() const;
  void drop_unlogged(std::vector<RowDifference>& differences, state::JobStore& job_store,
                     std::int64_t table_id);
  void await_poll() const;
  void await_sink(state::JobStore& job_store, std::int64_t sink_id) const;
  void drop_changed(std::vector<RowDifference>& differences);

  const Config& config_;
  state::Store& store_;
  const JobConfig& job_;
  const MirroredTable& mirrored_;
  TableComparison& comparison_;
  bool has_awaited_copy_ = false;
};

}  // namespace rowcall
