#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/time.hpp"

namespace rowcall::http {

// Limits how many connections are open and how long each lasts. libmicrohttpd cannot: it turns away the
// newest client, and every byte restarts its time-out. The sockets stay the library's, so this class only
// shuts them down. Thread-safe.
class Connections {
 public:
  enum class Phase { receiving, handling, sending, draining, closed };

  // Blocks until there is room, which it makes by dropping the oldest slow client.
  void add(int socket);
  void set_phase(int socket, Phase phase);
  // Call this before the socket is closed, since its number may then be reused.
  void remove(int socket);
  // Ends all waiting for input. Requests that have been read are still answered.
  void stop();
  bool has_stopped() const;

 private:
  struct Connection {
    int socket;
    Phase phase = Phase::receiving;
    Stopwatch::time_point accepted = Stopwatch::now();
    Stopwatch::time_point phase_began;
  };

  void enforce_deadlines(const std::stop_token& token);

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Connection> open_;  // The oldest comes first.
  bool stopping_ = false;
  std::jthread timer_{[this](const std::stop_token& token) { enforce_deadlines(token); }};
};

}  // namespace rowcall::http
