#include "core/pg/name_hints.hpp"

#include <algorithm>

#include "core/event/json.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

std::string without_quotes(const QualifiedName& table) {
  return table.schema ? table.schema->name() + '.' + table.name.name() : table.name.name();
}

std::string offer(std::string_view text) {
  return "did you mean " + as_toml_string(text) + "?";
}

}  // namespace

std::string as_toml_string(std::string_view text) {
  if (text.find('"') != text.npos && text.find_first_of("'\\\t") == text.npos && log::printable(text) == text)
    return '\'' + std::string(text) + '\'';
  // JSON's escapes are TOML's too, but JSON leaves DEL and the second range of controls as they are.
  std::string result = Json(std::string(text)).dump();
  for (auto at = result.find('\x7f'); at != result.npos; at = result.find('\x7f', at))
    result.replace(at, 1, "\\u007f");
  return log::printable(result);
}

std::string as_toml_list(const std::vector<Identifier>& names) {
  std::string text;
  for (const Identifier& name : names) text += (text.empty() ? "" : ", ") + as_toml_string(name.text());
  return '[' + text + ']';
}

std::string did_you_mean_column(std::string_view name, const std::vector<std::string>& known) {
  const auto nearest = nearest_name(name, known);
  return nearest ? offer(Identifier::from_catalog(known[*nearest]).text()) : std::string();
}

std::string did_you_mean_table(const QualifiedName& name, const std::vector<QualifiedName>& known) {
  std::vector<std::string> texts(known.size());
  std::ranges::transform(known, texts.begin(), without_quotes);
  const auto nearest = nearest_name(without_quotes(name), texts);
  return nearest ? offer(known[*nearest].text()) : std::string();
}

}  // namespace rowcall::pg
