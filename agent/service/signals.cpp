#include "agent/service/signals.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "agent/runtime/heartbeat.hpp"
#include "sinks/shell/secret_command.hpp"

namespace rowcall {
namespace {

// The first process of a container inherits every orphan, and the kernel gives them to its main thread. A
// command is the child of the thread that started it and waits for it, so this takes no command's exit code.
void reap_orphans() {
  while (::waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
  }
}

}  // namespace

Signals::Signals() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, number);
  ::pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  signals_ = Descriptor(::signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_) throw std::system_error(errno, std::generic_category(), "cannot watch for signals");
}

Signals::Request Signals::wait(Duration longest, const Alarm& alarm) {
  Heartbeat::note_life();
  reap_orphans();
  std::array<pollfd, 2> watched{{{signals_.get(), POLLIN}, {alarm.descriptor(), POLLIN}}};
  ::poll(watched.data(), watched.size(), static_cast<int>(std::max(longest, Duration(0)).count()));
  if (watched[1].revents != 0) alarm.silence();
  signalfd_siginfo signal{};
  if (watched[0].revents == 0 || ::read(signals_.get(), &signal, sizeof signal) <= 0) return Request::none;
  if (signal.ssi_signo == SIGHUP) return Request::reload;
  shell::hurry_secret_fetches();
  return Request::stop;
}

}  // namespace rowcall
