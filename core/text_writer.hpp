#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

namespace rowcall {

// Appends many short pieces to a string, several times faster than the string does, which ends its text anew
// after each. The string is only whole again once the writer is gone.
class TextWriter {
 public:
  // Makes room for about this many bytes.
  TextWriter(std::string& out, std::size_t expected) : out_(out), next_(out.data() + out.size()) {
    grow(expected);
  }
  TextWriter(const TextWriter&) = delete;
  ~TextWriter() { out_.resize(next_ - out_.data()); }

  TextWriter& operator<<(char letter) {
    if (next_ == end_) grow(1);
    *next_++ = letter;
    return *this;
  }
  [[gnu::always_inline]] TextWriter& operator<<(std::string_view text) {
    if (static_cast<std::size_t>(end_ - next_) < text.size()) grow(text.size());
    if (!text.empty()) std::memcpy(next_, text.data(), text.size());
    next_ += text.size();
    return *this;
  }
  // Something must have been written.
  char last() const { return next_[-1]; }

 private:
  // The string's own capacity grows by doubling.
  [[gnu::noinline]] void grow(std::size_t room) {
    constexpr std::size_t spare = 64;
    if (end_ != nullptr) room += spare;
    const std::ptrdiff_t written = next_ - out_.data();
    out_.resize(written + room);
    next_ = out_.data() + written;
    end_ = next_ + room;
  }

  std::string& out_;
  char* next_;
  char* end_ = nullptr;
};

}  // namespace rowcall
