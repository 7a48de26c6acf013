#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "agent/state/sqlite/database.hpp"
#include "agent/state/sqlite/folder.hpp"
#include "core/handle.hpp"

namespace rowcall::state {

// The state file, in the current format. A damaged or newer one is refused with a Failure.
// It leaves a reserve on its disk. Polls stop at the reserve, and no commit makes the file grow into its
// second half. The WAL is kept to an eighth of it, so there is always room to deliver and to discard.
class File : public Sqlite {
 public:
  // All connections of this process to one state file. No other thread uses any of them while this lives.
  class Siblings {
   public:
    explicit Siblings(const File& file);

    const std::vector<File*>& all() const { return files_; }
    // Connects them all to another file, which has the same content. If it throws, none has changed.
    void move_to(const std::filesystem::path& path) const;

   private:
    std::unique_lock<std::mutex> list_lock_;
    std::vector<File*> files_;
    std::vector<std::unique_lock<std::recursive_mutex>> locks_;
  };

  // Makes the file if there is none.
  static std::unique_ptr<File> open(const std::filesystem::path& path);
  // The path may be ":memory:", or "" for a temporary file.
  static std::unique_ptr<File> made_anew(const std::filesystem::path& path);
  ~File() override;

  // Of the files that the connection has open.
  const StateFileIds& ids() const { return ids_; }
  // This changes whenever another connection has written.
  std::int64_t outside_version();

  // Reads the whole file, so that damage shows before any work is done. In a large file, which would slow
  // every start, damage shows when its page is needed.
  void verify();
  // Makes what has been committed survive a power cut. Other threads go on meanwhile.
  void sync() override;
  // With the pages that are only in the WAL so far.
  std::int64_t size() override;
  // Whether the file could not grow by this much without touching the reserve. Not within a transaction.
  bool disk_is_nearly_full(std::int64_t growth) override;
  // For just before a commit. Throws Failure if the transaction has grown the file by more than may be.
  void require_room(std::int64_t growth) override;
  // The most that the history may take, given what it takes now.
  std::int64_t room_for_history(std::int64_t taken) override;
  std::int64_t bytes_per_step() const override { return most_log_bytes_ / 2; }
  // Call it before each step.
  void make_room_for_a_step() override;
  bool has_room_for_a_step() override { return measure_disk().spare > 2 * most_log_bytes_; }
  // Shrinks the file by the pages that deleted data has left free, and leaves no finished row in the WAL.
  void give_space_back();

 private:
  struct Disk {
    std::int64_t spare = 0;  // What is free once the WAL has been copied into the file.
    std::int64_t reserve = 0;
  };

  explicit File(const std::filesystem::path& path) : Sqlite(path) {}
  static void create(const std::filesystem::path& path);
  static std::unique_ptr<File> connect(const std::filesystem::path& real_path);
  void migrate();
  Disk measure_disk();
  bool log_is_large() const;

  Descriptor write_ahead_log_;
  std::int64_t most_log_bytes_ = std::int64_t{16'384'000};
  StateFileIds ids_;
  std::int64_t moves_ = 0;  // How often the connection has been moved to another file.
  bool is_listed_ = false;
  std::int64_t finished_runs_ = 0;  // When space was last given back.
};

}  // namespace rowcall::state
