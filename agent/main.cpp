#include <malloc.h>
#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "agent/commands/command_line.hpp"
#include "core/descriptor_limit.hpp"
#include "sinks/shell/secret_command.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace {

using rowcall::Exit;

Exit report(const std::exception& failure) {
  // A reader such as `head` has had enough.
  const auto* system = dynamic_cast<const std::system_error*>(&failure);
  if (system != nullptr && system->code() == std::errc::broken_pipe) return Exit::ok;

  const rowcall::Problem problem{.message = rowcall::reason_of(failure).reveal(),
                                 .hint = rowcall::hint_of(failure)};
  std::fputs(("rowcall: " + problem.text() + "\n").c_str(), stderr);
  const auto* exit = dynamic_cast<const rowcall::ExitError*>(&failure);
  return exit != nullptr ? exit->code() : Exit::failed;
}

// The limits on nesting assume 8 MiB, and under `ulimit -s unlimited` a thread would get only 2.
void fix_thread_stacks() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{8} << 20);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

Exit run(std::vector<std::string> words) {
  try {
    const Exit code = rowcall::run_command_line(std::move(words));
    if (std::fflush(stdout) != 0 && errno != EPIPE) {
      throw std::system_error(errno, std::generic_category(), "cannot write the output");
    }
    return code;
  } catch (const std::exception& failure) {
    std::fflush(stdout);
    return report(failure);
  }
}

}  // namespace

int main(int argc, char** argv) {
  // A peer that hangs up must give an error where it is written to, and not end the process.
  std::signal(SIGPIPE, SIG_IGN);
  // If it were inherited as ignored, no command's exit code could be read.
  std::signal(SIGCHLD, SIG_DFL);
  // Left to itself, glibc raises both limits after a large row, and never gives that memory back.
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  fix_thread_stacks();
  rowcall::raise_descriptor_limit();
  const int code = static_cast<int>(run({argv + 1, argv + argc}));
  rowcall::shell::end_secret_fetches();
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();  // It would run by itself only at a normal exit.
#endif
  // A thread may still be stuck in making a connection, so the libraries must not be torn down under it.
  std::_Exit(code);
}
