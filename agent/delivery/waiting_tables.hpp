#pragma once

#include <map>
#include <string>

#include "agent/state/sink_store.hpp"

namespace rowcall {

// The tables whose rows a sink cannot take for now, as a mirror that lacks one target. It is pure.
// Their runs are saved, so that other tables go on. One run of each table is tried after each pause, and the
// others are put off for long. When that one ends, the caller makes them due again.
class WaitingTables {
 public:
  // Gives the run's next `due`.
  Time put_off(const state::Run& run, const Reason& why, Time time);
  // The run has had any other outcome. True if that ends the wait of its table.
  bool note_end(const state::Run& run, bool was_delivered);

  bool empty() const { return tables_.empty(); }
  // Why one of them waits; empty if none does.
  Reason reason() const { return empty() ? Reason() : tables_.begin()->second.why; }

 private:
  struct Waiting {
    std::int64_t tried = 0;  // The position of the run that is tried.
    Duration pause{0};
    Reason why;
  };

  std::map<std::string, Waiting> tables_;
};

}  // namespace rowcall
