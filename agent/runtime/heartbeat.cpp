#include "agent/runtime/heartbeat.hpp"

#include <systemd/sd-daemon.h>

#include <atomic>
#include <csignal>

#include "agent/runtime/sleep.hpp"

namespace rowcall {
namespace {

const std::thread::id main_thread = std::this_thread::get_id();
std::atomic<int> waits_of_main_thread = 0;

void beat(const std::stop_token& stop) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  while (sleep_until(Stopwatch::now() + std::chrono::seconds(1), stop)) {
    if (waits_of_main_thread > 0) sd_notify(0, "WATCHDOG=1\nEXTEND_TIMEOUT_USEC=60000000");
  }
}

}  // namespace

Heartbeat::Heartbeat() : thread_(beat) {}

Heartbeat::BoundedWait::BoundedWait() {
  if (std::this_thread::get_id() == main_thread) ++waits_of_main_thread;
}

Heartbeat::BoundedWait::~BoundedWait() {
  if (std::this_thread::get_id() == main_thread) --waits_of_main_thread;
}

}  // namespace rowcall
