#pragma once

#include <string>
#include <string_view>

// A picture is read character by character, and its digits and separators may be of any script.
namespace rowcall::pictures {

// A byte that is not UTF-8 becomes U+FFFD.
std::u32string characters_of(std::string_view text);
std::string utf8_of(std::u32string_view characters);

}  // namespace rowcall::pictures
