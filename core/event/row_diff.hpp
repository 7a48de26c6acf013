#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// This is changed_columns() for the text of two valid rows. It parses only the members whose text differs.
// If the old row is empty, it was never seen, and so any column may have changed.
std::vector<std::string> changed_columns_in_text(std::string_view old_row, std::string_view new_row);

// Takes these columns out of the text of a valid row, which has no space between its members, and tells
// whether it had any. The text may be empty. The other values keep their bytes.
bool drop_columns_from_text(std::string& row, const std::vector<std::string>& columns);

}  // namespace rowcall
