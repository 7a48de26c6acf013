#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// A type's input function refuses a text that is too long or a number that is too large, but rounds one with
// too many digits. The types are named as by format_type().
namespace rowcall::sql {

// What one type does to the values that it is given. It is pure.
class Rounding {
 public:
  // One that changes nothing.
  Rounding() = default;
  // The type has no other within it. `ten_million` is that amount of money, as the server writes it.
  explicit Rounding(const std::string& type, std::string_view ten_million = "$10,000,000.00");
  static Rounding of_array(Rounding element);
  static Rounding of_range(Rounding bound);
  static Rounding of_composite(std::vector<std::string> names, std::vector<Rounding> fields);

  // Whether the type would take this JSON value, or any part of it, and hold another.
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
    bytes,
    money,
    array,
    range,
    composite
  };
  // The least that an interval holds.
  enum class Unit : std::uint8_t { year, month, day, hour, minute, second };

  bool changes_json(std::string_view json) const;
  bool changes_object(std::string_view json) const;
  bool changes_literal(std::string_view text) const;
  bool changes_money(std::string_view text) const;
  bool changes_time(std::string_view text) const;
  bool changes_interval(std::string_view text) const;

  Kind kind_ = Kind::none;
  int most_ = 0;  // Digits after the point, characters or bytes.
  bool has_zone_ = false;
  Unit unit_ = Unit::second;
  std::string group_sign_;  // Money has it before each group of this many digits.
  std::size_t group_size_ = 0;
  std::vector<Rounding> parts_;
  std::vector<std::string> names_;  // Of a composite type's parts.
};

// If the target's type may round a value of the source's: a type that holds both unchanged.
std::optional<std::string> type_without_rounding(const std::string& source, const std::string& target);

}  // namespace rowcall::sql
