#include <fmt/core.h>

#include <algorithm>

#include "agent/check/checks.hpp"
#include "agent/commands/command.hpp"
#include "agent/config/keys.hpp"
#include "core/text.hpp"

namespace rowcall {

Exit check_command(const Arguments& arguments) {
  const bool lacks_secrets = arguments.has("no-secrets");
  if (lacks_secrets && !arguments.has("offline"))
    throw ExitError(Exit::usage, "--no-secrets needs --offline", "nothing can be connected to without them");
  Findings findings;
  const Config config = load_config(arguments.config_file, findings.problems,
                                    lacks_secrets ? Secrets::withheld : Secrets::required);
  const bool files_are_valid = !findings.problems.has_errors();
  if (files_are_valid) {
    check_offline(config, findings);
    if (!arguments.has("offline")) check_live(config, findings);
  }

  print_problems(stdout, findings.problems, Warnings::shown);
  for (const auto& note : findings.notes) fmt::print("{}\n", log::printable(redact(note)));
  const auto& all = findings.problems.all();
  const auto errors = std::count_if(all.begin(), all.end(), [](const Problem& problem) {
    return problem.severity == Problem::Severity::error;
  });
  fmt::print("{}, {}\n", count_of(errors, "error"), count_of(std::ssize(all) - errors, "warning"));
  if (!files_are_valid) return Exit::bad_config;
  return errors > 0 ? Exit::failed : Exit::ok;
}

Exit schema_command(const Arguments& /*arguments*/) {
  fmt::print("{}\n", config_schema().dump());
  return Exit::ok;
}

}  // namespace rowcall
