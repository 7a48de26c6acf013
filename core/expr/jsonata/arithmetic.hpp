#pragma once

#include <string>

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

// Exact on 64-bit integers, and otherwise in doubles. A result that is not finite throws Error.
namespace rowcall::jsonata {

Json from_double(double value);
// An integer or a double if that loses no digit.
Json from_decimal(const Decimal& number);

// `symbol` is one of + - * / %.
Json calculate(char symbol, const Json& left, const Json& right);
Json negate(const Json& number);
Json power(const Json& base, const Json& exponent);
// Halves go to the even neighbour.
Json round_to(const Json& number, std::int64_t decimals);

// As $string gives it: what was computed in doubles has 15 digits, and all else keeps every digit.
std::string number_text(const Json& number);

}  // namespace rowcall::jsonata
