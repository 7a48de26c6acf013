#include "core/zones/posix_zone.hpp"

#include <charconv>

#include "core/scanner.hpp"

namespace rowcall {

class PosixZone::Parser : public Scanner {
 public:
  using Scanner::Scanner;

  bool at_dates() const { return at_one_of(",;"); }

  // A name may be empty.
  void skip_name() {
    const bool is_quoted = take("<");
    skip_until(is_quoted ? ">" : "0123456789,+-");
    if (is_quoted) expect(">");
  }

  std::chrono::seconds signed_time() {
    const bool is_negative = take("-");
    if (!is_negative) take("+");
    std::chrono::seconds time = std::chrono::hours(number(0, 167));
    if (take(":")) time += std::chrono::minutes(number(0, 59));
    if (take(":")) time += std::chrono::seconds(number(0, 60));
    return is_negative ? -time : time;
  }

  ClockChange clock_change() {
    if (!take(";")) expect(",");
    ClockChange change;
    if (take("M")) {
      change.month = number(1, 12);
      expect(".");
      change.week = number(1, 5);
      expect(".");
      change.day = number(0, 6);
    } else if (take("J")) {
      change = {.form = ClockChange::Form::without_leap_day, .day = number(1, 365)};
    } else {
      change = {.form = ClockChange::Form::with_leap_day, .day = number(0, 365)};
    }
    if (take("/")) change.time = signed_time();
    return change;
  }

 private:
  unsigned number(int least, int most) {
    const int value = Scanner::number(1, 9, most);
    require(value >= least);
    return value;
  }
};

std::optional<PosixZone> PosixZone::parse(std::string_view text) {
  PosixZone zone;
  // A bare number counts hours to the east, and every other offset counts to the west.
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  double hours = 0;
  if (const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), hours);
      error == std::errc() && end == digits.data() + digits.size() && hours > -168 && hours < 168) {
    zone.standard_ = zone.summer_ = std::chrono::seconds(static_cast<int>(hours * 3600));
    return zone;
  }

  Parser parser(text);
  parser.skip_name();
  zone.standard_ = zone.summer_ = -parser.signed_time();
  if (!parser.at_end()) {
    parser.skip_name();
    const bool has_offset = !parser.at_end() && !parser.at_dates();
    zone.summer_ = has_offset ? -parser.signed_time() : zone.standard_ + std::chrono::hours(1);
  }
  if (parser.at_dates()) {
    zone.summer_start_ = parser.clock_change();
    zone.summer_end_ = parser.clock_change();
  }
  return parser.has_read_all() ? std::optional(zone) : std::nullopt;
}

std::chrono::sys_seconds PosixZone::ClockChange::in(std::chrono::year year) const {
  using std::chrono::sys_days;
  if (form == Form::weekday) {
    const std::chrono::weekday weekday(day);
    const auto in_month = year / std::chrono::month(month);
    return (week == 5 ? sys_days(in_month / weekday[std::chrono::last])
                      : sys_days(in_month / weekday[week])) +
           time;
  }
  constexpr unsigned first_of_march = 60;
  const bool counts_from_zero = form == Form::with_leap_day || (year.is_leap() && day >= first_of_march);
  return sys_days(year / 1 / 1) + std::chrono::days(counts_from_zero ? day : day - 1) + time;
}

// The latest change decides. It may belong to a neighbouring year, as it does in a southern summer.
std::chrono::seconds PosixZone::offset_at(Time time) const {
  const auto moment = std::chrono::floor<std::chrono::seconds>(time);
  const auto year = std::chrono::year_month_day(std::chrono::floor<std::chrono::days>(moment)).year();
  std::chrono::seconds offset = standard_;
  auto latest = std::chrono::sys_seconds::min();
  const auto consider = [&](std::chrono::sys_seconds change, std::chrono::seconds offset_after) {
    if (change > moment || change < latest) return;
    latest = change;
    offset = offset_after;
  };
  for (const int step : {-1, 0, 1}) {
    consider(summer_start_.in(year + std::chrono::years(step)) - standard_, summer_);
    consider(summer_end_.in(year + std::chrono::years(step)) - summer_, standard_);
  }
  return offset;
}

}  // namespace rowcall
