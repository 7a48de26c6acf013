#include "core/expr/pictures/number_picture.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/expr/pictures/characters.hpp"

namespace rowcall::pictures {
namespace {

// PostgreSQL's numeric has no more digits before its point.
constexpr std::int64_t most_integer_digits = 131072;

void require(bool rule_holds, std::string_view complaint) {
  if (!rule_holds)
    throw Error(fmt::format("the picture {}", complaint), "a number's picture is written like '#,##0.00'");
}

int occurrences(std::string_view text, std::string_view sign) {
  int count = 0;
  for (auto at = text.find(sign); at != std::string_view::npos; at = text.find(sign, at + sign.size()))
    ++count;
  return count;
}

}  // namespace

void NumberSigns::set(std::string_view option, const std::string& value) {
  const auto one_character = [&] {
    const std::u32string characters = characters_of(value);
    if (characters.size() != 1) throw Error(fmt::format("the option {} must be one character", option));
    return characters[0];
  };
  const auto some_text = [&] {
    if (value.empty()) throw Error(fmt::format("the option {} is empty", option));
    return value;
  };
  if (option == "decimal-separator") decimal = one_character();
  if (option == "grouping-separator") grouping = one_character();
  if (option == "exponent-separator") exponent = one_character();
  if (option == "zero-digit") zero = one_character();
  if (option == "digit") optional_digit = one_character();
  if (option == "pattern-separator") pattern_separator = one_character();
  if (option == "minus-sign") minus = value;
  if (option == "percent") percent = some_text();
  if (option == "per-mille") per_mille = some_text();
  if (!is_utf8(utf8_of(std::u32string(1, zero + 9))))
    throw Error("the option zero-digit must be the first of ten characters");
}

NumberPicture::NumberPicture(std::string_view picture, NumberSigns signs) : signs_(std::move(signs)) {
  const std::u32string text = read_picture(picture);
  require(std::ranges::count(text, signs_.pattern_separator) < 2, "has more than two patterns");
  const std::size_t separator = text.find(signs_.pattern_separator);
  positive_ = read_pattern(text.substr(0, separator));
  if (separator != std::u32string::npos) {
    negative_ = read_pattern(text.substr(separator + 1));
  } else {
    negative_ = positive_;
    negative_.prefix.insert(0, signs_.minus);
  }
}

// The exponent's sign counts only just after one of these, so that a prefix or suffix may have an "e".
bool NumberPicture::is_active(char32_t sign) const {
  return is_digit(sign) || sign == signs_.optional_digit || sign == signs_.decimal || sign == signs_.grouping;
}

NumberPicture::Pattern NumberPicture::read_pattern(std::u32string_view text) const {
  std::size_t first = 0;
  std::size_t end = text.size();
  while (first < end && !is_active(text[first])) ++first;
  while (first < end && !is_active(text[end - 1])) --end;
  if (first < end && end < text.size() && text[end] == signs_.exponent) ++end;
  Pattern pattern{.prefix = utf8_of(text.substr(0, first)), .suffix = utf8_of(text.substr(end))};

  const std::string around = pattern.prefix + '\0' + pattern.suffix;
  const int percents = occurrences(around, signs_.percent);
  const int per_milles = occurrences(around, signs_.per_mille);
  require(percents + per_milles < 2, "has more than one percent or per-mille sign");
  pattern.scale = 2 * percents + 3 * per_milles;

  std::u32string_view mantissa = text.substr(first, end - first);
  if (const std::size_t at = mantissa.find(signs_.exponent); at != std::u32string_view::npos) {
    const std::u32string_view exponent = mantissa.substr(at + 1);
    require(!exponent.empty() && std::ranges::all_of(exponent, [&](char32_t sign) { return is_digit(sign); }),
            "has an exponent that is not just digits");
    require(pattern.scale == 0, "has both an exponent and a percent or per-mille sign");
    pattern.least_exponent = exponent.size();
    mantissa = mantissa.substr(0, at);
  }
  read_mantissa(mantissa, pattern);
  return pattern;
}

void NumberPicture::read_mantissa(std::u32string_view text, Pattern& pattern) const {
  const auto places_in = [&](std::u32string_view part) {
    return part.size() - std::ranges::count(part, signs_.grouping);
  };
  require(std::ranges::count(text, signs_.decimal) < 2, "has more than one decimal separator");
  const std::u32string_view integer = text.substr(0, text.find(signs_.decimal));
  const std::u32string_view fraction = text.substr(std::min(integer.size() + 1, text.size()));
  pattern.least_integer = read_digits({integer.rbegin(), integer.rend()}, pattern.integer);
  pattern.least_fraction = read_digits(std::u32string(fraction), pattern.fraction);
  pattern.most_fraction = places_in(fraction);
  pattern.mantissa_integer = pattern.least_integer;
  require(places_in(integer) + pattern.most_fraction > 0, "has no digit");

  // XPath's adjustments see to it that some digit is written.
  if (pattern.least_integer > 0) return;
  const bool has_exponent = pattern.least_exponent > 0;
  if (pattern.most_fraction == 0 && has_exponent) pattern.least_fraction = pattern.most_fraction = 1;
  if (has_exponent ? !integer.empty() : pattern.most_fraction == 0) pattern.least_integer = 1;
  if (pattern.least_integer == 0 && pattern.least_fraction == 0) pattern.least_fraction = 1;
}

// Reads one side of the decimal point, from the point outward. Gives the number of mandatory digits.
std::size_t NumberPicture::read_digits(const std::u32string& text, DigitStyle& style) const {
  style.zero = signs_.zero;
  std::size_t places = 0;
  std::size_t mandatory = 0;
  for (const char32_t sign : text) {
    require(is_active(sign), fmt::format("has \"{}\" among its digits", utf8_of({&sign, 1})));
    if (sign == signs_.grouping) {
      require(places > 0, "has a grouping separator where the decimal separator is or would be");
      require(style.separators.emplace(places, sign).second, "has two grouping separators in a row");
      continue;
    }
    if (is_digit(sign)) {
      require(mandatory++ == places,
              "has an optional digit between a mandatory one and the decimal separator");
    }
    ++places;
  }
  return mandatory;
}

std::string NumberPicture::write(Decimal number) const {
  const Pattern& pattern = number.negative && !number.digits.empty() ? negative_ : positive_;
  number.point = number.digits.empty() ? 0 : number.point + pattern.scale;
  std::int64_t exponent = 0;
  const auto normalise = [&] {
    if (pattern.least_exponent == 0 || number.digits.empty()) return;
    const auto point = static_cast<std::int64_t>(pattern.mantissa_integer);
    exponent += number.point - point;
    number.point = point;
  };
  normalise();
  number.round(static_cast<std::int64_t>(pattern.most_fraction));
  // Rounding 9.99 up has given it another digit.
  if (pattern.mantissa_integer > 0) normalise();
  if (number.point > most_integer_digits) throw Error("the number is too large to write without an exponent");

  const auto integer_size = static_cast<std::size_t>(std::max<std::int64_t>(number.point, 0));
  std::string digits = std::string(std::max<std::int64_t>(-number.point, 0), '0') + number.digits;
  digits.resize(std::max(digits.size(), integer_size + pattern.least_fraction), '0');

  std::string text = pattern.prefix;
  text += pattern.integer.write(padded(digits.substr(0, integer_size), pattern.least_integer));
  if (digits.size() > integer_size) {
    append_utf8(text, signs_.decimal);
    text += pattern.fraction.write(digits.substr(integer_size), DigitStyle::Side::fraction);
  }
  if (pattern.least_exponent > 0) {
    append_utf8(text, signs_.exponent);
    if (exponent < 0) text += signs_.minus;
    text += DigitStyle{signs_.zero}.write(padded(std::to_string(std::abs(exponent)), pattern.least_exponent));
  }
  return text + pattern.suffix;
}

}  // namespace rowcall::pictures
