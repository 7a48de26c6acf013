#include "sinks/lua/column_names.hpp"

#include <regex>

#include "core/text.hpp"

namespace rowcall::lua {

// Lua has no way to list the names in a chunk, so this goes by the text. Each repeat is bounded, since
// std::regex recurses.
std::vector<std::string> columns_named_in(const std::string& script) {
  static const std::regex definition(
      R"re(fire\s{0,9}(?:=\s{0,9}function\s{0,9})?\(\s{0,9}(\w{1,63})(?:\s{0,9},\s{0,9}(\w{1,63}))?)re");
  static const std::regex member(R"re((?:^|[^\w.])(\w{1,63})(?:\.(\w{1,63})|\[["']([^"']{1,63})["']\]))re");
  std::smatch parameters;
  const bool is_defined = std::regex_search(script, parameters, definition);
  const std::string row = is_defined ? parameters.str(1) : "row";
  const std::string previous = is_defined ? parameters.str(2) : "prev";
  std::vector<std::string> names;
  for (std::string_view rest = script; !rest.empty();) {
    const std::string_view line = take_until(rest, "\n");
    const std::string code(line.substr(0, line.find("--")));
    for (std::sregex_iterator use(code.begin(), code.end(), member); use != std::sregex_iterator(); ++use) {
      if (use->str(1) == row || use->str(1) == previous) names.push_back(use->str(2) + use->str(3));
    }
  }
  return names;
}

}  // namespace rowcall::lua
