#pragma once

#include <map>
#include <optional>
#include <vector>

#include "agent/state/reports/report.hpp"

namespace rowcall::state {

// Keeps a bounded number of the runs that it is offered, and tells which are not worth reading.
class RunSelection {
 public:
  // Keeps those that are offered first.
  static RunSelection first(std::size_t limit) { return {limit, false, std::nullopt}; }
  // Keeps the newest of those that are listed after a position, in whatever order they are offered.
  static RunSelection newest(std::size_t limit, std::optional<RunPosition> after) {
    return {limit, true, after};
  }

  bool keeps_newest() const { return keeps_newest_; }
  // No run of a later time is admitted.
  Time latest() const { return after_ ? after_->time : Time::max(); }
  // Whether any run of this time or an earlier one could still be admitted.
  bool is_open_to(Time time) const;
  bool admits(const RunPosition& position) const;
  void add(const RunPosition& position, RunReport run);
  RunPage page() &&;

 private:
  RunSelection(std::size_t limit, bool keeps_newest, std::optional<RunPosition> after)
      : limit_(limit), keeps_newest_(keeps_newest), after_(after) {}

  std::size_t limit_;
  bool keeps_newest_;
  std::optional<RunPosition> after_;
  std::vector<RunReport> first_;
  std::map<RunPosition, RunReport> newest_;  // One more than the limit shows that there is another page.
};

}  // namespace rowcall::state
