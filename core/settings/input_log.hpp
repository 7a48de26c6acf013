#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace rowcall {

// The files and listings that a configuration was made from, each with a stamp that changes when it does.
class InputLog {
 public:
  using Stamps = std::vector<std::string>;

  // While it lives, what this thread notes goes into that log.
  class Recording {
   public:
    explicit Recording(InputLog& log);
    Recording(const Recording&) = delete;
    ~Recording();
  };

  // Call these before reading, so that a change during the read still shows. Without a recording they do
  // nothing. A file may be missing, and links to it are followed anew each time.
  static void note_file(const std::filesystem::path& file);
  static void note(std::function<std::string()> stamp);

  const Stamps& stamps_when_read() const { return stamps_when_read_; }
  Stamps present_stamps() const;

 private:
  std::vector<std::function<std::string()>> inputs_;
  Stamps stamps_when_read_;
};

}  // namespace rowcall
