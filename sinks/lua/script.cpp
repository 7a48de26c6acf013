#include "sinks/lua/script.hpp"

#include <fmt/core.h>

#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sinks/lua/lua_api.hpp"
#include "sinks/lua/values.hpp"

namespace rowcall::lua {
namespace {

constexpr std::size_t longest_source = 1 << 20;
constexpr std::size_t longest_name = 50;  // Lua would cut a longer one in its messages.
constexpr std::size_t kept_after_error = 4 << 20;

bool seems_to_define_fire(std::string_view source) {
  std::string code;
  while (!source.empty()) {
    if (source.starts_with("--")) source.remove_prefix(std::min(source.find('\n'), source.size() - 1));
    if (std::isspace(static_cast<unsigned char>(source[0])) == 0) code += source[0];
    source.remove_prefix(1);
  }
  return code.find("functionfire(") != std::string::npos || code.find("fire=function(") != std::string::npos;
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
  source_ = source;
  load();
}

void Script::load() {
  sandbox_ = std::make_unique<Sandbox>(name_, time_limit_);
  sandbox_->compile(source_);  // As it was written, for the sake of its errors.
  lua_settop(sandbox_->stack(), 0);
  if (!seems_to_define_fire(source_) || !load_definition()) {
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

Script::Result Script::fire(const FireInput& input, const Json& state) {
  try {
    late_ = false;
    if (!sandbox_) load();
    lua_State* lua = sandbox_->stack();
    lua_settop(lua, 0);
    const std::size_t before = sandbox_->memory();
    state.is_null() ? lua_newtable(lua) : push(lua, state, Keys::saved);
    lua_setglobal(lua, "state");
    lua_rawgeti(lua, LUA_REGISTRYINDEX, function_);
    push_row(lua, input.row);
    push_row(lua, input.prev);
    lua_pushlstring(lua, input.event.data(), input.event.size());
    // Large rows do not count against the script.
    sandbox_->call(3, std::max(sandbox_->memory(), before) - before);
    return take_result();
  } catch (const Error&) {
    late_ = sandbox_->ran_out_of_time();
    // Whatever it has piled up in its globals must not fail the next rows too.
    if (late_ || sandbox_->memory() > kept_after_error) sandbox_.reset();
    throw;
  }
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
