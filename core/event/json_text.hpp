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
// Each byte that is no part of a character becomes the replacement.
std::string as_utf8(std::string_view bytes, std::string_view replacement);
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

// The scanner of JSON text, for what need not be parsed. `rest` is a valid object or array from behind its
// opening bracket or a comma. This gives the length of its first member or item, with the comma or bracket
// after that.
std::size_t first_member_length(std::string_view rest);

// Each takes that from `rest`, and gives it as it is written, without the space around it. After the last,
// they give empty texts.
std::string_view take_json_item(std::string_view& rest);
struct JsonMember {
  std::string_view name;  // With its quotes.
  std::string_view value;

  // The result lives as long as the member and the buffer.
  std::string_view name_text(std::string& buffer) const;
};
JsonMember take_json_member(std::string_view& rest);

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
