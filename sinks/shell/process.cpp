#include "sinks/shell/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "core/descriptor_limit.hpp"
#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "sinks/excerpt.hpp"
#include "sinks/shortage.hpp"

namespace rowcall::shell {
namespace {

// Between SIGTERM and SIGKILL, so that a script's trap can clean up.
constexpr Duration grace = std::chrono::seconds(1);
constexpr Duration between_questions(50);

struct Shortage : Error {
  using Error::Error;
};

Error failure(std::string_view what, int code = errno) {
  return Error(fmt::format("cannot {}: {}", what, std::generic_category().message(code)));
}

[[noreturn]] void fail_to_start(std::string_view what, int code = errno) {
  if (const auto shortage = shortage_named_by(code)) throw Shortage(*shortage);
  throw failure(what, code);
}

// Unlike a pipe, a file in memory never blocks us, and a command never sees half a body if the agent dies.
Descriptor input_file(std::string_view input) {
  Descriptor file(::memfd_create("rowcall-body", MFD_CLOEXEC));
  for (std::size_t done = 0; file && done < input.size();) {
    const ssize_t written = ::pwrite(file.get(), &input[done], input.size() - done, static_cast<off_t>(done));
    if (written < 0) throw failure("prepare the command's input");
    done += written;
  }
  if (!file) fail_to_start("prepare the command's input");
  return file;
}

struct Pipe {
  static Pipe make() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start("make a pipe");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }

  Descriptor reading_end;
  Descriptor writing_end;
};

// All that the child needs, made ready before it exists.
struct Launch {
  const Invocation& invocation;
  int input;
  int output;  // Negative to discard it.
  int errors;
  std::optional<rlimit> descriptor_limit = original_descriptor_limit();
  volatile int error = 0;  // Set by the child.
};

// Runs in the agent's memory, so it makes nothing but system calls. Returns only on an error.
void become_command(const Launch& launch) {
  if (::setpgid(0, 0) != 0 || ::dup2(launch.input, STDIN_FILENO) < 0 ||
      ::dup2(launch.errors, STDERR_FILENO) < 0)
    return;
  if (launch.output >= 0 && ::dup2(launch.output, STDOUT_FILENO) < 0) return;
  ::closefrom(STDERR_FILENO + 1);
  if (launch.output < 0 && ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO) < 0) return;
  if (::chdir(launch.invocation.directory.c_str()) != 0) return;
  if (launch.invocation.is_unwanted && ::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) return;
  // This fails only if the hard limit has since been lowered, and then the command runs with that.
  if (launch.descriptor_limit) ::setrlimit(RLIMIT_NOFILE, &*launch.descriptor_limit);

  // The agent blocks some signals and ignores others, and a child would inherit both.
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::execve(launch.invocation.program.c_str(), const_cast<char* const*>(launch.invocation.arguments.data()),
           const_cast<char* const*>(launch.invocation.environment.data()));
}

// posix_spawn() cannot set a limit, and fork() would copy the agent's page tables for every command.
[[gnu::noinline]] pid_t start_child(Launch& launch) {
  const pid_t pid = ::vfork();
  if (pid != 0) return pid;
  become_command(launch);
  launch.error = errno;
  ::_exit(127);
}

pid_t spawn(Launch launch) {
  // No handler of the agent's may run in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = start_child(launch);
  const int code = pid < 0 ? errno : launch.error;
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (code == 0) return pid;
  if (pid > 0) ::waitpid(pid, nullptr, 0);

  const Invocation& invocation = launch.invocation;
  if (code == E2BIG) {
    throw Error("the values in the command and its env are too large for the kernel; read them from stdin");
  }
  if (code == ENOEXEC)
    throw Error(fmt::format("{} does not start with a #! line", invocation.program.string()));
  fail_to_start(fmt::format("run {} in {}", invocation.program.string(), invocation.directory.string()),
                code);
}

// A running command. Its output is read while it runs, so that a full pipe never blocks it.
class Child {
 public:
  explicit Child(const Invocation& invocation) {
    Pipe errors = Pipe::make();
    Pipe output = invocation.keeps_output ? Pipe::make() : Pipe{Descriptor(), Descriptor()};
    pid_ = spawn(
        {invocation, input_file(invocation.input).get(), output.writing_end.get(), errors.writing_end.get()});
    errors_ = std::move(errors.reading_end);
    output_ = std::move(output.reading_end);
  }

