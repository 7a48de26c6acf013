#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/settings/problems.hpp"

namespace rowcall {

// A TOML value with the place where it was written.
struct Setting {
  enum class Type { scalar, array, table };

  Type type = Type::scalar;
  std::string key;  // Its name in the enclosing table; an item of a list has the list's.
  Place place;
  Json scalar;                    // Dates and times are strings.
  std::vector<Setting> children;  // Items or members, in the file's order.

  const Setting* find(std::string_view name) const;
  Json to_json() const;
  bool is_string() const { return type == Type::scalar && scalar.type() == Json::Type::string; }
  // The items of a list, or else this value alone.
  std::span<const Setting> items() const;
  // Where this member is written, or else where the table is.
  const Place& place_of(std::string_view name) const;
};

// Each gives nothing after reporting why the text is not TOML.
std::optional<Setting> parse_toml(std::string_view text, const std::string& file, Problems& problems);
std::optional<Setting> read_toml(const std::filesystem::path& file, Problems& problems);

}  // namespace rowcall
