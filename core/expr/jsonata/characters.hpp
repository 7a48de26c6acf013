#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

// Strings are UTF-8, and JSONata counts them in characters.
namespace rowcall::jsonata {

inline bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0) != 0x80;
}

inline std::size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), starts_character);
}

// Where the text goes on after this many characters; its size if it has no more.
inline std::size_t byte_offset(std::string_view text, std::size_t characters) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if ((at == 0 || starts_character(text[at])) && characters-- == 0) return at;
  }
  return text.size();
}

// Like string_view::find, but in linear time whatever the two hold.
inline std::size_t find_text(std::string_view text, std::string_view wanted, std::size_t from = 0) {
  const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace rowcall::jsonata
