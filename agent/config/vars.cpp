#include "agent/config/vars.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "agent/config/keys.hpp"

namespace rowcall {
namespace {

// The environment holds only text, so a default that is no string says what the text must be.
Json typed_like(const std::string& text, const Json& example, const std::string& variable) {
  using enum Json::Type;
  if (example.is_null() || example.type() == string) return text;
  if (auto value = Json::try_parse(text); value && value->type() == example.type()) return *value;
  throw Error(fmt::format("the environment variable {} must be written like the default, as in {}", variable,
                          example.dump()));
}

Json read_var(const Setting& entry, Reading& reading) {
  Section section(entry, fmt::format("var \"{}\"", entry.key), reading, &var_keys());
  if (!is_var_name(entry.key))
    section.error(entry, "this cannot follow $Vars.", "use A-Z a-z 0-9 _ and do not start with a digit");
  if (entry.type != Setting::Type::table) return entry.to_json();

  section.require("env", R"(write a plain value, or { env = "NAME", default = "..." })");
  const std::optional<std::string> variable = section.text("env");
  Json fallback = section.has("default") ? section.get("default")->to_json() : Json();
  section.refuse_unknown_keys();
  if (!variable) return fallback;
  if (const char* text = std::getenv(variable->c_str()); text != nullptr && *text != '\0') {
    return section.attempt(*section.get("env"), [&] { return typed_like(text, fallback, *variable); })
        .value_or(fallback);
  }
  if (fallback.is_null() && reading.secrets == Secrets::required) {
    section.error("env", fmt::format("the environment variable {} is not set", *variable),
                  "set it, or give the var a default");
  }
  return fallback;
}

}  // namespace

Vars read_vars(const std::vector<Setting>& entries, Reading& reading) {
  Json::Object values;
  for (const Setting& entry : entries) values.emplace_back(entry.key, read_var(entry, reading));
  return Vars(std::move(values));
}

std::vector<std::string> unset_vars(const Vars& vars) {
  std::vector<std::string> names;
  for (const auto& [name, value] : vars.json().members()) {
    if (value.is_null()) names.push_back(name);
  }
  return names;
}

}  // namespace rowcall
