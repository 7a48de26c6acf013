// The time limit is enforced between a script's instructions. So what Lua runs without that check
// (finalizers, message handlers, other coroutines) is left out, and library functions that can loop for long
// are guarded.
#include <string_view>

#include "sinks/lua/lua_api.hpp"
#include "sinks/lua/pattern_dry_run.hpp"
#include "sinks/lua/sandbox.hpp"
#include "sinks/lua/values.hpp"

namespace rowcall::lua {
namespace {

constexpr double steps_per_table_slot = 100;
constexpr double bytes_compared_per_step = 8;

// Runs `guard`, then the function that it stands for.
template <void (*guard)(lua_State*)>
int guarded(lua_State* lua) {
  guard(lua);
  return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

std::string_view text_at(lua_State* lua, int index) {
  std::size_t size = 0;
  const char* data = luaL_checklstring(lua, index, &size);
  return {data, size};
}

std::size_t start_at(lua_State* lua, int index) {
  const auto size = static_cast<lua_Integer>(text_at(lua, 1).size());
  const lua_Integer start = luaL_optinteger(lua, index, 1);
  return start > 0 ? start - 1 : start == 0 || start < -size ? 0 : size + start;
}

std::size_t rehearse_call(lua_State* lua, std::size_t from, MatchMode mode) {
  return dry_run_pattern(text_at(lua, 1), from, text_at(lua, 2), mode, [lua] { Sandbox::check_time(lua); });
}

void before_match(lua_State* lua) {
  rehearse_call(lua, start_at(lua, 3), MatchMode::first);
}

void before_find(lua_State* lua) {
  const auto pattern = text_at(lua, 2);
  const bool plain =
      lua_toboolean(lua, 4) != 0 || pattern.find_first_of("^$*+?.([%-") == std::string_view::npos;
  if (!plain) return before_match(lua);
  const auto size = static_cast<double>(pattern.size());
  Sandbox::check_time(lua,
                      (static_cast<double>(text_at(lua, 1).size()) - size) * size / bytes_compared_per_step);
}

void before_gmatch(lua_State* lua) {
  rehearse_call(lua, start_at(lua, 3), MatchMode::all_unanchored);
}

void before_gsub(lua_State* lua) {
  const auto matches = static_cast<double>(rehearse_call(lua, 0, MatchMode::all));
  if (lua_type(lua, 3) == LUA_TSTRING)
    Sandbox::check_time(lua, matches * static_cast<double>(lua_rawlen(lua, 3)));
}

// Repeating nothing needs no memory, so only time would end it.
void before_rep(lua_State* lua) {
  std::size_t separator = 0;
  luaL_optlstring(lua, 3, "", &separator);
  luaL_checkinteger(lua, 2);
  if (!text_at(lua, 1).empty() || separator > 0) return;
  lua_pushinteger(lua, 0);
  lua_replace(lua, 2);
}

// A table with a few well-placed keys has a huge length.
void before_shifting(lua_State* lua) {
  if (lua_gettop(lua) < 2) return;
  Sandbox::check_time(lua, static_cast<double>(lua_rawlen(lua, 1)) * steps_per_table_slot);
}

void before_move(lua_State* lua) {
  Sandbox::check_time(lua, (luaL_checknumber(lua, 3) - luaL_checknumber(lua, 2)) * steps_per_table_slot);
}

int timed_order(lua_State* lua) {
  Sandbox::check_time(lua);
  if (lua_isnil(lua, lua_upvalueindex(1))) {
    lua_pushboolean(lua, lua_compare(lua, 1, 2, LUA_OPLT));
  } else {
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_call(lua, 2, 1);
  }
  return 1;
}

void before_sort(lua_State* lua) {
  lua_settop(lua, 2);
  lua_pushcclosure(lua, timed_order, 1);
}

void before_tonumber(lua_State* lua) {
  const Json* exact = exact_number(lua, 1);
  if (exact == nullptr) return;
  lua_pushnumber(lua, exact->as_double());
  lua_replace(lua, 1);
}

struct Override {
  const char* library;
  const char* name;
  lua_CFunction replacement = nullptr;  // Null removes it.
};

constexpr Override overrides[] = {
    {"_G", "collectgarbage"},
    {"_G", "dofile"},
    {"_G", "getmetatable"},
    {"_G", "load"},
    {"_G", "loadfile"},
    {"_G", "print"},
    {"_G", "setmetatable"},
    {"_G", "warn"},
    {"_G", "xpcall"},
    {"string", "dump"},
    {"_G", "tonumber", guarded<before_tonumber>},
    {"string", "find", guarded<before_find>},
    {"string", "gmatch", guarded<before_gmatch>},
    {"string", "gsub", guarded<before_gsub>},
    {"string", "match", guarded<before_match>},
    {"string", "rep", guarded<before_rep>},
    {"table", "insert", guarded<before_shifting>},
    {"table", "move", guarded<before_move>},
    {"table", "remove", guarded<before_shifting>},
    {"table", "sort", guarded<before_sort>},
};

}  // namespace

void open_library(lua_State* lua) {
  constexpr luaL_Reg libraries[] = {{"_G", luaopen_base},
                                    {"string", luaopen_string},
                                    {"table", luaopen_table},
                                    {"math", luaopen_math},
                                    {"utf8", luaopen_utf8}};
  for (const auto& library : libraries) luaL_requiref(lua, library.name, library.func, 1);
  for (const auto& entry : overrides) {
    lua_settop(lua, 0);
    lua_getglobal(lua, entry.library);
    if (entry.replacement != nullptr) {
      lua_getfield(lua, 1, entry.name);
      lua_pushcclosure(lua, entry.replacement, 1);
    } else {
      lua_pushnil(lua);
    }
    lua_setfield(lua, 1, entry.name);
  }
  lua_settop(lua, 0);
}

}  // namespace rowcall::lua
