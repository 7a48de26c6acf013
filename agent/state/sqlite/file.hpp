#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "agent/state/sqlite/database.hpp"
#include "core/handle.hpp"

namespace rowcall::state {

// The state file, in the current format. A damaged or newer one is refused with a Failure.
class File : public Sqlite {
 public:
  // Makes the file if there is none.
  static std::unique_ptr<File> open(const std::filesystem::path& path);
  // The path may be ":memory:", or "" for a temporary file.
  static std::unique_ptr<File> made_anew(const std::filesystem::path& path);

  // Reads the whole file, so that damage shows before any work is done. In a large file, which would slow
  // every start, damage shows when its page is needed.
  void verify();
  // Makes what has been committed survive a power cut. Other threads go on meanwhile.
  void sync();
  bool disk_is_nearly_full() const;
  // Shrinks the file by the pages that deleted data has left free, and leaves no finished row in the WAL.
  void give_space_back();

 private:
  explicit File(const std::filesystem::path& path) : Sqlite(path) {}
  static void create(const std::filesystem::path& path);
  void migrate();

  Descriptor write_ahead_log_;
  std::int64_t finished_runs_ = 0;  // When space was last given back.
};

}  // namespace rowcall::state
