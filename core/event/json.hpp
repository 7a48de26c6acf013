#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace rowcall {

// An immutable JSON value that is cheap to copy. Numbers keep every digit, and objects their order.
class Json {
 public:
  enum class Type { null, boolean, number, string, array, object };
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;
  using Object = std::vector<Member>;

  // How deep parse() lets arrays and objects nest.
  static constexpr int max_depth = 1000;

  Json() = default;
  Json(bool value);
  Json(int value);
  Json(std::int64_t value);
  Json(double value);
  Json(const char* value);
  Json(std::string value);
  Json(Array items);
  Json(Object members);

  // A number from its JSON spelling.
  static Json number(std::string_view digits);
  // Throws Error if the text is not one JSON value.
  static Json parse(std::string_view text);
  // Gives nothing instead.
  static std::optional<Json> try_parse(std::string_view text);
  // One member of the object in `text`, without reading the others. For text known to be valid.
  static std::optional<Json> parse_member(std::string_view text, std::string_view name);

  Type type() const;
  bool is_null() const { return type() == Type::null; }
  // A number that was made from a double, rather than from digits or an integer.
  bool is_double() const { return std::holds_alternative<double>(value_); }

  // Each throws Error if the value has another type.
  bool as_bool() const;
  const std::string& as_string() const;
  double as_double() const;
  const Array& items() const;
  const Object& members() const;

  // Nothing unless this is a whole number that fits.
  std::optional<std::int64_t> as_int() const;
  // Null unless this is an object with that member.
  const Json* find(std::string_view name) const;
  // Throws Error unless this is an object with that member.
  const Json& at(std::string_view name) const;

  // Compact JSON on one line.
  std::string dump() const;
  void dump_to(std::string& out) const;
  // As it reads in text: a string without quotes, null as nothing, anything else as JSON.
  std::string text() const;

  // Deep equality. Numbers are compared exactly, by value; the order of members does not matter.
  friend bool operator==(const Json& left, const Json& right);
  // Negative, zero or positive; exact. Both must be numbers.
  friend int compare_numbers(const Json& left, const Json& right);

 private:
  // A number that is not a plain 64-bit integer, as it was written.
  struct Spelled {
    std::string digits;
    double nearest = 0;
  };
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  std::variant<std::monostate, bool, std::int64_t, double, Shared<Spelled>, Shared<std::string>,
               Shared<Array>, Shared<Object>>
      value_;
};

// "null", "boolean", "number", "string", "array", "object"
std::string_view name_of(Json::Type type);

}  // namespace rowcall
