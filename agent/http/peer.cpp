#include "agent/http/peer.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace rowcall::http {

bool Peer::wait_for(short event) {
  const Duration left = -since(deadline_);
  if (left <= Duration(0)) return false;
  pollfd watched{socket_.get(), event};
  waiting_ = true;
  const int ready = ::poll(&watched, 1, static_cast<int>(left.count()));
  waiting_ = false;
  return ready != 0;
}

ssize_t Peer::read(std::span<char> buffer) {
  while (Stopwatch::now() < deadline_) {
    const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (count >= 0 || errno != EAGAIN || !wait_for(POLLIN)) return count;
  }
  return -1;
}

ssize_t Peer::write(std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      rest.remove_prefix(count);
    } else if (errno != EAGAIN || !wait_for(POLLOUT)) {
      return -1;
    }
  }
  return std::ssize(bytes);
}

void Peer::linger() {
  ::shutdown(socket_.get(), SHUT_WR);
  allow(std::chrono::seconds(2));
  std::array<char, 16384> unwanted{};
  while (read(unwanted) > 0) {
  }
}

void Peer::stop_reading() {
  ::shutdown(socket_.get(), SHUT_RD);
}

void Peer::hang_up() {
  ::shutdown(socket_.get(), SHUT_RDWR);
}

}  // namespace rowcall::http
