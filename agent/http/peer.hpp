#pragma once

#include <sys/types.h>

#include <atomic>
#include <span>
#include <string_view>

#include "core/handle.hpp"
#include "core/time.hpp"

namespace rowcall::http {

// A client's connection. Its deadline is for all reads and writes together, so dripping bytes gains no time.
class Peer {
 public:
  // The socket does not block.
  explicit Peer(Descriptor socket) : socket_(std::move(socket)) {}

  void allow(Duration time) { deadline_ = Stopwatch::now() + time; }
  // As recv() and send(), and negative once the deadline has passed.
  ssize_t read(std::span<char> buffer);
  ssize_t write(std::string_view bytes);
  // Closing with unread input would reset the connection, and the client might never see its refusal.
  void linger();
  int socket() const { return socket_.get(); }

  // These are for any thread.
  Duration age() const { return since(accepted_); }
  bool keeps_us_waiting() const { return waiting_; }
  void stop_reading();
  void hang_up();

 private:
  bool wait_for(short event);

  Descriptor socket_;
  const Stopwatch::time_point accepted_ = Stopwatch::now();
  Stopwatch::time_point deadline_;
  std::atomic<bool> waiting_ = false;
};

}  // namespace rowcall::http
