#pragma once

#include <string>
#include <string_view>

namespace rowcall {

enum class LetterCase { lower, upper };

// For the letters of every script. Throws Error if the system has no locale for that.
std::string in_case(LetterCase wanted, std::string_view text);

}  // namespace rowcall
