#pragma once

#include <bitset>
#include <string>
#include <string_view>

#include "core/time.hpp"

namespace rowcall {

// Five cron fields, or @hourly, @daily or @weekly.
class Cron {
 public:
  // Throws Error, also for a schedule that can never tick.
  static Cron parse(std::string_view text);

  // The first tick later than `after`. An empty zone is the host's. Throws Error for an unknown one.
  // A time that a clock change skips ticks at the change, and a repeated one the first time only; but a
  // schedule for every hour just keeps its pace.
  Time next(Time after, const std::string& timezone) const;
  const std::string& text() const { return text_; }

 private:
  using Values = std::bitset<60>;

  bool runs_on(std::chrono::local_days day) const;

  std::string text_;
  Values minutes_;
  Values hours_;
  Values days_;
  Values months_;
  Values weekdays_;
  bool either_day_ = false;  // Both day fields are restricted, so one of them is enough, as in crontab(5).
};

}  // namespace rowcall
