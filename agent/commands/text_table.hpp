#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/time.hpp"

namespace rowcall {

// Prints rows in aligned columns, the first row being the headings. An empty cell shows as "-".
void print_table(const std::vector<std::vector<std::string>>& rows);

// Prints one line of a report, such as "row:   {...}", with secrets masked.
void print_labelled(std::string_view label, std::string_view text);

// "3m20s ago", "in 2h"
std::string relative_time(Time time);

}  // namespace rowcall
