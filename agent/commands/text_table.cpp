#include "agent/commands/text_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/log.hpp"
#include "core/settings/secret.hpp"
#include "core/settings/units.hpp"

namespace rowcall {

void print_table(const std::vector<std::vector<std::string>>& rows) {
  const auto shown = [](const std::string& cell) { return cell.empty() ? "-" : log::printable(cell); };
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], shown(row[column]).size());
    }
  }
  for (const auto& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      fmt::print("{:{}}  ", shown(row[column]), widths[column]);
    fmt::print("{}\n", shown(row.back()));
  }
}

void print_labelled(std::string_view label, std::string_view text) {
  fmt::print("{:7}{}\n", label, log::printable(redact(text)));
}

std::string relative_time(Time time) {
  const Duration age = now() - time;
  return age < Duration(0) ? "in " + format_duration(-age) : format_duration(age) + " ago";
}

}  // namespace rowcall
