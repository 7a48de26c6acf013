#include "agent/pipeline/typed_key.hpp"

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "core/text.hpp"

namespace rowcall {
namespace {

// A member is named as in the row's JSON, or quoted as in SQL.
Json::Array values_by_name(const Json& object, const TableShape& shape) {
  Json::Array values;
  for (const Column& column : shape.key) {
    const Json* value = object.find(column.name.name());
    if (value == nullptr) value = object.find(column.name.quoted());
    if (value == nullptr) throw BadKeyText(fmt::format("the key has no \"{}\"", column.name.name()));
    values.push_back(*value);
  }
  return values;
}

Json::Array key_values_in(const std::string& text, const TableShape& shape) {
  const std::optional<Json> json = Json::try_parse(text);
  const Json::Type type = json ? json->type() : Json::Type::null;
  const bool is_one_value = shape.key.size() == 1;
  // The value of a jsonb or a composite key is an object itself.
  if (type == Json::Type::object &&
      (!is_one_value || shape.key[0].kind || json->find(shape.key[0].name.name()) != nullptr))
    return values_by_name(*json, shape);
  if (type == Json::Type::array && (!is_one_value || (shape.key[0].kind && json->items().size() == 1)))
    return json->items();
  if (is_one_value) {
    const bool is_json = type == Json::Type::string || (type != Json::Type::null && !shape.key[0].kind);
    return Json::Array(1, is_json ? *json : Json(text));
  }
  Json::Array values;
  for (std::string_view rest = text; !rest.empty();)
    values.emplace_back(std::string(trimmed(take_until(rest, ","))));
  return values;
}

}  // namespace

Json typed_key(const std::string& text, const TableSpec& table, const TableShape& shape) {
  try {
    require_key(table, shape);
  } catch (const Error& failure) {
    throw BadKeyText(failure.reason(), failure.hint());
  }
  const Json::Array values = key_values_in(text, shape);
  Json::Object key;
  for (const Column& column : shape.key)
    key.emplace_back(column.name.name(), key.size() < values.size() ? values[key.size()] : Json(7));
  if (values.size() == key.size()) return key;
  throw BadKeyText(fmt::format("the key of {} is {}, which \"{}\" does not give", table.name.text(),
                               quoted_list(names_of(shape.key), "and"), text),
                   fmt::format("write it as --key '{}'", Json(std::move(key)).dump()));
}

std::optional<FoundRow> find_typed_row(pg::Connection& connection, const TableSpec& table,
                                       const TableShape& shape, const Json& key) {
  return is_possible_key(connection, shape, key) ? find_row(connection, table, shape, key) : std::nullopt;
}

FoundRow row_with_key(pg::Connection& connection, const TableSpec& table, const TableShape& shape,
                      const std::string& text) {
  std::optional<FoundRow> found = find_typed_row(connection, table, shape, typed_key(text, table, shape));
  if (!found) throw Error(fmt::format("{} has no row with the key {}", table.name.text(), text));
  return std::move(*found);
}

}  // namespace rowcall
