#pragma once

#include <memory>
#include <mutex>

#include "core/pg/connection.hpp"
#include "cursor/server_state.hpp"
#include "cursor/watermarks.hpp"

namespace rowcall {

// Lists the open transactions of one database. One reading serves all its jobs. It is thread-safe.
class ActivityProbe {
 public:
  // Gives a reading that was asked for no earlier than `moment`. It never waits for another thread's.
  std::shared_ptr<const Activity> read_since(Stopwatch::time_point moment, pg::Connection& connection);
  ServerReader& server_reader() { return server_reader_; }

 private:
  ServerReader server_reader_;
  std::mutex mutex_;
  std::shared_ptr<const Activity> latest_;
  Stopwatch::time_point latest_sent_;
};

}  // namespace rowcall
