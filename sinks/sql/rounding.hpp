#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// A type's input function refuses a text that is too long or a number that is too large, but rounds one with
// too many digits. The types are named as by format_type().
namespace rowcall::sql {

// What one type does to the values that it is given. It is pure.
class Rounding {
 public:
  // The type is no array or domain.
  explicit Rounding(const std::string& type);

  // Whether the type would take this JSON value, or an item of this array, and hold another.
  bool changes(std::string_view json) const { return kind_ != Kind::none && changes_json(json); }

 private:
  enum class Kind : std::uint8_t {
    none,
    decimal,
    real,
    double_precision,
    date,
    timestamp,
    time,
    interval,
    characters,
    bytes
  };
  // The least that an interval holds.
  enum class Unit : std::uint8_t { year, month, day, hour, minute, second };

  bool changes_json(std::string_view json) const;
  bool changes_time(std::string_view text) const;
  bool changes_interval(std::string_view text) const;

  Kind kind_ = Kind::none;
  int most_ = 0;  // Digits after the point, characters or bytes.
  bool has_zone_ = false;
  Unit unit_ = Unit::second;
};

// If the target's type may round a value of the source's: a type that holds both unchanged.
std::optional<std::string> type_without_rounding(const std::string& source, const std::string& target);

}  // namespace rowcall::sql
