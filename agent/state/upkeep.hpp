#pragma once

#include <string>
#include <vector>

#include "core/time.hpp"

namespace rowcall::state {

class Engine;

// What keeps the state sound and small.
class Upkeep {
 public:
  explicit Upkeep(Engine& state) : state_(state) {}

  // Looks for damage, as far as that is quick.
  void verify();
  // Deletes finished runs, idempotency keys, and what is frozen, unless it has undelivered events or its home
  // has not given it up. Names the jobs and sinks that went.
  // Newer finished runs go too, if `history` or the disk has no room for them any longer.
  std::vector<std::string> drop_older_than(Time limit);
  // False while the disk is too full for new events.
  bool has_room();
  // Frees the space of deleted data, and leaves no copy of a finished row behind.
  void give_space_back();
  // Makes all that was saved survive a power cut.
  void flush();

 private:
  Engine& state_;
};

}  // namespace rowcall::state
