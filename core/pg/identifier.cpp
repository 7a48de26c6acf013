#include "core/pg/identifier.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "core/pg/name_hints.hpp"
#include "core/pg/npgsql.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

// The server cuts a longer name short, and might then find another table than the one that was meant.
constexpr std::size_t longest_name = 63;

bool is_bare_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// The longest start of `text` that has at most `most` bytes and cuts no character in two.
std::string_view whole_characters(std::string_view text, std::size_t most) {
  text = text.substr(0, most);
  while (!is_utf8(text)) text.remove_suffix(1);
  return text;
}

bool is_valid_name(std::string_view name) {
  return !name.empty() && name.find('\0') == name.npos && name.size() <= longest_name && is_utf8(name);
}

std::string take_prefix(std::string_view& rest, std::size_t end) {
  std::string taken(rest.substr(0, end));
  rest.remove_prefix(taken.size());
  return taken;
}

std::optional<Identifier> take_name(std::string_view& rest) {
  const auto name = rest.starts_with('"')
                        ? take_quoted(rest)
                        : take_prefix(rest, std::ranges::find_if_not(rest, is_bare_letter) - rest.begin());
  if (!name || !is_valid_name(*name)) return std::nullopt;
  return Identifier::from_catalog(*name);
}

// The text may come from a row, so it is kept short and on one line.
std::string shown(std::string_view text) {
  constexpr std::size_t longest_shown = 2 * longest_name + 5;
  const char quote = text.starts_with('"') || text.find(".\"") != text.npos ? '\'' : '"';
  std::string result;
  while (!text.empty() && result.size() < longest_shown) {
    const std::size_t length = utf8_length(text);
    const bool is_control = length == 1 && (text[0] < ' ' || text[0] > '~');
    result += length == 0 || is_control ? "?" : text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return quote + result + (text.empty() ? "" : "...") + quote;
}

// Takes what was probably meant as one name, also if it has the quotes of another database or of a word
// processor.
std::optional<std::string> take_intended_name(std::string_view& rest, bool ends_at_dot) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> other_quotes{
      {{"`", "`"}, {"[", "]"}, {"'", "'"}, {"“", "”"}, {"„", "“"}}};
  if (rest.starts_with('"')) return take_quoted(rest);
  for (const auto& [open, close] : other_quotes) {
    const std::size_t end = rest.starts_with(open) ? rest.find(close, open.size()) : rest.npos;
    if (end == rest.npos) continue;
    const std::string_view after = rest.substr(end + close.size());
    if (!after.empty() && !(ends_at_dot && after.starts_with('.'))) continue;
    std::string_view inside = std::exchange(rest, after).substr(open.size(), end - open.size());
    return inside.starts_with('"') ? take_quoted(inside) : std::string(inside);
  }
  return std::string(trimmed(take_prefix(rest, ends_at_dot ? rest.find('.') : rest.npos)));
}

// Says how to write the name, or the table's name, that `text` was probably meant to be.
std::string hint_for(std::string_view text, bool is_table) {
  if (text.find('\0') != text.npos) return "a name cannot hold a NUL character";
  if (!is_utf8(text)) return "a name is written in UTF-8";
  std::vector<std::string> names;
  for (std::string_view rest = trimmed(text);; rest = trimmed(rest.substr(1))) {
    auto name = take_intended_name(rest, is_table);
    rest = trimmed(rest);
    if (!name || !(rest.empty() || (is_table && rest.starts_with('.'))))
      return R"(put the whole name in double quotes, and double each quote inside it: '"5"" disks"')";
    names.push_back(std::move(*name));
    if (rest.empty()) break;
  }
  if (names.size() > 2 || (names.size() == 2 && (names[0].empty() || names[1].empty()))) {
    const bool may_be_one_name = text.find('"') == text.npos && is_valid_name(text);
    return "write name or schema.name" + (may_be_one_name
                                              ? "; a name with a dot in it is quoted: " +
                                                    as_toml_string(Identifier::from_catalog(text).text())
                                              : "");
  }
  std::string intended;
  bool is_too_long = false;
  for (const std::string& name : names) {
    if (name.empty()) return "a name cannot be empty";
    is_too_long = is_too_long || name.size() > longest_name;
    if (!intended.empty()) intended += '.';
    intended += Identifier::from_catalog(whole_characters(name, longest_name)).text();
  }
  const char* lead = is_too_long                       ? "PostgreSQL keeps the first 63 bytes of a name: "
                     : intended.find('"') != text.npos ? "quote it as in SQL: "
                                                       : "write ";
  return lead + as_toml_string(intended);
}

}  // namespace

Identifier Identifier::parse(std::string_view text) {
  std::string_view rest = text;
  auto name = take_name(rest);
  if (!name || !rest.empty()) throw Error(shown(text) + " is not a valid name", hint_for(text, false));
  return std::move(*name);
}

Identifier Identifier::from_catalog(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos)
    throw Error(shown(name) + " is not a valid name");
  return Identifier(name);
}

std::string Identifier::text() const {
  return std::ranges::all_of(name_, is_bare_letter) ? name_ : quoted();
}

std::string Identifier::quoted() const {
  std::string result = "\"";
  for (const char c : name_) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

std::optional<QualifiedName> QualifiedName::try_parse(std::string_view text) {
  auto first = take_name(text);
  if (!first) return std::nullopt;
  if (text.empty()) return QualifiedName{std::nullopt, std::move(*first)};
  if (!text.starts_with('.')) return std::nullopt;
  text.remove_prefix(1);
  auto second = take_name(text);
  if (!second || !text.empty()) return std::nullopt;
  return QualifiedName{std::move(first), std::move(*second)};
}

QualifiedName QualifiedName::parse(std::string_view text) {
  if (auto name = try_parse(text)) return std::move(*name);
  const bool has_dot = text.find('.') != text.npos;
  throw Error(shown(text) + (has_dot ? " is not a valid table name" : " is not a valid name"),
              hint_for(text, true));
}

std::string QualifiedName::text() const {
  return schema ? schema->text() + '.' + name.text() : name.text();
}

std::string QualifiedName::quoted() const {
  return schema ? schema->quoted() + '.' + name.quoted() : name.quoted();
}

std::string parse_field_name(std::string_view text) {
  return text.starts_with('"') ? Identifier::parse(text).name() : std::string(text);
}

}  // namespace rowcall::pg
