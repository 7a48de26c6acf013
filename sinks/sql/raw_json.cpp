#include "sinks/sql/raw_json.hpp"

namespace rowcall::sql {
namespace {

constexpr std::size_t usual_parts = 32;

bool is_json_space(char c) {
  return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

void add_trimmed(std::string_view part, std::vector<std::string_view>& parts) {
  while (!part.empty() && is_json_space(part.front())) part.remove_prefix(1);
  while (!part.empty() && is_json_space(part.back())) part.remove_suffix(1);
  if (!part.empty()) parts.push_back(part);
}

}  // namespace

std::vector<std::string_view> raw_parts(std::string_view container) {
  std::vector<std::string_view> parts;
  parts.reserve(usual_parts);
  std::size_t start = 1;
  int depth = 0;
  for (std::size_t at = 0; at < container.size(); ++at) {
    const char c = container[at];
    if (c == '"') {
      for (++at; at < container.size() && container[at] != '"'; ++at) at += container[at] == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}' ? --depth == 0 : depth == 1 && (c == ',' || c == ':')) {
      add_trimmed(container.substr(start, at - start), parts);
      start = at + 1;
    }
  }
  return parts;
}

}  // namespace rowcall::sql
