#include "core/expr/pictures/time_picture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"
#include "core/expr/pictures/characters.hpp"

namespace rowcall::pictures {
namespace {

namespace chrono = std::chrono;
using Marker = TimePicture::Marker;
using Numbering = IntegerPicture::Numbering;

bool is_one_of(char32_t sign, std::u32string_view signs) {
  return signs.find(sign) != std::u32string_view::npos;
}

std::u32string_view default_presentation(char32_t component) {
  if (is_one_of(component, U"YMDdWwXxHhf")) return U"1";
  if (is_one_of(component, U"ms")) return U"01";
  if (is_one_of(component, U"FPCE")) return U"n";
  if (is_one_of(component, U"Zz")) return U"01:01";
  throw Error("it names no part of a date or time",
              "Y, M and D are the year, month and day, and H, m and s the time; write [[ for a bracket");
}

// Nothing stands for "*", which sets no bound.
std::optional<std::size_t> read_width(std::u32string_view text) {
  if (text == U"*") return std::nullopt;
  std::size_t width = 0;
  for (const char32_t digit : text) {
    width = digit >= U'0' && digit <= U'9' ? width * 10 + (digit - U'0') : longest_picture + 1;
    if (width > longest_picture) break;
  }
  if (width > 0 && width <= longest_picture) return width;
  throw Error(fmt::format("a width is * or a number from 1 to {}", longest_picture),
              "the last comma starts the width, as in [MNn,3-3]");
}

void read_presentation(std::u32string_view text, Marker& marker) {
  const char32_t modifier = text.size() > 1 && is_one_of(text.back(), U"atco") ? text.back() : U'\0';
  if (modifier != U'\0') text.remove_suffix(1);
  marker.utc_as_z = modifier == U't';
  if (text.starts_with(U'n')) marker.as_name = LetterCase::lower;
  if (text.starts_with(U'N'))
    marker.as_name = text.starts_with(U"Nn") ? LetterCase::title : LetterCase::upper;
  if (is_one_of(marker.component, U"PCE")) {
    marker.as_name = marker.as_name.value_or(LetterCase::lower);
  } else if (!marker.as_name) {
    marker.number = IntegerPicture::parse(
        text, marker.component == 'f' ? DigitStyle::Side::fraction : DigitStyle::Side::integer);
    marker.number.ordinal = modifier == U'o' && !is_one_of(marker.component, U"Zz");
  } else if (!is_one_of(marker.component, U"MxF")) {
    throw Error("only months and days of the week have names");
  }
}

Marker read_marker(std::u32string text) {
  std::erase_if(text, [](char32_t sign) { return is_one_of(sign, U" \t\r\n"); });
  const std::u32string_view usual = default_presentation(text[0]);
  Marker marker{.component = static_cast<char>(text[0])};
  std::size_t least_width = 0;
  if (const std::size_t comma = text.rfind(U','); comma != std::u32string::npos) {
    const std::size_t dash = std::min(text.find(U'-', comma), text.size());
    least_width = read_width(text.substr(comma + 1, dash - comma - 1)).value_or(0);
    if (dash < text.size()) marker.most_width = read_width(text.substr(dash + 1));
    text.resize(comma);
  }
  read_presentation(text.size() > 1 ? std::u32string_view(text).substr(1) : usual, marker);

  IntegerPicture& number = marker.number;
  if (is_one_of(marker.component, U"Zz")) {
    if (number.numbering != Numbering::digits || (number.mandatory_digits > 4 && !number.style.repeats()))
      throw Error("a time zone has one to four digits");
    return marker;
  }
  if (marker.as_name || number.numbering != Numbering::digits) return marker;
  const std::size_t written_digits = number.mandatory_digits + number.optional_digits;
  number.mandatory_digits = std::max(number.mandatory_digits, least_width);
  if (marker.component == 'f' && !marker.most_width && written_digits == 1 && least_width == 0)
    number.mandatory_digits = 3;
  // A year loses its first digits, and a fraction its last, to fit a picture of two digits or more.
  if (marker.component == 'f' && !marker.most_width && written_digits > 1)
    marker.most_width = std::max(written_digits, least_width);
  if (marker.component != 'Y') return marker;
  if (marker.most_width) {
    number.mandatory_digits = *marker.most_width;
  } else if (const std::size_t digits = number.mandatory_digits + number.optional_digits; digits > 1) {
    marker.most_width = digits;
  }
  return marker;
}

unsigned day_of_year(chrono::sys_days day) {
  return (day - chrono::sys_days(chrono::year_month_day(day).year() / 1 / 1)).count() + 1;
}

unsigned component_of(Time clock, char component) {
  const chrono::sys_days day = chrono::floor<chrono::days>(clock);
  const chrono::hh_mm_ss time(clock - day);
  const unsigned weekday = chrono::weekday(day).iso_encoding();
  // A week belongs to the year and the month of its Thursday.
  const chrono::sys_days thursday = day + chrono::days(4 - static_cast<int>(weekday));
  const chrono::year_month_day date(is_one_of(component, U"Xxw") ? thursday : day);
  switch (component) {
    case 'Y':
    case 'X':
      return std::abs(static_cast<int>(date.year()));
    case 'M':
    case 'x':
      return static_cast<unsigned>(date.month());
    case 'D':
      return static_cast<unsigned>(date.day());
    case 'd':
      return day_of_year(day);
    case 'F':
      return weekday;
    case 'W':
      return (day_of_year(thursday) + 6) / 7;
    case 'w':
      return (static_cast<unsigned>(date.day()) + 6) / 7;
    case 'h':
      return chrono::make12(time.hours()).count();
    case 'm':
      return time.minutes().count();
    case 's':
      return time.seconds().count();
    case 'f':
      return time.subseconds().count();
    default:
      return time.hours().count();
  }
}

std::string write_name(const Marker& marker, LetterCase letter_case, unsigned value) {
  constexpr std::array months{"January", "February", "March",     "April",   "May",      "June",
                              "July",    "August",   "September", "October", "November", "December"};
  constexpr std::array weekdays{"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"};
  if (is_one_of(marker.component, U"CE")) return "ISO";
  const std::string name = marker.component == 'P'   ? (value < 12 ? "am" : "pm")
                           : marker.component == 'F' ? weekdays.at(value - 1)
                                                     : months.at(value - 1);
  return in_case(name.substr(0, marker.most_width.value_or(name.size())), letter_case);
}

std::string write_fraction(const Marker& marker, unsigned milliseconds) {
  std::string digits = padded(std::to_string(milliseconds), 3).substr(0, marker.most_width.value_or(3));
  digits.erase(digits.find_last_not_of('0') + 1);
  digits.resize(std::max(digits.size(), marker.number.mandatory_digits), '0');
  return marker.number.style.write(digits, DigitStyle::Side::fraction);
}

std::string write_zone(const Marker& marker, chrono::minutes offset) {
  if (marker.utc_as_z && offset.count() == 0) return "Z";
  const auto hours = static_cast<unsigned>(std::abs(offset.count()) / 60);
  const auto minutes = static_cast<unsigned>(std::abs(offset.count()) % 60);
  const IntegerPicture& number = marker.number;
  const std::string text =
      std::string(marker.component == 'z' ? "GMT" : "") + (offset.count() < 0 ? '-' : '+');
  if (number.mandatory_digits > 2 || number.style.repeats())
    return text + number.write(hours * 100 + minutes);
  if (minutes == 0) return text + number.write(hours);
  return text + number.write(hours) + ':' +
         DigitStyle{number.style.zero}.write(padded(std::to_string(minutes), 2));
}

std::string write_marker(const Marker& marker, Time time, chrono::minutes offset) {
  if (is_one_of(marker.component, U"Zz")) return write_zone(marker, offset);
  unsigned value = component_of(time + offset, marker.component);
  if (marker.as_name) return write_name(marker, *marker.as_name, value);
  if (marker.component == 'f' && marker.number.numbering == Numbering::digits)
    return write_fraction(marker, value);
  if (const std::size_t width = marker.most_width.value_or(4); marker.component == 'Y' && width < 4)
    value %= std::array{1U, 10U, 100U, 1000U}.at(width);
  return marker.number.write(value);
}

}  // namespace

TimePicture::TimePicture(std::string_view picture) {
  const std::u32string characters = read_picture(picture);
  std::u32string literal;
  for (std::u32string_view rest = characters; !rest.empty();) {
    const bool is_doubled = rest.starts_with(U"[[") || rest.starts_with(U"]]");
    if (is_doubled || rest[0] != U'[') {
      literal += rest[0];
      rest.remove_prefix(is_doubled ? 2 : 1);
      continue;
    }
    const std::size_t end = rest.find(U']');
    if (end == std::u32string_view::npos)
      throw Error("the picture has a [ that is not closed", "write [[ for a bracket");
    parts_.emplace_back(utf8_of(std::exchange(literal, {})));
    try {
      parts_.emplace_back(read_marker(std::u32string(rest.substr(1, end - 1))));
    } catch (const Error& error) {
      throw Error(fmt::format("{} in the picture: {}", utf8_of(rest.substr(0, end + 1)), error.what()),
                  error.hint());
    }
    rest.remove_prefix(end + 1);
  }
  parts_.emplace_back(utf8_of(literal));
}

std::string TimePicture::write(Time time, chrono::minutes offset) const {
  std::string text;
  for (const auto& part : parts_) {
    const Marker* marker = std::get_if<Marker>(&part);
    text += marker != nullptr ? write_marker(*marker, time, offset) : std::get<std::string>(part);
  }
  return text;
}

}  // namespace rowcall::pictures
