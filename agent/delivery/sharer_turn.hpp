#pragma once

#include <functional>
#include <string>

#include "agent/config/config.hpp"

namespace rowcall {

// Lets one job at a time have tries at a sink with `latest` that it has sharers for. A job keeps its turn
// until its outcomes are saved, so that the next one's SharerWatch knows them. Turns go in the order of
// asking. Only a running worker has the turn, so the wait for it ends. It holds within one process.
class SharerTurn {
 public:
  SharerTurn(const JobConfig& job, const SinkConfig& sink);
  SharerTurn(const SharerTurn&) = delete;
  SharerTurn& operator=(const SharerTurn&) = delete;
  ~SharerTurn() { leave(); }

  // Returns once it has the turn, or `gives_up`.
  void take(const std::function<bool()>& gives_up);
  // Whether another job waits for it.
  bool is_awaited() const;
  bool is_held() const { return is_in_line_; }
  void leave();

 private:
  std::string sink_;  // Empty if it needs no turns.
  bool is_in_line_ = false;
};

}  // namespace rowcall
