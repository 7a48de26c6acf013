#include "agent/service/signals.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

namespace rowcall {

Signals::Signals() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, number);
  ::pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  signals_ = Descriptor(::signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_) throw std::system_error(errno, std::generic_category(), "cannot watch for signals");
}

Signals::Request Signals::wait(Duration longest, const Alarm& alarm) {
  std::array<pollfd, 2> watched{{{signals_.get(), POLLIN}, {alarm.descriptor(), POLLIN}}};
  ::poll(watched.data(), watched.size(), static_cast<int>(std::max(longest, Duration(0)).count()));
  if (watched[1].revents != 0) alarm.silence();
  signalfd_siginfo signal{};
  if (watched[0].revents == 0 || ::read(signals_.get(), &signal, sizeof signal) <= 0) return Request::none;
  return signal.ssi_signo == SIGHUP ? Request::reload : Request::stop;
}

}  // namespace rowcall
