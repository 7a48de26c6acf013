#include <fmt/core.h>

#include <cctype>

#include "core/expr/functions/library.hpp"
#include "core/expr/pictures/time_picture.hpp"
#include "core/scanner.hpp"
#include "core/zones/zone.hpp"

namespace rowcall::jsonata {
namespace {

namespace chrono = std::chrono;

// A zone is an offset, as in JSONata, or a name, whose offset depends on the time.
chrono::minutes offset_in(const std::string& zone, Time time) {
  if (zone.size() < 2 || std::isalpha(static_cast<unsigned char>(zone[0])) == 0) {
    Scanner reader(zone);
    const auto offset = reader.at_digit() ? reader.unsigned_offset() : reader.utc_offset();
    if (!reader.has_read_all()) throw Error("a time zone is written like +0100 or Europe/Oslo");
    return offset.value_or(chrono::minutes(0));
  }
  Zone::require_name(zone);
  return chrono::round<chrono::minutes>(Zone(zone).local(time).time_since_epoch() - time.time_since_epoch());
}

void require_four_digit_year(Time time) {
  if (time < chrono::sys_days(chrono::year(0) / 1 / 1) ||
      time >= chrono::sys_days(chrono::year(10000) / 1 / 1)) {
    throw Error("the time is outside the years 0 to 9999");
  }
}

Value time_text(Time time, const Value& picture, const Value& zone, Budget& budget) {
  const chrono::minutes offset = offset_in(to_text(zone, budget), time);
  require_four_digit_year(time + offset);
  if (picture.exists())
    return make_string(pictures::TimePicture(picture.string()).write(time, offset), budget);
  std::string text = format_time(time + offset);
  if (const auto minutes = std::abs(offset.count()); minutes != 0) {
    text.pop_back();
    text += fmt::format("{}{:02}:{:02}", offset.count() < 0 ? '-' : '+', minutes / 60, minutes % 60);
  }
  return make_string(std::move(text), budget);
}

Value current_text(Evaluator& evaluator, const Arguments& arguments) {
  return time_text(evaluator.time(), arguments[0], arguments[1], evaluator.budget());
}

Value current_millis(Evaluator& evaluator, const Arguments&) {
  return Json(std::int64_t{evaluator.time().time_since_epoch().count()});
}

Value from_millis(Evaluator& evaluator, const Arguments& arguments) {
  return time_text(Time(Duration(whole(arguments[0].real()))), arguments[1], arguments[2],
                   evaluator.budget());
}

Value to_millis(Evaluator&, const Arguments& arguments) {
  if (arguments[1].exists()) throw Error("a picture string is not supported", "times are in ISO 8601");
  Scanner reader(arguments[0].string());
  const int year = reader.number(4, 4, 9999);
  const int month = reader.take("-") ? reader.number(2, 2, 12) : 1;
  const int day = reader.take("-") ? reader.number(2, 2, 31) : 1;
  const auto date = chrono::year(year) / month / day;
  Time time = chrono::sys_days(date);
  if (reader.take("T")) time += reader.time_of_day(2, 24);
  time -= reader.utc_offset().value_or(chrono::minutes(0));
  if (!date.ok() || !reader.has_read_all())
    throw Error("$toMillis got a string that is not an ISO 8601 time");
  return Json(std::int64_t{time.time_since_epoch().count()});
}

}  // namespace

constexpr Family time_functions{
    {"now", "s? s?", current_text},
    {"millis", "", current_millis},
    {"fromMillis", "n-~ s? s?", from_millis},
    {"toMillis", "s-~ s?", to_millis},
};

}  // namespace rowcall::jsonata
