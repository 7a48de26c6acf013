#include "sinks/shell/command.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sinks/batch.hpp"
#include "sinks/shell/program.hpp"

namespace rowcall::shell {
namespace {

bool is_blank(const Setting& value) {
  return value.is_string() && rowcall::is_blank(value.scalar.as_string());
}

}  // namespace

Command::Command(const SinkInput& input) {
  Section& section = input.section;
  if (!section.require("command", "give a list of arguments, or a string for /bin/sh")) return;
  const Setting& command = *section.get("command");
  if (command.items().empty() || is_blank(command.items()[0])) {
    section.error(command, "command is empty");
  } else if (command.type == Setting::Type::array) {
    read_list(input, command);
  } else if (const auto text = section.code_template(command)) {
    refuse_template_in_batch(input, command, *text);
    arguments_ = {std::string("-c")};
    section.attempt(command, [&] {
      add_script(*text);
      return true;
    });
  }
}

void Command::read_list(const SinkInput& input, const Setting& list) {
  std::vector<std::string> words;
  for (const Setting& item : list.children) {
    if (item.type == Setting::Type::table) {
      input.section.error(item, "a secret cannot be an argument, which every user can see", "pass it in env");
      continue;
    }
    const auto text = input.section.code_template(item);
    if (!text) continue;
    refuse_template_in_batch(input, item, *text);
    const std::string& start = text->literals()[0];
    input.section.attempt(item, [&] {
      if (introduces_script(words) && !is_shell_option(start)) {
        add_script(*text);
        return true;
      }
      // Only a shell takes assignments before the program.
      if (!text->holes().empty()) allow_template_in_word(words, words.empty() ? "" : start);
      if (!words.empty()) arguments_.emplace_back(*text);
      return true;
    });
    words.push_back(item.scalar.as_string());
  }
  if (words.empty()) return;
  program_ = words[0];
  if (program_.find('/') != std::string::npos) {
    program_ = std::filesystem::absolute(list.place.file).parent_path() / program_;
  }
}

void Command::add_script(const Template& text) {
  ShellScript script = script_of(text.literals());
  arguments_.emplace_back(std::move(script.text));
  script_values_ = text.holes();
  names_file_ = std::move(script.names_file);
}

void Command::render(Scope& scope, std::vector<std::optional<std::string>>& fields) const {
  for (const auto& argument : arguments_) {
    const auto* text = std::get_if<Template>(&argument);
    fields.emplace_back(text != nullptr ? passable(text->render(scope, Escaping::none))
                                        : std::get<std::string>(argument));
  }
  for (std::size_t hole = 0; hole < script_values_.size(); ++hole) {
    const std::string value = script_values_[hole].evaluate(scope).value_or(Json()).text();
    if (names_file_[hole] && (value.empty() || value[0] == '.' || value.find('/') != std::string::npos)) {
      throw Error("a value in a redirection must be a plain name: not empty, no leading dot, no slash");
    }
    fields.emplace_back(passable(fmt::format("{}={}", value_variable(hole), value)));
  }
}

std::string passable(std::string text) {
  if (text.find('\0') == std::string::npos) return text;
  throw Error("a value in the command or its env holds a NUL character; read it from stdin");
}

}  // namespace rowcall::shell
