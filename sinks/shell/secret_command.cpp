#include "sinks/shell/secret_command.hpp"

#include <cstdlib>
#include <utility>

#include "sinks/shell/process.hpp"

namespace rowcall::shell {

std::string run_secret_command(const SecretCommand& command, Duration patience) {
  const std::string& name = command.words.front();
  const char* search_path = std::getenv("PATH");
  Invocation invocation{
      find_program(name.find('/') != std::string::npos ? (command.directory / name).string() : name,
                   search_path != nullptr ? search_path : default_search_path)};
  for (const std::string& word : command.words) invocation.arguments.push_back(word.c_str());
  for (const std::string& variable : command.environment) invocation.environment.push_back(variable.c_str());
  invocation.directory = command.directory;
  invocation.keeps_output = true;
  Outcome outcome = run(std::move(invocation), patience);
  // The reason in full has the end of the command's stderr.
  if (outcome.kind != Outcome::Kind::delivered) throw Error(outcome.reason.sentence);
  return std::move(outcome.answer);
}

}  // namespace rowcall::shell