  Outcome wait(Duration timeout, const Invocation& invocation) {
    // The end of stderr would not do as a sign of exit: a process left in the background may hold it open.
    exit_ = Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
    if (!exit_) {
      const int code = errno;
      Outcome outcome = give_up(failure("watch the command", code).what());
      const auto shortage = shortage_named_by(code);
      return shortage ? Outcome::unreachable(*shortage) : std::move(outcome);
    }
    const auto began = Stopwatch::now();
    while (!exits_within(
        std::min(timeout - since(began), invocation.is_unwanted ? between_questions : timeout))) {
      if (since(began) >= timeout) return give_up("timed out after " + format_duration(timeout));
      if (invocation.is_unwanted && invocation.is_unwanted())
        return give_up("it was ended, since rowcall is stopping");
    }

    int status = 0;
    if (::waitpid(pid_, &status, 0) < 0) return failed(failure("get the command's exit code").what());
    if (WIFSIGNALED(status)) {
      const char* name = sigabbrev_np(WTERMSIG(status));
      return failed(name != nullptr ? fmt::format("killed by SIG{}", name)
                                    : fmt::format("killed by signal {}", WTERMSIG(status)));
    }
    if (const int code = WEXITSTATUS(status); code != 0) {
      Outcome outcome = failed(fmt::format("exit code {}", code));
      if (std::ranges::count(invocation.unreachable_on, code) > 0)
        outcome.kind = Outcome::Kind::suspected_outage;
      return outcome;
    }
    if (answer_.size() > most_answer_bytes)
      return Outcome::failed("the command's output is longer than 1 MiB");
    Outcome outcome = Outcome::delivered();
    // The last line's end is no part of a value, as in the shell's $(...).
    outcome.answer = answer_.substr(0, answer_.find_last_not_of('\n') + 1);
    return outcome;
  }

 private:
  bool exits_within(Duration patience) {
    const auto began = Stopwatch::now();
    for (Duration left = patience; left > Duration(0); left = patience - since(began)) {
      std::array<pollfd, 3> watched{
          {{exit_.get(), POLLIN, 0}, {errors_.get(), POLLIN, 0}, {output_.get(), POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
      if (watched[1].revents != 0) {
        read_from(errors_, tail_);
        tail_.erase(0, tail_.size() - std::min(tail_.size(), excerpt_source_bytes));
      }
      if (watched[2].revents != 0) {
        read_from(output_, answer_);
        answer_.resize(std::min(answer_.size(), most_answer_bytes + 1));
      }
      const bool may_have_more = watched[2].revents != 0 && answer_.size() <= most_answer_bytes;
      if (watched[0].revents != 0 && !may_have_more) return true;
    }
    return false;
  }

  // Closes the pipe at its end.
  static void read_from(Descriptor& pipe, std::string& text) {
    std::array<char, 65'536> buffer;  // All that a pipe holds by default.
    const ssize_t size = ::read(pipe.get(), buffer.data(), buffer.size());
    if (size > 0) text.append(buffer.data(), size);
    if (size <= 0) pipe = Descriptor();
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
    return Outcome::failed(with_excerpt(std::move(reason), tail_, Keep::end));
  }

  pid_t pid_ = 0;
  Descriptor exit_;
  Descriptor errors_;
  Descriptor output_;
  std::string tail_;
  std::string answer_;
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
    auto file = std::filesystem::path(take_until(rest, ":")) / name;
    if (file.is_absolute() && can_run(file)) return file;
  }
  throw Error(fmt::format("there is no program \"{}\" in PATH", name),
              "give its whole path; in a list, each argument is an item of its own");
}

Outcome run(Invocation invocation, Duration timeout) {
  invocation.arguments.push_back(nullptr);
  invocation.environment.push_back(nullptr);
  try {
    return Child(invocation).wait(timeout, invocation);
  } catch (const Shortage& shortage) {
    return Outcome::unreachable(shortage.what());
  }
}

}  // namespace rowcall::shell
