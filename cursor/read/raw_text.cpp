#include "cursor/read/raw_text.hpp"

#include <fmt/core.h>

#include <charconv>

#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

constexpr std::string_view byte_marker = "\xEF\xB7\x90";

// Each stray byte, and each byte of `byte_marker`, becomes the prefix and two hexadecimal digits.
std::string with_bytes_in_hex(std::string_view raw, std::string_view prefix) {
  std::string text;
  while (!raw.empty()) {
    const std::size_t length = raw.starts_with(byte_marker) ? 0 : utf8_length(raw);
    if (length == 0) text += fmt::format("{}{:02x}", prefix, static_cast<unsigned char>(raw[0]));
    text += raw.substr(0, length);
    raw.remove_prefix(length == 0 ? 1 : length);
  }
  return text;
}

}  // namespace

std::string escape_bytes(std::string_view raw) {
  return with_bytes_in_hex(raw, byte_marker);
}

std::string unescape_bytes(std::string_view escaped) {
  constexpr std::size_t escape_size = byte_marker.size() + 2;
  std::string raw;
  while (!escaped.empty()) {
    unsigned char byte = 0;
    const bool is_escape =
        escaped.size() >= escape_size && escaped.starts_with(byte_marker) &&
        std::from_chars(escaped.data() + byte_marker.size(), escaped.data() + escape_size, byte, 16).ptr ==
            escaped.data() + escape_size;
    raw.push_back(is_escape ? static_cast<char>(byte) : escaped[0]);
    escaped.remove_prefix(is_escape ? escape_size : 1);
  }
  return raw;
}

std::string show_bytes(std::string_view raw) {
  return with_bytes_in_hex(raw, "\\x");
}

}  // namespace rowcall
