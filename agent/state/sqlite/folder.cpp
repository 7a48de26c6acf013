#include "agent/state/sqlite/folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <system_error>
#include <thread>

#include "agent/state/store.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

constexpr Duration patience_with_agent = std::chrono::seconds(10);

// An agent that has only just started has no files open yet.
constexpr std::string_view starting_note = "starting\n";

Descriptor open_folder_of(const fs::path& path) {
  return Descriptor(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

std::string note_for(const StateFileIds& files) {
  const auto inode = [](const std::optional<FileId>& file) { return file ? file->inode : 0; };
  return fmt::format("inodes {} {} {}\n", inode(files.main_file), inode(files.log), inode(files.index));
}

std::string read_note(const Descriptor& lock) {
  std::array<char, 128> bytes{};
  const auto count = ::pread(lock.get(), bytes.data(), bytes.size(), 0);
  return {bytes.data(), count > 0 ? static_cast<std::size_t>(count) : 0};
}

bool write_note(const Descriptor& lock, std::string_view note) {
  const auto size = std::ssize(note);
  return ::pwrite(lock.get(), note.data(), note.size(), 0) == size && ::ftruncate(lock.get(), size) == 0;
}

bool is_locked(const Descriptor& file) {
  struct flock lock {
    .l_type = F_WRLCK
  };
  return file && ::fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Descriptor open_lock_file(const fs::path& state) {
  return Descriptor(::open(lock_path(state).c_str(), O_RDONLY | O_CLOEXEC));
}

bool agent_has_other_files(const fs::path& state) {
  const Descriptor lock = open_lock_file(state);
  if (!is_locked(lock)) return false;
  const std::string note = read_note(lock);
  return note.starts_with("inodes ") && note != note_for(StateFileIds::at(state));
}

}  // namespace

Failure system_failure(std::string_view action, const fs::path& path, int number) {
  const bool denied = number == EACCES || number == EROFS;
  return Failure(
      fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(number)),
      denied ? "run as the user that owns the state file, or set `state` under [agent]" : "");
}

fs::path resolved(const fs::path& path) {
  std::error_code failure;
  fs::path real = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) throw system_failure("reach the state file", path, failure.value());
  return real;
}

fs::path log_path(const fs::path& state) {
  return fs::path(state) += "-wal";
}

fs::path index_path(const fs::path& state) {
  return fs::path(state) += "-shm";
}

fs::path lock_path(const fs::path& state) {
  return fs::path(state) += ".lock";
}

fs::path replaced_path(const fs::path& state) {
  return fs::path(state) += ".replaced";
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

void sync_folder_of(const fs::path& path) {
  ::fsync(open_folder_of(path).get());
}

std::optional<FileId> FileId::at(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0) return FileId{status.st_dev, status.st_ino};
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw system_failure("reach", path);
}

std::optional<FileId> FileId::of(const Descriptor& file) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

StateFileIds StateFileIds::at(const fs::path& state) {
  return {FileId::at(state), FileId::at(log_path(state)), FileId::at(index_path(state))};
}

Draft::Draft(const fs::path& state)
    : state_(state), path_(fs::path(state) += fmt::format(".{}.new", ::getpid())) {
  ::unlink(path_.c_str());
  if (!create_private(path_)) throw system_failure("make the state file", state);
}

Draft::~Draft() {
  ::unlink(path_.c_str());
}

bool Draft::publish(const std::optional<FileId>& expected) const {
  // Without this lock, one of two processes that publish at once could delete the other's new WAL.
  const Descriptor folder = open_folder_of(state_);
  ::flock(folder.get(), LOCK_EX);
  const std::optional<FileId> present = FileId::at(state_);
  if (present && present != expected) return false;
  // SQLite would apply a WAL that an earlier file has left behind.
  ::unlink(log_path(state_).c_str());
  ::unlink(index_path(state_).c_str());
  if ((present ? ::rename(path_.c_str(), state_.c_str()) : ::link(path_.c_str(), state_.c_str())) == 0)
    return true;
  if (errno != EEXIST) throw system_failure("make", state_);
  return false;
}

void note_open_files(const Descriptor& lock, const StateFileIds& files) {
  if (const std::string note = note_for(files); read_note(lock) != note) write_note(lock, note);
}

bool has_had_an_agent(const fs::path& state) {
  return !read_note(open_lock_file(state)).empty();
}

Failure replaced_failure(const fs::path& state) {
  const std::string kept = replaced_path(state).string();
  std::error_code failure;
  const bool is_saved = fs::file_size(kept, failure) > 0 && !failure;
  return Failure(
      fmt::format("the state file {} was replaced while an agent was using it", state.string()),
      is_saved
          ? fmt::format(
                "that agent's state is saved as {}; to go on where it stopped, move that to {}; to use "
                "the replacement, delete it",
                kept, state.string())
          : fmt::format(
                "that agent's state is lost; make sure that the file is the one you want, then delete {}",
                kept));
}

void require_settled(const fs::path& state) {
  for (const auto start = Stopwatch::now();; std::this_thread::sleep_for(Duration(20))) {
    const bool must_wait = agent_has_other_files(state);
    if (FileId::at(replaced_path(state))) throw replaced_failure(state);
    if (!must_wait) return;
    if (since(start) > patience_with_agent) {
      throw Failure(
          fmt::format("the state file {} was deleted or replaced under the running agent", state.string()),
          "see the agent's log, and do not kill it: it holds the state, and writes it back when it can");
    }
  }
}

std::optional<AgentLock> AgentLock::take(const fs::path& state) {
  const fs::path path = lock_path(resolved(state));
  Descriptor file = create_private(path);
  if (!file && errno == EEXIST) file = Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  if (!file) throw system_failure("open the lock file", path);
  struct flock lock {
    .l_type = F_WRLCK
  };
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) != 0) {
    if (errno == EAGAIN || errno == EACCES) return std::nullopt;
    throw system_failure("lock", path);
  }
  // The last agent's note would make this one wait for itself.
  if (!read_note(file).empty() && !write_note(file, starting_note)) write_note(file, "");
  return AgentLock(std::move(file));
}

bool AgentLock::is_held(const fs::path& state) {
  return is_locked(open_lock_file(resolved(state)));
}

}  // namespace rowcall::state
