#pragma once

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

}  // namespace rowcall
