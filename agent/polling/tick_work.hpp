#pragma once

#include "agent/polling/scheduled_work.hpp"

namespace rowcall {

// The polls of a job without tables: it fires at each tick of its schedule, if it has one.
class TickWork : public ScheduledWork {
 public:
  using ScheduledWork::ScheduledWork;

 private:
  Polled poll(const state::JobRow& row, Due due, state::Health& health) override;
  std::string server_zone(const std::string& last_seen) const;
};

}  // namespace rowcall
