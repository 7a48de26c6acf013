#pragma once

#include <optional>
#include <string>
#include <string_view>

struct lua_State;

// Lua makes `{ engine = nil }` the same as `{}`. In a `where` that would drop a term, and so reach rows that
// were never meant. So a script's tables are made to remember the names that were given nil, in metatables,
// which scripts cannot see.
namespace rowcall::lua {

// Defines what the text of noting_nil_cells() calls.
void open_nil_cells(lua_State* lua);

// The same script, line for line, whose tables remember those names. The source must compile.
std::string noting_nil_cells(std::string_view source);

// For the table on top of the stack.
void note_nil_cell(lua_State* lua, std::string_view name);

// The first name that the table on top of the stack was given nil for, and still lacks.
std::optional<std::string> first_nil_cell(lua_State* lua);

}  // namespace rowcall::lua
