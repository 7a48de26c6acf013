#include "sinks/shell/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "core/error.hpp"

namespace rowcall::shell {
namespace {

bool is_one_of(std::string_view program, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, program.substr(program.rfind('/') + 1)) != names.end();
}

bool starts_with_digit(std::string_view word) {
  return !word.empty() && std::isdigit(static_cast<unsigned char>(word[0])) != 0;
}

// Its first operand is a program, or the text of one.
bool runs_its_operand(std::string_view program) {
  return is_shell(program) ||
         is_one_of(program,
                   {".",      "builtin", "busybox", "command", "doas", "env",     "exec",    "ionice",
                    "nice",   "node",    "nohup",   "perl",    "php",  "python",  "python3", "ruby",
                    "setsid", "source",  "stdbuf",  "sudo",    "time", "timeout", "xargs"});
}

bool evaluates_its_arguments(std::string_view program) {
  return is_one_of(program, {"alias", "eval", "let", "ssh", "su", "trap", "watch"});
}

[[noreturn]] void refuse_as_code(std::string_view reader) {
  throw Error(fmt::format("{} would read a template's value as code", reader),
              "let it take the value from stdin or from a variable");
}

}  // namespace

bool is_assignment(std::string_view word) {
  const auto after_name =
      std::ranges::find_if(word, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  return after_name != word.begin() && after_name != word.end() && *after_name == '=' &&
         !starts_with_digit(word);
}

bool is_shell(std::string_view program) {
  return is_one_of(program, {"sh", "ash", "dash", "bash", "ksh", "zsh"});
}

bool introduces_script(std::span<const std::string> words) {
  const auto shell = std::ranges::find_if(words, is_shell);
  const auto option = std::find_if(shell, words.end(), [](const std::string& word) {
    return word.starts_with('-') && !word.starts_with("--") && word.find('c') != std::string::npos;
  });
  return option != words.end() &&
         std::all_of(option, words.end(), [](const std::string& word) { return word.starts_with('-'); });
}

void allow_template_in_word(std::span<const std::string> words_before, std::string_view word) {
  if (introduces_script(words_before)) refuse_as_code("an inner shell");
  bool takes_assignments = true;
  for (const std::string& before : words_before) {
    if (evaluates_its_arguments(before)) refuse_as_code(before);
    if (runs_its_operand(before)) {
      takes_assignments = is_one_of(before, {"env", "sudo"});
    } else if (!before.starts_with('-') && !starts_with_digit(before) && !is_assignment(before)) {
      return;  // That is the program, so this word is one of its arguments.
    }
  }
  if (!takes_assignments || !is_assignment(word)) {
    throw Error("a template cannot pick the program",
                "name a fixed program, and give it the value as an argument");
  }
  allow_template_in_variable(word.substr(0, word.find('=')));
}

void allow_template_in_variable(std::string_view name) {
  if (name.starts_with("LD_") || is_one_of(name, {"PATH", "ENV", "BASH_ENV", "PS4"})) {
    throw Error(fmt::format("a template cannot set {}, which picks the code that runs", name));
  }
}

}  // namespace rowcall::shell
