#pragma once

#include <cstdint>
#include <optional>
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
// With the quotes.
void append_json_string(std::string& out, std::string_view text);
// Decodes the escape that follows a backslash and drops it from `rest`; false if there is no such escape.
// Half a surrogate pair, which a json column may hold, becomes U+FFFD.
bool take_json_escape(std::string_view& rest, std::string& out);

// The length of the JSON number at the front of `text`, or 0.
std::size_t json_number_length(std::string_view text);

// The scanner of JSON text, for what need not be parsed. `rest` is what follows the opening bracket of a
// valid object or array. This takes the next name, value or item from it, with the colon, comma or bracket
// after that, and gives it as it is written, without the space around it. After the last, it gives nothing.
std::string_view take_json_part(std::string_view& rest);

// The text of a string, given with its quotes. It lives as long as `quoted` and `buffer`.
std::string_view json_string_text(std::string_view quoted, std::string& buffer);

// Without white space between its tokens. Nothing if a string does not end.
std::optional<std::string> compact_json(std::string_view text);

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
