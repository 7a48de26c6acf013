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
    char* const to = next_;
    next_ += text.size();
    copy(text, to);
    return *this;
  }
  // Something must have been written.
  char last() const { return next_[-1]; }

 private:
  // Copies a text of `half` to twice as many bytes as two halves that overlap.
  template <std::size_t half>
  [[gnu::always_inline]] static void copy_halves(std::string_view text, char* to) {
    std::memcpy(to, text.data(), half);
    std::memcpy(to + text.size() - half, text.data() + text.size() - half, half);
  }

  // For most pieces, a call of memcpy would take longer than the copy.
  [[gnu::always_inline]] static void copy(std::string_view text, char* to) {
    if (text.size() >= 8) {
      if (text.size() <= 16) return copy_halves<8>(text, to);
      if (text.size() <= 32) return copy_halves<16>(text, to);
      std::memcpy(to, text.data(), text.size());
    } else if (text.size() >= 4) {
      copy_halves<4>(text, to);
    } else if (text.size() >= 2) {
      copy_halves<2>(text, to);
    } else if (!text.empty()) {
      *to = text[0];
    }
  }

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
