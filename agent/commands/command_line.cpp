#include "agent/commands/command_line.hpp"

#include <fmt/core.h>

// cxxopts only lays out the help, so std::regex would cost compile time for nothing.
#define CXXOPTS_NO_REGEX
#include <algorithm>
#include <cstdlib>
#include <cxxopts.hpp>

#include "agent/commands/command_table.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace rowcall {
namespace {

using Words = std::vector<std::string>;

constexpr const char* default_config = "/etc/rowcall/rowcall.toml";

bool takes_config_next(const std::string& word) {
  return word == "-c" || word == "--config";
}

bool asks_for_help(const std::string& word) {
  return word == "-h" || word == "--help";
}

std::string overview() {
  std::string text =
      "rowcall watches PostgreSQL tables and hands each change to commands, URLs, files and queues.\n\n"
      "Usage: rowcall [-c FILE] COMMAND [OPTION...]\n\nCommands:\n";
  for (const auto& command : command_table())
    text += fmt::format("  {:12}{}\n", command.name, command.summary);
  return text + fmt::format(
                    "\nOptions:\n"
                    "  -c, --config FILE  The configuration (default: $ROWCALL_CONFIG, then {})\n"
                    "  -h, --help         Show this help, or after a command, that command's\n"
                    "      --version      Show the version\n",
                    default_config);
}

// Removes and gives the first word that is neither an option nor the configuration's path.
std::optional<std::string> take_command_name(Words& words) {
  for (std::size_t i = 0; i < words.size(); i += takes_config_next(words[i]) ? 2 : 1) {
    if (words[i].starts_with('-')) continue;
    std::string name = words[i];
    words.erase(words.begin() + static_cast<std::ptrdiff_t>(i));
    return name;
  }
  return std::nullopt;
}

const CommandEntry& command_named(const std::string& name) {
  Words known;
  for (const auto& command : command_table()) {
    if (command.name == name) return command;
    known.push_back(command.name);
  }
  const std::string nearest = did_you_mean(name, known);
  throw ExitError(Exit::usage, fmt::format("unknown command \"{}\"", name),
                  nearest.empty() ? "`rowcall --help` lists the commands" : nearest);
}

std::string help_of(const CommandEntry& command) {
  cxxopts::Options options("rowcall " + command.name, command.summary + ".\n");
  std::string usage;
  for (const auto& operand : command.operands) usage += operand + " ";
  options.custom_help(usage + "[OPTION...]").set_width(100);
  auto add = options.add_options();
  for (const auto& option : command.options) {
    if (option.value.empty()) {
      add(option.name, option.help);
    } else {
      add(option.name, option.help, cxxopts::value<std::string>(), option.value);
    }
  }
  add("c,config", "The configuration file", cxxopts::value<std::string>(), "FILE");
  add("h,help", "Show this help");
  return options.help();
}

class Parser {
 public:
  explicit Parser(const CommandEntry& command) : command_(command) {}

  Arguments parse(const Words& words) const {
    Arguments arguments;
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      if (word == "--") {
        arguments.operands.insert(arguments.operands.end(), words.begin() + std::ptrdiff_t(i) + 1,
                                  words.end());
        break;
      }
      const OptionEntry* option = option_in(word);
      if (option == nullptr) {
        // An expression may well start with a minus.
        if (word.starts_with('-') && command_.run != eval_command) refuse_option(word);
        arguments.operands.push_back(word);
        continue;
      }
      const std::size_t equals = word.find('=');
      std::string value;
      if (equals != std::string::npos) {
        if (option->value.empty()) refuse(fmt::format("--{} takes no value", option->name));
        value = word.substr(equals + 1);
      } else if (!option->value.empty()) {
        if (++i == words.size()) refuse(fmt::format("--{} needs a value", option->name));
        value = words[i];
      }
      if (arguments.has(option->name) && !option->repeats)
        refuse(fmt::format("--{} is given twice", option->name));
      arguments.options.emplace(option->name, std::move(value));
    }

    const char* variable = std::getenv("ROWCALL_CONFIG");
    arguments.config_file = arguments.value("config").value_or(
        variable != nullptr && *variable != '\0' ? variable : default_config);
    if (!arguments.has("help")) check_complete(arguments);
    return arguments;
  }

 private:
  const OptionEntry* option_in(const std::string& word) const {
    static const OptionEntry config{"config", "FILE"};
    static const OptionEntry help{"help"};
    const std::string name = word.starts_with("--") ? word.substr(0, word.find('=')) : word;
    if (takes_config_next(name)) return &config;
    if (asks_for_help(name)) return &help;
    const auto found = std::find_if(command_.options.begin(), command_.options.end(),
                                    [&](const auto& option) { return "--" + option.name == name; });
    return found != command_.options.end() ? &*found : nullptr;
  }

  void check_complete(const Arguments& arguments) const {
    const std::size_t wanted = command_.operands.size();
    const std::size_t given = arguments.operands.size();
    if (given < wanted)
      refuse(fmt::format("{} needs {}", command_.name,
                         command_.operands[given].substr(0, command_.operands[given].find('.'))));
    if (given > wanted && (wanted == 0 || !command_.operands.back().ends_with("..."))) {
      refuse(fmt::format("{} takes {}, not {}", command_.name, count_of(std::int64_t(wanted), "argument"),
                         given));
    }
    if (arguments.config_file.empty()) refuse("--config needs a value");
    std::string choices;
    int chosen = 0;
    for (const auto& name : command_.one_of) {
      choices += (choices.empty() ? "--" : " or --") + name;
      chosen += int(arguments.has(name));
    }
    if (!choices.empty() && chosen != 1) {
      refuse(fmt::format("{} needs {}{}", command_.name, choices, chosen > 1 ? ", not both" : ""));
    }
  }

  [[noreturn]] void refuse_option(const std::string& word) const {
    // Its value is left out, since it may be a connection string.
    const std::string name = word.substr(0, word.find('='));
    Words known{"--config", "--help"};
    for (const auto& option : command_.options) known.push_back("--" + option.name);
    refuse(fmt::format("{} has no option {}", command_.name, name), did_you_mean(name, known));
  }

  [[noreturn]] void refuse(const std::string& message, const std::string& hint = {}) const {
    throw ExitError(Exit::usage, message,
                    hint.empty() ? fmt::format("see `rowcall {} --help`", command_.name) : hint);
  }

  const CommandEntry& command_;
};

}  // namespace

Exit run_command_line(std::vector<std::string> words) {
  auto name = take_command_name(words);
  if (name == "help") {
    name = take_command_name(words);
    words = {"--help"};
  }
  if (!name) {
    if (std::find(words.begin(), words.end(), "--version") != words.end()) {
      fmt::print("rowcall {}\n", version());
      return Exit::ok;
    }
    const bool asked = std::any_of(words.begin(), words.end(), asks_for_help);
    fmt::print(asked ? stdout : stderr, "{}", overview());
    return asked ? Exit::ok : Exit::usage;
  }
  const CommandEntry& command = command_named(*name);
  const Arguments arguments = Parser(command).parse(words);
  if (!arguments.has("help")) return command.run(arguments);
  fmt::print("{}", help_of(command));
  return Exit::ok;
}

}  // namespace rowcall
