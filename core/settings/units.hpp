#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/time.hpp"

namespace rowcall {

// Seconds as a bare number, or "250ms", "1h30m", "3w", "-1d". Throws Error.
Duration parse_duration(std::string_view text);
// The same, with the whole days and weeks kept apart from the rest. Both parts have the text's sign.
struct CalendarSpan {
  std::chrono::days days{0};
  Duration time{0};
};
CalendarSpan parse_calendar_span(std::string_view text);
// Short and rounded, for people: "250ms", "1m30s", "3d4h".
std::string format_duration(Duration duration);

// Bytes as a bare number, or "500kB", "1GB", "64MiB". Throws Error.
std::int64_t parse_size(std::string_view text);
std::string format_size(std::int64_t bytes);

}  // namespace rowcall
