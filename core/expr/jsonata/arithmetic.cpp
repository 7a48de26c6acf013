#include "core/expr/jsonata/arithmetic.hpp"

#include <fmt/core.h>

#include <cmath>

#include "core/error.hpp"

namespace rowcall::jsonata {
namespace {

constexpr std::size_t digits_in_a_double = 15;

std::optional<std::int64_t> calculate_exactly(char symbol, std::int64_t left, std::int64_t right) {
  std::int64_t result = 0;
  bool inexact = false;
  if (symbol == '+') {
    inexact = __builtin_add_overflow(left, right, &result);
  } else if (symbol == '-') {
    inexact = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == '*') {
    inexact = __builtin_mul_overflow(left, right, &result);
  } else if (right == -1) {  // The processor traps on the lowest integer divided by -1.
    inexact = symbol == '/' && __builtin_sub_overflow(0, left, &result);
  } else {
    result = symbol == '/' ? left / right : left % right;
    inexact = symbol == '/' && left % right != 0;
  }
  return inexact ? std::nullopt : std::optional(result);
}

}  // namespace

Json from_double(double value) {
  if (!std::isfinite(value)) throw Error("the number is out of range");
  if (std::trunc(value) == value && std::abs(value) <= 0x1p53) return static_cast<std::int64_t>(value);
  return value;
}

Json from_decimal(const Decimal& number) {
  Json spelled = Json::number(number.text());
  if (const auto integer = spelled.as_int()) return *integer;
  Json nearest = from_double(spelled.as_double());
  if (nearest == spelled) return nearest;
  if (number.point <= 0) return spelled;
  // A long numeric stays without an exponent, as PostgreSQL writes it.
  std::string digits = number.digits;
  const auto point = static_cast<std::size_t>(number.point);
  if (point < digits.size()) {
    digits.insert(point, 1, '.');
  } else {
    digits.resize(point, '0');
  }
  return Json::number((number.negative ? "-" : "") + digits);
}

Json calculate(char symbol, const Json& left, const Json& right) {
  const double x = left.as_double();
  const double y = right.as_double();
  if (y == 0 && (symbol == '/' || symbol == '%')) throw Error("division by zero");
  const auto left_integer = left.as_int();
  const auto right_integer = right.as_int();
  if (left_integer && right_integer) {
    if (const auto exact = calculate_exactly(symbol, *left_integer, *right_integer)) return *exact;
  }
  switch (symbol) {
    case '+':
      return from_double(x + y);
    case '-':
      return from_double(x - y);
    case '*':
      return from_double(x * y);
    case '/':
      return from_double(x / y);
    default:
      return from_double(std::fmod(x, y));
  }
}

Json negate(const Json& number) {
  Decimal decimal = Decimal::parse(number.dump());
  decimal.negative = !decimal.negative;
  return from_decimal(decimal);
}

Json power(const Json& base, const Json& exponent) {
  const auto factor = base.as_int();
  const std::int64_t times = exponent.as_int().value_or(-1);
  if (factor && times >= 0 && times < 64) {
    std::optional<std::int64_t> product = 1;
    for (int done = 0; product && done < times; ++done) product = calculate_exactly('*', *product, *factor);
    if (product) return *product;
  }
  return from_double(std::pow(base.as_double(), exponent.as_double()));
}

Json round_to(const Json& number, std::int64_t decimals) {
  Decimal decimal = Decimal::parse(number.dump());
  decimal.round(decimals);
  return from_decimal(decimal);
}

std::string number_text(const Json& number) {
  if (number.is_double() && std::trunc(number.as_double()) != number.as_double()) {
    return Decimal::parse(fmt::format("{:.{}e}", number.as_double(), digits_in_a_double - 1)).text();
  }
  std::string written = number.dump();
  const Decimal decimal = Decimal::parse(written);
  return decimal.digits.size() > digits_in_a_double ? written : decimal.text();
}

}  // namespace rowcall::jsonata
