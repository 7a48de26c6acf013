#pragma once

#include <curl/curl.h>
#include <poll.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "core/handle.hpp"
#include "core/time.hpp"

namespace rowcall::curl {

// Runs transfers side by side on the caller's thread, and keeps their connections for later ones.
// It does the polling itself: curl_multi_perform() would make a system call for every transfer in every
// round.
class Multi {
 public:
  struct Ended {
    CURL* handle;
    CURLcode code;
  };

  // Throws Error.
  Multi();
  Multi(const Multi&) = delete;

  void keep_connections(std::size_t count);
  // Throws Error.
  void add(CURL* handle);
  // For a transfer that has ended, or is to be cut off.
  void remove(CURL* handle);

  // Moves the transfers on. Waits for the network for up to `patience`, unless one has ended.
  void advance(Duration patience);
  std::optional<Ended> next_ended();

 private:
  static int on_socket(CURL*, curl_socket_t socket, int wanted, void* self, void*);
  Duration time_to_next_timer() const;
  bool serve_sockets(Duration patience);

  std::vector<pollfd> watched_;
  std::vector<pollfd> polled_;  // A copy, since serving one socket may change what is watched.
  int added_ = 0;
  int running_ = 0;
  Handle<CURLM, curl_multi_cleanup> multi_;  // Last, since its clean-up may still call on_socket().
};

}  // namespace rowcall::curl
