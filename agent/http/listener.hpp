#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "agent/config/config.hpp"
#include "agent/http/protocol.hpp"
#include "agent/service/alarm.hpp"

namespace rowcall::http {

// Accepts connections and gives each a thread. When there are too many, the slowest clients make room.
class Listener {
 public:
  // Takes the port, or throws Error. Clients wait until start().
  Listener(const ListenAddress& address, Handler handler);
  ~Listener();

  void start();
  // Returns at once. Requests that have been read are still answered.
  void stop();
  bool has_stopped() const { return stopped_; }

 private:
  struct Client {
    explicit Client(Descriptor socket) : peer(std::move(socket)) {}

    Peer peer;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void run();
  bool make_room();
  bool admit();

  Descriptor socket_;
  Protocol protocol_;
  Alarm alarm_;
  std::list<Client> clients_;  // Oldest first.
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> stopped_ = false;
  std::jthread thread_;
};

}  // namespace rowcall::http
