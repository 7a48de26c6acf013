#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall::lua {

// An enabled rule that cannot be loaded.
struct BrokenRule {
  std::string table;
  std::string fault;  // It begins with `rule "NAME"`.

  bool operator==(const BrokenRule&) const = default;
};

// Reads the rules table at each call, on a connection that it keeps. Throws Error. For one thread at a time.
using BrokenRuleFinder = std::function<std::vector<BrokenRule>()>;

// The sink has a `rules_table`, and outlives the result.
BrokenRuleFinder broken_rule_finder(const SinkConfig& config);

}  // namespace rowcall::lua
