#pragma once

#include <endian.h>

#include <bit>
#include <cstdint>

#include "core/text_writer.hpp"

namespace rowcall {

// Gives the first place from `at` with a byte that a JSON string has to escape, or else the text's size.
inline std::size_t find_json_special(std::string_view text, std::size_t at) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  // Eight bytes at a time. A subtraction borrows at the first byte that is too low, which sets its high bit.
  for (std::uint64_t word = 0; at + sizeof word <= text.size(); at += sizeof word) {
    std::memcpy(&word, text.data() + at, sizeof word);
    word = le64toh(word);
    const std::uint64_t borrows =
        (word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);
    if (const std::uint64_t found = borrows & ~word & ones * 0x80; found != 0)
      return at + std::countr_zero(found) / 8;
  }
  while (at < text.size() && static_cast<unsigned char>(text[at]) >= ' ' && text[at] != '"' &&
         text[at] != '\\')
    ++at;
  return std::min(at, text.size());
}

// Writes the escape for such a byte.
void write_json_escape(TextWriter& out, char special);

// As append_json_escaped(), for text that is known to be UTF-8.
void write_json_escaped(TextWriter& out, std::string_view text);

}  // namespace rowcall
