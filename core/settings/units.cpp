#include "core/settings/units.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/error.hpp"

namespace rowcall {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t size;
};

constexpr std::int64_t second = 1000;
constexpr std::int64_t day = 86'400 * second;
constexpr std::array time_units{Unit{"w", 7 * day},     Unit{"d", day},    Unit{"h", 3600 * second},
                                Unit{"m", 60 * second}, Unit{"s", second}, Unit{"ms", 1}};
constexpr std::array size_units{Unit{"TB", 1'000'000'000'000},
                                Unit{"GB", 1'000'000'000},
                                Unit{"MB", 1'000'000},
                                Unit{"kB", 1000},
                                Unit{"B", 1},
                                Unit{"TiB", 1LL << 40},
                                Unit{"GiB", 1 << 30},
                                Unit{"MiB", 1 << 20},
                                Unit{"KiB", 1 << 10}};
// Keeps sums of a time and a duration far from overflow, also in nanoseconds.
constexpr double longest_duration = 36'525.0 * day;
constexpr double largest_size = 1e18;

struct Quantity {
  double number = 0;
  std::string_view unit;
};

void skip_spaces(std::string_view& rest) {
  while (rest.starts_with(' ')) rest.remove_prefix(1);
}

// Takes a number without a sign, and the letters after it.
std::optional<Quantity> take_quantity(std::string_view& rest) {
  skip_spaces(rest);
  if (rest.empty() || std::isdigit(static_cast<unsigned char>(rest[0])) == 0) return std::nullopt;
  Quantity quantity;
  const auto [end, failure] = std::from_chars(rest.begin(), rest.end(), quantity.number);
  if (failure != std::errc()) return std::nullopt;
  rest.remove_prefix(static_cast<std::size_t>(end - rest.begin()));
  skip_spaces(rest);
  std::size_t letters = 0;
  while (letters < rest.size() && std::isalpha(static_cast<unsigned char>(rest[letters])) != 0) ++letters;
  quantity.unit = rest.substr(0, letters);
  rest.remove_prefix(letters);
  skip_spaces(rest);
  return quantity;
}

}  // namespace

CalendarSpan parse_calendar_span(std::string_view text) {
  const auto malformed = [&] {
    return Error(fmt::format("\"{}\" is not a duration", text),
                 R"(write seconds as a number, or use ms, s, m, h, d and w, as in "90s" or "1h30m")");
  };
  std::string_view rest = text;
  skip_spaces(rest);
  const int sign = rest.starts_with('-') ? -1 : 1;
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);

  double calendar = 0;
  double elapsed = 0;
  for (bool first = true; first || !rest.empty(); first = false) {
    auto quantity = take_quantity(rest);
    if (!quantity) throw malformed();
    if (first && rest.empty() && quantity->unit.empty()) quantity->unit = "s";
    const auto* unit = std::ranges::find(time_units, quantity->unit, &Unit::name);
    if (unit == time_units.end()) throw malformed();
    (unit->size >= day ? calendar : elapsed) += quantity->number * static_cast<double>(unit->size);
  }
  if (calendar + elapsed > longest_duration) throw Error(fmt::format("\"{}\" is more than 100 years", text));
  const std::int64_t whole = std::llround(calendar);
  return {std::chrono::days(sign * (whole / day)), Duration(sign * (whole % day + std::llround(elapsed)))};
}

Duration parse_duration(std::string_view text) {
  const CalendarSpan span = parse_calendar_span(text);
  return span.days + span.time;
}

std::string format_duration(Duration duration) {
  const std::int64_t length = duration.count();
  if (length < 0) return "-" + format_duration(-duration);
  if (length == 0) return "0s";
  if (length < second) return fmt::format("{}ms", length);
  const std::int64_t tenths = (length + 50) / 100;
  if (tenths < 100 && tenths % 10 != 0) return fmt::format("{}.{}s", tenths / 10, tenths % 10);

  // The largest unit that fits and the one after it. Weeks read better as days.
  for (std::size_t i = 1; time_units[i].size > second; ++i) {
    const Unit& large = time_units[i];
    const Unit& small = time_units[i + 1];
    const Unit& finest = time_units[std::min<std::size_t>(i + 2, 4)];
    if (length + finest.size / 2 < large.size) continue;
    const std::int64_t rounded = (length + small.size / 2) / small.size * small.size;
    const std::int64_t remainder = rounded % large.size / small.size;
    return fmt::format("{}{}", rounded / large.size, large.name) +
           (remainder > 0 ? fmt::format("{}{}", remainder, small.name) : "");
  }
  return fmt::format("{}s", (length + second / 2) / second);
}

std::int64_t parse_size(std::string_view text) {
  std::string_view rest = text;
  const auto quantity = take_quantity(rest);
  for (const Unit& unit : size_units) {
    if (!quantity || !rest.empty()) break;
    const std::string written(quantity->unit.empty() ? "B" : quantity->unit);
    if (::strcasecmp(written.c_str(), std::string(unit.name).c_str()) != 0) continue;
    const double bytes = quantity->number * static_cast<double>(unit.size);
    if (bytes > largest_size) throw Error(fmt::format("\"{}\" is too large a size", text));
    return std::llround(bytes);
  }
  throw Error(fmt::format("\"{}\" is not a size", text),
              R"(write bytes as a number, or add a unit, as in "500kB", "1GB" or "64MiB")");
}

std::string format_size(std::int64_t bytes) {
  for (const Unit& unit : size_units) {
    if (unit.size == 1) break;
    const double amount = static_cast<double>(bytes) / static_cast<double>(unit.size);
    if (amount >= 0.9995)
      return fmt::format("{:g}{}", amount < 10 ? std::round(amount * 10) / 10 : std::round(amount),
                         unit.name);
  }
  return fmt::format("{}B", bytes);
}

}  // namespace rowcall
