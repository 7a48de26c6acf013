#pragma once

#include <string>
#include <string_view>

#include "core/event/json_text.hpp"
#include "core/expr/pictures/digits.hpp"

namespace rowcall::pictures {

// The signs that a number's picture, and the result, are written with.
struct NumberSigns {
  char32_t decimal = U'.';
  char32_t grouping = U',';
  char32_t exponent = U'e';
  char32_t zero = U'0';
  char32_t optional_digit = U'#';
  char32_t pattern_separator = U';';
  std::string minus = "-";
  std::string percent = "%";
  std::string per_mille = "\u2030";

  // `option` is XPath's name for the sign; others are ignored. Throws Error if the value cannot be that sign.
  void set(std::string_view option, const std::string& value);
};

// A picture of XPath's format-number, such as "#,##0.00". It works on decimal digits, so none is lost.
class NumberPicture {
 public:
  // Throws Error if the picture breaks a rule.
  explicit NumberPicture(std::string_view picture, NumberSigns signs = {});

  // Halves go to the even neighbour. Throws Error if the number is too large to write out.
  std::string write(Decimal number) const;

 private:
  // What the picture says for numbers of one sign.
  struct Pattern {
    std::string prefix;
    std::string suffix;
    int scale = 0;  // The power of ten that a percent or per-mille sign multiplies by.
    DigitStyle integer;
    DigitStyle fraction;
    std::size_t least_integer = 0;
    std::size_t least_fraction = 0;
    std::size_t most_fraction = 0;
    std::size_t least_exponent = 0;    // Zero if there is no exponent.
    std::size_t mantissa_integer = 0;  // With an exponent, how many digits stand before the point.
  };

  bool is_digit(char32_t sign) const { return sign >= signs_.zero && sign - signs_.zero < 10; }
  bool is_active(char32_t sign) const;
  Pattern read_pattern(std::u32string_view text) const;
  void read_mantissa(std::u32string_view text, Pattern& pattern) const;
  std::size_t read_digits(const std::u32string& text, DigitStyle& style) const;

  NumberSigns signs_;
  Pattern positive_;
  Pattern negative_;
};

}  // namespace rowcall::pictures
