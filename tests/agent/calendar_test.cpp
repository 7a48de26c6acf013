#include <doctest/doctest.h>

#include "agent/timing/cron.hpp"
#include "agent/timing/due.hpp"
#include "core/error.hpp"

using namespace rowcall;
using namespace std::chrono_literals;
using std::chrono::days;

// In 2026 Oslo skips 02:00-03:00 on 29 March and repeats it on 25 October, both at 01:00 UTC.
namespace {

constexpr const char* oslo = "Europe/Oslo";

Time utc(std::chrono::year_month_day day, Duration time = 0ms) {
  return std::chrono::sys_days(day) + time;
}

std::string ticks(const char* schedule, Time after, int count, const char* zone = "UTC") {
  const Cron cron = Cron::parse(schedule);
  std::string text;
  for (int i = 0; i < count; ++i) {
    after = cron.next(after, zone);
    text += (i > 0 ? " " : "") + format_time(after).substr(0, 16);
  }
  return text;
}

std::string due(DueRule rule, const Json& value, const char* job_zone = oslo) {
  rule.column = "c";
  const auto time = rule.time_for(Json::Object{{"c", value}}, job_zone);
  return time ? format_time(*time) : "never";
}

}  // namespace

TEST_CASE("cron takes lists, ranges, steps and names") {
  const Time friday = utc(2026y / 10 / 2, 10h);
  CHECK(ticks("*/20 10 * * *", friday, 3) == "2026-10-02T10:20 2026-10-02T10:40 2026-10-03T10:00");
  CHECK(ticks("30 6 * * MON-fri", friday, 1) == "2026-10-05T06:30");
  CHECK(ticks("0 0 * * sat-sun", friday, 3) == "2026-10-03T00:00 2026-10-04T00:00 2026-10-10T00:00");
  CHECK(ticks("0 0 29 feb *", friday, 1) == "2028-02-29T00:00");
  CHECK(ticks("@weekly", friday, 1) == ticks("0 0 * * 7", friday, 1));
  CHECK(ticks("@daily", friday, 1, oslo) == "2026-10-02T22:00");
}

TEST_CASE("with both day fields restricted, either is enough") {
  CHECK(ticks("0 0 6 * mon", utc(2026y / 10 / 2), 3) == "2026-10-05T00:00 2026-10-06T00:00 2026-10-12T00:00");
}

TEST_CASE("cron refuses what it cannot follow") {
  for (const char* text : {"", "* * * *", "* * * * * *", "60 * * * *", "*/0 * * * *", "5-1 * * * *",
                           "1, * * * *", "0 0 30 2 *", "0 0 L * *", "@reboot"}) {
    CHECK_THROWS_AS(Cron::parse(text), Error);
  }
  CHECK_THROWS_WITH(Cron::parse("@daily").next(Time(), "Mars/Base"), "unknown time zone \"Mars/Base\"");
}

TEST_CASE("a skipped time ticks at the change, and a repeated one once") {
  CHECK(ticks("15,30 2 * * *", utc(2026y / 3 / 28, 12h), 2, oslo) == "2026-03-29T01:00 2026-03-30T00:15");
  CHECK(ticks("30 2 * * *", utc(2026y / 10 / 24, 12h), 2, oslo) == "2026-10-25T00:30 2026-10-26T01:30");
}

TEST_CASE("an hourly schedule keeps its pace through both clock changes") {
  CHECK(ticks("30 * * * *", utc(2026y / 3 / 29), 3, oslo) ==
        "2026-03-29T00:30 2026-03-29T01:30 2026-03-29T02:30");
  CHECK(ticks("*/30 * * * *", utc(2026y / 10 / 25), 4, oslo) ==
        "2026-10-25T00:30 2026-10-25T01:00 2026-10-25T01:30 2026-10-25T02:00");
}

TEST_CASE("days of an offset are calendar days, and hours are elapsed time") {
  CHECK(due({.offset_days = days(-1)}, "2026-03-29T10:00:00+00:00") == "2026-03-28T11:00:00.000Z");
  CHECK(due({.offset_time = -24h}, "2026-03-29T10:00:00+00:00") == "2026-03-28T10:00:00.000Z");
  CHECK(due({}, "2026-10-25T01:30:00.123456+00:00") == "2026-10-25T01:30:00.123Z");
}

TEST_CASE("at is a time of day in the rule's zone") {
  const DueRule day_before{.offset_days = days(-1), .at = 10h, .timezone = oslo};
  CHECK(due(day_before, "2026-07-01T22:30:00+00:00", "UTC") == "2026-07-01T08:00:00.000Z");
  CHECK(due(day_before, "2026-07-02", "America/New_York") == "2026-07-01T08:00:00.000Z");
  CHECK(due(day_before, "2026-07-01T20:00:00", "America/New_York") == "2026-07-01T08:00:00.000Z");
  CHECK(due(day_before, "2050-07-02") == "2050-07-01T08:00:00.000Z");
  CHECK(due({.at = 150min}, "2026-03-29") == "2026-03-29T01:00:00.000Z");
  CHECK(due({.at = 150min}, "2026-10-25") == "2026-10-25T00:30:00.000Z");
}

TEST_CASE("NULL and infinity plan nothing, and other values are errors") {
  CHECK(due({}, Json()) == "never");
  CHECK(due({}, "infinity") == "never");
  CHECK(due({}, "9999-12-31T23:59:59+00:00") == "9999-12-31T23:59:59.000Z");
  for (const Json& value : {Json(5), Json("soon"), Json("2026-02-30"), Json("2026-02-03T25:00")}) {
    CHECK_THROWS_WITH(due({}, value), "column \"c\" holds no date or timestamp for due");
  }
}
