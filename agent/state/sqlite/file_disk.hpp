#pragma once

#include <atomic>
#include <shared_mutex>

#include "agent/state/sqlite/database.hpp"
#include "core/handle.hpp"

namespace rowcall::state {

// The disk of a state file, on which rowcall leaves a reserve. Polls stop at the reserve, and no commit makes
// the file grow into its second half. The WAL is kept to an eighth of it, so there is always room to deliver
// and to discard.
class FileDisk : public Disk {
 public:
  static constexpr std::int64_t page_bytes = 4096;

  explicit FileDisk(Sqlite& state) : state_(state) {}

  // Until this is called, as for a temporary state, the disk is taken to be endless.
  void open_log_of(const std::filesystem::path& state);
  std::int64_t most_log_bytes() const { return most_log_bytes_; }
  // Makes what has been committed survive a power cut. Other threads go on meanwhile.
  void sync();

  // With the pages that are only in the WAL so far.
  std::int64_t size_of_state() override;
  bool is_nearly_full(std::int64_t growth) override;
  void require_room(std::int64_t growth) override;
  std::int64_t room_for_history(std::int64_t taken) override;
  std::int64_t bytes_per_step() const override { return most_log_bytes_ / 2; }
  void make_room_for_a_step() override;
  bool has_room_for_a_step() override { return measure().spare > 2 * most_log_bytes_; }
  void give_space_back() override;

 private:
  struct Space {
    std::int64_t spare = 0;  // What is free once the WAL has been copied into the file.
    std::int64_t reserve = 0;
  };

  Space measure();
  bool log_is_large() const;

  Sqlite& state_;
  std::shared_mutex log_mutex_;  // Only opening the log holds it alone.
  Descriptor log_;
  std::atomic<std::int64_t> most_log_bytes_ = 16'384'000;
  std::int64_t finished_runs_ = 0;  // When space was last given back.
};

}  // namespace rowcall::state
