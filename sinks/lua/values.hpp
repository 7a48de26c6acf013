#pragma once

#include "core/event/json.hpp"

struct lua_State;

// JSON values as Lua values, and back. None of this runs a script's code.
namespace rowcall::lua {

// JSON has only strings as keys; a saved `state` keeps whole numbers apart from them.
enum class Keys { strings, saved };

// Defines `null`, and the type of the numbers that a Lua number cannot hold exactly.
void open_values(lua_State* lua);

void push(lua_State* lua, const Json& value, Keys keys = Keys::strings);
// A NULL column is nil, so that it reads as false. Deeper down, null stays `null`.
void push_row(lua_State* lua, const Json& row);
// Throws Error for a function, a cycle, or too much data.
Json to_json(lua_State* lua, int index, Keys keys = Keys::strings);

// Null unless the value is such an exact number.
const Json* exact_number(lua_State* lua, int index);

}  // namespace rowcall::lua
