#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/event/json.hpp"
#include "core/time.hpp"

namespace rowcall {

// A job's `due`.
struct DueRule {
  std::string column;
  std::chrono::days offset_days{0};  // Calendar days in the zone.
  Duration offset_time{0};           // Elapsed time, on top of the days.
  std::optional<Duration> at;        // Time of day, on the day that the offset leads to.
  std::string timezone;              // Empty: the job's.
  bool skip_if_past = false;
  bool existing = false;
  std::optional<std::string> at_column;  // Gives the time of day in place of `at`, unless it is NULL.

  std::vector<std::string> columns() const;

  // When this row is due; nothing if the column is NULL or infinite. `job_timezone` is the zone of a column
  // without one. Throws Error if a column is missing, or does not hold what it should.
  std::optional<Time> time_for(const Json& row, const std::string& job_timezone) const;
};

// "10:00" or "10:00:30". Throws Error.
Duration parse_time_of_day(const std::string& text);

// A time that a user names: "2h" for that long before `present`, a date, or a date and time. It is in UTC
// unless it has an offset. Throws Error.
Time parse_past_time(const std::string& text, Time present);

}  // namespace rowcall
