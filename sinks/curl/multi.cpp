#include "sinks/curl/multi.hpp"

#include <algorithm>
#include <new>

#include "core/error.hpp"
#include "sinks/curl/transfer.hpp"

namespace rowcall::curl {

Multi::Multi() {
  initialize();
  multi_.reset(curl_multi_init());
  if (!multi_) throw std::bad_alloc();
  curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &on_socket);
  curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
}

// By default the number shrinks with the transfers in flight, which would close good connections.
void Multi::keep_connections(std::size_t count) {
  curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, static_cast<long>(count));
}

void Multi::add(CURL* handle) {
  if (const CURLMcode code = curl_multi_add_handle(multi_.get(), handle); code != CURLM_OK) {
    throw Error(curl_multi_strerror(code));
  }
  ++added_;
}

void Multi::remove(CURL* handle) {
  curl_multi_remove_handle(multi_.get(), handle);
  --added_;
}

int Multi::on_socket(CURL*, curl_socket_t socket, int wanted, void* self, void*) {
  std::vector<pollfd>& watched = static_cast<Multi*>(self)->watched_;
  std::erase_if(watched, [socket](const pollfd& each) { return each.fd == socket; });
  const int events =
      ((wanted & CURL_POLL_IN) != 0 ? POLLIN : 0) | ((wanted & CURL_POLL_OUT) != 0 ? POLLOUT : 0);
  if (events != 0) watched.push_back({socket, static_cast<short>(events), 0});
  return 0;
}

Duration Multi::time_to_next_timer() const {
  long milliseconds = -1;
  curl_multi_timeout(multi_.get(), &milliseconds);
  return milliseconds < 0 ? Duration::max() : Duration(milliseconds);
}

void Multi::advance(Duration patience) {
  // This also starts the transfers that were added.
  curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running_);
  patience = running_ < added_ ? Duration(0) : std::min(patience, time_to_next_timer());
  // Outcomes that are collected together are saved together, so it pays to look for more while they come.
  while (running_ > 0 && serve_sockets(patience)) patience = Duration(0);
}

// True if a transfer has ended.
bool Multi::serve_sockets(Duration patience) {
  polled_ = watched_;
  if (::poll(polled_.data(), polled_.size(), static_cast<int>(patience.count())) <= 0) return false;
  const int running_before = running_;
  for (const pollfd& socket : polled_) {
    if (socket.revents == 0) continue;
    // libcurl learns the cause of an error by reading or writing.
    const int ready = (socket.revents & ~(POLLIN | POLLOUT)) != 0 ? socket.events : socket.revents;
    const int action =
        ((ready & POLLIN) != 0 ? CURL_CSELECT_IN : 0) | ((ready & POLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(multi_.get(), socket.fd, action, &running_);
  }
  return running_ < running_before;
}

std::optional<Multi::Ended> Multi::next_ended() {
  int more = 0;
  const CURLMsg* message = curl_multi_info_read(multi_.get(), &more);
  if (message == nullptr) return std::nullopt;
  return Ended{message->easy_handle, message->data.result};
}

}  // namespace rowcall::curl
