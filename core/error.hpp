#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace rowcall {

// A failure that an operator will read: what failed, with which value, and the next step if there is one.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string hint = {})
      : std::runtime_error(message), hint_(std::move(hint)) {}

  const std::string& hint() const { return hint_; }

 private:
  std::string hint_;
};

inline std::string hint_of(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  return error != nullptr ? error->hint() : std::string();
}

}  // namespace rowcall
