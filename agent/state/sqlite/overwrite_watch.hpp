#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <mutex>
#include <optional>

#include "core/handle.hpp"

namespace rowcall::state {

// Notices that an open state file was written to behind SQLite's back, as `cp` does.
//
// In WAL mode only a checkpoint writes to the main file, and every checkpoint of any process shows in the WAL
// index ("-shm"). So a main file whose content has changed, while the index shows no checkpoint, has been
// overwritten. A checkpoint hides an overwrite that came since the last look, so look before and after each.
//
// Closing a descriptor drops all of the process's POSIX locks on that file. A watch must therefore outlive
// every SQLite connection to its files.
class OverwriteWatch {
 public:
  enum class Overwritten { nothing, main_file, write_ahead_log };

  // Throws Failure.
  explicit OverwriteWatch(const std::filesystem::path& state);

  // Thread-safe. Once it has found something, it keeps giving that.
  Overwritten look();

 private:
  // These values change with every checkpoint that writes a page.
  struct Checkpoints {
    std::uint64_t salt = 0;
    std::uint32_t frames_attempted = 0;
    std::uint32_t frames_copied = 0;

    bool operator==(const Checkpoints&) const = default;
  };

  struct Index {
    Checkpoints checkpoints;
    std::uint32_t commits = 0;
    std::uint32_t frames = 0;
    std::uint32_t page_size = 0;

    bool operator==(const Index&) const = default;
  };

  std::optional<Index> read_index() const;
  std::optional<std::size_t> hash_main_file(std::int64_t size) const;
  bool log_contradicts(const Index& index) const;
  Overwritten compare_with_last_look();

  Descriptor main_file_;
  Descriptor write_ahead_log_;
  Descriptor index_;

  std::mutex mutex_;
  Overwritten found_ = Overwritten::nothing;
  std::optional<Index> last_index_;
  std::timespec last_change_{};
  std::size_t last_hash_ = 0;
};

}  // namespace rowcall::state
