#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "core/pg/database.hpp"
#include "core/pg/identifier.hpp"

namespace rowcall {

// Listens to the `wake_on` channels of one database, on a thread of its own, and reconnects when it has to.
class NotifyListener {
 public:
  // `notified` is called on that thread, with a channel's name.
  NotifyListener(pg::Database database, std::vector<pg::Identifier> channels,
                 std::function<void(const std::string&)> notified);

  void stop() { thread_.request_stop(); }
  // Then it can be destroyed without waiting.
  bool has_ended() const { return ended_; }

  const pg::Database& database() const { return database_; }
  const std::vector<pg::Identifier>& channels() const { return channels_; }

 private:
  void listen(const std::stop_token& token);

  const pg::Database database_;
  const std::vector<pg::Identifier> channels_;
  const std::function<void(const std::string&)> notified_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace rowcall
