#include "agent/timing/cron.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <sstream>
#include <vector>

#include "core/error.hpp"
#include "core/zones/zone.hpp"

namespace rowcall {
namespace {

using std::chrono::days;
using std::chrono::local_days;

// The 29th of February can take 40 years to fall on a given weekday again.
constexpr days longest_wait(41 * 366);
constexpr const char* form_hint =
    R"(write minute, hour, day, month and weekday, as in "30 6 * * mon-fri", or @hourly, @daily or @weekly)";

struct Field {
  std::string_view name;
  int least;
  int most;
  std::string_view words;  // Three letters for each value, from the least.
};

constexpr Field minute_field{"minute", 0, 59, ""};
constexpr Field hour_field{"hour", 0, 23, ""};
constexpr Field day_field{"day", 1, 31, ""};
constexpr Field month_field{"month", 1, 12, "janfebmaraprmayjunjulaugsepoctnovdec"};
constexpr Field weekday_field{"weekday", 0, 7, "sunmontuewedthufrisat"};

std::optional<int> number_in(std::string_view text, int least, int most) {
  int number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure != std::errc() || end != text.end() || number < least || number > most) return std::nullopt;
  return number;
}

int parse_value(std::string_view text, const Field& field) {
  for (std::size_t at = 0; at < field.words.size(); at += 3) {
    if (field.words.substr(at, 3) == text) return field.least + static_cast<int>(at / 3);
  }
  if (const auto number = number_in(text, field.least, field.most)) return *number;
  throw Error(
      fmt::format("the {} must be from {} to {}, not \"{}\"", field.name, field.least, field.most, text),
      form_hint);
}

// One of "*", "5" and "1-5", with or without "/STEP".
void add_range(std::string_view item, const Field& field, std::bitset<60>& values) {
  const auto slash = item.find('/');
  const auto step = slash == item.npos ? 1 : number_in(item.substr(slash + 1), 1, field.most + 1);
  if (!step) {
    throw Error(fmt::format("the step in \"{}\" must be from 1 to {}", item, field.most + 1), form_hint);
  }
  const std::string_view range = item.substr(0, slash);
  int first = field.least;
  int last = field.most;
  if (const auto dash = range.find('-'); dash != range.npos) {
    first = parse_value(range.substr(0, dash), field);
    last = parse_value(range.substr(dash + 1), field);
    if (&field == &weekday_field && last == 0 && first > 0) last = 7;
  } else if (range != "*") {
    first = parse_value(range, field);
    if (slash == item.npos) last = first;
  }
  if (first > last) {
    throw Error(fmt::format("the range \"{}\" runs backwards", range), "write it as two, as in 22-23,0-2");
  }
  for (int value = first; value <= last; value += *step) values.set(static_cast<std::size_t>(value));
}

std::bitset<60> parse_field(std::string_view text, const Field& field) {
  std::bitset<60> values;
  for (std::size_t first = 0; first <= text.size();) {
    const std::size_t end = std::min(text.find(',', first), text.size());
    add_range(text.substr(first, end - first), field, values);
    first = end + 1;
  }
  return values;
}

std::vector<std::string> fields_of(std::string_view text) {
  static const std::map<std::string, std::string> shorthands{{"@hourly", "0 * * * *"},
                                                             {"@daily", "0 0 * * *"},
                                                             {"@weekly", "0 0 * * 0"},
                                                             {"@monthly", "0 0 1 * *"},
                                                             {"@yearly", "0 0 1 1 *"}};
  std::vector<std::string> fields;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    fields.push_back(word);
  }
  if (fields.size() == 1 && shorthands.contains(fields[0])) return fields_of(shorthands.at(fields[0]));
  if (fields.size() != 5) throw Error(fmt::format("\"{}\" is not five cron fields", text), form_hint);
  return fields;
}

}  // namespace

Cron Cron::parse(std::string_view text) {
  const auto fields = fields_of(text);
  Cron cron;
  cron.text_ = text;
  cron.minutes_ = parse_field(fields[0], minute_field);
  cron.hours_ = parse_field(fields[1], hour_field);
  cron.days_ = parse_field(fields[2], day_field);
  cron.months_ = parse_field(fields[3], month_field);
  cron.weekdays_ = parse_field(fields[4], weekday_field);
  if (cron.weekdays_[7]) cron.weekdays_.set(0);
  cron.either_day_ = !fields[2].starts_with('*') && !fields[4].starts_with('*');
  for (days day(0); day < longest_wait; ++day) {
    if (cron.runs_on(local_days(day))) return cron;
  }
  throw Error(fmt::format("\"{}\" names a day that never comes", text));
}

bool Cron::runs_on(local_days day) const {
  const std::chrono::year_month_day calendar(day);
  const bool by_number = days_[unsigned(calendar.day())];
  const bool by_weekday = weekdays_[std::chrono::weekday(day).c_encoding()];
  return months_[unsigned(calendar.month())] &&
         (either_day_ ? by_number || by_weekday : by_number && by_weekday);
}

Time Cron::next(Time after, const std::string& timezone) const {
  const Zone zone(timezone);
  const bool every_hour = hours_.count() == 24;
  for (auto day = std::chrono::floor<days>(zone.local(after));; ++day) {
    if (!runs_on(day)) continue;
    // In a repeated hour, the clock's order is not the order in time.
    Time earliest = Time::max();
    for (std::size_t minute = 0; minute < 24 * 60; ++minute) {
      if (!hours_[minute / 60] || !minutes_[minute % 60]) continue;
      const LocalTime clock = day + std::chrono::minutes(minute);
      for (const Time tick : every_hour ? zone.occurrences(clock) : std::vector{zone.moment(clock)}) {
        if (tick > after) earliest = std::min(earliest, tick);
      }
    }
    if (earliest != Time::max()) return earliest;
  }
}

}  // namespace rowcall
