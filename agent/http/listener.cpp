#include "agent/http/listener.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace rowcall::http {
namespace {

constexpr std::size_t most_clients = 128;
// In a crowd, a client that is this old and still keeps us waiting is dropped.
constexpr Duration slow{250};
constexpr int crowded_pause_ms = 20;

Descriptor listen_on(const ListenAddress& address) {
  const auto failure = [&](std::string_view cause) {
    return Error(fmt::format("cannot listen on port {} of {}: {}", address.port, address.host, cause),
                 "choose another `listen` under [agent], or stop the program that has this one");
  };
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int code =
          ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list))
    throw failure(::gai_strerror(code));
  const Handle<addrinfo, ::freeaddrinfo> owner(list);

  int cause = 0;
  for (const addrinfo* each = list; each != nullptr && cause != EADDRINUSE; each = each->ai_next) {
    Descriptor socket(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    if (socket && ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        ::bind(socket.get(), each->ai_addr, each->ai_addrlen) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    cause = errno;
  }
  throw failure(std::generic_category().message(cause));
}

}  // namespace

Listener::Listener(const ListenAddress& address, Handler handler)
    : socket_(listen_on(address)), protocol_(std::move(handler)) {}

Listener::~Listener() {
  stop();
}

void Listener::start() {
  thread_ = std::jthread([this] { run(); });
}

void Listener::stop() {
  stopping_ = true;
  alarm_.ring();
}

void Listener::run() {
  bool crowded = false;
  while (!stopping_) {
    std::array<pollfd, 2> watched{{{alarm_.descriptor(), POLLIN}, {socket_.get(), POLLIN}}};
    ::poll(watched.data(), crowded ? 1 : 2, crowded ? crowded_pause_ms : -1);
    alarm_.silence();
    clients_.remove_if([](const Client& client) { return client.done.load(); });
    crowded = watched[1].revents != 0 && !(make_room() && admit());
  }
  socket_ = Descriptor();
  for (Client& client : clients_) client.peer.stop_reading();
  clients_.clear();
  stopped_ = true;
}

// True if there is room already.
bool Listener::make_room() {
  if (clients_.size() < most_clients) return true;
  const auto slowest = std::ranges::find_if(clients_, [](const Client& client) {
    return client.peer.keeps_us_waiting() && client.peer.age() > slow;
  });
  if (slowest != clients_.end()) slowest->peer.hang_up();
  return false;
}

// False if the system has no descriptor or thread to spare just now.
bool Listener::admit() {
  Descriptor socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) return false;
  Client& client = clients_.emplace_back(std::move(socket));
  try {
    client.thread = std::jthread([this, &client] {
      protocol_.serve(client.peer);
      client.done = true;
      alarm_.ring();
    });
  } catch (const std::system_error&) {
    clients_.pop_back();
    return false;
  }
  return true;
}

}  // namespace rowcall::http
