#pragma once

#include <charconv>
#include <string>
#include <string_view>

namespace rowcall {

// Appends `text`, with every byte percent-encoded but letters, digits, "-._~" and those in `also_kept`.
inline void append_percent_encoded(std::string& out, std::string_view text, std::string_view also_kept = {}) {
  constexpr std::string_view hex = "0123456789ABCDEF";
  for (const char c : text) {
    const bool unreserved = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                            c == '-' || c == '.' || c == '_' || c == '~';
    if (unreserved || also_kept.find(c) != std::string_view::npos) {
      out += c;
    } else {
      out += {'%', hex[static_cast<unsigned char>(c) >> 4], hex[c & 15]};
    }
  }
}

// A % that starts no escape stays as it is.
inline std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escape = text[0] == '%' && text.size() >= 3 &&
                        std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escape ? 3 : 1);
  }
  return decoded;
}

}  // namespace rowcall
