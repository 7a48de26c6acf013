#include "agent/state/sqlite/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "agent/runtime/heartbeat.hpp"
#include "agent/state/sqlite/schema.hpp"
#include "agent/state/store.hpp"
#include "core/log.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

// Most commits are acknowledgements, which need no sync: losing one only repeats a run.
constexpr const char* connection_settings =
    "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
    "PRAGMA cache_size = -4096;";
constexpr std::int64_t page_bytes = 4096;
constexpr std::int64_t largest_reserve = std::int64_t{256} << 20;

struct OpenFiles {
  std::mutex mutex;
  std::vector<File*> list;
};

OpenFiles& open_files() {
  static OpenFiles files;
  return files;
}

}  // namespace

std::unique_ptr<File> File::made_anew(const fs::path& path) {
  std::unique_ptr<File> file(new File(path));
  file->run_script(
      fmt::format("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {};", application_id));
  file->migrate();
  return file;
}

// The file appears whole, so an empty one is known to be damaged.
void File::create(const fs::path& path) {
  const Draft draft(path);
  made_anew(draft.path())->run_script("PRAGMA journal_mode = WAL");
  if (draft.publish() && has_had_an_agent(path)) {
    log::write(log::Level::warn, {},
               fmt::format("the state file {} is gone, so a new one is made; each job begins at its `start` "
                           "again, and may miss rows",
                           path.string()),
               "`rowcall reset JOB --to VALUE` goes back for them; require_state = true makes this an error");
  }
}

