#include "agent/runtime/heartbeat.hpp"

#include <systemd/sd-daemon.h>

#include <atomic>
#include <csignal>
#include <cstdint>

#include "agent/runtime/sleep.hpp"

namespace rowcall {
namespace {

const std::thread::id main_thread = std::this_thread::get_id();
std::atomic<int> waits_of_main_thread = 0;
std::atomic<Stopwatch::time_point> last_sign_of_life = Stopwatch::now();

void beat(const std::stop_token& stop) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  while (sleep_until(Stopwatch::now() + std::chrono::seconds(1), stop)) {
    if (waits_of_main_thread == 0) continue;
    Heartbeat::note_life();
    sd_notify(0, "WATCHDOG=1\nEXTEND_TIMEOUT_USEC=60000000");
  }
}

}  // namespace

Heartbeat::Heartbeat() : thread_(beat) {}

void Heartbeat::note_life() {
  last_sign_of_life = Stopwatch::now();
}

bool Heartbeat::has_stopped() {
  std::uint64_t microseconds = 60'000'000;
  sd_watchdog_enabled(0, &microseconds);
  return since(last_sign_of_life) > std::chrono::microseconds(microseconds);
}

Heartbeat::BoundedWait::BoundedWait() {
  if (std::this_thread::get_id() == main_thread) ++waits_of_main_thread;
}

Heartbeat::BoundedWait::~BoundedWait() {
  if (std::this_thread::get_id() == main_thread) --waits_of_main_thread;
}

}  // namespace rowcall
