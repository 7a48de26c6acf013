#include "agent/runtime/heartbeat.hpp"

#include <systemd/sd-daemon.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>

namespace rowcall {
namespace {

const std::thread::id main_thread = std::this_thread::get_id();
std::atomic<int> waits_of_main_thread = 0;

void beat(const std::stop_token& stop) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::mutex mutex;
  std::condition_variable_any stop_asked;
  std::unique_lock lock(mutex);
  while (!stop_asked.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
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