std::unique_ptr<File> File::connect(const fs::path& real_path) {
  std::unique_ptr<File> file(new File(real_path));
  if (file->integer("PRAGMA application_id") != application_id) throw file->damaged("it is no state file");
  file->ids_ = StateFileIds::at(real_path);
  file->run_script(connection_settings);
  file->migrate();

  const fs::path log = log_path(real_path);
  file->write_ahead_log_ = Descriptor(::open(log.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file->write_ahead_log_) throw system_failure("open", log);
  file->most_log_bytes_ =
      std::clamp(file->measure_disk().reserve / 8, 16 * page_bytes, file->most_log_bytes_);
  file->checkpoint_at(static_cast<int>(file->most_log_bytes_ / page_bytes));
  file->run_script(fmt::format("PRAGMA journal_size_limit = {}", 2 * file->most_log_bytes_));
  // SQLite would sync these names only along with its own first sync.
  sync_folder_of(real_path);
  return file;
}

std::unique_ptr<File> File::open(const fs::path& path) {
  const fs::path real = resolved(path);
  require_settled(real);
  if (!fs::exists(real)) create(real);
  auto file = connect(real);
  const std::lock_guard lock(open_files().mutex);
  open_files().list.push_back(file.get());
  file->is_listed_ = true;
  return file;
}

File::~File() {
  if (!is_listed_) return;
  const std::lock_guard lock(open_files().mutex);
  std::erase(open_files().list, this);
}

File::Siblings::Siblings(const File& file) : list_lock_(open_files().mutex) {
  for (File* other : open_files().list) {
    if (other->ids_ != file.ids_) continue;
    locks_.push_back(other->hold());
    files_.push_back(other);
  }
}

void File::Siblings::move_to(const fs::path& path) const {
  std::vector<std::unique_ptr<File>> spares(files_.size());
  for (auto& spare : spares) spare = connect(path);
  for (std::size_t index = 0; index < files_.size(); ++index) {
    File& file = *files_[index];
    File& spare = *spares[index];
    file.swap_connections(spare);
    // The descriptor keeps its number, because sync() uses it without the lock.
    ::dup3(spare.write_ahead_log_.get(), file.write_ahead_log_.get(), O_CLOEXEC);
    file.ids_ = spare.ids_;
    ++file.moves_;
    spare.abandon(Failure("the state file has been written anew"));
  }
}

std::int64_t File::outside_version() {
  const auto lock = hold();
  // SQLite's count begins again with each connection.
  return (moves_ << 32) + integer("PRAGMA data_version").value_or(0);
}

void File::migrate() {
  const auto scripts = migrations();
  const auto format = [&] { return static_cast<std::size_t>(integer("PRAGMA user_version").value_or(0)); };
  if (format() > scripts.size()) {
    throw Failure(
        fmt::format("the state file {} has format {}, from a newer rowcall; this one knows up to {}",
                    file().string(), format(), scripts.size()),
        "install the newer release again");
  }
  if (format() > 0 && format() < scripts.size() && !AgentLock::was_taken_here() &&
      AgentLock::is_held(file())) {
    throw Failure(fmt::format("an older rowcall is still running on the state file {}", file().string()),
                  "restart the service, which brings the file to this release's format");
  }
  if (format() == scripts.size()) return;
  const Heartbeat::BoundedWait migration;
  // One transaction for all steps leaves a file that the older release can still use if any of them fails.
  Transaction transaction(*this, all_jobs);
  // Another process may have been first.
  for (std::size_t from = format(); from < scripts.size(); ++from) {
    run_script(fmt::format("{}; PRAGMA user_version = {}", scripts[from].script, from + 1));
    if (scripts[from].finish != nullptr) scripts[from].finish(*this);
  }
  transaction.commit();
}

void File::verify() {
  constexpr std::uintmax_t largest_verified = std::uintmax_t{64} << 20;
  std::error_code gone;
  if (fs::file_size(file(), gone) > largest_verified || gone) return;
  auto result = query("PRAGMA quick_check(1)");
  if (!result.next() || result.view(0) == "ok") return;
  const std::string_view report = result.view(0);
  throw damaged(report.substr(report.rfind('\n') + 1));
}

void File::sync() {
  if (write_ahead_log_ && ::fdatasync(write_ahead_log_.get()) != 0) throw system_failure("sync", file());
}

std::int64_t File::size() {
  return integer("PRAGMA page_count").value_or(0) * page_bytes;
}

// History must never be why polls stop, so it leaves them three quarters of the room above the reserve. On a
// disk that is full for other reasons it keeps a little of the reserve's first half.
std::int64_t File::room_for_history(std::int64_t taken) {
  const Disk disk = measure_disk();
  const std::int64_t unused = integer("PRAGMA freelist_count").value_or(0) * page_bytes;
  const std::int64_t room = taken + disk.spare + unused - disk.reserve;
  return std::max(room / 4, std::min(disk.reserve / 8, room + disk.reserve / 2));
}

File::Disk File::measure_disk() {
  if (!write_ahead_log_) return {INT64_MAX / 2};
  // The descriptor leads to the disk even if the folder has been deleted.
  struct statvfs found {};
  if (::fstatvfs(write_ahead_log_.get(), &found) != 0) throw system_failure("measure the disk of", file());
  Disk disk{static_cast<std::int64_t>(found.f_bavail * found.f_frsize),
            std::min(static_cast<std::int64_t>(found.f_blocks * found.f_frsize / 20), largest_reserve)};
  if (disk.spare > 2 * largest_reserve) return disk;
  std::error_code gone;
  const auto written = static_cast<std::int64_t>(fs::file_size(file(), gone));
  if (!gone) disk.spare -= std::max<std::int64_t>(size() - written, 0);
  return disk;
}

bool File::log_is_large() const {
  std::error_code gone;
  return static_cast<std::int64_t>(fs::file_size(log_path(file()), gone)) > 2 * most_log_bytes_ && !gone;
}

// The WAL begins again only at a moment when no other process uses it, which steps in a row might never
// leave.
void File::make_room_for_a_step() {
  constexpr int most_waits = 1000;
  for (int waits = 0; waits < most_waits && log_is_large() && disk_is_nearly_full(0) && log_is_large();
       ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

// What the file grows by is written twice, first to the WAL.
bool File::disk_is_nearly_full(std::int64_t growth) {
  const auto is_short = [&] {
    const Disk disk = measure_disk();
    return disk.spare - 2 * growth < disk.reserve;
  };
  if (!is_short()) return false;
  // A large transaction leaves the WAL large, even if it was rolled back.
  if (!log_is_large()) return true;
  empty_write_ahead_log();
  return is_short();
}

void File::require_room(std::int64_t growth) {
  if (growth <= 0) return;
  if (const Disk disk = measure_disk(); disk.spare - growth >= disk.reserve / 2) return;
  throw Failure(fmt::format("the disk of {} is nearly full", file().string()),
                "make room there, or `rowcall discard` failed runs; nothing is lost meanwhile");
}

void File::give_space_back() {
  const std::int64_t finished = integer("SELECT sum(delivered + skipped) FROM sinks").value_or(0);
  if (std::exchange(finished_runs_, finished) == finished && integer("PRAGMA freelist_count") == 0) return;
  const Unstoppable writer;
  // In steps, so that no other thread waits long.
  const std::int64_t pages = std::min<std::int64_t>(bytes_per_step() / page_bytes, 1000);
  for (std::int64_t steps = integer("PRAGMA freelist_count").value_or(0) / pages; steps >= 0; --steps) {
    make_room_for_a_step();
    run_script(fmt::format("PRAGMA incremental_vacuum({})", pages));
  }
  empty_write_ahead_log();
}

}  // namespace rowcall::state
