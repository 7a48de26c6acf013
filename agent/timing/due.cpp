#include "agent/timing/due.hpp"

#include <fmt/core.h>

#include <cctype>
#include <string_view>

#include "core/error.hpp"
#include "core/scanner.hpp"
#include "core/settings/units.hpp"
#include "core/zones/zone.hpp"

namespace rowcall {
namespace {

using namespace std::chrono;

struct Stamp {
  LocalTime clock;
  bool is_date = false;
  std::optional<Duration> utc_offset;
};

std::optional<Stamp> parse_stamp(std::string_view text) {
  Scanner reader(text);
  int year_number = reader.number(4, 5, int(year::max()));
  reader.expect("-");
  const month month_number(static_cast<unsigned>(reader.number(2, 2, 12)));
  reader.expect("-");
  const day day_number(static_cast<unsigned>(reader.number(2, 2, 31)));

  Stamp stamp;
  stamp.is_date = text.find(':') == text.npos;
  Duration time(0);
  if (!stamp.is_date) {
    if (!reader.take(" ")) reader.expect("T");
    time = reader.time_of_day();
    stamp.utc_offset = reader.utc_offset();
  }
  if (reader.take(" BC")) year_number = 1 - year_number;
  const year_month_day calendar(year(year_number), month_number, day_number);
  if (!reader.has_read_all() || !calendar.ok()) return std::nullopt;
  stamp.clock = local_days(calendar) + time;
  return stamp;
}

Time instant_of(const Stamp& stamp, const std::string& job_timezone) {
  if (stamp.utc_offset) return Time(stamp.clock.time_since_epoch() - *stamp.utc_offset);
  return Zone(job_timezone).moment(stamp.clock);
}

struct TimeOfDay {
  Duration time;
  std::optional<Duration> utc_offset;  // If it is not on the zone's clock.

  Time on(local_days day, const Zone& zone) const {
    return utc_offset ? Time(day.time_since_epoch() + time - *utc_offset) : zone.moment(day + time);
  }
};

const Json& due_value(const Json& row, const std::string& column) {
  const Json* value = row.find(column);
  if (value == nullptr) throw Error(fmt::format("the row has no column \"{}\" for due", column));
  return *value;
}

std::optional<TimeOfDay> time_of_day_in(const Json& row, const std::string& column, const Zone& zone,
                                        const std::string& job_timezone) {
  const std::string text = due_value(row, column).text();
  if (text.empty()) return std::nullopt;
  if (const auto stamp = parse_stamp(text); stamp && !stamp->is_date) {
    const LocalTime clock = zone.local(instant_of(*stamp, job_timezone));
    return TimeOfDay{clock - floor<days>(clock)};
  }
  // A char(n) is padded with spaces.
  Scanner reader(std::string_view(text).substr(0, text.find_last_not_of(' ') + 1));
  // PostgreSQL's time may be the end of the day.
  const TimeOfDay time{reader.take("24:00:00") ? Duration(hours(24)) : reader.time_of_day(),
                       reader.utc_offset()};
  if (reader.has_read_all()) return time;
  throw Error(fmt::format("column \"{}\" holds no time of day for due", column));
}

}  // namespace

Duration parse_time_of_day(const std::string& text) {
  Scanner reader(text);
  const Duration time = reader.time_of_day();
  if (reader.has_read_all()) return time;
  throw Error(fmt::format("\"{}\" is not a time of day", text), R"(use the 24-hour clock, as in "14:30")");
}

Time parse_past_time(const std::string& text, Time present) try {
  if (const auto stamp = parse_stamp(text))
    return Time(stamp->clock.time_since_epoch() - stamp->utc_offset.value_or(Duration(0)));
  return present - abs(parse_duration(text));
} catch (const Error&) {
  throw Error(fmt::format("\"{}\" is neither a time nor a duration", text),
              R"(write "2h" for two hours ago, "2026-10-02", or "2026-10-02T14:30+02:00")");
}

std::vector<std::string> DueRule::columns() const {
  std::vector<std::string> names{column};
  if (at_column) names.push_back(*at_column);
  return names;
}

std::optional<Time> DueRule::time_for(const Json& row, const std::string& job_timezone) const {
  const Json& value = due_value(row, column);
  const std::string text = value.text();
  if (value.is_null() || text == "infinity" || text == "-infinity") return std::nullopt;
  const auto stamp = parse_stamp(text);
  if (!stamp) throw Error(fmt::format("column \"{}\" holds no date or timestamp for due", column));

  const auto instant = [&] { return instant_of(*stamp, job_timezone); };
  if (!stamp->is_date && !at && !at_column && offset_days == days(0)) return instant() + offset_time;

  const Zone zone(timezone.empty() ? job_timezone : timezone);
  const LocalTime moved = (stamp->is_date ? stamp->clock : zone.local(instant())) + offset_days;
  std::optional<TimeOfDay> time =
      at_column ? time_of_day_in(row, *at_column, zone, job_timezone) : std::nullopt;
  if (!time && at) time = TimeOfDay{*at};
  // A date and a time in two columns are one moment, so that an offset of hours counts from it.
  if (time && at_column && stamp->is_date) return time->on(floor<days>(moved), zone) + offset_time;
  if (time) return time->on(floor<days>(moved + offset_time), zone);
  if (!stamp->is_date && offset_days == days(0)) return instant() + offset_time;
  return zone.moment(moved) + offset_time;
}

}  // namespace rowcall
