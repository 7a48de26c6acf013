#include "agent/state/sqlite/file_disk.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <thread>

#include "agent/state/sqlite/folder.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t largest_reserve = std::int64_t{256} << 20;

}  // namespace

void FileDisk::open_log_of(const fs::path& state) {
  std::unique_lock lock(log_mutex_);
  log_ = Descriptor(::open(log_path(state).c_str(), O_RDONLY | O_CLOEXEC));
  if (!log_) throw system_failure("open", log_path(state));
  lock.unlock();
  most_log_bytes_ = std::clamp(measure().reserve / 8, 16 * page_bytes, most_log_bytes());
}

void FileDisk::sync() {
  const std::shared_lock lock(log_mutex_);
  if (log_ && ::fdatasync(log_.get()) != 0) throw system_failure("sync", state_.file());
}

std::int64_t FileDisk::size_of_state() {
  return state_.integer("PRAGMA page_count").value_or(0) * page_bytes;
}

// History must never be why polls stop, so it leaves them three quarters of the room above the reserve. On a
// disk that is full for other reasons it keeps a little of the reserve's first half.
std::int64_t FileDisk::room_for_history(std::int64_t taken) {
  const Space disk = measure();
  const std::int64_t unused = state_.integer("PRAGMA freelist_count").value_or(0) * page_bytes;
  const std::int64_t room = taken + disk.spare + unused - disk.reserve;
  return std::max(room / 4, std::min(disk.reserve / 8, room + disk.reserve / 2));
}

FileDisk::Space FileDisk::measure() {
  std::shared_lock lock(log_mutex_);
  if (!log_) return {INT64_MAX / 2};
  // The descriptor leads to the disk even if the folder has been deleted.
  struct statvfs found {};
  if (::fstatvfs(log_.get(), &found) != 0) throw system_failure("measure the disk of", state_.file());
  lock.unlock();
  Space disk{static_cast<std::int64_t>(found.f_bavail * found.f_frsize),
             std::min(static_cast<std::int64_t>(found.f_blocks * found.f_frsize / 20), largest_reserve)};
  if (disk.spare > 2 * largest_reserve) return disk;
  std::error_code gone;
  const auto written = static_cast<std::int64_t>(fs::file_size(state_.file(), gone));
  if (!gone) disk.spare -= std::max<std::int64_t>(size_of_state() - written, 0);
  return disk;
}

bool FileDisk::log_is_large() const {
  std::error_code gone;
  return static_cast<std::int64_t>(fs::file_size(log_path(state_.file()), gone)) > 2 * most_log_bytes_ &&
         !gone;
}

// The WAL begins again only at a moment when no other process uses it, which steps in a row might never
// leave.
void FileDisk::make_room_for_a_step() {
  constexpr int most_waits = 1000;
  for (int waits = 0; waits < most_waits && log_is_large() && is_nearly_full(0) && log_is_large(); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

// What the file grows by is written twice, first to the WAL.
bool FileDisk::is_nearly_full(std::int64_t growth) {
  const auto is_short = [&] {
    const Space disk = measure();
    return disk.spare - 2 * growth < disk.reserve;
  };
  if (!is_short()) return false;
  // A large transaction leaves the WAL large, even if it was rolled back.
  if (!log_is_large()) return true;
  state_.empty_write_ahead_log();
  return is_short();
}

void FileDisk::require_room(std::int64_t growth) {
  if (growth <= 0) return;
  if (const Space disk = measure(); disk.spare - growth >= disk.reserve / 2) return;
  throw Failure(fmt::format("the disk of {} is nearly full", state_.file().string()),
                "make room there, or `rowcall discard` failed runs; nothing is lost meanwhile");
}

void FileDisk::give_space_back() {
  const std::int64_t finished = state_.integer("SELECT sum(delivered + skipped) FROM sinks").value_or(0);
  if (std::exchange(finished_runs_, finished) == finished && state_.integer("PRAGMA freelist_count") == 0)
    return;
  const Unstoppable writer;
  // In steps, so that no other thread waits long.
  const std::int64_t pages = std::min<std::int64_t>(bytes_per_step() / page_bytes, 1000);
  for (std::int64_t steps = state_.integer("PRAGMA freelist_count").value_or(0) / pages; steps >= 0;
       --steps) {
    make_room_for_a_step();
    state_.run_script(fmt::format("PRAGMA incremental_vacuum({})", pages));
  }
  state_.empty_write_ahead_log();
}

}  // namespace rowcall::state
