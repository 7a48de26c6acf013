#include "core/settings/form.hpp"

#include <algorithm>
#include <utility>

#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// "[text](page.md)" becomes "text".
std::string without_links(std::string text) {
  for (std::size_t end = 0; (end = text.find("](")) != std::string::npos;) {
    text.erase(end, text.find(')', end) + 1 - end);
    text.erase(text.rfind('[', end - 1), 1);
  }
  return text;
}

// A description is in Markdown, since scripts/key-reference makes the manual's tables of it. Its links lead
// nowhere in an editor, so they are only in the comment.
Json table_schema(const SettingKeys& keys) {
  Json::Object properties;
  Json::Array required;
  for (const SettingKey& key : keys) {
    Json::Object schema = key.form.json_schema().members();
    std::string description = key.description;
    if (const auto& value = key.absence.default_value) {
      schema.emplace_back("default", value->to_json());
      description += " Default: " + value->to_json().dump() + '.';
    }
    const std::string plain = without_links(description);
    if (plain != description) schema.emplace_back("$comment", description);
    schema.emplace(schema.begin(), "description", std::string(trimmed(plain)));
    properties.emplace_back(key.name, std::move(schema));
    if (key.absence.is_refused) required.emplace_back(key.name);
  }
  return Json::Object{{"type", "object"},
                      {"properties", Json(std::move(properties))},
                      {"required", Json(std::move(required))},
                      {"additionalProperties", false}};
}

}  // namespace

const SettingKey* find_key(const SettingKeys& keys, std::string_view name) {
  const auto found = std::ranges::find(keys, name, &SettingKey::name);
  return found != keys.end() ? &*found : nullptr;
}

Duration default_duration(const SettingKeys& keys, std::string_view name) {
  return parse_duration(find_key(keys, name)->absence.default_value.value().scalar.text());
}

std::int64_t default_size(const SettingKeys& keys, std::string_view name) {
  return parse_size(find_key(keys, name)->absence.default_value.value().scalar.text());
}

const SettingForm* SettingForm::find(Kind wanted) const {
  if (kind == wanted) return this;
  if (kind == Kind::map) return nullptr;
  for (const SettingForm& part : parts) {
    if (const SettingForm* found = part.find(wanted)) return found;
  }
  return nullptr;
}

Json SettingForm::json_schema() const {
  switch (kind) {
    case Kind::anything:
      return Json::Object{};
    case Kind::text:
      if (choices.empty()) return Json::Object{{"type", "string"}};
      return Json::Object{{"enum", Json(Json::Array(choices.begin(), choices.end()))}};
    case Kind::flag:
      return Json::Object{{"type", "boolean"}};
    case Kind::integer:
      if (most == INT64_MAX) return Json::Object{{"type", "integer"}, {"minimum", least}};
      return Json::Object{{"type", "integer"}, {"minimum", least}, {"maximum", most}};
    case Kind::number:
      return Json::Object{{"type", "number"}};
    case Kind::list:
      return Json::Object{{"type", "array"}, {"items", parts[0].json_schema()}};
    case Kind::map:
      return Json::Object{{"type", "object"}, {"additionalProperties", parts[0].json_schema()}};
    case Kind::table:
      return table_schema(keys);
    case Kind::either:
      break;
  }
  Json::Array alternatives(parts.size());
  std::ranges::transform(parts, alternatives.begin(), &SettingForm::json_schema);
  return Json::Object{{"anyOf", Json(std::move(alternatives))}};
}

namespace forms {

SettingKey::Absence by_default(const Json& value) {
  if (value.type() != Json::Type::array) return {false, Setting{.scalar = value}};
  Setting list{.type = Setting::Type::array};
  for (const Json& item : value.items()) list.children.push_back({.scalar = item});
  return {false, list};
}

SettingForm anything() {
  return {};
}

SettingForm text() {
  return {SettingForm::Kind::text};
}

SettingForm choice(std::vector<std::string> choices) {
  return {.kind = SettingForm::Kind::text, .choices = std::move(choices)};
}

SettingForm flag() {
  return {SettingForm::Kind::flag};
}

SettingForm integer(std::int64_t least, std::int64_t most) {
  return {.kind = SettingForm::Kind::integer, .least = least, .most = most};
}

SettingForm quantity() {
  return either({text(), {SettingForm::Kind::number}});
}

SettingForm list_of(SettingForm item) {
  return {SettingForm::Kind::list, {std::move(item)}};
}

SettingForm one_or_more(const SettingForm& item) {
  return either({item, list_of(item)});
}

SettingForm map_of(SettingForm value) {
  return {SettingForm::Kind::map, {std::move(value)}};
}

SettingForm table(SettingKeys keys) {
  return {.kind = SettingForm::Kind::table, .keys = std::move(keys)};
}

SettingForm either(std::vector<SettingForm> alternatives) {
  return {SettingForm::Kind::either, std::move(alternatives)};
}

SettingForm secret() {
  return either({text(), table(secret_source())});
}

const SettingKeys& secret_source() {
  static const SettingKeys keys{
      {"env", text(), "The environment variable that holds the secret."},
      {"file", text(), "The file that holds the secret."},
      {"secret", text(), "The name of a systemd credential, or of a file in the secrets folder."},
      {"command", list_of(text()), "A program that prints the secret, and its arguments."},
      {"refresh", quantity(), "How long the output of command is used.", by_default("10m")},
      {"prefix", text(), "Text to put in front of the secret, such as \"Bearer \"."}};
  return keys;
}

}  // namespace forms
}  // namespace rowcall
