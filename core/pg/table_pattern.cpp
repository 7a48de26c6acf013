#include "core/pg/table_pattern.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/pg/name_hints.hpp"

namespace rowcall::pg {
namespace {

std::size_t find_outside_quotes(std::string_view text, char wanted) {
  bool in_quotes = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_quotes = !in_quotes;
    if (text[at] == wanted && !in_quotes) return at;
  }
  return text.npos;
}

std::optional<TablePattern::Part> parse_pattern_part(std::string_view text) {
  const bool has_wildcard = TablePattern::is_meant_by(text);
  std::string as_name(text);
  if (has_wildcard) std::ranges::replace(as_name, '*', '_');
  const auto parsed = QualifiedName::try_parse(as_name);
  if (!parsed || parsed->schema) return std::nullopt;
  return TablePattern::Part{has_wildcard ? Identifier::from_catalog(text) : parsed->name, has_wildcard};
}

}  // namespace

bool TablePattern::Part::matches(const Identifier& other) const {
  // Beside its stars, such a part has only letters, digits and _, so nothing else in it is special.
  return has_wildcard ? ::fnmatch(name.name().c_str(), other.name().c_str(), 0) == 0 : name == other;
}

std::string TablePattern::Part::like() const {
  std::string result;
  for (const char letter : name.name()) {
    if (letter == '%' || letter == '_' || letter == '\\') result += '\\';
    result += has_wildcard && letter == '*' ? '%' : letter;
  }
  return result;
}

bool TablePattern::is_meant_by(std::string_view text) {
  return find_outside_quotes(text, '*') != text.npos;
}

std::optional<TablePattern> TablePattern::try_parse(std::string_view text) {
  if (!is_meant_by(text)) return std::nullopt;
  std::optional<Part> schema;
  if (const std::size_t dot = find_outside_quotes(text, '.'); dot != text.npos) {
    schema = parse_pattern_part(text.substr(0, dot));
    if (!schema) return std::nullopt;
    text.remove_prefix(dot + 1);
  }
  auto name = parse_pattern_part(text);
  if (!name) return std::nullopt;
  return TablePattern{std::move(schema), std::move(*name)};
}

TablePattern TablePattern::parse(std::string_view text) {
  if (auto pattern = try_parse(text)) return std::move(*pattern);
  throw Error(log::printable(as_toml_string(std::string(text))) + " is not a valid pattern of tables",
              "write name or schema.name; a part with * has only letters, digits and _ beside it, "
              "and the * stands for any other character too");
}

TablePattern TablePattern::only(const QualifiedName& table) {
  return {table.schema ? std::optional(Part{*table.schema}) : std::nullopt, {table.name}};
}

bool TablePattern::matches(const QualifiedName& table) const {
  if (schema.has_value() != table.schema.has_value()) return false;
  return name.matches(table.name) && (!schema || schema->matches(*table.schema));
}

}  // namespace rowcall::pg
