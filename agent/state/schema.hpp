#pragma once

#include <cstdint>
#include <span>

namespace rowcall::state {

// "rowc"; it tells a state file from any other SQLite file.
constexpr std::int64_t application_id = 0x726f7763;

// The script at index N brings format N to format N + 1. A released script is never edited.
std::span<const char* const> migrations();

}  // namespace rowcall::state
