#pragma once

#include <string>
#include <string_view>

#include "core/event/event.hpp"
#include "core/event/json.hpp"

namespace rowcall {

// The names that expressions reach for one event. Making one costs nothing: rows are parsed on first use.
// The event and the job's name must outlive it. Not thread-safe.
class Scope {
 public:
  // `current_row` is the row as `recheck` just read it; empty without one.
  Scope(const Event& event, std::string_view job, int attempt = 1, std::string current_row = {});

  const Event& event() const { return event_; }
  std::string_view job() const { return job_; }
  int attempt() const { return attempt_; }

  const Json& trigger_data();  // $TriggerData
  const Json& event_json();    // $Event

 private:
  const Event& event_;
  std::string_view job_;
  int attempt_;
  std::string current_row_;
};

}  // namespace rowcall
