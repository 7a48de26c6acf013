#pragma once

#include "agent/state/sqlite/file_disk.hpp"
#include "agent/state/sqlite/folder.hpp"

namespace rowcall::state {

// The state file, in the current format. A damaged or newer one is refused with a Failure.
class File : public Sqlite {
 public:
  // Makes the file if there is none.
  static std::unique_ptr<File> open(const std::filesystem::path& path);
  // The path may be ":memory:", or "" for a temporary file.
  static std::unique_ptr<File> made_anew(const std::filesystem::path& path);

  void sync() override { disk_.sync(); }
  Disk& disk() override { return disk_; }

  // Of the files that the connection has open.
  const StateFileIds& ids() const { return ids_; }
  // This changes whenever another connection has written.
  std::int64_t outside_version();
  // Leaves its files alone, and goes on with another that has the same content.
  void reopen(const std::filesystem::path& real_path);
  // Reads the whole file, so that damage shows before any work is done. In a large file, which would slow
  // every start, damage shows when its page is needed.
  void verify() override;

 private:
  explicit File(const std::filesystem::path& path) : Sqlite(path) {}
  static void create(const std::filesystem::path& path);
  void set_up(const std::filesystem::path& real_path);

  FileDisk disk_{*this};
  StateFileIds ids_;
  std::int64_t reopenings_ = 0;
};

}  // namespace rowcall::state
