#include "core/event/json_text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>

#include "core/event/json.hpp"
#include "core/event/json_writing.hpp"

namespace rowcall {
namespace {

constexpr char32_t replacement_character = 0xFFFD;
constexpr std::string_view escape_letters = "\"\\bfnrt/";
constexpr std::string_view escaped_characters = "\"\\\b\f\n\r\t/";

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

// Gives the place of the quote that ends the string which starts there.
std::size_t end_of_string(std::string_view text, std::size_t at) {
  at = find_json_special(text, at + 1);
  while (at < text.size() && text[at] != '"') at = find_json_special(text, at + (text[at] == '\\' ? 2 : 1));
  return at;
}

std::string_view without_space(std::string_view text) {
  const auto is_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

// The code unit of the "uXXXX" at the front of `text`.
std::optional<char32_t> code_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < 5 || text[0] != 'u') return std::nullopt;
  if (std::from_chars(text.data() + 1, text.data() + 5, unit, 16).ptr != text.data() + 5) return std::nullopt;
  return unit;
}

}  // namespace

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto length = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(text[0])));
  if (length == 0) return 1;
  return length <= text.size() && is_utf8(text.substr(0, length)) ? length : 0;
}

void append_utf8(std::string& out, char32_t character) {
  constexpr std::array<char32_t, 4> leads{0, 0xC0, 0xE0, 0xF0};
  int following = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(leads.at(following) | character >> (6 * following));
  while (following-- > 0) out += static_cast<char>(0x80 | ((character >> (6 * following)) & 0x3F));
}

std::string as_utf8(std::string_view bytes, std::string_view replacement) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = utf8_length(bytes);
    text += length > 0 ? bytes.substr(0, length) : replacement;
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

void write_json_escape(TextWriter& out, char special) {
  if (const auto* known = std::ranges::find(escaped_characters, special); known != escaped_characters.end()) {
    out << '\\' << escape_letters[known - escaped_characters.begin()];
  } else {
    out << "\\u00" << (special < 16 ? '0' : '1') << "0123456789abcdef"[special & 15];
  }
}

void write_json_escaped(TextWriter& out, std::string_view text) {
  for (std::size_t written = 0;;) {
    const std::size_t special = find_json_special(text, written);
    out << text.substr(written, special - written);
    if (special == text.size()) return;
    write_json_escape(out, text[special]);
    written = special + 1;
  }
}

void append_json_escaped(std::string& out, std::string_view text) {
  const bool is_ascii = std::ranges::none_of(text, [](unsigned char byte) { return byte >= 0x80; });
  if (!is_ascii && !is_utf8(text)) return append_json_escaped(out, as_utf8(text, "\uFFFD"));
  TextWriter writer(out, text.size());
  write_json_escaped(writer, text);
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  append_json_escaped(out, text);
  out += '"';
}

