#pragma once

#include <cstdint>
#include <span>

struct sqlite3;

namespace rowcall::state {

// "rowc"; it tells a state file from any other SQLite file.
constexpr std::int64_t application_id = 0x726f7763;

class Sqlite;

// Brings a state file from one format to the next. A released one is never edited.
struct Migration {
  const char* script;
  void (*finish)(Sqlite&) = nullptr;  // This runs after the script, and does what SQL cannot.
};

// The one at index N starts from format N.
std::span<const Migration> migrations();
// Gives a connection the SQL functions that those scripts call.
void define_migration_functions(sqlite3* connection);

}  // namespace rowcall::state
