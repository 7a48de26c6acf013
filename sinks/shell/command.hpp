#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sinks/shell/script.hpp"
#include "sinks/sink.hpp"

namespace rowcall::shell {

// A sink's `command`, as an argument list.
class Command {
 public:
  // Problems go to the section.
  explicit Command(const SinkInput& input);

  const std::string& program() const { return program_; }
  std::size_t argument_count() const { return arguments_.size(); }

  // Appends the arguments, and then as NAME=VALUE the variables that a script refers to. Throws Error.
  void render(Scope& scope, std::vector<std::optional<std::string>>& fields) const;

 private:
  void read_list(const SinkInput& input, const Setting& list);
  void add_script(const Template& text);

  std::string program_ = "/bin/sh";
  std::vector<std::variant<std::string, Template>> arguments_;
  std::vector<Expression> script_values_;
  std::vector<bool> names_file_;
};

// Gives the text back, or throws Error if the kernel cannot pass it to a program.
std::string passable(std::string text);

}  // namespace rowcall::shell
