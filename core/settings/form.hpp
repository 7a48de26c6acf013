#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/settings/setting.hpp"
#include "core/time.hpp"

// The definitions of the configuration's keys. A Section reads by them, and `rowcall schema` prints them.
namespace rowcall {

struct SettingKey;
using SettingKeys = std::vector<SettingKey>;

// What a value may look like.
struct SettingForm {
  enum class Kind { anything, text, flag, integer, number, list, map, table, either };

  // The first of this kind among itself, its alternatives and its items; null if there is none.
  const SettingForm* find(Kind wanted) const;
  Json json_schema() const;

  Kind kind = Kind::anything;
  std::vector<SettingForm> parts;    // A list's item, a map's value, or the alternatives.
  SettingKeys keys;                  // Of a table.
  std::vector<std::string> choices;  // Of a text that cannot be any other.
  std::int64_t least = 0;
  std::int64_t most = INT64_MAX;
};

struct SettingKey {
  // What it means if the key is left out.
  struct Absence {
    bool is_refused;
    std::optional<Setting> default_value;
  };

  std::string name;
  SettingForm form;
  std::string description;
  Absence absence{};
};

// Null if there is no such key.
const SettingKey* find_key(const SettingKeys& keys, std::string_view name);
// The defaults of keys, for the members that hold their values.
Duration default_duration(const SettingKeys& keys, std::string_view name);
std::int64_t default_size(const SettingKeys& keys, std::string_view name);

namespace forms {

inline const SettingKey::Absence required{true};
// A Section gives this value if the key is left out. It is a scalar, or a list of them.
SettingKey::Absence by_default(const Json& value);

SettingForm anything();
SettingForm text();
SettingForm choice(std::vector<std::string> choices);
SettingForm flag();
SettingForm integer(std::int64_t least, std::int64_t most = INT64_MAX);
// A duration or a size: a number, or a string with a unit.
SettingForm quantity();
SettingForm list_of(SettingForm item);
// A list, or one item written bare.
SettingForm one_or_more(const SettingForm& item);
// A table whose keys are the operator's own.
SettingForm map_of(SettingForm value);
SettingForm table(SettingKeys keys);
SettingForm either(std::vector<SettingForm> alternatives);
// A string, or a table that says where to find it.
SettingForm secret();
const SettingKeys& secret_source();

}  // namespace forms
}  // namespace rowcall
