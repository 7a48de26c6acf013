#pragma once

#include <cstdint>
#include <span>

struct sqlite3;

namespace rowcall::state {

// "rowc"; it tells a state file from any other SQLite file.
constexpr std::int64_t application_id = 0x726f7763;

// The script at index N brings format N to format N + 1. A released script is never edited.
std::span<const char* const> migrations();
// Gives a connection the SQL functions that those scripts call.
void define_migration_functions(sqlite3* connection);

}  // namespace rowcall::state
