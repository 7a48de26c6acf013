#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace rowcall::shell {

// Shell text in which each hole of a template has become a reference to a variable. No value is ever part of
// the text, so none can be syntax.
struct ShellScript {
  std::string text;
  std::vector<bool> names_file;  // For each hole: whether it stands in the target of a redirection.
};

// "ROWCALL_VALUE_1" for hole 0.
std::string value_variable(std::size_t hole);

// `literals` are the texts around the holes. Throws Error for a hole where no reference would be plain data.
ShellScript script_of(const std::vector<std::string>& literals);

}  // namespace rowcall::shell
