#pragma once

#include <string_view>
#include <vector>

// Splits valid JSON without parsing its parts. Parsing would lose the spacing and the escapes that a `json`
// column keeps.
namespace rowcall::sql {

// The items of an array, or the names and the values of an object in turn, each as it is written.
std::vector<std::string_view> raw_parts(std::string_view container);

}  // namespace rowcall::sql
