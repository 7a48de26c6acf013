#pragma once

#include <memory>
#include <optional>
#include <utility>

namespace rowcall {

// As std::optional, for a large value that is mostly absent, and then takes only the room of a pointer.
template <typename T>
class Boxed {
 public:
  using value_type = T;

  Boxed() = default;
  Boxed(std::nullopt_t /*none*/) {}
  Boxed(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Boxed(const Boxed& other) : value_(other ? std::make_unique<T>(*other) : nullptr) {}
  Boxed(Boxed&&) noexcept = default;
  // A value that is replaced by another keeps its address.
  Boxed& operator=(Boxed other) {
    if (value_ && other) {
      *value_ = std::move(*other);
    } else {
      value_ = std::move(other.value_);
    }
    return *this;
  }

  template <typename... Arguments>
  T& emplace(Arguments&&... arguments) {
    return *(*this = T(std::forward<Arguments>(arguments)...));
  }
  void reset() { value_.reset(); }

  bool has_value() const { return value_ != nullptr; }
  explicit operator bool() const { return has_value(); }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return value_.get(); }
  const T* operator->() const { return value_.get(); }
  bool operator==(const Boxed& other) const {
    return value_ && other ? *value_ == *other : !value_ && !other;
  }

 private:
  std::unique_ptr<T> value_;
};

}  // namespace rowcall
