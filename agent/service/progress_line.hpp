#pragma once

#include <map>
#include <string>

#include "agent/polling/job_record.hpp"

namespace rowcall {

// Shows how far long polls have come, on one line of a terminal. Elsewhere it shows nothing.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine() { show({}); }

  bool is_wanted() const { return on_terminal_; }
  void show(const std::map<std::string, PollProgress>& polls);

 private:
  bool on_terminal_;
  std::string shown_;
};

}  // namespace rowcall
