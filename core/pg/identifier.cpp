#include "core/pg/identifier.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace rowcall::pg {
namespace {

constexpr std::size_t longest_name = 63;

bool is_plain(std::string_view name) {
  return !name.empty() && name.size() <= longest_name && std::ranges::all_of(name, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  });
}

// The text may come from a row, so it is kept short and on one line.
std::string shown(std::string_view text) {
  std::string result(text.substr(0, 2 * longest_name + 1));
  std::ranges::replace_if(
      result, [](char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + result + (result.size() < text.size() ? "...\"" : "\"");
}

}  // namespace

Identifier Identifier::parse(std::string_view name) {
  if (!is_plain(name)) {
    throw Error(shown(name) + " is not a valid name",
                "a name has 1 to 63 of A-Z, a-z, 0-9 and _, without quotes");
  }
  return Identifier(name);
}

Identifier Identifier::from_catalog(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos)
    throw Error(shown(name) + " is not a valid name");
  return Identifier(name);
}

std::string Identifier::quoted() const {
  std::string result = "\"";
  for (const char c : name_) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

QualifiedName QualifiedName::parse(std::string_view text) {
  const auto dot = text.find('.');
  if (dot == std::string_view::npos) return {std::nullopt, Identifier::parse(text)};
  if (!is_plain(text.substr(0, dot)) || !is_plain(text.substr(dot + 1))) {
    throw Error(shown(text) + " is not a valid table name",
                "write name or schema.name, each with 1 to 63 of A-Z, a-z, 0-9 and _, without quotes");
  }
  return {Identifier::parse(text.substr(0, dot)), Identifier::parse(text.substr(dot + 1))};
}

std::string QualifiedName::text() const {
  return schema ? schema->name() + '.' + name.name() : name.name();
}

std::string QualifiedName::quoted() const {
  return schema ? schema->quoted() + '.' + name.quoted() : name.quoted();
}

}  // namespace rowcall::pg
