#pragma once

#include <functional>

#include "agent/loops/attribution.hpp"
#include "agent/pipeline/decide.hpp"

namespace rowcall {

Event event_for(const JobConfig& job, Change&& change, const std::shared_ptr<const Origin>& origin,
                Time time);

// For Append::quiet.
std::vector<state::RefillRow> refill_rows(std::vector<Change> quiet);

// Makes events of the changes that one poll finds in one table. It is pure.
// While an import is possible, the job's held timers are either all of the poll's events so far or, once
// those are more than `import_threshold`, the one import event that stands for them.
class PollArrivals {
 public:
  PollArrivals(const JobConfig& job, const TableSpec& table, bool may_import)
      : job_(job), table_(table), may_import_(may_import) {}

  // Hands them to `take` one by one, the held ones last.
  void of_page(const TableShape& shape, std::vector<Change> changes, const loops::Attribution& attribution,
               Time time, state::Append& to_save, const std::function<void(Arrival&&)>& take);

 private:
  const JobConfig& job_;
  const TableSpec& table_;
  const bool may_import_;
  std::int64_t count_ = 0;
  std::int64_t matched_ = 0;                 // Those of them that pass the job's conditions.
  std::vector<state::RefillRow> held_rows_;  // A sink with `latest` needs them if they become an import.
  Json first_cursor_;
  Json last_cursor_;
};

}  // namespace rowcall
