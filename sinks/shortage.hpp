#pragma once

#include <exception>
#include <optional>
#include <string>

#include "sinks/sink.hpp"

// When the agent runs out of descriptors or threads, neither the receiver nor the event is to blame.
namespace rowcall {

// What is short and how to get more, if that is what this errno means from a call that opens a descriptor or
// starts a process.
std::optional<std::string> shortage_named_by(int error);

// The same, found by taking what a connection needs. Client libraries report a shortage as a failure to
// resolve a name or to connect, so their words cannot be relied on.
std::optional<std::string> find_shortage();

// A try that ended in an exception has failed, unless there is a shortage.
Outcome outcome_of_exception(const std::exception& failure);

}  // namespace rowcall
