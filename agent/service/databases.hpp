#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "agent/polling/scheduled_work.hpp"
#include "agent/runtime/database_access.hpp"
#include "agent/runtime/notify_listener.hpp"
#include "agent/runtime/strand.hpp"

namespace rowcall {

// The agent's connections, polling threads and listeners, by database. A reload keeps those that still fit.
class Databases {
 public:
  struct Subscriber {
    std::shared_ptr<const JobConfig> job;
    std::weak_ptr<ScheduledWork> work;
    std::weak_ptr<Strand> strand;
  };

  // The scheduler outlives it.
  explicit Databases(Scheduler& scheduler) : scheduler_(scheduler) {}

  std::shared_ptr<DatabaseAccess> access_to(const pg::Database& database);
  // One slow database has no hold on another's polls.
  Lanes lanes_for(const std::string& database);

  // The jobs that `wake_on` should wake from now on.
  void subscribe(std::vector<Subscriber> subscribers);

  // Closes what is no longer needed.
  void tend();
  void stop();
  bool has_stopped() const { return ending_listeners_.empty(); }

 private:
  void wake(const std::string& database, const std::string& channel);

  Scheduler& scheduler_;
  std::map<std::string, std::shared_ptr<DatabaseAccess>> access_;
  std::map<std::string, Lanes> lanes_;
  std::mutex mutex_;  // Of the subscribers.
  std::map<std::pair<std::string, std::string>, std::vector<Subscriber>>
      subscribers_;  // By database and channel.
  std::list<NotifyListener> listeners_;
  std::list<NotifyListener> ending_listeners_;
};

}  // namespace rowcall
