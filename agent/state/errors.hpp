#pragma once

#include "core/error.hpp"

namespace rowcall::state {

// The state cannot be read or written.
class Failure : public Error {
 public:
  using Error::Error;
};

// The server that has the state is away, or takes no writes.
class Unavailable : public Failure {
 public:
  using Failure::Failure;
};

// A command or another agent has taken over what this work was about. Nothing is wrong.
class Superseded : public Error {
 public:
  Superseded() : Error("another rowcall process has changed this job meanwhile", "try again") {}
};

}  // namespace rowcall::state
