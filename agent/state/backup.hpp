#pragma once

#include <filesystem>

namespace rowcall::state {

// Copies a state file as it is at one moment, in its own format, and holds up no agent. The copy is private,
// and gets its name only once it is whole and on the disk. It replaces an earlier backup, but no other file.
// Throws Failure.
void back_up(const std::filesystem::path& state, const std::filesystem::path& target);

}  // namespace rowcall::state
