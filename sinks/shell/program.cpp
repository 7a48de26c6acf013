#include "sinks/shell/program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <vector>

#include "core/error.hpp"

namespace rowcall::shell {
namespace {

using Words = std::span<const std::string>;
constexpr auto npos = std::string_view::npos;

// A program whose operand is another program, or the text of one.
struct Launcher {
  std::string_view name;
  std::string_view with_value = {};  // The short options that take a value.
  int operands = 0;                  // How many operands come before the program.
  std::string_view with_code = {};   // Those options whose value is code.
};

constexpr Launcher wrappers[] = {{"builtin"},
                                 {"busybox"},
                                 {"chroot", "", 1},
                                 {"chrt", "DPT", 1},
                                 {"command"},
                                 {"doas", "aCu"},
                                 {"env", "aCu"},
                                 {"exec", "a"},
                                 {"flock", "Ew", 1},
                                 {"ionice", "cn"},
                                 {"nice", "n"},
                                 {"nohup"},
                                 {"runuser", "Ggsw", 1},
                                 {"setpriv"},
                                 {"setsid"},
                                 {"ssh", "BbcDEeFIiJLlmOoPpQRSWw", 1},
                                 {"stdbuf", "eio"},
                                 {"su", "Ggsw", 1},
                                 {"sudo", "CDghpRrTtUu"},
                                 {"taskset", "", 1},
                                 {"time", "fo"},
                                 {"timeout", "ks", 1},
                                 {"xargs", "adEILnPs"}};

constexpr Launcher interpreters[] = {{"."},
                                     {"lua", "el", 0, "e"},
                                     {"node", "Cepr", 0, "ep"},
                                     {"nodejs", "Cepr", 0, "ep"},
                                     {"perl", "EeIMm", 0, "Ee"},
                                     {"php", "cdr", 0, "r"},
                                     {"python", "WX"},
                                     {"ruby", "CEeIr", 0, "e"},
                                     {"source"}};

// "python" for "/usr/bin/python3.11".
std::string_view name_of(std::string_view program) {
  const auto file = program.substr(program.rfind('/') + 1);
  const auto last = file.find_last_not_of("0123456789.-");
  return last == npos ? file : file.substr(0, last + 1);
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, word) != names.end();
}

const Launcher* find_in(std::span<const Launcher> launchers, std::string_view name) {
  const auto found = std::ranges::find(launchers, name, &Launcher::name);
  return found != launchers.end() ? &*found : nullptr;
}

bool is_shell(std::string_view name) {
  return is_one_of(name, {"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh"});
}

bool evaluates_its_arguments(std::string_view name) {
  return is_one_of(name, {"alias", "eval", "let", "ssh", "su", "trap", "watch"});
}

bool is_known(std::string_view name) {
  return is_shell(name) || evaluates_its_arguments(name) || find_in(wrappers, name) != nullptr ||
         find_in(interpreters, name) != nullptr;
}

bool has_letter(std::string_view option, std::string_view letters) {
  return !option.starts_with("--") && option.find_first_of(letters) != npos;
}

bool names_stdin(std::string_view word) {
  return is_one_of(word, {"-", "/dev/stdin"});
}

// Drops the option at the front, and its value. Any long option may have one, so the word after it is not
// trusted to be the program.
void drop_option(Words& words, const Launcher& launcher) {
  const std::string& option = words[0];
  words = words.subspan(1);
  if (words.empty()) return;
  const bool has_value = option.starts_with("--")
                             ? option != "--" && option.find('=') == npos && !words[0].starts_with('-') &&
                                   !is_known(name_of(words[0]))
                             : option.find_first_of(launcher.with_value) == option.size() - 1;
  if (has_value) words = words.subspan(1);
}

// What the words of a command, as far as they go, show about it.
struct CommandTraits {
  bool has_program = false;  // Further words are only arguments.
  bool takes_assignments = true;
  bool declares = false;    // Further words name variables.
  bool runs_input = false;  // Without further words, it takes stdin for code.
  bool wants_script = false;
  std::string_view evaluator;  // Who would take further words for code.
};

void read_shell(Words arguments, CommandTraits& traits) {
  bool has_c = false;
  bool has_s = false;
  std::size_t at = 0;
  for (; at < arguments.size() && is_shell_option(arguments[at]); ++at) {
    const std::string& option = arguments[at];
    has_c = has_c || has_letter(option, "c");
    has_s = has_s || has_letter(option, "s");
    if (is_one_of(option, {"--rcfile", "--init-file"})) ++at;
    if (has_letter(option, "oO")) at += std::ranges::count(option, 'o') + std::ranges::count(option, 'O');
  }
  traits.has_program = at < arguments.size();
  traits.wants_script = has_c && at == arguments.size();
  traits.runs_input = !has_c && (has_s || !traits.has_program || names_stdin(arguments[at]));
}

bool brings_code(std::string_view option, const Launcher& launcher) {
  if (option.starts_with("--")) return is_one_of(option, {"--eval", "--print"});
  const auto letter = option.find_first_of(launcher.with_value);
  return letter != npos && launcher.with_code.find(option[letter]) != npos;
}

void read_interpreter(Words arguments, const Launcher& launcher, CommandTraits& traits) {
  // After code that came with an option, a value could still be such an option.
  bool has_code = false;
  while (!arguments.empty() && arguments[0].starts_with('-') && arguments[0] != "-") {
    const std::string& option = arguments[0];
    if (has_code && option == "--") break;
    if (launcher.name == "python" && option.starts_with("-m") && option != "-m") break;
    has_code = has_code || brings_code(option, launcher);
    drop_option(arguments, launcher);
  }
  traits.has_program = !arguments.empty();
  traits.runs_input = !has_code && (arguments.empty() || names_stdin(arguments[0]));
}

// Gives the words from the wrapped program on.
Words read_wrapper(Words arguments, const Launcher& launcher, CommandTraits& traits) {
  for (int operands = launcher.operands; !arguments.empty();) {
    const std::string& word = arguments[0];
    if (word.starts_with('-')) {
      const bool splits = launcher.name == "env" && (word.starts_with("-S") || word.starts_with("--split"));
      const bool commands = is_one_of(launcher.name, {"flock", "runuser"}) &&
                            (has_letter(word, "c") || word.find("command") != npos);
      if (splits || commands) traits.evaluator = launcher.name;
      if (launcher.name == "runuser" && word.starts_with("--user")) operands = 0;
      drop_option(arguments, launcher);
    } else if (is_assignment(word) || operands-- > 0) {
      arguments = arguments.subspan(1);
    } else {
      break;
    }
  }
  return arguments;
}

CommandTraits read(Words words) {
  CommandTraits traits;
  while (!words.empty() && is_assignment(words[0])) words = words.subspan(1);
  while (!words.empty()) {
    const auto name = name_of(words[0]);
    words = words.subspan(1);
    if (evaluates_its_arguments(name)) traits.evaluator = name;
    traits.declares = is_one_of(name, {"declare", "export", "local", "readonly", "typeset"});
    traits.takes_assignments = is_one_of(name, {"env", "sudo"});
    // Given no program, these start a shell.
    traits.runs_input = is_one_of(name, {"chroot", "doas", "runuser", "ssh", "su", "sudo"});
    if (const Launcher* wrapper = find_in(wrappers, name)) {
      words = read_wrapper(words, *wrapper, traits);
      continue;
    }
    if (is_shell(name)) {
      read_shell(words, traits);
    } else if (const Launcher* interpreter = find_in(interpreters, name)) {
      read_interpreter(words, *interpreter, traits);
    } else {
      traits.has_program = true;
    }
    break;
  }
  return traits;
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
         std::isdigit(static_cast<unsigned char>(word[0])) == 0;
}

bool is_shell_option(std::string_view word) {
  return word.starts_with('-') || word.starts_with('+');
}

bool introduces_script(Words words) {
  return !words.empty() && is_shell(name_of(words[0])) && read(words).wants_script;
}

bool runs_its_input(Words words) {
  if (read(words).evaluator.empty()) return read(words).runs_input;
  // As in ssh host 'bash -s', one word may hold a whole command.
  std::vector<std::string> parts;
  for (std::string_view word : words) {
    while (!word.empty()) {
      const auto part = word.substr(0, word.find(' '));
      if (!part.empty()) parts.emplace_back(part);
      word.remove_prefix(std::min(part.size() + 1, word.size()));
    }
  }
  return read(parts).runs_input;
}

void allow_template_in_word(Words words_before, std::string_view word) {
  // Any program may be handing these words on, as `docker exec` does.
  for (Words rest = words_before; !rest.empty(); rest = rest.subspan(1)) {
    if (introduces_script(rest)) refuse_as_code("an inner shell");
  }
  const CommandTraits traits = read(words_before);
  if (!traits.evaluator.empty()) refuse_as_code(traits.evaluator);
  if (traits.declares) {
    if (!is_assignment(word)) throw Error("a template cannot pick the variable", "write NAME={{ ... }}");
  } else if (traits.has_program) {
    return;
  } else if (!traits.takes_assignments || !is_assignment(word)) {
    throw Error("a template cannot pick the program",
                "name a fixed program, and give it the value as an argument; after code as in perl -e, "
                "put -- first");
  }
  allow_template_in_variable(word.substr(0, word.find('=')));
}

void allow_template_in_variable(std::string_view name) {
  if (name.starts_with("LD_") ||
      is_one_of(name, {"PATH", "ENV", "BASH_ENV", "PS4", "NODE_OPTIONS", "PERL5LIB", "PERL5OPT", "PYTHONPATH",
                       "RUBYLIB", "RUBYOPT"})) {
    throw Error(fmt::format("a template cannot set {}, which picks the code that runs", name));
  }
}

}  // namespace rowcall::shell
