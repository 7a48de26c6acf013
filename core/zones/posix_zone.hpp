#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "core/time.hpp"

namespace rowcall {

// A time zone that is given by a rule instead of a name, as in "<+08>-08" or "CET-1CEST,M3.5.0,M10.5.0/3".
// It is read as PostgreSQL's `SET timezone` reads it.
class PosixZone {
 public:
  // Gives nothing if the text is no such rule.
  static std::optional<PosixZone> parse(std::string_view text);

  // All offsets are east of Greenwich.
  std::chrono::seconds offset_at(Time time) const;
  std::chrono::seconds standard_offset() const { return standard_; }
  std::chrono::seconds summer_offset() const { return summer_; }

 private:
  // When the clock changes in each year, by the clock as it was before.
  struct ClockChange {
    enum class Form {
      weekday,           // Mm.w.d: day d of the week, in week w of month m. Week 5 is the last.
      without_leap_day,  // Jn: day n of the year from 1, where February 29 does not count.
      with_leap_day,     // n: day n of the year from 0.
    };

    Form form = Form::weekday;
    unsigned month = 0;
    unsigned week = 0;
    unsigned day = 0;
    std::chrono::seconds time = std::chrono::hours(2);

    std::chrono::sys_seconds in(std::chrono::year year) const;
  };
  class Parser;

  std::chrono::seconds standard_{0};
  std::chrono::seconds summer_{0};
  // A rule that gives no dates has those of the United States.
  ClockChange summer_start_{.month = 3, .week = 2};
  ClockChange summer_end_{.month = 11, .week = 1};
};

}  // namespace rowcall
