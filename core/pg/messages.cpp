#include "core/pg/messages.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>
#include <string>

namespace rowcall::pg {

Failure connect_failure(std::string_view database, std::string_view message) {
  // There is a line for each address that was tried, and indented advice after it.
  std::string causes;
  std::istringstream lines{std::string(message)};
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.front() == '\t' || causes.find(line) != std::string::npos) continue;
    causes += (causes.empty() ? "" : "; ") + line;
  }
  const auto target = database.empty() ? "the database" : fmt::format("database \"{}\"", database);
  return {Failure::Kind::unreachable, fmt::format("cannot connect to {}: {}", target, redact(causes))};
}

}  // namespace rowcall::pg
