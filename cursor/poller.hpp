#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cursor/activity.hpp"
#include "cursor/head.hpp"
#include "cursor/poll.hpp"

namespace rowcall {

// Turns one table of one job into changes. One thread at a time.
class Poller {
 public:
  struct Request {
    pg::Connection& connection;
    ActivityProbe& probe;
    Stopwatch::time_point due;  // Whatever was committed before this is found.
    Pace& pace;
    Duration sweep_every{0};
    bool with_xmin = false;
  };

  struct Result {
    bool caught_up = true;
    bool registered = false;  // This was the table's first poll.
    std::optional<OpenTransaction> oldest_transaction;
  };

  // The memory outlives the poller.
  Poller(TableSpec spec, Memory& memory) : spec_(std::move(spec)), memory_(memory) {}

  // Throws Error, or Stopped. What was saved until then holds, and the next poll goes on from there.
  Result poll(const Request& request);

  // Forgets the table's past and makes `start` its base, without taking a row.
  void restart(const Request& request, const Start& start);

  // Both are there once a poll has succeeded.
  const TableShape& shape() const { return *shape_; }
  const Progress& progress() const { return *progress_; }

 private:
  // What lets a poll be skipped.
  struct Rest {
    std::string snapshot;
    std::vector<std::string> open_transactions;
  };

  Result poll_or_forget(const Request& request, const std::optional<Start>& restart);
  Result full_poll(const Request& request, const std::optional<Start>& restart);
  HeadReading read_current_head(pg::Connection& connection);
  Source source_of(const Request& request, const HeadReading& reading) const;
  void begin(const Poll& poll, const HeadReading& reading, const Start& start);
  void refuse_other_source(const Source& source) const;
  bool follow_set_back(const Poll& poll, const HeadReading& reading);
  bool read_changes(const Poll& poll, bool sweep_due);
  bool is_sweep_due(const Request& request) const;
  bool is_settled() const;
  std::optional<OpenTransaction> oldest_of(const Activity& activity) const;

  TableSpec spec_;
  Memory& memory_;
  PageSize page_size_;
  std::optional<TableShape> shape_;
  Stopwatch::time_point described_;
  std::optional<Progress> progress_;
  std::optional<Rest> rest_;
  std::string swept_snapshot_;
};

}  // namespace rowcall
