#include "sinks/lua/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sinks/lua/lua_api.hpp"
#include "sinks/lua/nil_cells.hpp"
#include "sinks/lua/outline.hpp"
#include "sinks/lua/values.hpp"

namespace rowcall::lua {
namespace {

constexpr std::size_t longest_source = 1 << 20;
constexpr std::size_t longest_name = 50;  // Lua would cut a longer one in its messages.
constexpr std::size_t kept_after_error = 4 << 20;

int on_nil_read(lua_State* lua) {
  constexpr std::size_t most_reads = 100;
  constexpr std::size_t longest_column = 200;
  auto& names = *static_cast<std::set<std::string>*>(lua_touserdata(lua, lua_upvalueindex(1)));
  if (lua_type(lua, 2) == LUA_TSTRING && lua_rawlen(lua, 2) <= longest_column && names.size() < most_reads)
    names.emplace(lua_tostring(lua, 2));
  return 0;
}

// For the table on top of the stack.
void collect_nil_reads(lua_State* lua, std::set<std::string>& names) {
  if (lua_getmetatable(lua, -1) == 0) lua_newtable(lua);
  lua_pushlightuserdata(lua, &names);
  lua_pushcclosure(lua, on_nil_read, 1);
  lua_setfield(lua, -2, "__index");
  lua_setmetatable(lua, -2);
}

// Of the operation on top of the stack, which it pops.
std::optional<std::string> take_nil_term(lua_State* lua) {
  const int operation = lua_gettop(lua);
  std::optional<std::string> name;
  if (lua_istable(lua, operation)) {
    lua_pushliteral(lua, "where");
    if (lua_rawget(lua, operation) == LUA_TTABLE) name = first_nil_cell(lua);
  }
  lua_settop(lua, operation - 1);
  return name;
}

bool is_empty_table(lua_State* lua, int index) {
  lua_pushnil(lua);
  if (lua_next(lua, index) == 0) return true;
  lua_pop(lua, 2);
  return false;
}

}  // namespace

Script::Script(std::string name, std::string_view source, Duration time_limit)
    : name_(std::move(name)), time_limit_(time_limit) {
  if (name_.size() > longest_name) name_ = "script";
  source = without_byte_order_mark(source);
  if (source.size() > longest_source) throw Error(name_ + ": a script may have at most 1 MiB");
  if (source.starts_with(LUA_SIGNATURE)) throw Error(name_ + ": a script must be text, not bytecode");
  Sandbox(name_, time_limit_).compile(std::string(source));  // As it was written, for the sake of its errors.
  const Outline outline = outline_of(source);
  if (!outline.defines_fire && !outline.uses_its_functions && !outline.functions.empty()) {
    throw Error(name_ + ": it has functions, but none is named fire, so it would never do anything",
                "name one fire, or return its result");
  }
  defines_fire_ = outline.defines_fire;
  has_where_ = source.find("where") != source.npos;
  source_ = has_where_ ? noting_nil_cells(source) : std::string(source);
  load();
}

void Script::load() {
  sandbox_ = std::make_unique<Sandbox>(name_, time_limit_);
  if (has_where_) open_nil_cells(sandbox_->stack());
  if (!defines_fire_ || !load_definition()) {
    lua_settop(sandbox_->stack(), 0);
    sandbox_->compile("local row, prev, event = ...; " + source_);
  }
  function_ = luaL_ref(sandbox_->stack(), LUA_REGISTRYINDEX);
}

bool Script::load_definition() {
  try {
    sandbox_->compile(source_ + "\nreturn fire");  // It may be a local.
  } catch (const Error&) {
    return false;  // The script ends in a `return` of its own, as a body does.
  }
  sandbox_->call(0);
  return lua_isfunction(sandbox_->stack(), 1);
}

void Script::push_argument(const Json& row, NilReads* nil_reads) {
  lua_State* lua = sandbox_->stack();
  push_row(lua, row);
  if (has_where_ && row.type() == Json::Type::object) {
    for (const auto& [column, value] : row.members()) {
      if (value.is_null()) note_nil_cell(lua, column);
    }
  }
  if (nil_reads != nullptr) collect_nil_reads(lua, nil_reads->columns);
}

Script::Result Script::fire(const FireInput& input, const Json& state, NilReads* nil_reads) {
  try {
    late_ = false;
    if (!sandbox_) load();
    lua_State* lua = sandbox_->stack();
    lua_settop(lua, 0);
    const std::size_t before = sandbox_->memory();
    state.is_null() ? lua_newtable(lua) : push(lua, state, Keys::saved);
    lua_setglobal(lua, "state");
    if (nil_reads != nullptr) {
      lua_pushglobaltable(lua);
      collect_nil_reads(lua, nil_reads->globals);
      lua_pop(lua, 1);
    }
    lua_rawgeti(lua, LUA_REGISTRYINDEX, function_);
    push_argument(input.row, nil_reads);
    push_argument(input.prev, nil_reads);
    lua_pushlstring(lua, input.event.data(), input.event.size());
    // Large rows do not count against the script.
    sandbox_->call(3, std::max(sandbox_->memory(), before) - before);
    if (has_where_) refuse_nil_terms();
    return take_result();
  } catch (const Error&) {
    late_ = sandbox_->ran_out_of_time();
    // Whatever it has piled up in its globals must not fail the next rows too.
    if (late_ || sandbox_->memory() > kept_after_error) sandbox_.reset();
    throw;
  }
}

void Script::refuse_nil_terms() {
  lua_State* lua = sandbox_->stack();
  if (!lua_istable(lua, 1)) return;
  lua_pushvalue(lua, 1);
  auto name = take_nil_term(lua);
  for (lua_Integer place = 1; !name && lua_rawgeti(lua, 1, place) != LUA_TNIL; ++place)
    name = take_nil_term(lua);
  lua_settop(lua, 1);
  if (!name) return;
  // The script may have made the name from the row.
  throw Error({name_ + ": a term of where is nil",
               OutsideWords(fmt::format("{}: the term {} of where is nil", name_, Json(*name).dump()))},
              "check the spelling of its value, or write `VALUE or null` to match NULL");
}

Script::Result Script::take_result() {
  lua_State* lua = sandbox_->stack();
  const auto read = [&](std::string_view what, int index, Keys keys) {
    try {
      return to_json(lua, index, keys);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: in {}, {}", name_, what, error.what()));
    }
  };
  Result result{read("the result", 1, Keys::strings)};
  const int type = lua_getglobal(lua, "state");
  if (type != LUA_TNIL && type != LUA_TTABLE) throw Error(name_ + ": state must stay a table");
  if (type == LUA_TTABLE && !is_empty_table(lua, 2)) result.state = read("state", 2, Keys::saved);
  return result;
}

}  // namespace rowcall::lua
