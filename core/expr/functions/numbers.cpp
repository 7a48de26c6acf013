#include <array>
#include <charconv>
#include <cmath>
#include <random>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/arithmetic.hpp"
#include "core/expr/pictures/number_picture.hpp"

namespace rowcall::jsonata {
namespace {

// 0x1F, 0o17 or 0b11.
std::optional<std::int64_t> prefixed_integer(std::string_view text) {
  const std::size_t prefix = text.size() > 2 && text[0] == '0' ? std::string_view("xXoObB").find(text[1]) : 6;
  if (prefix >= 6 || text[2] == '-') return std::nullopt;
  std::int64_t value = 0;
  const auto [end, error] =
      std::from_chars(text.begin() + 2, text.end(), value, std::array{16, 8, 2}.at(prefix / 2));
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

Value number(Evaluator& evaluator, const Arguments& arguments) {
  const Value& value = arguments[0];
  if (value.is(Kind::number)) return value;
  if (value.is(Kind::boolean)) return Json(value.scalar().as_bool() ? 1 : 0);
  const std::string_view text = value.string();
  if (const auto integer = prefixed_integer(text)) return Json(*integer);
  // As in JSON, but zeros may lead.
  std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  while (digits.size() > 1 && digits[0] == '0' && digits[1] >= '0' && digits[1] <= '9')
    digits.remove_prefix(1);
  if (digits.empty() || digits[0] == '-' || json_number_length(digits) != digits.size()) {
    throw Error("$number got a string that is not a number");
  }
  evaluator.budget().spend(text.size());
  return from_decimal(Decimal::parse(text));
}

Value absolute(Evaluator&, const Arguments& arguments) {
  return compare_numbers(arguments[0].scalar(), 0) < 0 ? negate(arguments[0].scalar())
                                                       : arguments[0].scalar();
}

template <int direction>
Value round_towards(Evaluator&, const Arguments& arguments) {
  const Json& value = arguments[0].scalar();
  const Json nearest = round_to(value, 0);
  return compare_numbers(nearest, value) * direction < 0 ? calculate('+', nearest, direction) : nearest;
}

Value round(Evaluator&, const Arguments& arguments) {
  return round_to(arguments[0].scalar(), arguments[1].exists() ? whole(arguments[1].real()) : 0);
}

Value square_root(Evaluator&, const Arguments& arguments) {
  if (arguments[0].real() < 0) throw Error("$sqrt got a negative number");
  return from_double(std::sqrt(arguments[0].real()));
}

Value raise(Evaluator&, const Arguments& arguments) {
  if (!arguments[1].exists()) throw Error("$power got no exponent");
  return power(arguments[0].scalar(), arguments[1].scalar());
}

Value random(Evaluator&, const Arguments&) {
  thread_local std::mt19937_64 generator(std::random_device{}());
  return Json(static_cast<double>(generator() >> 11) * 0x1p-53);
}

Value format_base(Evaluator& evaluator, const Arguments& arguments) {
  const std::int64_t base =
      arguments[1].exists() ? round_to(arguments[1].scalar(), 0).as_int().value_or(0) : 10;
  if (base < 2 || base > 36) throw Error("the base must be from 2 to 36");
  const Json rounded = round_to(arguments[0].scalar(), 0);
  if (base == 10) return make_string(number_text(rounded), evaluator.budget());
  const auto integer = rounded.as_int();
  if (!integer) throw Error("$formatBase needs a number that fits in 64 bits");
  std::array<char, 65> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), *integer, static_cast<int>(base)).ptr;
  return make_string({digits.data(), end}, evaluator.budget());
}

Value format_number(Evaluator& evaluator, const Arguments& arguments) {
  if (!arguments[1].exists()) throw Error("$formatNumber got no picture");
  pictures::NumberSigns signs;
  const Value& options = arguments[2];
  for (std::size_t index = 0; options.exists() && index < options.size(); ++index) {
    const Value sign = options.at(index);
    if (!sign.is(Kind::string)) throw Error("each option of $formatNumber must be a string");
    signs.set(options.key(index), sign.string());
  }
  const pictures::NumberPicture picture(arguments[1].string(), std::move(signs));
  return make_string(picture.write(Decimal::parse(arguments[0].scalar().dump())), evaluator.budget());
}

Value sum(Evaluator&, const Arguments& arguments) {
  Json total = 0;
  arguments[0].each([&](const Value& item) { total = calculate('+', total, item.scalar()); });
  return total;
}

Value average(Evaluator& evaluator, const Arguments& arguments) {
  if (arguments[0].size() == 0) return {};
  return calculate('/', sum(evaluator, arguments).scalar(), count_value(arguments[0].size()).scalar());
}

template <int direction>
Value extreme(Evaluator&, const Arguments& arguments) {
  Value best;
  arguments[0].each([&](const Value& item) {
    if (!best.exists() || compare(item, best) * direction > 0) best = item;
  });
  return best;
}

}  // namespace

constexpr Family number_functions{
    {"number", "nsb-~", number},
    {"abs", "n-~", absolute},
    {"floor", "n-~", round_towards<-1>},
    {"ceil", "n-~", round_towards<1>},
    {"round", "n-~ n?", round},
    {"sqrt", "n-~", square_root},
    {"power", "n-~ n", raise},
    {"random", "", random},
    {"formatBase", "n-~ n?", format_base},
    {"formatNumber", "n-~ s o?", format_number},
    {"sum", "an~", sum},
    {"average", "an~", average},
    {"max", "an~", extreme<1>},
    {"min", "an~", extreme<-1>},
};

}  // namespace rowcall::jsonata
