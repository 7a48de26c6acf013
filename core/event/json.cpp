#include "core/event/json.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include "core/error.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

void require(const Json& value, Json::Type wanted) {
  if (value.type() == wanted) return;
  throw Error("expected a JSON " + std::string(name_of(wanted)) + ", found " +
              std::string(name_of(value.type())));
}

std::optional<std::int64_t> plain_integer(std::string_view digits) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  return value;
}

bool same_members(const Json::Object& left, const Json::Object& right) {
  if (left.size() != right.size()) return false;
  std::size_t at = 0;
  for (; at < left.size() && left[at].first == right[at].first; ++at) {
    if (left[at].second != right[at].second) return false;
  }
  std::unordered_map<std::string_view, const Json*> rest;
  for (std::size_t other = at; other < right.size(); ++other) rest[right[other].first] = &right[other].second;
  for (; at < left.size(); ++at) {
    const auto match = rest.find(left[at].first);
    if (match == rest.end() || *match->second != left[at].second) return false;
  }
  return true;
}

}  // namespace

std::string_view name_of(Json::Type type) {
  constexpr std::array names{"null", "boolean", "number", "string", "array", "object"};
  return names.at(static_cast<std::size_t>(type));
}

Json::Json(bool value) : value_(value) {}
Json::Json(int value) : value_(std::int64_t{value}) {}
Json::Json(std::int64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* value) : Json(std::string(value)) {}
Json::Json(std::string value) : value_(std::make_shared<const std::string>(std::move(value))) {}
Json::Json(Array items) : value_(std::make_shared<const Array>(std::move(items))) {}
Json::Json(Object members) : value_(std::make_shared<const Object>(std::move(members))) {}

Json Json::number(std::string_view digits) {
  if (digits.empty() || json_number_length(digits) != digits.size()) {
    throw Error('"' + std::string(digits.substr(0, 40)) + "\" is not a JSON number");
  }
  if (const auto integer = plain_integer(digits)) return *integer;
  Spelled spelled{std::string(digits)};
  // Unlike strtod, from_chars gives no value for what is out of range.
  if (std::from_chars(digits.begin(), digits.end(), spelled.nearest).ec != std::errc()) {
    spelled.nearest = std::strtod(spelled.digits.c_str(), nullptr);
  }
  Json result;
  result.value_ = std::make_shared<const Spelled>(std::move(spelled));
  return result;
}

Json::Type Json::type() const {
  static constexpr std::array types{Type::null,   Type::boolean, Type::number, Type::number,
                                    Type::number, Type::string,  Type::array,  Type::object};
  return types[value_.index()];
}

bool Json::as_bool() const {
  require(*this, Type::boolean);
  return std::get<bool>(value_);
}

const std::string& Json::as_string() const {
  require(*this, Type::string);
  return *std::get<Shared<std::string>>(value_);
}

double Json::as_double() const {
  require(*this, Type::number);
  if (const auto* integer = std::get_if<std::int64_t>(&value_)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&value_)) return *real;
  return std::get<Shared<Spelled>>(value_)->nearest;
}

const Json::Array& Json::items() const {
  require(*this, Type::array);
  return *std::get<Shared<Array>>(value_);
}

const Json::Object& Json::members() const {
  require(*this, Type::object);
  return *std::get<Shared<Object>>(value_);
}

std::optional<std::int64_t> Json::as_int() const {
  if (const auto* integer = std::get_if<std::int64_t>(&value_)) return *integer;
  if (type() != Type::number) return std::nullopt;
  const double real = as_double();
  if (std::trunc(real) != real || std::abs(real) > 0x1p63) return std::nullopt;
  return plain_integer(Decimal::parse(dump()).text());
}

const Json& Json::at(std::string_view name) const {
  const Json* member = find(name);
  if (member == nullptr) throw Error("the member \"" + std::string(name) + "\" is missing");
  return *member;
}

const Json* Json::find(std::string_view name) const {
  if (type() != Type::object) return nullptr;
  for (const auto& [key, value] : members()) {
    if (key == name) return &value;
  }
  return nullptr;
}

std::string Json::dump() const {
  std::string out;
  dump_to(out);
  return out;
}

void Json::dump_to(std::string& out) const {
  switch (type()) {
    case Type::null:
      out += "null";
      return;
    case Type::boolean:
      out += as_bool() ? "true" : "false";
      return;
    case Type::number:
      if (const auto* integer = std::get_if<std::int64_t>(&value_)) {
        out += std::to_string(*integer);
      } else if (const auto* real = std::get_if<double>(&value_)) {
        out += std::isfinite(*real) ? Decimal::of(*real).text() : "null";
      } else {
        out += std::get<Shared<Spelled>>(value_)->digits;
      }
      return;
    case Type::string:
      append_json_string(out, as_string());
      return;
    case Type::array:
      out += '[';
      for (const Json& item : items()) {
        if (&item != items().data()) out += ',';
        item.dump_to(out);
      }
      out += ']';
      return;
    case Type::object:
      out += '{';
      for (const Member& member : members()) {
        if (&member != members().data()) out += ',';
        append_json_string(out, member.first);
        out += ':';
        member.second.dump_to(out);
      }
      out += '}';
  }
}

std::string Json::text() const {
  if (is_null()) return {};
  return type() == Type::string ? as_string() : dump();
}

bool operator==(const Json& left, const Json& right) {
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Json::Type::null:
      break;
    case Json::Type::boolean:
      return left.as_bool() == right.as_bool();
    case Json::Type::number:
      return compare_numbers(left, right) == 0;
    case Json::Type::string:
      return left.as_string() == right.as_string();
    case Json::Type::array:
      return left.items() == right.items();
    case Json::Type::object:
      return same_members(left.members(), right.members());
  }
  return true;
}

int compare_numbers(const Json& left, const Json& right) {
  const auto* left_integer = std::get_if<std::int64_t>(&left.value_);
  const auto* right_integer = std::get_if<std::int64_t>(&right.value_);
  if (left_integer != nullptr && right_integer != nullptr) {
    return *left_integer < *right_integer ? -1 : *left_integer > *right_integer ? 1 : 0;
  }
  // Rounding keeps order, so the digits matter only when both round to the same double.
  if (left.as_double() != right.as_double()) return left.as_double() < right.as_double() ? -1 : 1;
  return Decimal::parse(left.dump()).compare(Decimal::parse(right.dump()));
}

}  // namespace rowcall
