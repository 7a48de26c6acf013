#include "agent/http/connections.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace rowcall::http {

constexpr int max_connections = 128;
// A younger client is never dropped to make room, so that a burst of prompt clients is served in full.
constexpr Duration slow_age{250};
constexpr Duration transfer_timeout = std::chrono::seconds(10);
constexpr Duration drain_timeout = std::chrono::seconds(2);
constexpr Duration check_interval{200};

void Connections::add(int socket) {
  std::unique_lock lock(mutex_);
  while (std::ssize(open_) - std::ranges::count(open_, Phase::closed, &Connection::phase) >=
         max_connections) {
    const auto slow = std::ranges::find_if(open_, [](const Connection& each) {
      return each.phase != Phase::handling && each.phase != Phase::closed && since(each.accepted) > slow_age;
    });
    if (slow == open_.end()) {
      changed_.wait_for(lock, check_interval);
    } else {
      ::shutdown(slow->socket, SHUT_RDWR);
      slow->phase = Phase::closed;
    }
  }
  open_.push_back({socket});
  if (stopping_) ::shutdown(socket, SHUT_RD);
}

void Connections::set_phase(int socket, Phase phase) {
  const std::lock_guard lock(mutex_);
  Connection& connection = *std::ranges::find(open_, socket, &Connection::socket);
  if (connection.phase != Phase::closed) connection = {socket, phase, connection.accepted, Stopwatch::now()};
  if (phase == Phase::closed) changed_.notify_all();
}

void Connections::remove(int socket) {
  const std::lock_guard lock(mutex_);
  std::erase_if(open_, [&](const Connection& each) { return each.socket == socket; });
}

void Connections::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (const Connection& each : open_) ::shutdown(each.socket, SHUT_RD);
}

bool Connections::has_stopped() const {
  const std::lock_guard lock(mutex_);
  return stopping_ && open_.empty();
}

void Connections::enforce_deadlines(const std::stop_token& token) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, token, check_interval, [&] { return token.stop_requested(); })) {
    for (const auto& [socket, phase, accepted, phase_began] : open_) {
      // Input ends first, so that a late client can be told why. One that floods the socket never lets the
      // library see that end, and is cut off a little later.
      if (phase == Phase::receiving && since(accepted) > transfer_timeout)
        ::shutdown(socket, since(accepted) > transfer_timeout + drain_timeout ? SHUT_RDWR : SHUT_RD);
      if (phase == Phase::sending && since(phase_began) > transfer_timeout) ::shutdown(socket, SHUT_RDWR);
      if (phase == Phase::draining && since(phase_began) > drain_timeout) ::shutdown(socket, SHUT_RDWR);
    }
  }
}

}  // namespace rowcall::http
