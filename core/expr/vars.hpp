#pragma once

#include <string>
#include <string_view>

#include "core/event/json.hpp"

namespace rowcall {

// The configuration's [vars], which expressions read as $Vars. Immutable, and cheap to copy.
class Vars {
 public:
  Vars() = default;
  // A var whose value is null exists, but its environment variable is not set here.
  explicit Vars(Json::Object values) : values_(std::move(values)) {}

  const Json& json() const { return values_; }
  // Throws Error, with the nearest name, if there is no such var.
  const Json& at(const std::string& name) const;

  struct Filled {
    std::string text;
    bool is_whole = true;  // If not, a var has no value here, and its name stands in for it.
  };
  // Writes each hole that is just {{ $Vars.NAME }} into the text, unescaped: it is the operator's own.
  Filled fill_in(std::string_view text) const;

 private:
  Json values_ = Json::Object();
};

// Only such a name can follow "$Vars." without quotes.
bool is_var_name(std::string_view name);

}  // namespace rowcall
