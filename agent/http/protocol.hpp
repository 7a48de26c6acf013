#pragma once

#include <memory>

#include "agent/http/exchange.hpp"
#include "agent/http/peer.hpp"

namespace rowcall::http {

// Speaks HTTP/1.1, one request to a connection, within limits of size and time. Thread-safe.
class Protocol {
 public:
  // What the handler throws becomes an error response.
  explicit Protocol(Handler handler);
  ~Protocol();

  void serve(Peer& peer);

 private:
  class Library;
  std::unique_ptr<Library> library_;
};

}  // namespace rowcall::http
