#pragma once

#include <string>
#include <string_view>

#include "core/expr/jsonata/regex.hpp"

namespace rowcall::jsonata {

struct Token {
  enum class Type { end, symbol, word, quoted_name, variable, string, number };

  Type type = Type::end;
  std::string text;  // Without quotes, escapes and $.
  std::size_t position = 0;

  bool is(std::string_view symbol) const { return type == Type::symbol && text == symbol; }
};

// Reads one token at a time, and so never looks at the text after a template's }}.
class Lexer {
 public:
  Lexer(std::string_view source, std::size_t start) : source_(source), at_(start) {}

  Token next();
  // The rest of a regular expression, when the last token was a "/" in the place of an operand.
  Regex regex();

 private:
  std::string_view rest() const { return source_.substr(at_); }
  void skip_space_and_comments();
  std::string take(std::size_t length);
  std::string string();

  std::string_view source_;
  std::size_t at_;
};

}  // namespace rowcall::jsonata
