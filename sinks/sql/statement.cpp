#include "sinks/sql/statement.hpp"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "core/error.hpp"

namespace rowcall::sql {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr char hole = '\0';  // Stands for a {{ }}; a setting cannot hold one.

bool is_word_part(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
}

std::size_t word_length(std::string_view text) {
  return std::ranges::find_if_not(text, is_word_part) - text.begin();
}

std::size_t quoted_length(std::string_view text, bool backslash_escapes) {
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '\\' && backslash_escapes) {
      ++at;
    } else if (text[at] == text[0] && (++at == text.size() || text[at] != text[0])) {
      return at;
    }
  }
  return npos;
}

std::size_t block_comment_length(std::string_view text) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto pair = text.substr(at, 2);
    at += pair == "/*" || pair == "*/" ? 2 : 1;
    if (pair == "/*") ++depth;
    if (pair == "*/" && --depth == 0) return at;
  }
  return npos;
}

// Of the comment or quoted text that starts here: 0 if there is none, npos if it does not end.
std::size_t enclosed_length(std::string_view text) {
  if (text.starts_with("--")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return block_comment_length(text);
  if (text.starts_with('\'') || text.starts_with('"')) return quoted_length(text, false);
  if (text.starts_with("E'") || text.starts_with("e'")) {
    const auto length = quoted_length(text.substr(1), true);
    return length == npos ? npos : length + 1;
  }
  if (!text.starts_with('$')) return 0;
  const auto tag = text.substr(0, word_length(text.substr(1)) + 2);
  if (tag.size() < 2) return 0;
  if (std::isdigit(static_cast<unsigned char>(tag[1])) != 0) {
    throw Error("a statement cannot have numbered parameters", "write {{ column }} where the value goes");
  }
  if (!tag.ends_with('$')) return 0;
  const auto end = text.find(tag, tag.size());
  return end == npos ? npos : end + tag.size();
}

std::vector<std::string> words_of(std::string_view text, std::size_t& tail) {
  std::vector<std::string> words;
  bool ended = false;
  while (!text.empty()) {
    std::size_t length = enclosed_length(text);
    if (length == npos) throw Error("a quote or comment is not closed");
    if (text.substr(0, length).find(hole) != npos) {
      throw Error(
          "a {{ }} stands inside quotes or a comment",
          "values are bound as parameters: write {{ name }} or 'Dear ' || {{ name }}, not '{{ name }}'");
    }
    const bool blank = std::isspace(static_cast<unsigned char>(text[0])) != 0 || text.starts_with("--") ||
                       text.starts_with("/*");
    if (ended && !blank && text[0] != ';') {
      throw Error("there is more than one statement in an entry", "write statements = [\"...\", \"...\"]");
    }
    if (!ended && text[0] == ';') tail = text.size();
    ended = ended || text[0] == ';';
    if (length == 0 && is_word_part(text[0])) {
      while (length < text.size() && (is_word_part(text[length]) || text[length] == '$')) ++length;
      auto& word = words.emplace_back(text.substr(0, length));
      for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return words;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

Statement::Statement(std::vector<std::string> literals) : literals_(std::move(literals)) {
  std::string text = literals_.front();
  for (const auto& literal : std::span(literals_).subspan(1)) text.append(1, hole).append(literal);
  words_ = words_of(text, tail_);
  if (words_.empty()) throw Error("a statement is empty");
  if (is_among(words_[0], {"begin", "start", "commit", "end", "rollback", "abort", "prepare"})) {
    throw Error("a statement cannot begin or end a transaction", "all statements already run in one");
  }
  if (words_[0] == "copy") throw Error("COPY is not supported", "use INSERT");
  if (holes() == 0) return;
  if (words_[0] == "notify")
    throw Error("NOTIFY cannot take a {{ }}", "write SELECT pg_notify('channel', {{ name }})");
  if (words_[0] == "set")
    throw Error("SET cannot take a {{ }}", "write SELECT set_config('name', {{ name }}, true)");
  if (is_among(words_[0], {"alter", "comment", "do", "drop", "grant", "listen", "lock", "refresh", "revoke",
                           "truncate"})) {
    throw Error("PostgreSQL takes no parameters in this kind of statement", "pass the value to a function");
  }
}

Statement Statement::subquery(std::vector<std::string> literals) {
  Statement query(std::move(literals));
  if (!is_among(query.words_[0], {"select", "with", "values", "table"}))
    throw Error("this is no query", "it can only read, so write a SELECT");
  query.literals_.back().resize(query.literals_.back().size() - query.tail_);
  return query;
}

pg::Sql Statement::bind(std::span<const std::optional<std::string>> values) const {
  std::vector<pg::Sql> parameters(values.size());
  for (std::size_t at = 0; at < values.size(); ++at) parameters[at] << pg::Param{values[at]};
  return fill(parameters);
}

pg::Sql Statement::fill(std::span<const pg::Sql> expressions) const {
  pg::Sql result;
  result << pg::Configured{literals_[0]};
  for (std::size_t at = 0; at < holes(); ++at) {
    // Keeps "$1" from running into a word or a digit beside it.
    const auto& before = literals_[at];
    const auto& after = literals_[at + 1];
    if (!before.empty() && is_word_part(before.back())) result << " ";
    result << expressions[at];
    if (!after.empty() && is_word_part(after.front())) result << " ";
    result << pg::Configured{after};
  }
  return result;
}

bool Statement::is_plannable() const {
  return is_among(words_[0], {"insert", "update", "delete", "merge", "select", "with", "values"});
}

bool Statement::notifies() const {
  return std::ranges::any_of(words_, [](const auto& word) {
    return is_among(word, {"notify", "pg_notify"});
  });
}

}  // namespace rowcall::sql
