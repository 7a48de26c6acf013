#include "sinks/shell/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/settings/units.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::shell {
namespace {

// Between SIGTERM and SIGKILL, so that a script's trap can clean up.
constexpr Duration grace = std::chrono::seconds(1);

Error failure(std::string_view what, int code = errno) {
  return Error(fmt::format("cannot {}: {}", what, std::generic_category().message(code)));
}

// Unlike a pipe, a file in memory never blocks us, and a command never sees half a body if the agent dies.
Descriptor input_file(std::string_view input) {
  Descriptor file(::memfd_create("rowcall-body", MFD_CLOEXEC));
  for (std::size_t done = 0; file && done < input.size();) {
    const ssize_t written = ::pwrite(file.get(), &input[done], input.size() - done, static_cast<off_t>(done));
    if (written < 0) throw failure("prepare the command's input");
    done += written;
  }
  if (!file) throw failure("prepare the command's input");
  return file;
}

pid_t spawn(Invocation& invocation, int input, int errors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> actions_owner(&actions);
  if (posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) != 0 ||
      posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO) != 0 ||
      posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) != 0 ||
      posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) != 0 ||
      posix_spawn_file_actions_addchdir_np(&actions, invocation.directory.c_str()) != 0) {
    throw failure("prepare the command", ENOMEM);
  }

  // The agent blocks some signals and ignores SIGPIPE, and a child would inherit both.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const Handle<posix_spawnattr_t, posix_spawnattr_destroy> attributes_owner(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  invocation.arguments.push_back(nullptr);
  invocation.environment.push_back(nullptr);
  pid_t pid = 0;
  const int code = posix_spawn(&pid, invocation.program.c_str(), &actions, &attributes,
                               const_cast<char* const*>(invocation.arguments.data()),
                               const_cast<char* const*>(invocation.environment.data()));
  if (code == 0) return pid;
  if (code == E2BIG) {
    throw Error("the values in the command and its env are too large for the kernel; read them from stdin");
  }
  if (code == ENOEXEC)
    throw Error(fmt::format("{} does not start with a #! line", invocation.program.string()));
  throw failure(fmt::format("run {} in {}", invocation.program.string(), invocation.directory.string()),
                code);
}

// A running command. Its stderr is read while it runs, so that a full pipe never blocks it.
class Child {
 public:
  explicit Child(Invocation& invocation) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw failure("make a pipe");
    errors_ = Descriptor(ends[0]);
    const Descriptor writing_end(ends[1]);
    pid_ = spawn(invocation, input_file(invocation.input).get(), writing_end.get());
  }

  Outcome wait(Duration timeout) {
    // The end of stderr would not do as a sign of exit: a process left in the background may hold it open.
    exit_ = Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
    if (!exit_) return give_up(failure("watch the command").what());
    if (!exits_within(timeout)) return give_up("timed out after " + format_duration(timeout));

    int status = 0;
    if (::waitpid(pid_, &status, 0) < 0) return failed(failure("get the command's exit code").what());
    if (WIFSIGNALED(status)) {
      const char* name = sigabbrev_np(WTERMSIG(status));
      return failed(name != nullptr ? fmt::format("killed by SIG{}", name)
                                    : fmt::format("killed by signal {}", WTERMSIG(status)));
    }
    if (WEXITSTATUS(status) != 0) return failed(fmt::format("exit code {}", WEXITSTATUS(status)));
    return Outcome::delivered();
  }

 private:
  bool exits_within(Duration patience) {
    const auto began = Stopwatch::now();
    for (Duration left = patience; left > Duration(0); left = patience - since(began)) {
      std::array<pollfd, 2> watched{{{exit_.get(), POLLIN, 0}, {errors_.get(), POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
      if (watched[1].revents != 0) read_errors();
      if (watched[0].revents != 0) return true;
    }
    return false;
  }

  void read_errors() {
    std::array<char, 65'536> buffer;  // All that a pipe holds.
    const ssize_t size = ::read(errors_.get(), buffer.data(), buffer.size());
    if (size <= 0) {
      errors_ = Descriptor();
      return;
    }
    tail_.append(buffer.data(), size);
    tail_.erase(0, tail_.size() - std::min(tail_.size(), excerpt_source_bytes));
  }

  Outcome give_up(std::string reason) {
    // The leader is reaped last, so that the group's number cannot pass to a stranger in between.
    ::kill(-pid_, SIGTERM);
    exits_within(grace);
    ::kill(-pid_, SIGKILL);
    exits_within(grace);
    if (::waitpid(pid_, nullptr, WNOHANG) == 0) {
      // It is stuck in the kernel, or has become another user.
      std::thread([pid = pid_] { ::waitpid(pid, nullptr, 0); }).detach();
    }
    return failed(std::move(reason));
  }

  Outcome failed(std::string reason) const {
    return Outcome::failed(with_detail(std::move(reason), excerpt(tail_, Keep::end)));
  }

  pid_t pid_ = 0;
  Descriptor exit_;
  Descriptor errors_;
  std::string tail_;
};

bool can_run(const std::filesystem::path& file) {
  std::error_code ignored;
  return ::access(file.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(file, ignored);
}

}  // namespace

std::filesystem::path find_program(const std::string& name, std::string_view search_path) {
  if (name.find('/') != std::string::npos) {
    if (::access(name.c_str(), X_OK) != 0) throw failure("run " + name);
    return name;
  }
  for (std::string_view rest = search_path; !rest.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(folder.size() + 1, rest.size()));
    auto file = std::filesystem::path(folder) / name;
    if (file.is_absolute() && can_run(file)) return file;
  }
  throw Error(fmt::format("there is no program \"{}\" in PATH", name),
              "give its whole path; in a list, each argument is an item of its own");
}

Outcome run(Invocation invocation, Duration timeout) {
  return Child(invocation).wait(timeout);
}

}  // namespace rowcall::shell
