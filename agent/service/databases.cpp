#include "agent/service/databases.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// Each thread uses one connection.
constexpr WorkerPool::Limits polling_threads{.few = 4, .most = 16, .patience = Duration(500)};

bool is_same(const pg::Database& left, const pg::Database& right) {
  return left.name == right.name && left.connection == right.connection && left.timeout == right.timeout;
}

}  // namespace

std::shared_ptr<DatabaseAccess> Databases::access_to(const pg::Database& database) {
  auto& access = access_[database.name];
  if (access && is_same(access->database(), database)) return access;
  // A poll may be hanging on the old address, which is often why it was changed.
  if (access) access->interrupt();
  return access = std::make_shared<DatabaseAccess>(database);
}

WorkerPool& Databases::pool_for(const std::string& database) {
  return pools_.try_emplace(database, polling_threads).first->second;
}

void Databases::subscribe(std::vector<Subscriber> subscribers) {
  std::map<std::string, std::pair<pg::Database, std::vector<pg::Identifier>>> wanted;
  for (const Subscriber& subscriber : subscribers) {
    auto& [database, channels] = wanted[subscriber.job->database->name];
    database = *subscriber.job->database;
    if (std::ranges::count(channels, *subscriber.job->wake_on) == 0)
      channels.push_back(*subscriber.job->wake_on);
  }
  {
    const std::lock_guard lock(mutex_);
    subscribers_ = std::move(subscribers);
  }

  for (auto next = listeners_.begin(); next != listeners_.end();) {
    const auto listener = next++;
    const auto found = wanted.find(listener->database().name);
    if (found != wanted.end() && is_same(found->second.first, listener->database()) &&
        found->second.second == listener->channels()) {
      wanted.erase(found);
    } else {
      listener->stop();
      ending_listeners_.splice(ending_listeners_.end(), listeners_, listener);
    }
  }
  for (const auto& entry : wanted) {
    listeners_.emplace_back(
        entry.second.first, entry.second.second,
        [this, database = entry.first](const std::string& channel) { wake(database, channel); });
  }
}

void Databases::wake(const std::string& database, const std::string& channel) {
  const std::lock_guard lock(mutex_);
  for (const Subscriber& subscriber : subscribers_) {
    if (subscriber.job->database->name != database || subscriber.job->wake_on->name() != channel) continue;
    if (const auto work = subscriber.work.lock()) work->request_poll();
    if (const auto strand = subscriber.strand.lock()) strand->wake();
  }
}

bool Databases::tend() {
  ending_listeners_.remove_if([](const NotifyListener& listener) { return listener.has_ended(); });
  std::erase_if(access_, [](const auto& entry) { return entry.second.use_count() == 1; });
  for (const auto& [name, access] : access_) access->close_spare_connections();
  bool waiting = false;
  for (auto& [name, pool] : pools_) waiting |= pool.tend();
  return waiting;
}

void Databases::stop() {
  subscribe({});
  for (const auto& [name, access] : access_) access->interrupt();
}

}  // namespace rowcall
