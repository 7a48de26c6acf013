#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// This is key_value() as JSON, cut out of the text of a valid row. It reads no further than to the columns,
// which mostly come first. Empty if the row has none of them.
std::string key_in_text(std::string_view row, const std::vector<std::string>& columns);

// The row with just these columns. Nothing if it lacks one, or there are none.
std::optional<std::string> key_object(std::string_view row, const std::vector<std::string>& columns);

}  // namespace rowcall
