#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace rowcall::state {

// The two ways to pack differ only in speed and size.
enum class Packing { small, quick };

// Gives one zstd frame, with a checksum.
std::string compress_text(std::string_view text, Packing packing);
// Null unless this is a sound frame of a text of this size.
std::unique_ptr<char[]> decompress_text(std::string_view frame, std::size_t size);

}  // namespace rowcall::state
