#include "sinks/lua/nil_cells.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>

#include "sinks/lua/lua_api.hpp"
#include "sinks/lua/tokens.hpp"

namespace rowcall::lua {
namespace {

// A table's own metatable is a list of the names. This is more than the columns of any table, and it keeps a
// global that is used as a cache from growing.
constexpr lua_Unsigned most_names = 2000;

// Their addresses stand for nil within a constructor, and for the metatable of a table that has had none.
char nil_mark = 0;
char shared_metatable = 0;

int on_new_cell(lua_State* lua);

void push_new_metatable(lua_State* lua) {
  lua_createtable(lua, 1, 1);
  lua_pushcfunction(lua, on_new_cell);
  lua_setfield(lua, -2, "__newindex");
}

// Both are absolute places on the stack.
void note_name(lua_State* lua, int table, int name) {
  if (lua_type(lua, name) != LUA_TSTRING) return;
  const int top = lua_gettop(lua);
  if (lua_getmetatable(lua, table) == 0 || lua_rawlen(lua, -1) == 0) {
    push_new_metatable(lua);
    lua_pushvalue(lua, -1);
    lua_setmetatable(lua, table);
  }
  if (const lua_Unsigned count = lua_rawlen(lua, -1); count < most_names) {
    lua_pushvalue(lua, name);
    lua_rawseti(lua, -2, static_cast<lua_Integer>(count) + 1);
  }
  lua_settop(lua, top);
}

int on_new_cell(lua_State* lua) {
  if (lua_isnil(lua, 3)) note_name(lua, 1, 2);
  lua_rawset(lua, 1);
  return 0;
}

int mark_nil(lua_State* lua) {
  lua_settop(lua, 1);
  if (lua_isnil(lua, 1)) lua_pushlightuserdata(lua, &nil_mark);
  return 1;
}

int finish_table(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  lua_settop(lua, 1);
  lua_rawgetp(lua, LUA_REGISTRYINDEX, &shared_metatable);
  lua_setmetatable(lua, 1);
  for (lua_pushnil(lua); lua_next(lua, 1) != 0; lua_settop(lua, 2)) {
    if (lua_touserdata(lua, 3) != &nil_mark) continue;
    note_name(lua, 1, 2);
    lua_pushvalue(lua, 2);
    lua_pushnil(lua);
    lua_rawset(lua, 1);
  }
  return 1;
}

// As in `f{ a = 1 }`.
bool is_call_argument(const Tokens& tokens, std::size_t at) {
  constexpr std::array<std::string_view, 9> before_a_value{"return", "and",    "or",    "not",  "in",
                                                           "if",     "elseif", "while", "until"};
  const std::string_view before = tokens[at - 1];
  if (tokens.is_name(at - 1)) return std::ranges::count(before_a_value, before) == 0;
  return tokens.is_string(at - 1) || before == ")" || before == "]" || before == "}";
}

}  // namespace

void open_nil_cells(lua_State* lua) {
  push_new_metatable(lua);
  lua_rawsetp(lua, LUA_REGISTRYINDEX, &shared_metatable);
  lua_register(lua, "__cell", mark_nil);
  lua_register(lua, "__table", finish_table);
}

// `{ a = x }` becomes `__table{ a = __cell(x) }`.
std::string noting_nil_cells(std::string_view source) {
  const Tokens tokens(source);
  // By token. An outer constructor is met first, so what closes goes in front of what is there.
  std::map<std::size_t, std::string> before;
  std::map<std::size_t, std::string> after;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at] != "{") continue;
    const std::size_t end = tokens.end_of(at);
    const auto fields = tokens.fields_of(at);
    if (fields.empty() && end > at + 1) continue;
    const bool is_argument = is_call_argument(tokens, at);
    before[at] += is_argument ? "(__table" : " __table";
    // A bracket that begins the next statement must not call the table.
    after[end].insert(0, is_argument ? ")" : tokens[end + 1] == "(" ? ";" : "");
    for (const Tokens::Field& field : fields) {
      before[field.first] += " __cell(";
      after[field.last].insert(0, ")");
    }
  }
  std::string text = "local __cell, __table = __cell, __table; ";
  const char* copied = source.data();
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    text.append(copied, tokens[at].data());
    if (before.contains(at)) text += before[at];
    text += tokens[at];
    if (after.contains(at)) text += after[at];
    copied = tokens[at].data() + tokens[at].size();
  }
  return text.append(copied, source.data() + source.size());
}

void note_nil_cell(lua_State* lua, std::string_view name) {
  lua_pushlstring(lua, name.data(), name.size());
  note_name(lua, lua_gettop(lua) - 1, lua_gettop(lua));
  lua_pop(lua, 1);
}

std::optional<std::string> first_nil_cell(lua_State* lua) {
  const int table = lua_gettop(lua);
  if (lua_getmetatable(lua, table) == 0) return std::nullopt;
  std::optional<std::string> first;
  for (lua_Integer place = 1; !first && lua_rawgeti(lua, table + 1, place) == LUA_TSTRING; ++place) {
    const char* name = lua_tostring(lua, -1);
    if (lua_rawget(lua, table) == LUA_TNIL) first = name;
    lua_pop(lua, 1);
  }
  lua_settop(lua, table);
  return first;
}

}  // namespace rowcall::lua
