#include "core/pg/messages.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>
#include <string>

namespace rowcall::pg {
namespace {

constexpr std::string_view after_label = ":  ";
constexpr std::size_t sqlstate_size = 5;

std::string first_line(std::string_view text) {
  return redact(text.substr(0, text.find_first_of("\r\n")));
}

}  // namespace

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

Failure statement_failure(std::string_view message, bool still_connected) {
  // "ERROR:  42P01: relation ..." is the server's; a message of libpq's own has no such start.
  std::string text = first_line(message);
  std::string sqlstate;
  if (const auto label = text.find(after_label); label != std::string::npos) {
    text.erase(0, label + after_label.size());
    if (text.find(": ") == sqlstate_size) {
      sqlstate = text.substr(0, sqlstate_size);
      text.erase(0, sqlstate_size + 2);
    }
  }
  if (!still_connected) {
    // Only the server's own last words explain anything; libpqxx reports whichever of its calls came next.
    return {Failure::Kind::lost,
            "the connection to the database was lost" + (sqlstate.empty() ? "" : ": " + text), sqlstate};
  }

  constexpr std::string_view hint_label = "\nHINT:  ";
  const auto hint = message.rfind(hint_label);
  return {sqlstate == "57014" ? Failure::Kind::timeout : Failure::Kind::refused, text, sqlstate,
          hint == std::string_view::npos ? "" : first_line(message.substr(hint + hint_label.size()))};
}

}  // namespace rowcall::pg
