#include "sinks/file/stream.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <map>
#include <system_error>

#include "core/settings/units.hpp"

namespace rowcall::file {
namespace {

bool is_regular(const Descriptor& stream) {
  struct stat status {};
  return ::fstat(stream.get(), &status) == 0 && S_ISREG(status.st_mode);
}

// Stdout is shared with others, so it must stay blocking; but a pipe that polls as writable takes PIPE_BUF
// bytes at once. Ending at a line's end keeps the log from landing in mid-line if it goes to the same place.
std::size_t next_piece(std::string_view rest) {
  rest = rest.substr(0, PIPE_BUF);
  const std::size_t line_end = rest.rfind('\n');
  return line_end == rest.npos ? rest.size() : line_end + 1;
}

}  // namespace

std::shared_ptr<Stream> Stream::at(const std::filesystem::path& path) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::shared_ptr<Stream>> streams;
  const std::lock_guard lock(mutex);
  auto& stream = streams[path];
  if (!stream) stream = std::make_shared<Stream>(path);
  return stream;
}

std::string Stream::name() const {
  return path_ == "-" ? "stdout" : path_.string();
}

Outcome Stream::broken(std::string_view verb) {
  const std::string cause = std::generic_category().message(errno);
  stream_ = Descriptor();
  return Outcome::unreachable(fmt::format("cannot {} {}: {}", verb, name(), cause));
}

Outcome Stream::write_until(std::string_view& rest, Stopwatch::time_point began, Duration timeout) {
  const bool regular = is_regular(stream_);
  while (!rest.empty()) {
    const Duration left = std::max(timeout - since(began), Duration(0));
    pollfd watched{stream_.get(), POLLOUT, 0};
    const int ready = ::poll(&watched, 1, static_cast<int>(left.count()));
    if (ready == 0) {
      return Outcome::failed(
          fmt::format("timed out after {}: {} is not being read", format_duration(timeout), name()));
    }
    const ssize_t written =
        ready < 0 ? -1 : ::write(stream_.get(), rest.data(), regular ? rest.size() : next_piece(rest));
    if (written < 0 && errno != EAGAIN && errno != EINTR) return broken("write to");
    if (written > 0) rest.remove_prefix(written);
  }
  return Outcome::delivered();
}

Stream::Result Stream::write(std::string_view lines, Duration timeout) {
  const auto began = Stopwatch::now();
  const std::lock_guard lock(mutex_);
  if (!stream_) {
    stream_ = Descriptor(path_ == "-" ? ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                      : ::open(path_.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!stream_) return {0, broken("open")};
  }

  const std::string text = std::exchange(unfinished_line_, {}).append(lines);
  const std::size_t first = text.size() - lines.size();
  std::string_view rest = text;
  Outcome outcome = write_until(rest, began, timeout);
  const std::size_t done = text.size() - rest.size();
  const bool in_mid_line = done < first || (done > 0 && text[done - 1] != '\n');
  // A named pipe that broke will have a new reader, who never saw the start of the line.
  if (in_mid_line && (stream_ || path_ == "-")) unfinished_line_ = rest.substr(0, rest.find('\n') + 1);

  if (stream_ && is_regular(stream_) && ::fdatasync(stream_.get()) != 0) return {0, broken("sync")};
  const auto whole = std::ranges::count(lines.substr(0, done - std::min(done, first)), '\n');
  return {static_cast<std::size_t>(whole), std::move(outcome)};
}

}  // namespace rowcall::file
