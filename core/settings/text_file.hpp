#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace rowcall {

// A file that a person saved, without its byte-order mark.
// Throws Error if it cannot be read, is larger than `most_bytes`, or holds a NUL, as UTF-16 does.
std::string read_text_file(const std::filesystem::path& file, std::size_t most_bytes);

}  // namespace rowcall
