#pragma once

#include <string>
#include <utility>

#include "sinks/sink.hpp"

namespace rowcall {

// For an answer that usually means an outage, though one row can draw it too, as a huge value draws "out of
// memory".
inline Outcome suspected_outage(std::string why) {
  Outcome outcome = Outcome::unreachable(std::move(why));
  outcome.was_answered = true;
  return outcome;
}

}  // namespace rowcall
