#include "agent/runtime/notify_listener.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "core/pg/listener.hpp"

namespace rowcall {
namespace {

constexpr Duration stop_check{100};
constexpr Duration reconnect_pause{1000};

}  // namespace

NotifyListener::NotifyListener(pg::Database database, std::vector<pg::Identifier> channels,
                               std::function<void(const std::string&)> notified)
    : database_(std::move(database)),
      channels_(std::move(channels)),
      notified_(std::move(notified)),
      thread_([this](const std::stop_token& token) { listen(token); }) {}

void NotifyListener::listen(const std::stop_token& token) {
  log::LastingError error;
  while (!token.stop_requested()) {
    try {
      pg::Listener listener(database_, channels_);
      error.ended({}, fmt::format("wake_on works again for database \"{}\"", database_.name));
      // Whatever was notified while nobody listened is gone.
      for (const auto& channel : channels_) notified_(channel.name());
      do {
        for (const auto& channel : listener.wait(stop_check)) notified_(channel);
      } while (!token.stop_requested() && !listener.is_outdated());
    } catch (const std::exception& failure) {
      error.failed({}, fmt::format("cannot listen for wake_on: {}", failure.what()),
                   "polls go on by their interval, so nothing is lost");
      for (const auto failed = Stopwatch::now();
           !token.stop_requested() && since(failed) < reconnect_pause;) {
        std::this_thread::sleep_for(stop_check);
      }
    }
  }
  ended_ = true;
}

}  // namespace rowcall
