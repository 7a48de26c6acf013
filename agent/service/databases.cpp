#include "agent/service/databases.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// Each thread uses one connection.
constexpr WorkerPool::Limits polling_threads{
    .few = 4, .most = 16, .patience = Duration(250), .most_with_receivers = 16};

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

Lanes Databases::lanes_for(const std::string& database) {
  auto found = lanes_.find(database);
  if (found == lanes_.end())
    found = lanes_.emplace(database, Lanes::of_polls(scheduler_.add_pool(polling_threads))).first;
  return found->second;
}

void Databases::subscribe(std::vector<Subscriber> subscribers) {
  std::map<std::string, std::pair<pg::Database, std::vector<pg::Identifier>>> wanted;
  decltype(subscribers_) by_channel;
  for (Subscriber& subscriber : subscribers) {
    const JobConfig& job = *subscriber.job;
    auto& [database, channels] = wanted[job.database->name];
    database = *job.database;
    std::vector<Subscriber>& others = by_channel[{database.name, job.wake_on->name()}];
    if (others.empty()) channels.push_back(*job.wake_on);
    others.push_back(std::move(subscriber));
  }
  {
    const std::lock_guard lock(mutex_);
    subscribers_.swap(by_channel);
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
  const auto found = subscribers_.find({database, channel});
  if (found == subscribers_.end()) return;
  // With the same time, they share what they read of the database.
  const auto time = Stopwatch::now();
  for (const Subscriber& subscriber : found->second) {
    if (const auto work = subscriber.work.lock()) work->request_poll(time);
    if (const auto strand = subscriber.strand.lock()) strand->wake();
  }
}

void Databases::tend() {
  ending_listeners_.remove_if([](const NotifyListener& listener) { return listener.has_ended(); });
  std::erase_if(access_, [](const auto& entry) { return entry.second.use_count() == 1; });
  for (const auto& [name, access] : access_) access->close_spare_connections();
}

void Databases::stop() {
  subscribe({});
  for (const auto& [name, access] : access_) access->interrupt();
}

}  // namespace rowcall
