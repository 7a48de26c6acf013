#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/time.hpp"

namespace rowcall {

// Seconds as a bare number, or "250ms", "1h30m", "3w", "-1d". Throws Error.
Duration parse_duration(std::string_view text);
// Short and rounded, for people: "250ms", "1m30s", "3d4h".
std::string format_duration(Duration duration);

// Bytes as a bare number, or "500kB", "1GB", "64MiB". Throws Error.
std::int64_t parse_size(std::string_view text);
std::string format_size(std::int64_t bytes);

}  // namespace rowcall
