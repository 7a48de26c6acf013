#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/event/json.hpp"
#include "sinks/lua/sandbox.hpp"

namespace rowcall::lua {

// What `fire` is called with.
struct FireInput {
  Json row;
  Json prev;  // Null if there is none.
  std::string_view event;
};

// A loaded script: either a definition of `fire` with its helpers, or that function's body. One thread at a
// time.
class Script {
 public:
  struct Result {
    Json returned;
    Json state;  // Null if it is empty.
  };

  // Both throw Error, whose message starts with the name and, where there is one, the line.
  Script(std::string name, std::string_view source, Duration time_limit = std::chrono::seconds(1));
  Result fire(const FireInput& input, const Json& state);

  bool ran_out_of_time() const { return late_; }

 private:
  void load();
  bool load_definition();
  Result take_result();

  std::string name_;
  std::string source_;
  Duration time_limit_;
  std::unique_ptr<Sandbox> sandbox_;
  int function_ = 0;  // In Lua's registry.
  bool late_ = false;
};

}  // namespace rowcall::lua
