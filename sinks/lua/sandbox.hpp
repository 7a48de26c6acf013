#pragma once

#include <cstddef>
#include <string>

#include "core/reason.hpp"
#include "core/time.hpp"

struct lua_State;

namespace rowcall::lua {

// A Lua interpreter that reaches nothing outside itself, and whose calls are bounded in memory and time.
class Sandbox {
 public:
  static constexpr std::size_t memory_limit = std::size_t{64} << 20;

  // `name` starts each error, as in "name:3: ...".
  Sandbox(std::string name, Duration time_limit);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  lua_State* stack() const { return thread_; }
  // Pushes the text as a function. Throws Error.
  void compile(const std::string& text);
  // Calls the function that lies, with its arguments, alone on the stack, and leaves its first result there.
  // The call may use `allowance` bytes beyond the limit. Throws Error, after which stack() is a new one.
  void call(int arguments, std::size_t allowance = 0);
  bool ran_out_of_time() const { return late_; }
  std::size_t memory() const { return used_; }

  // For functions that scripts call: raises a Lua error if the time is up, or if `steps` would use it up.
  static void check_time(lua_State* lua, double steps = 0);

 private:
  static void* allocate(void* self, void* block, std::size_t old_size, std::size_t size);
  void new_thread();
  Reason describe_error(int status) const;

  std::string name_;
  Duration time_limit_;
  Stopwatch::time_point deadline_;
  bool late_ = false;
  std::size_t used_ = 0;
  std::size_t allowed_;
  lua_State* lua_;
  lua_State* thread_ = nullptr;
};

// The parts of the standard library that scripts get. Defined in library.cpp.
void open_library(lua_State* lua);

}  // namespace rowcall::lua
