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
  Time next(Time after, const std::string& timezone) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace rowcall
