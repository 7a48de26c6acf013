#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// This is changed_columns() for the text of two valid rows. It parses only the members whose text differs.
std::vector<std::string> changed_columns_in_text(std::string_view old_row, std::string_view new_row);

}  // namespace rowcall
