#include "core/expr/jsonata/lexer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/event/json_text.hpp"
#include "core/expr/jsonata/characters.hpp"
#include "core/expr/jsonata/syntax.hpp"

namespace rowcall::jsonata {
namespace {

constexpr std::string_view symbols = ".[]{}(),@#;:?+-*/%|=<>^&!~";
constexpr auto npos = std::string_view::npos;

// The length of the one that the text starts with, or 0.
std::size_t length_of_any(std::initializer_list<std::string_view> characters, std::string_view text) {
  for (const std::string_view each : characters) {
    if (text.starts_with(each)) return each.size();
  }
  return 0;
}

// Pasted text has no-break spaces and curly quotes. As part of a name, they would make a condition false.
std::size_t space_length(std::string_view text) {
  return length_of_any({" ", "\t", "\n", "\r", "\v", "\u00A0", "\u202F", "\u3000"}, text);
}

bool starts_with_curly_quote(std::string_view text) {
  return length_of_any({"\u2018", "\u2019", "\u201C", "\u201D", "\u201E"}, text) > 0;
}

std::size_t word_length(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size() && symbols.find(text[length]) == npos && space_length(text.substr(length)) == 0)
    ++length;
  return length;
}

}  // namespace

Error error_at(std::string_view source, std::size_t position, std::string_view cause, std::string hint) {
  constexpr std::size_t characters_shown = 20;
  const std::string_view before = source.substr(0, position);
  const std::size_t column = count_characters(before.substr(before.rfind('\n') + 1)) + 1;
  const std::string place =
      source.find('\n') == npos
          ? fmt::format("position {}", column)
          : fmt::format("line {}, position {}", std::ranges::count(before, '\n') + 1, column);
  std::string_view near = source.substr(position);
  near = near.substr(0, std::min(near.find_first_of("\r\n"), byte_offset(near, characters_shown)));
  if (near.empty()) return Error(fmt::format("{}, at the end: {}", place, cause), std::move(hint));
  return Error(fmt::format("{}, at `{}`: {}", place, near, cause), std::move(hint));
}

Token Lexer::next() {
  using Type = Token::Type;
  skip_space_and_comments();
  const std::size_t start = at_;
  if (rest().empty()) return {Type::end, {}, start};
  for (const std::string_view pair : {"..", ":=", "!=", ">=", "<=", "**", "~>", "?:", "??"}) {
    if (rest().starts_with(pair)) return {Type::symbol, take(2), start};
  }
  const char first = source_[at_];
  if (symbols.find(first) != npos) return {Type::symbol, take(1), start};
  if (first == '"' || first == '\'') return {Type::string, string(), start};
  if (starts_with_curly_quote(rest()))
    throw error_at(source_, start, "this is a curly quote", R"(type ' or " in its place)");
  if (const std::size_t length = json_number_length(rest())) return {Type::number, take(length), start};
  if (first == '`') {
    const std::size_t length = rest().find('`', 1);
    if (length == npos) throw error_at(source_, start, "this name has no closing `");
    return {Type::quoted_name, take(length + 1).substr(1, length - 1), start};
  }
  if (first == '$') return {Type::variable, take(word_length(rest())).substr(1), start};
  return {Type::word, take(word_length(rest())), start};
}

void Lexer::skip_space_and_comments() {
  while (true) {
    while (const std::size_t length = space_length(rest())) at_ += length;
    if (!rest().starts_with("/*")) return;
    const std::size_t end = source_.find("*/", at_ + 2);
    if (end == npos) throw error_at(source_, at_, "this comment has no closing */");
    at_ = end + 2;
  }
}

std::string Lexer::take(std::size_t length) {
  const std::size_t start = at_;
  while (at_ < start + length) {
    const std::size_t size = utf8_length(rest());
    if (size == 0) throw error_at(source_.substr(0, at_), at_, "what follows is not UTF-8");
    at_ += size;
  }
  return std::string(source_.substr(start, length));
}

std::string Lexer::string() {
  const std::size_t start = at_++;
  const std::string stops{source_[start], '\\'};
  std::string text;
  while (true) {
    const std::size_t length = rest().find_first_of(stops);
    if (length == npos) throw error_at(source_, start, "this string has no closing quote");
    text += take(length);
    if (source_[at_++] != '\\') return text;
    std::string_view escape = rest();
    if (!take_json_escape(escape, text)) {
      throw error_at(source_, at_ - 1, "there is no such escape", R"(write \\ for a backslash)");
    }
    if (text.ends_with("\uFFFD") && !rest().starts_with("uf") && !rest().starts_with("uF")) {
      throw error_at(source_, at_ - 1, "this is half of a surrogate pair");
    }
    at_ = source_.size() - escape.size();
  }
}

Regex Lexer::regex() {
  const std::size_t start = at_ - 1;
  const std::string_view text = rest();
  std::size_t length = 0;
  bool in_class = false;
  for (int groups = 0; length < text.size() && (text[length] != '/' || in_class || groups > 0); ++length) {
    const char c = text[length];
    if (c == '\\') ++length;
    if (c == '[' || c == ']') in_class = c == '[';
    if (!in_class && (c == '(' || c == ')')) groups += c == '(' ? 1 : -1;
  }
  if (length >= text.size()) throw error_at(source_, start, "this regular expression has no closing /");
  if (length == 0) throw error_at(source_, start, "this regular expression is empty");
  const std::string pattern = take(length);
  ++at_;
  const std::string flags = take(std::min(rest().find_first_not_of("im"), rest().size()));
  try {
    return {pattern, flags};
  } catch (const Error& error) {
    throw error_at(source_, start, error.what());
  }
}

}  // namespace rowcall::jsonata
