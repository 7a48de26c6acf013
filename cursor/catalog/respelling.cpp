#include "cursor/catalog/respelling.hpp"

namespace rowcall {
namespace {

// Looks through arrays and domains. Gives null for a built-in type.
const Json* base_type(const Json& types, const Json& oid) {
  const Json* type = types.find(oid.text());
  return type == nullptr || type->at("of").is_null() ? type : base_type(types, type->at("of"));
}

// An enum's respelling is {former label: label}. A composite type's is [[name, former name, respelling]].
Json between(const Json& types_before, const Json& oid_before, const Json& types, const Json& oid) {
  const Json* before = base_type(types_before, oid_before);
  const Json* after = base_type(types, oid);
  if (before == nullptr || after == nullptr) return {};
  const bool has_same_numbers = before->at("made") == after->at("made");
  if (has_same_numbers && !before->at("labels").is_null()) {
    Json::Object renamed;
    for (const auto& [number, label] : before->at("labels").members()) {
      const Json* later = after->at("labels").find(number);
      if (later != nullptr && *later != label) renamed.emplace_back(label.text(), *later);
    }
    return renamed.empty() ? Json() : Json(std::move(renamed));
  }
  if (before->at("attributes").is_null() || after->at("attributes").is_null()) return {};
  const Json::Object& earlier = before->at("attributes").members();
  Json::Array attributes;
  bool differs = earlier.size() != after->at("attributes").members().size();
  for (const auto& [number, attribute] : after->at("attributes").members()) {
    const Json& name = attribute.items()[0];
    Json former_name;
    Json inner;
    for (const auto& [former_number, former] : earlier) {
      if (has_same_numbers ? former_number != number : former.items()[0] != name) continue;
      former_name = former.items()[0];
      inner = between(types_before, former.items()[1], types, attribute.items()[1]);
    }
    differs |= former_name != name || !inner.is_null();
    attributes.emplace_back(Json::Array{name, former_name, inner});
  }
  return differs ? Json(std::move(attributes)) : Json();
}

}  // namespace

Json respelling_between(const std::string& before, const std::string& after) {
  if (before.empty() || after.empty() || before == after) return {};
  const Json earlier = Json::parse(before);
  const Json later = Json::parse(after);
  return between(earlier.items()[1], earlier.items()[0], later.items()[1], later.items()[0]);
}

Json respelled(const Json& value, const Json& respelling) {
  if (value.type() == Json::Type::array) {
    Json::Array items;
    for (const Json& item : value.items()) items.push_back(respelled(item, respelling));
    return items;
  }
  if (value.type() == Json::Type::string) {
    const Json* label = respelling.find(value.as_string());
    return label != nullptr ? *label : value;
  }
  if (value.type() != Json::Type::object || respelling.type() != Json::Type::array) return value;
  Json::Object members;
  for (const Json& attribute : respelling.items()) {
    const Json::Array& parts = attribute.items();
    const Json* former = parts[1].is_null() ? nullptr : value.find(parts[1].text());
    members.emplace_back(parts[0].text(), former != nullptr ? respelled(*former, parts[2]) : Json());
  }
  return members;
}

}  // namespace rowcall
