#include "sinks/file/append.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>
#include <thread>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/handle.hpp"

namespace rowcall::file {
namespace {

constexpr off_t longest_fragment = off_t{64} << 20;

// A line without its end is ours to remove only if it is useless: the start of a line that is being written
// again, or JSON that breaks off.
bool is_torn(const std::string& fragment, std::string_view lines) {
  if (lines.starts_with(fragment) || lines.find('\n' + fragment) != lines.npos) return true;
  if ((fragment[0] != '{' && fragment[0] != '[') || fragment[0] != lines[0]) return false;
  return Json::try_parse(lines.substr(0, lines.find('\n'))) && !Json::try_parse(fragment);
}

// Appends under an exclusive lock, and deals with a torn last line first, so new lines always start a line.
class OpenFile {
 public:
  explicit OpenFile(const std::filesystem::path& path)
      : path_(path), file_(::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0640)) {
    if (!file_) throw failure("open");
  }

  // False if the file was deleted meanwhile, and the lines with it.
  bool append(std::string_view lines, Duration timeout) {
    lock(timeout);
    const off_t size = status().st_size;
    if (size > 0 && read(size - 1, 1) != "\n") end_last_line(size, lines);
    write(lines);
    ::flock(file_.get(), LOCK_UN);
    if (::fdatasync(file_.get()) != 0) throw failure("sync");
    if (size == 0) sync_folder();
    uncache_old_lines(size, size + std::ssize(lines));
    return status().st_nlink > 0;
  }

 private:
  Error failure(std::string_view verb) const {
    const std::string cause = std::generic_category().message(errno);
    return Error(fmt::format("cannot {} {}: {}", verb, path_.string(), cause));
  }

  struct stat status() const {
    struct stat result {};
    if (::fstat(file_.get(), &result) != 0) throw failure("examine");
    return result;
  }

  // Keeps other jobs and agents from taking a write in progress for a torn line.
  void lock(Duration timeout) {
    const auto began = Stopwatch::now();
    while (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) throw failure("lock");
      if (since(began) >= timeout)
        throw Error(fmt::format("another program keeps {} locked", path_.string()));
      std::this_thread::sleep_for(Duration(1));
    }
  }

  std::string read(off_t from, off_t size) const {
    std::string text(size, '\0');
    const ssize_t got = ::pread(file_.get(), text.data(), text.size(), from);
    if (got < 0) throw failure("read");
    text.resize(got);
    return text;
  }

  void end_last_line(off_t size, std::string_view lines) {
    for (off_t window = 4096; window <= longest_fragment; window *= 4) {
      const off_t from = std::max<off_t>(0, size - window);
      std::string fragment = read(from, size - from);
      const std::size_t line_end = fragment.rfind('\n');
      if (line_end == std::string::npos && from > 0) continue;
      fragment.erase(0, line_end + 1);
      if (fragment.empty()) return;  // It was just truncated.
      if (is_torn(fragment, lines) && cut(size, static_cast<off_t>(fragment.size()))) return;
      break;
    }
    write("\n");
  }

  // Removes the last bytes, unless the file no longer ends at `end`.
  bool cut(off_t end, off_t bytes) {
    return status().st_size == end && bytes <= end && ::ftruncate(file_.get(), end - bytes) == 0;
  }

  void write(std::string_view text) {
    for (std::size_t done = 0; done < text.size();) {
      const ssize_t written = ::write(file_.get(), &text[done], text.size() - done);
      if (written < 0) {
        const int cause = errno;
        if (done > 0) cut(::lseek(file_.get(), 0, SEEK_CUR), static_cast<off_t>(done));
        errno = cause;
        throw failure("write to");
      }
      done += written;
    }
  }

  // A backlog would otherwise push other programs' data out of the page cache, and fresh memory is slow to
  // get. The last few megabytes stay, for whoever follows the file.
  void uncache_old_lines(off_t old_size, off_t size) const {
    constexpr off_t step = off_t{4} << 20;
    constexpr off_t steps_kept = 2;
    const off_t from = std::max<off_t>(old_size / step - steps_kept, 0);
    const off_t upto = size / step - steps_kept;
    if (upto > from) ::posix_fadvise(file_.get(), from * step, (upto - from) * step, POSIX_FADV_DONTNEED);
  }

  // A new file outlasts a power cut only once its folder is synced. Some folders cannot be read or synced.
  void sync_folder() const {
    const Descriptor folder(::open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder && ::fsync(folder.get()) != 0 && errno != EINVAL) throw failure("sync the folder of");
  }

  const std::filesystem::path& path_;
  Descriptor file_;
};

}  // namespace

void append(const std::filesystem::path& path, std::string_view lines, Duration timeout) {
  // Opening it anew each time is what follows a rotation.
  if (OpenFile(path).append(lines, timeout) || OpenFile(path).append(lines, timeout)) return;
  throw Error(fmt::format("{} is deleted as soon as it is written", path.string()));
}

}  // namespace rowcall::file
