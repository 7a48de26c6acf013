#pragma once

#include <optional>
#include <utility>

#include "core/error.hpp"
#include "core/time.hpp"

namespace rowcall {

// A read must wait, and is made again after `pause` at the latest. Nothing is lost meanwhile.
class PutOff : public Error {
 public:
  PutOff(Error why, Duration longest, std::optional<Duration> time_locked = std::nullopt)
      : Error(std::move(why)), pause(longest), locked_for(time_locked) {}

  Duration pause;
  std::optional<Duration> locked_for;  // Without this, nothing is wrong: it only waits for its turn.
};

}  // namespace rowcall
