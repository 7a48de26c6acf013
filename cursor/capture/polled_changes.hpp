#pragma once

#include <unordered_map>

#include "core/event/change.hpp"

namespace rowcall::capture {

// What the last poll of a job has found before the job goes by a trigger's log. The log may have the same
// changes. It is pure.
class PolledChanges {
 public:
  explicit PolledChanges(std::vector<std::string> key = {}) : key_(std::move(key)) {}

  void add(const std::vector<Change>& polled);
  // Only a row's first logged change can be left out, since the row must end as its last one has it.
  void drop_from(std::vector<Change>& logged);

 private:
  std::vector<std::string> key_;
  std::unordered_map<std::string, std::size_t> hashes_;  // Of each row's last change.
};

}  // namespace rowcall::capture
