#pragma once

#include <string>
#include <vector>

#include "core/time.hpp"

namespace rowcall {

// Prints rows in aligned columns, the first row being the headings. An empty cell shows as "-".
void print_table(const std::vector<std::vector<std::string>>& rows);

// "3m20s ago", "in 2h"
std::string relative_time(Time time);

}  // namespace rowcall
