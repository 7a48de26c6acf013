#include "sinks/lua/sandbox.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <new>

#include "core/error.hpp"
#include "core/settings/units.hpp"
#include "sinks/lua/lua_api.hpp"
#include "sinks/lua/values.hpp"

namespace rowcall::lua {
namespace {

// Between calls only our own code allocates, outside Lua's protection.
constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();
constexpr int instructions_per_check = 100;
constexpr double most_steps = 2e9;
constexpr std::size_t longest_message = 1000;

void on_count(lua_State* lua, lua_Debug* /*where*/) {
  Sandbox::check_time(lua);
}

}  // namespace

Sandbox::Sandbox(std::string name, Duration time_limit)
    : name_(std::move(name)),
      time_limit_(time_limit),
      allowed_(unlimited),
      lua_(lua_newstate(allocate, this)) {
  if (lua_ == nullptr) throw std::bad_alloc();
  open_library(lua_);
  open_values(lua_);
  new_thread();
}

Sandbox::~Sandbox() {
  lua_close(lua_);
}

void* Sandbox::allocate(void* self, void* block, std::size_t old_size, std::size_t size) {
  auto& sandbox = *static_cast<Sandbox*>(self);
  if (block == nullptr) old_size = 0;
  if (size > old_size && (size > sandbox.allowed_ || sandbox.used_ - old_size > sandbox.allowed_ - size)) {
    return nullptr;
  }
  void* moved = nullptr;
  if (size == 0) {
    std::free(block);
  } else if (moved = std::realloc(block, size); moved == nullptr) {
    return nullptr;
  }
  sandbox.used_ += size - old_size;
  return moved;
}

// Scripts run on a thread because its stack outlasts an error, so even a lack of memory has a line number.
void Sandbox::new_thread() {
  lua_settop(lua_, 0);
  thread_ = lua_newthread(lua_);
  lua_sethook(thread_, on_count, LUA_MASKCOUNT, instructions_per_check);
}

void Sandbox::check_time(lua_State* lua, double steps) {
  void* self = nullptr;
  lua_getallocf(lua, &self);
  auto& sandbox = *static_cast<Sandbox*>(self);
  if (!sandbox.late_ && steps <= most_steps && Stopwatch::now() < sandbox.deadline_) return;
  sandbox.late_ = true;
  // From now on every instruction fails, so pcall cannot carry on.
  lua_sethook(lua, on_count, LUA_MASKCOUNT, 1);
  lua_pushboolean(lua, 0);
  lua_error(lua);
}

void Sandbox::compile(const std::string& text) {
  if (luaL_loadbufferx(thread_, text.data(), text.size(), ("=" + name_).c_str(), "t") == LUA_OK) return;
  const Reason message = describe_error(LUA_ERRSYNTAX);
  lua_settop(thread_, 0);
  throw Error(message);
}

void Sandbox::call(int arguments, std::size_t allowance) {
  late_ = false;
  deadline_ = Stopwatch::now() + time_limit_;
  allowed_ = memory_limit + allowance;
  int results = 0;
  const int status = lua_resume(thread_, lua_, arguments, &results);
  allowed_ = unlimited;
  if (status == LUA_OK && !late_) return lua_settop(thread_, 1);

  const Reason message = describe_error(status);
  new_thread();
  throw Error(message);
}

Reason Sandbox::describe_error(int status) const {
  std::string place = name_;
  lua_Debug frame;
  for (int level = 0; place == name_ && lua_getstack(thread_, level, &frame) != 0; ++level) {
    lua_getinfo(thread_, "l", &frame);
    if (frame.currentline > 0) place += fmt::format(":{}", frame.currentline);
  }
  if (late_ && status != LUA_ERRSYNTAX)
    return fmt::format("{}: the script needs more than {}", place, format_duration(time_limit_));
  if (status == LUA_ERRMEM)
    return fmt::format("{}: the script needs more than {} MiB of memory", place, memory_limit >> 20);
  if (lua_isstring(thread_, -1) == 0)
    return fmt::format("{}: error() was called with a {}", place, luaL_typename(thread_, -1));

  std::string message(std::string_view(lua_tostring(thread_, -1)).substr(0, longest_message));
  std::ranges::replace_if(
      message, [](unsigned char c) { return c < ' '; }, ' ');
  // A script that does not compile has no frames, but the compiler's message begins with the line.
  if (status == LUA_ERRSYNTAX && message.starts_with(name_ + ':'))
    place = message.substr(0, message.find(':', name_.size() + 1));
  return {place + (status == LUA_ERRSYNTAX ? ": a syntax error" : ": the script has raised an error"),
          OutsideWords(message.starts_with(name_ + ':') ? message : place + ": " + message)};
}

}  // namespace rowcall::lua
