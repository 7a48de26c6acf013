#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace rowcall::lua {

enum class MatchMode {
  first,          // find, match
  all,            // gsub
  all_unanchored  // gmatch, where "^" is an ordinary character
};

// Lua's pattern matcher backtracks without end and cannot be interrupted. This takes the same steps
// beforehand, calling `tick` now and then, which throws when time is up. Returns the number of matches.
std::size_t dry_run_pattern(std::string_view subject, std::size_t from, std::string_view pattern,
                            MatchMode mode, const std::function<void()>& tick);

}  // namespace rowcall::lua
