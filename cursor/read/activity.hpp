#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "core/pg/connection.hpp"
#include "cursor/read/server_state.hpp"
#include "cursor/read/table_writes.hpp"
#include "cursor/read/top_check.hpp"

namespace rowcall {

// Lists the open transactions of one database. One reading serves all its jobs. It is thread-safe.
class ActivityProbe {
 public:
  // Gives a reading that was asked for no earlier than `moment`. It waits for another thread's, but not for
  // long, since that thread's connection may have gone silent.
  std::shared_ptr<const ActivityReading> read_since(Stopwatch::time_point moment, pg::Connection& connection);
  // Tells how long a reading should serve polls that can come back later. This is zero while they are cheap.
  Duration time_between_readings();

  ServerReader& server_reader() { return server_reader_; }
  TopChecks& top_checks() { return top_checks_; }
  WriteCounts& write_counts() { return write_counts_; }
  VersionDigests& version_digests() { return version_digests_; }

 private:
  void adopt(const std::shared_ptr<ActivityReading>& reading);

  ServerReader server_reader_;
  TopChecks top_checks_;
  WriteCounts write_counts_;
  VersionDigests version_digests_;
  std::mutex mutex_;
  std::condition_variable reading_ended_;
  int readers_ = 0;
  std::shared_ptr<const ActivityReading> latest_;
  Duration usual_cost_{0};  // The lesser of the last two, since any one reading may be held up.
};

}  // namespace rowcall
