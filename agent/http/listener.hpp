#pragma once

#include <memory>

#include "agent/config/config.hpp"
#include "agent/http/connections.hpp"
#include "agent/http/exchange.hpp"
#include "core/handle.hpp"

namespace rowcall::http {

// Serves HTTP through libmicrohttpd, with one thread and one request for each connection.
class Listener {
 public:
  // Takes the port, or throws Error. Clients wait until start(). What the handler throws becomes a response.
  Listener(const ListenAddress& address, Handler handler);
  ~Listener();

  void start();
  // Returns at once. Requests that have been read are still answered.
  void stop();
  bool has_stopped() const { return connections_.has_stopped(); }

 private:
  struct Daemon;

  Descriptor socket_;
  Handler handler_;
  Connections connections_;
  std::unique_ptr<Daemon> daemon_;  // It comes last, so that its threads end first.
};

}  // namespace rowcall::http
