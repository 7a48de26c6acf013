#pragma once

#include <optional>
#include <string>

// A type's input function refuses a text that is too long or a number that is too large, but rounds one with
// too many digits. The types are named as by format_type().
namespace rowcall::sql {

// If the target's type may round a value of the source's: a type that holds both unchanged.
std::optional<std::string> type_without_rounding(const std::string& source, const std::string& target);

}  // namespace rowcall::sql
