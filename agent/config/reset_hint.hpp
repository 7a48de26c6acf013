#pragma once

#include <string>
#include <string_view>

namespace rowcall {

// Narrows a hint to `rowcall reset JOB` to one table, since a reset of the whole job moves the others too.
inline std::string hint_for_one_table(std::string hint, const std::string& table) {
  constexpr std::string_view command = "rowcall reset JOB";
  const std::size_t at = hint.find(command);
  if (at == std::string::npos) return hint;
  const bool is_quoted = table.find('"') != std::string::npos;
  return hint.insert(at + command.size(), " --table " + (is_quoted ? '\'' + table + '\'' : table));
}

}  // namespace rowcall
