#include "sinks/lua/tokens.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <utility>

namespace rowcall::lua {
namespace {

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> texts) {
  return std::ranges::find(texts, text) != texts.end();
}

bool is_in_name(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

bool is_decimal_digit(char character) {
  return character >= '0' && character <= '9';
}

// Of [[...]] or [==[...]==] at the front, or 0.
std::size_t long_bracket_length(std::string_view text) {
  const std::size_t second = text.find_first_not_of('=', 1);
  if (!text.starts_with('[') || second == text.npos || text[second] != '[') return 0;
  const std::size_t closing = text.find(']' + std::string(second - 1, '=') + ']', second);
  return closing == text.npos ? text.size() : closing + second + 1;
}

// Of the token or comment at the front.
std::size_t token_length(std::string_view text) {
  std::size_t length = 1;
  if (text.starts_with("--")) {
    const std::size_t block = long_bracket_length(text.substr(2));
    length = block > 0 ? block + 2 : text.find_first_of("\r\n");
  } else if (const std::size_t block = long_bracket_length(text)) {
    length = block;
  } else if (text[0] == '"' || text[0] == '\'') {
    while (length < text.size() && text[length] != text[0]) length += text[length] == '\\' ? 2 : 1;
    ++length;
  } else if (is_in_name(text[0])) {
    const bool is_number = is_decimal_digit(text[0]);
    while (length < text.size() && (is_in_name(text[length]) || (is_number && text[length] == '.'))) ++length;
  } else if (text.starts_with("...")) {
    length = 3;
  } else if (is_one_of(text.substr(0, 2), {"..", "==", "~=", "<=", ">=", "::"})) {
    length = 2;
  }
  return std::min(length, text.size());
}

}  // namespace

Tokens::Tokens(std::string_view source) {
  std::vector<std::size_t> open;
  while (!source.empty()) {
    const std::string_view text = source.substr(0, token_length(source));
    source.remove_prefix(text.size());
    if (text.starts_with("--") || std::isspace(static_cast<unsigned char>(text[0])) != 0) continue;
    if (is_one_of(text, {"(", "[", "{", "function", "if", "do", "repeat"})) {
      open.push_back(size());
    } else if (!open.empty() && is_one_of(text, {")", "]", "}", "end", "until"})) {
      ends_[open.back()] = size();
      open.pop_back();
    }
    ends_.push_back(size());
    texts_.push_back(text);
  }
}

bool Tokens::is_name(std::size_t at) const {
  return at < size() && is_in_name(texts_[at][0]) && !is_decimal_digit(texts_[at][0]);
}

bool Tokens::is_string(std::size_t at) const {
  return (*this)[at].size() > 1 && is_one_of(texts_[at].substr(0, 1), {"\"", "'", "["});
}

bool Tokens::is_variable(std::size_t at) const {
  return is_name(at) && !is_one_of((*this)[at - 1], {".", ":"});
}

std::optional<std::string> Tokens::string_at(std::size_t at) const {
  if (!is_string(at) || texts_[at][0] == '[') return std::nullopt;
  const std::string_view text = texts_[at];
  std::string value;
  for (std::size_t place = 1; place + 1 < text.size(); ++place) {
    if (text[place] == '\\' && !is_one_of(text.substr(++place, 1), {"\"", "'", "\\"})) return std::nullopt;
    value += text[place];
  }
  return value;
}

std::vector<Tokens::Field> Tokens::fields_of(std::size_t at) const {
  std::vector<Field> fields;
  for (std::size_t begin = at + 1, end = 0; begin < end_of(at); begin = end + 1) {
    for (end = begin; end < end_of(at) && !is_one_of(texts_[end], {",", ";"});) end = end_of(end) + 1;
    const std::size_t equals = end_of(begin) + 1;
    if ((*this)[equals] != "=") continue;
    Field field{std::nullopt, equals + 1, end - 1};
    if (is_name(begin)) field.name = texts_[begin];
    if (equals == begin + 3) field.name = string_at(begin + 1);
    fields.push_back(std::move(field));
  }
  return fields;
}

}  // namespace rowcall::lua
