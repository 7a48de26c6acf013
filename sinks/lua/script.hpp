#pragma once

#include <memory>
#include <set>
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

// The names that a call has read and found nothing under.
struct NilReads {
  std::set<std::string> columns;  // Of `row` and `prev`.
  std::set<std::string> globals;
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
  // With `nil_reads`, which must outlive the script, the call is a trial.
  Result fire(const FireInput& input, const Json& state, NilReads* nil_reads = nullptr);

  bool ran_out_of_time() const { return late_; }

 private:
  void load();
  bool load_definition();
  void push_argument(const Json& row, NilReads* nil_reads);
  void refuse_nil_terms();
  Result take_result();

  std::string name_;
  std::string source_;
  bool defines_fire_ = false;
  bool has_where_ = false;  // Only then is it worth noting the cells that are nil.
  Duration time_limit_;
  std::unique_ptr<Sandbox> sandbox_;
  int function_ = 0;  // In Lua's registry.
  bool late_ = false;
};

}  // namespace rowcall::lua
