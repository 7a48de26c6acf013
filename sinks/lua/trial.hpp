#pragma once

#include <optional>
#include <string>

#include "sinks/lua/rules.hpp"
#include "sinks/lua/script.hpp"

// Running a rule on a sample, with an empty state, and applying nothing.
namespace rowcall::lua {

struct Sample {
  Json row;
  Json prev;          // Null for an entity's first row.
  std::string event;  // Empty: "insert" without `prev`, else "update".
};

struct Trial {
  Json::Array operations;
  std::optional<std::string> error;
  NilReads nil_reads;  // Up to the error, if there is one.
};

// Why the rule's events or columns would keep it from running on the sample, if they would.
std::optional<std::string> why_passed_over(const Rule& rule, const Sample& sample);

Trial try_rule(const Rule& rule, const Sample& sample, Duration time_limit = std::chrono::seconds(1));

}  // namespace rowcall::lua
