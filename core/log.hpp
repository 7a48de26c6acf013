#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/time.hpp"

// The log goes to stderr, with secrets redacted. Safe to call from any thread.
namespace rowcall::log {

enum class Level { debug, info, warn, error };
enum class Format { text, json };

void configure(Level level, Format format);

// What a line is about. Either may be empty.
struct Subject {
  std::string_view job;
  std::string_view sink;
};

void write(Level level, Subject subject, std::string_view message, std::string_view hint = {});

// With control characters spelled out, so that the text stays on one line and cannot steer a terminal.
std::string printable(std::string_view text);

// Logs an error that may last: once when it starts or changes, then as an occasional summary, then its end.
// Not thread-safe; each owner keeps its own.
class LastingError {
 public:
  void failed(Subject subject, std::string_view message, std::string_view hint = {});
  // Says nothing unless an error was going on. `what` reads like "polling works again".
  void ended(Subject subject, std::string_view what);

 private:
  std::string message_;
  std::int64_t failures_ = 0;
  Time began_;
  Time reported_;
};

}  // namespace rowcall::log
