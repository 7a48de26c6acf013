#pragma once

#include "core/error.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// What check() reports of a sink.
inline Problem problem_of(const SinkSettings& settings, const Error& error) {
  return {Problem::Severity::error, settings.place, "sink \"" + settings.name + "\": " + error.what(),
          error.hint()};
}

}  // namespace rowcall
