#pragma once

#include <filesystem>
#include <string_view>

#include "core/time.hpp"

namespace rowcall::file {

// Appends whole lines to a regular file, which is made if it is missing, and syncs them.
// Throws Error, after taking back whatever part of them it wrote.
void append(const std::filesystem::path& path, std::string_view lines, Duration timeout);

}  // namespace rowcall::file