bool take_json_escape(std::string_view& rest, std::string& out) {
  if (rest.empty()) return false;
  if (const auto known = escape_letters.find(rest[0]); known != std::string_view::npos) {
    out += escaped_characters[known];
    rest.remove_prefix(1);
    return true;
  }
  const auto unit = code_unit(rest);
  if (!unit) return false;
  rest.remove_prefix(5);
  const char32_t next = rest.starts_with('\\') ? code_unit(rest.substr(1)).value_or(0) : 0;
  if ((*unit & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
    append_utf8(out, 0x10000 + ((*unit & 0x3FF) << 10) + (next & 0x3FF));
    rest.remove_prefix(6);
  } else {
    append_utf8(out, (*unit & 0xF800) == 0xD800 ? replacement_character : *unit);
  }
  return true;
}

std::size_t json_number_length(std::string_view text) {
  const auto at = [&](std::size_t place) { return place < text.size() ? text[place] : '\0'; };
  const auto after_digits = [&](std::size_t place) {
    while (is_digit(at(place))) ++place;
    return place;
  };
  std::size_t end = at(0) == '-' ? 1 : 0;
  if (!is_digit(at(end))) return 0;
  end = at(end) == '0' ? end + 1 : after_digits(end);
  if (at(end) == '.' && is_digit(at(end + 1))) end = after_digits(end + 1);
  if (at(end) == 'e' || at(end) == 'E') {
    const std::size_t exponent = end + (at(end + 1) == '+' || at(end + 1) == '-' ? 2 : 1);
    if (is_digit(at(exponent))) end = after_digits(exponent);
  }
  return end;
}

std::size_t first_member_length(std::string_view rest) {
  int depth = 0;
  for (std::size_t at = 0; at < rest.size(); ++at) {
    const char c = rest[at];
    if (c == '"') {
      at = end_of_string(rest, at);
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if ((c == ',' && depth == 0) || ((c == '}' || c == ']') && depth-- == 0)) {
      return at + 1;
    }
  }
  return rest.size();
}

std::string_view take_json_item(std::string_view& rest) {
  if (rest.empty()) return {};
  const std::string_view item = rest.substr(0, first_member_length(rest) - 1);
  rest.remove_prefix(item.size() + 1);
  return without_space(item);
}

JsonMember take_json_member(std::string_view& rest) {
  rest = without_space(rest);
  if (!rest.starts_with('"')) return {};
  const std::string_view name = rest.substr(0, end_of_string(rest, 0) + 1);
  rest.remove_prefix(name.size());
  const std::string_view from_colon = take_json_item(rest);
  return {name, without_space(from_colon.substr(from_colon.empty() ? 0 : 1))};
}

std::string_view JsonMember::name_text(std::string& buffer) const {
  if (std::ranges::count(name, '\\') == 0) return name.substr(1, name.size() - 2);
  return buffer = Json::parse(name).as_string();
}

Decimal Decimal::parse(std::string_view number) {
  Decimal result;
  const std::string_view mantissa = number.substr(0, number.find_first_of("eE"));
  bool in_fraction = false;
  for (const char c : mantissa) {
    in_fraction = in_fraction || c == '.';
    if (!is_digit(c)) continue;
    if (!in_fraction) ++result.point;
    if (c == '0' && result.digits.empty()) {
      --result.point;
    } else {
      result.digits += c;
    }
  }
  result.digits.erase(result.digits.find_last_not_of('0') + 1);
  if (result.digits.empty()) return {};

  constexpr std::int64_t largest_exponent = 1'000'000'000'000'000;
  const std::string_view suffix = number.substr(mantissa.size());
  std::int64_t exponent = 0;
  for (const char c : suffix) {
    if (is_digit(c)) exponent = std::min(exponent * 10 + (c - '0'), largest_exponent);
  }
  result.point += suffix.find('-') == std::string_view::npos ? exponent : -exponent;
  result.negative = number.starts_with('-');
  return result;
}

Decimal Decimal::of(double value) {
  std::array<char, 32> buffer{};
  char* end = std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::scientific).ptr;
  return parse({buffer.data(), end});
}

void Decimal::round(std::int64_t decimals) {
  const std::int64_t kept = point + decimals;
  if (kept >= std::ssize(digits)) return;
  const std::string dropped = kept < 0 ? "" : digits.substr(kept);
  digits.resize(std::max<std::int64_t>(kept, 0));
  const bool odd = !digits.empty() && (digits.back() - '0') % 2 == 1;
  if (dropped > "5" || (dropped == "5" && odd)) {
    digits.erase(digits.find_last_not_of('9') + 1);
    if (digits.empty()) {
      digits.push_back('0');
      ++point;
    }
    ++digits.back();
  }
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.empty()) *this = {};
}

std::string Decimal::text() const {
  if (digits.empty()) return "0";
  const std::string sign = negative ? "-" : "";
  const auto count = std::ssize(digits);
  if (point > 21 || point <= -6) {
    return sign + digits[0] + (count > 1 ? "." : "") + digits.substr(1) + (point > 0 ? "e+" : "e") +
           std::to_string(point - 1);
  }
  if (point <= 0) return sign + "0." + std::string(-point, '0') + digits;
  if (point >= count) return sign + digits + std::string(point - count, '0');
  return sign + digits.substr(0, point) + '.' + digits.substr(point);
}

int Decimal::compare(const Decimal& other) const {
  const auto sign = [](const Decimal& number) {
    return number.digits.empty() ? 0 : number.negative ? -1 : 1;
  };
  if (sign(*this) != sign(other)) return sign(*this) - sign(other);
  if (point != other.point) return point < other.point ? -sign(*this) : sign(*this);
  return sign(*this) * std::clamp(digits.compare(other.digits), -1, 1);
}

}  // namespace rowcall
