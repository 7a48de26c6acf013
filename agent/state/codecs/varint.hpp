#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/state/errors.hpp"

// What the store's own encodings are made of. A number is 7 bits a byte, low bits first; a string is its
// length and its bytes. Taking from bytes that were not written so throws Failure.
namespace rowcall::state {

[[noreturn]] inline void refuse_bytes() {
  throw Failure("the state is damaged: an event in it cannot be read", "restore it from a backup");
}

inline void put(std::string& out, std::uint64_t number) {
  for (; number >= 128; number >>= 7) out.push_back(static_cast<char>(number | 128));
  out.push_back(static_cast<char>(number));
}

inline void put(std::string& out, std::string_view text) {
  put(out, text.size());
  if (!text.empty()) out.append(text);
}

inline std::uint64_t take_number(std::string_view& in) {
  std::uint64_t number = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(in.front());
    in.remove_prefix(1);
    number |= std::uint64_t{byte & 127U} << shift;
    if (byte < 128) return number;
  }
  refuse_bytes();
}

inline std::string_view take_view(std::string_view& in) {
  const std::uint64_t size = take_number(in);
  if (size > in.size()) refuse_bytes();
  const std::string_view text = in.substr(0, size);
  in.remove_prefix(size);
  return text;
}

template <typename Enum>
Enum take_enum(std::string_view& in, Enum last) {
  const std::uint64_t number = take_number(in);
  if (number > static_cast<std::uint64_t>(last)) refuse_bytes();
  return static_cast<Enum>(number);
}

}  // namespace rowcall::state
