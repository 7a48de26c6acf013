#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "core/handle.hpp"
#include "sinks/sink.hpp"

namespace rowcall::file {

// Stdout, a named pipe or a device: what is written there cannot be taken back, and its reader may stall.
class Stream {
 public:
  struct Result {
    std::size_t lines = 0;  // How many were written whole.
    Outcome rest;           // Of the others.
  };

  // All who name one path share its stream, so that their lines never mix. "-" is stdout.
  static std::shared_ptr<Stream> at(const std::filesystem::path& path);
  explicit Stream(std::filesystem::path path) : path_(std::move(path)) {}

  Result write(std::string_view lines, Duration timeout);

 private:
  std::string name() const;
  Outcome broken(std::string_view verb);
  Outcome write_until(std::string_view& rest, Stopwatch::time_point began, Duration timeout);

  const std::filesystem::path path_;
  std::mutex mutex_;
  Descriptor stream_;
  std::string unfinished_line_;  // What the reader still needs to see the end of the line that it is in.
};

}  // namespace rowcall::file
