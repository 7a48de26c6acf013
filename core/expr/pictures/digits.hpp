#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace rowcall::pictures {

// The most characters of a picture, and the most that it may ask for as a width.
constexpr std::size_t longest_picture = 1000;

// The characters of a picture. Throws Error if they are too many.
std::u32string read_picture(std::string_view text);

// How a run of digits is written: in which script, and with which separators.
struct DigitStyle {
  enum class Side { integer, fraction };

  char32_t zero = U'0';
  std::map<std::size_t, char32_t> separators;  // By the number of digits between it and the decimal point.

  // Separators that are alike and evenly spaced go on as far as an integer does.
  bool repeats() const;
  // `digits` are ASCII.
  std::string write(std::string_view digits, Side side = Side::integer) const;
};

// With zeros in front, if it is shorter.
std::string padded(std::string digits, std::size_t least);

}  // namespace rowcall::pictures
