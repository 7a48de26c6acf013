#pragma once

#include <set>
#include <string>
#include <string_view>

#include "core/event/json.hpp"

namespace rowcall::lua {

// What a script's text shows, also of the branches that a trial does not take.
struct Outline {
  bool defines_fire = false;
  bool uses_its_functions = false;  // Outside them, it returns something or names one.
  std::set<std::string> functions;  // Those with a plain name.
  std::set<std::string> assigned;   // The variables that stand before an `=`.
  std::set<std::string> columns;    // What it takes from fire()'s first two parameters, as in `row.total`.
  std::set<std::string> guarded;  // Those of them that it sets, or allows to be nil, as in `row.total or 0`.
  // Those whose `op` and `table` are spelt out. They have the cells whose names are too, each as null.
  Json::Array operations;
};

Outline outline_of(std::string_view source);

}  // namespace rowcall::lua
