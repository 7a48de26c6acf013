#include "core/settings/form.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

Json table_schema(const SettingKeys& keys) {
  Json::Object properties;
  Json::Array required;
  for (const SettingKey& key : keys) {
    Json::Object schema = key.form.json_schema().members();
    schema.emplace(schema.begin(), "description", key.description);
    properties.emplace_back(key.name, std::move(schema));
    if (key.need == SettingKey::required) required.emplace_back(key.name);
  }
  return Json::Object{{"type", "object"},
                      {"properties", Json(std::move(properties))},
                      {"required", Json(std::move(required))},
                      {"additionalProperties", false}};
}

}  // namespace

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
      {"prefix", text(), "Text to put in front of the secret, such as \"Bearer \"."}};
  return keys;
}

}  // namespace forms
}  // namespace rowcall
