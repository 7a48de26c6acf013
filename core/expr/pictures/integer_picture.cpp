#include "core/expr/pictures/integer_picture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>

#include "core/error.hpp"
#include "core/expr/pictures/characters.hpp"

namespace rowcall::pictures {
namespace {

// The zeros of Unicode's decimal digits, in its first plane.
constexpr std::u32string_view script_zeros =
    U"0\u0660\u06F0\u07C0\u0966\u09E6\u0A66\u0AE6\u0B66\u0BE6\u0C66\u0CE6\u0D66\u0DE6\u0E50\u0ED0\u0F20\u1040"
    U"\u1090\u17E0\u1810\u1946\u19D0\u1A80\u1A90\u1B50\u1BB0\u1C40\u1C50\uA620\uA8D0\uA900\uA9D0\uA9F0\uAA50"
    U"\uABF0\uFF10";

std::optional<char32_t> zero_of(char32_t digit) {
  for (const char32_t zero : script_zeros) {
    if (digit >= zero && digit - zero < 10) return zero;
  }
  return std::nullopt;
}

std::string as_letters(unsigned number) {
  std::string letters;
  for (; number > 0; number = (number - 1) / 26)
    letters.insert(0, 1, static_cast<char>('A' + (number - 1) % 26));
  return letters;
}

std::string as_roman(unsigned number) {
  constexpr std::array worths{1000U, 900U, 500U, 400U, 100U, 90U, 50U, 40U, 10U, 9U, 5U, 4U, 1U};
  constexpr std::array numerals{"M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"};
  std::string text;
  for (std::size_t index = 0; index < worths.size(); ++index) {
    for (; number >= worths.at(index); number -= worths.at(index)) text += numerals.at(index);
  }
  return text;
}

std::string as_words(unsigned number) {
  constexpr std::array below_twenty{"Zero",    "One",     "Two",       "Three",    "Four",
                                    "Five",    "Six",     "Seven",     "Eight",    "Nine",
                                    "Ten",     "Eleven",  "Twelve",    "Thirteen", "Fourteen",
                                    "Fifteen", "Sixteen", "Seventeen", "Eighteen", "Nineteen"};
  constexpr std::array tens{"Twenty", "Thirty", "Forty", "Fifty", "Sixty", "Seventy", "Eighty", "Ninety"};
  if (number < 20) return below_twenty.at(number);
  if (number < 100) return tens.at(number / 10 - 2) + (number % 10 == 0 ? "" : "-" + as_words(number % 10));
  const unsigned unit = number < 1000 ? 100 : 1000;
  const unsigned rest = number % unit;
  std::string words = as_words(number / unit) + (unit == 100 ? " Hundred" : " Thousand");
  if (rest > 0) words += (rest < 100 ? " and " : ", ") + as_words(rest);
  return words;
}

std::string as_ordinal(const std::string& words) {
  using Ending = std::pair<std::string_view, const char*>;
  for (const auto& [cardinal, ordinal] :
       {Ending{"One", "First"}, Ending{"Two", "Second"}, Ending{"Three", "Third"}, Ending{"ve", "fth"},
        Ending{"Eight", "Eighth"}, Ending{"Nine", "Ninth"}, Ending{"y", "ieth"}}) {
    if (words.ends_with(cardinal)) return words.substr(0, words.size() - cardinal.size()) + ordinal;
  }
  return words + "th";
}

const char* ordinal_suffix(unsigned number) {
  if (number % 100 / 10 == 1 || number % 10 > 3) return "th";
  return std::array{"th", "st", "nd", "rd"}.at(number % 10);
}

}  // namespace

std::string in_case(std::string text, LetterCase letter_case) {
  if (letter_case == LetterCase::title) return text;
  for (char& letter : text)
    letter =
        static_cast<char>(letter_case == LetterCase::upper ? std::toupper(letter) : std::tolower(letter));
  return text;
}

IntegerPicture IntegerPicture::parse(std::u32string_view token, DigitStyle::Side side) {
  using enum LetterCase;
  if (token == U"a" || token == U"A") return {Numbering::letters, token == U"a" ? lower : upper};
  if (token == U"i" || token == U"I") return {Numbering::roman, token == U"i" ? lower : upper};
  if (token == U"w" || token == U"W") return {Numbering::words, token == U"w" ? lower : upper};
  if (token == U"Ww") return {Numbering::words, title};

  std::u32string outward(token);
  if (side == DigitStyle::Side::integer) std::ranges::reverse(outward);
  IntegerPicture picture;
  for (const char32_t sign : outward) {
    if (const auto zero = zero_of(sign)) {
      if (picture.mandatory_digits++ > 0 && *zero != picture.style.zero)
        throw Error("it has digits of two scripts");
      picture.style.zero = *zero;
    } else if (sign == U'#') {
      ++picture.optional_digits;
    } else {
      picture.style.separators[picture.mandatory_digits + picture.optional_digits] = sign;
    }
  }
  if (picture.mandatory_digits > 0) return picture;
  throw Error(fmt::format("\"{}\" is no way to write a number", utf8_of(token)),
              "the ways are digits such as 01, a, A, i, I, w, W and Ww");
}

std::string IntegerPicture::write(unsigned number) const {
  if (numbering == Numbering::words)
    return in_case(ordinal ? as_ordinal(as_words(number)) : as_words(number), letter_case);
  if (numbering == Numbering::digits)
    return style.write(padded(std::to_string(number), mandatory_digits)) +
           (ordinal ? ordinal_suffix(number) : "");
  // Neither letters nor Roman numerals have a zero.
  if (number == 0) return "0";
  return in_case(numbering == Numbering::roman ? as_roman(number) : as_letters(number), letter_case);
}

}  // namespace rowcall::pictures
