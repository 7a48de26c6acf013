#pragma once

#include <set>
#include <string>
#include <utility>

#include "sinks/sink.hpp"

namespace rowcall {

// The entities whose later events in one try have to wait, since an earlier one will be tried again.
class FailedEntities {
 public:
  bool contains(const Event& event) const { return failed_.contains({event.origin->table, event.entity}); }
  void note(const Event& event, const Outcome& outcome) {
    if (outcome.kind == Outcome::Kind::failed && !event.entity.empty())
      failed_.emplace(event.origin->table, event.entity);
  }

 private:
  std::set<std::pair<std::string, std::string>> failed_;
};

}  // namespace rowcall
