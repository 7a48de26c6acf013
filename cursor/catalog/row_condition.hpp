#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// Tells whether an SQL condition gives the same result for as long as a row is not written. It knows only
// comparisons of these columns with constants, and says no to all else, such as a clock or another table.
bool depends_only_on_row(std::string_view condition, const std::vector<std::string>& columns);

// Gives those of the columns that an SQL condition seems to name, for people.
std::vector<std::string> columns_named_in(std::string_view condition,
                                          const std::vector<std::string>& columns);

}  // namespace rowcall
