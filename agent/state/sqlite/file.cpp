#include "agent/state/sqlite/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/schema.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

// Most commits are acknowledgements, which need no sync: losing one only repeats a run.
constexpr const char* connection_settings =
    "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
    "PRAGMA cache_size = -4096; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;";

Failure system_failure(std::string_view action, const fs::path& path, int number = errno) {
  const bool denied = number == EACCES || number == EROFS;
  return Failure(
      fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(number)),
      denied ? "run as the user that owns the state file, or set `state` under [agent]" : "");
}

// Absolute, and the same for every name of one file.
fs::path resolved(const fs::path& path) {
  std::error_code failure;
  fs::path real = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) throw system_failure("reach the state file", path, failure.value());
  return real;
}

// What root makes in the service's folder belongs to the service.
Descriptor create_private(const fs::path& path) {
  std::error_code failure;
  fs::create_directories(path.parent_path(), failure);
  if (failure) throw system_failure("make the folder", path.parent_path(), failure.value());
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  struct stat folder {};
  if (file && ::geteuid() == 0 && ::stat(path.parent_path().c_str(), &folder) == 0 &&
      ::fchown(file.get(), folder.st_uid, folder.st_gid) != 0) {
    throw system_failure("set the owner of", path);
  }
  return file;
}

// A lock on an open file description looks taken even to the process that holds it.
std::atomic<bool> holds_agent_lock = false;

fs::path lock_path(const fs::path& state) {
  return resolved(state) += ".lock";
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
  const fs::path draft = fs::path(path) += fmt::format(".{}.new", ::getpid());
  ::unlink(draft.c_str());
  if (!create_private(draft)) throw system_failure("make the state file", path);
  try {
    made_anew(draft)->run_script("PRAGMA journal_mode = WAL");
    if (::link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) throw system_failure("make", path);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
  ::unlink(draft.c_str());
}

std::unique_ptr<File> File::open(const fs::path& path) {
  const fs::path real = resolved(path);
  if (!fs::exists(real)) create(real);
  std::unique_ptr<File> file(new File(real));
  if (file->integer("PRAGMA application_id") != application_id) throw file->damaged("it is no state file");
  file->run_script(connection_settings);
  file->migrate();

  const fs::path log = fs::path(real) += "-wal";
  file->write_ahead_log_ = Descriptor(::open(log.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file->write_ahead_log_) throw system_failure("open", log);
  // SQLite would sync these names only along with its own first sync.
  ::fsync(Descriptor(::open(real.parent_path().c_str(), O_RDONLY | O_CLOEXEC)).get());
  return file;
}

std::unique_ptr<Store> Store::open(const fs::path& path) {
  return std::make_unique<SqliteStore>(File::open(path));
}

std::unique_ptr<Store> Store::inspect(const fs::path& path) {
  return fs::exists(resolved(path)) ? open(path) : std::make_unique<SqliteStore>(File::made_anew(":memory:"));
}

std::unique_ptr<Store> Store::temporary() {
  return std::make_unique<SqliteStore>(File::made_anew(""));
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
  if (format() > 0 && format() < scripts.size() && !holds_agent_lock && AgentLock::is_held(file())) {
    throw Failure(fmt::format("an older rowcall is still running on the state file {}", file().string()),
                  "restart the service, which brings the file to this release's format");
  }
  while (format() < scripts.size()) {
    Transaction transaction(*this);
    // Another process may have been first.
    if (const std::size_t from = format(); from < scripts.size()) {
      run_script(fmt::format("{}; PRAGMA user_version = {}", scripts[from], from + 1));
    }
    transaction.commit();
  }
}

void File::verify() {
  constexpr std::uintmax_t largest_verified = std::uintmax_t{64} << 20;
  if (fs::file_size(file()) > largest_verified) return;
  auto result = query("PRAGMA quick_check(1)");
  if (!result.next() || result.view(0) == "ok") return;
  const std::string_view report = result.view(0);
  throw damaged(report.substr(report.rfind('\n') + 1));
}

void File::sync() {
  if (write_ahead_log_ && ::fdatasync(write_ahead_log_.get()) != 0) throw system_failure("sync", file());
}

bool File::disk_is_nearly_full() const {
  if (!write_ahead_log_) return false;
  constexpr std::uintmax_t largest_reserve = std::uintmax_t{256} << 20;
  const fs::space_info space = fs::space(file().parent_path());
  return space.available < std::min(space.capacity / 20, largest_reserve);
}

void File::give_space_back() {
  const std::int64_t finished = integer("SELECT sum(delivered + skipped) FROM sinks").value_or(0);
  if (std::exchange(finished_runs_, finished) == finished && integer("PRAGMA freelist_count") == 0) return;
  // In steps, so that no other thread waits long.
  for (std::int64_t steps = integer("PRAGMA freelist_count").value_or(0) / 1000; steps >= 0; --steps) {
    execute("PRAGMA incremental_vacuum(1000)");
  }
  empty_write_ahead_log();
}

std::optional<AgentLock> AgentLock::take(const fs::path& state) {
  const fs::path path = lock_path(state);
  Descriptor file = create_private(path);
  if (!file && errno == EEXIST) file = Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  if (!file) throw system_failure("open the lock file", path);
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) == 0) {
    holds_agent_lock = true;
    return AgentLock(std::move(file));
  }
  if (errno == EAGAIN || errno == EACCES) return std::nullopt;
  throw system_failure("lock", path);
}

bool AgentLock::is_held(const fs::path& state) {
  const Descriptor file(::open(lock_path(state).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock {
    .l_type = F_WRLCK
  };
  return file && ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace rowcall::state
