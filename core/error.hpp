#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "core/reason.hpp"

namespace rowcall {

// A failure that an operator will read: what failed, with which value, and the next step if there is one.
// what() is safe for the log, since it is only the reason's sentence; a hint is always rowcall's own.
class Error : public std::runtime_error {
 public:
  explicit Error(Reason reason, std::string hint = {})
      : std::runtime_error(reason.sentence), in_full_(std::move(reason.in_full)), hint_(std::move(hint)) {}

  Reason reason() const { return {what(), in_full_}; }
  // For a command's own output.
  std::string reveal() const { return reason().reveal(); }
  const std::string& hint() const { return hint_; }

 private:
  OutsideWords in_full_;
  std::string hint_;
};

inline Reason reason_of(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  return error != nullptr ? error->reason() : Reason(failure.what());
}

inline std::string hint_of(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  return error != nullptr ? error->hint() : std::string();
}

}  // namespace rowcall
