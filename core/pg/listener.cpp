#include "core/pg/listener.hpp"

#include <algorithm>

#include "core/pg/hosts.hpp"

namespace rowcall::pg {

struct Listener::Session {
  explicit Session(const Database& database) : timeout(database.timeout) {
    ChosenHost host = connect_to_best_host(database);
    // A standby refuses LISTEN.
    if (host.is_fallback) throw no_primary_failure(database);
    link = std::move(host.link);
  }

  std::unique_ptr<Link> link;
  Duration timeout;
  Stopwatch::time_point last_heard = Stopwatch::now();
};

Listener::Listener(const Database& database, const std::vector<Identifier>& channels)
    : session_(std::make_unique<Session>(database)) {
  for (const auto& channel : channels) session_->link->listen(channel, database.timeout);
}

Listener::~Listener() = default;

std::vector<std::string> Listener::wait(Duration patience) {
  auto& [link, timeout, last_heard] = *session_;
  const auto start = Stopwatch::now();
  do {
    if (since(last_heard) >= timeout) {
      link->ping(timeout);
      last_heard = Stopwatch::now();
    }
    auto channels = link->notified(std::clamp(patience - since(start), Duration(1), timeout));
    if (!channels.empty()) {
      last_heard = Stopwatch::now();
      return channels;
    }
  } while (since(start) < patience);
  return {};
}

}  // namespace rowcall::pg
