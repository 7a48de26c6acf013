#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace rowcall {

// A coroutine that runs only when it is asked for its next value. Destroying it unwinds it where it stands.
// `co_yield` takes a variable, which is moved from, or another generator, whose values and exception pass
// through. GCC 12 destroys an aggregate temporary twice in such an operand, so give each argument a name.
template <typename T>
class [[nodiscard]] Generator {
 public:
  class promise_type {
   public:
    Generator get_return_object() { return Generator(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { failure_ = std::current_exception(); }

    std::suspend_always yield_value(T& value) {
      value_ = &value;
      return {};
    }
    auto yield_value(Generator&& inner) {
      struct Awaiter : std::suspend_always {
        const promise_type* finished;
        void await_resume() const { finished->rethrow(); }
      };
      inner_ = &inner.handle_.promise();
      return Awaiter{{}, inner_};
    }

    // Runs to the next value. Returns null once the coroutine has ended or failed.
    T* advance() {
      for (const Handle self = Handle::from_promise(*this); !self.done(); self.resume()) {
        if (T* value = inner_ ? inner_->advance() : std::exchange(value_, nullptr)) return value;
        inner_ = nullptr;
      }
      return nullptr;
    }
    void rethrow() const {
      if (failure_) std::rethrow_exception(failure_);
    }

   private:
    T* value_ = nullptr;
    promise_type* inner_ = nullptr;
    std::exception_ptr failure_;
  };

  Generator(Generator&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Generator() {
    if (handle_) handle_.destroy();
  }

  // Returns nothing at the end, and throws what the coroutine has thrown.
  std::optional<T> next() {
    if (T* value = handle_.promise().advance()) return std::move(*value);
    handle_.promise().rethrow();
    return std::nullopt;
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Generator(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace rowcall
