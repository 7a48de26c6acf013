#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// How strings and numbers are spelled in JSON.
namespace rowcall {

// The length of the well-formed UTF-8 character at the front of `text`, or 0.
std::size_t utf8_length(std::string_view text);
bool is_utf8(std::string_view text);
void append_utf8(std::string& out, char32_t character);

// `text` as it stands between JSON's quotes. Bytes that are not UTF-8 become U+FFFD.
void append_json_escaped(std::string& out, std::string_view text);
// Decodes the escape that follows a backslash and drops it from `rest`; false if there is no such escape.
// Half a surrogate pair, which a json column may hold, becomes U+FFFD.
bool take_json_escape(std::string_view& rest, std::string& out);

// The length of the JSON number at the front of `text`, or 0.
std::size_t json_number_length(std::string_view text);

// Gives the length of the first of an object's `members`, with the comma or brace that ends it.
std::size_t first_member_length(std::string_view members);

// A number as 0.DIGITS times ten to the power of `point`. No digits for zero, and no zeros at either end.
struct Decimal {
  bool negative = false;
  std::string digits;
  std::int64_t point = 0;

  static Decimal parse(std::string_view number);
  // The fewest digits that read back as this finite value.
  static Decimal of(double value);

  // Keeps this many digits after the point. Halves go to the even neighbour.
  void round(std::int64_t decimals);
  // As JavaScript prints numbers.
  std::string text() const;
  int compare(const Decimal& other) const;
};

}  // namespace rowcall
