#include "agent/service/progress_line.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace rowcall {

ProgressLine::ProgressLine() : on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressLine::show(const std::map<std::string, PollProgress>& polls) {
  if (!on_terminal_) return;
  std::string line;
  for (const auto& [job, poll] : polls) {
    const Duration elapsed = since(poll.began);
    if (elapsed < std::chrono::seconds(1) || poll.rows == 0) continue;
    line += fmt::format("{}{}: {} rows read, {} a second", line.empty() ? "" : "; ", job, poll.rows,
                        poll.rows * 1000 / elapsed.count());
    if (!poll.top.empty()) line += fmt::format(", at {} of {}", poll.cursor, poll.top);
  }
  line = log::printable(line);
  if (winsize size{}; ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    line = line.substr(0, size.ws_col - 1);
  }
  // The cursor goes back to the start, so a log line overwrites this one.
  if (line != shown_) std::fputs((line + "\033[K\r").c_str(), stderr);
  shown_ = line;
}

}  // namespace rowcall
