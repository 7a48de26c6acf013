#include <fmt/core.h>

#include <cctype>

#include "core/expr/functions/library.hpp"
#include "core/expr/pictures/time_picture.hpp"
#include "core/zones/zone.hpp"

namespace rowcall::jsonata {
namespace {

namespace chrono = std::chrono;

// Takes the fields of a time from the front of a text. Throws if one is not there.
class TimeReader {
 public:
  TimeReader(std::string_view text, const char* complaint) : rest_(text), complaint_(complaint) {}

  bool at_digit() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

  bool accept(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  int field(int digits, int highest) {
    int value = 0;
    for (; digits > 0; --digits) {
      require(at_digit());
      value = value * 10 + (rest_[0] - '0');
      rest_.remove_prefix(1);
    }
    require(value <= highest);
    return value;
  }

  Duration time_of_day() {
    Duration time = chrono::hours(field(2, 24));
    require(accept(':'));
    time += chrono::minutes(field(2, 59));
    if (accept(':')) time += chrono::seconds(field(2, 59));
    if (accept('.')) {
      require(at_digit());
      for (int worth = 100; at_digit(); worth /= 10) time += Duration(worth * field(1, 9));
    }
    return time;
  }

  // Z, +01, +0100, +01:00, or the end of the text.
  chrono::minutes offset_at_end() {
    chrono::minutes offset{0};
    if (!rest_.empty() && !accept('Z')) {
      const bool west = !accept('+') && accept('-');
      offset = chrono::hours(field(2, 23));
      if (accept(':') || at_digit()) offset += chrono::minutes(field(2, 59));
      if (west) offset = -offset;
    }
    require(rest_.empty());
    return offset;
  }

  void require(bool condition) const {
    if (!condition) throw Error(complaint_);
  }

 private:
  std::string_view rest_;
  const char* complaint_;
};

// A zone is an offset, as in JSONata, or a name, whose offset depends on the time.
chrono::minutes offset_in(const std::string& zone, Time time) {
  if (zone.size() < 2 || std::isalpha(static_cast<unsigned char>(zone[0])) == 0)
    return TimeReader(zone, "a time zone is written like +0100 or Europe/Oslo").offset_at_end();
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
  TimeReader reader(arguments[0].string(), "$toMillis got a string that is not an ISO 8601 time");
  const int year = reader.field(4, 9999);
  const int month = reader.accept('-') ? reader.field(2, 12) : 1;
  const int day = reader.accept('-') ? reader.field(2, 31) : 1;
  const auto date = chrono::year(year) / month / day;
  reader.require(date.ok());
  Time time = chrono::sys_days(date);
  if (reader.accept('T')) time += reader.time_of_day();
  reader.require(!reader.at_digit());
  time -= reader.offset_at_end();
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
