#include "core/pg/listener.hpp"

#include <algorithm>

#include "core/pg/hosts.hpp"

namespace rowcall::pg {

Listener::Listener(const Database& database, const std::vector<Identifier>& channels)
    : login_(database.connection.login), timeout_(database.timeout) {
  ChosenHost host = connect_to_best_host(database);
  // A standby refuses LISTEN.
  if (host.is_fallback) throw no_primary_failure(database);
  link_ = std::move(host.link);
  used_ = std::move(host.login);
  for (const auto& channel : channels) link_->listen(channel, timeout_);
}

std::vector<std::string> Listener::wait(Duration patience) {
  const auto start = Stopwatch::now();
  do {
    if (since(last_heard_) >= timeout_) {
      link_->ping(timeout_);
      last_heard_ = Stopwatch::now();
    }
    auto channels = link_->notified(std::clamp(patience - since(start), Duration(1), timeout_));
    if (!channels.empty()) {
      last_heard_ = Stopwatch::now();
      return channels;
    }
  } while (since(start) < patience);
  return {};
}

}  // namespace rowcall::pg
