#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/expr/pictures/digits.hpp"

namespace rowcall::pictures {

enum class LetterCase { lower, upper, title };

// `text` is ASCII, in title case.
std::string in_case(std::string text, LetterCase letter_case);

// How a part of a date is numbered, in the notation of XPath's format-integer: "01", "#,##0", "a", "I", "Ww".
struct IntegerPicture {
  enum class Numbering { digits, letters, roman, words };

  Numbering numbering = Numbering::digits;
  LetterCase letter_case = LetterCase::lower;
  bool ordinal = false;
  DigitStyle style;
  std::size_t mandatory_digits = 0;
  std::size_t optional_digits = 0;

  // Throws Error. A fraction has its optional digits last, and counts its separators from the left.
  static IntegerPicture parse(std::u32string_view token, DigitStyle::Side side = DigitStyle::Side::integer);

  // In English. The number is below a million.
  std::string write(unsigned number) const;
};

}  // namespace rowcall::pictures
