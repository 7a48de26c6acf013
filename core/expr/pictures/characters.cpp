#include "core/expr/pictures/characters.hpp"

#include <algorithm>

#include "core/event/json_text.hpp"

namespace rowcall::pictures {

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    char32_t character = static_cast<unsigned char>(text[0]);
    if (length > 1) character &= 0x7FU >> length;
    for (std::size_t at = 1; at < length; ++at) character = character << 6 | (text[at] & 0x3F);
    characters.push_back(length == 0 ? U'\uFFFD' : character);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return characters;
}

std::string utf8_of(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) append_utf8(text, character);
  return text;
}

}  // namespace rowcall::pictures
