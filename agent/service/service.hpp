#pragma once

#include <atomic>
#include <memory>

#include "agent/config/config.hpp"
#include "agent/http/server.hpp"
#include "agent/service/agent.hpp"
#include "agent/service/progress_line.hpp"
#include "agent/service/signals.hpp"

namespace rowcall {

// The main loop of `rowcall run`: signals, reloads, systemd, and the upkeep of the state file.
class Service {
 public:
  // The caller holds the state file's lock.
  Service(Config config, Agent::Options options);

  // Returns after a stop signal or, with `once`, when all is done. False if `once` left something undone.
  bool run();

 private:
  bool serve();
  void reload();
  void keep_house();
  void drop_expired();
  bool shut_down(bool well);

  Signals signals_;
  Alarm alarm_;
  std::shared_ptr<const Config> config_;
  const Agent::Options options_;
  std::unique_ptr<state::Store> store_;
  Agent agent_;
  ProgressLine progress_line_;
  std::atomic<bool> server_has_written_ = false;
  std::unique_ptr<http::Server> server_;  // Null without `listen`, and with `once`.

  Stopwatch::time_point house_kept_;
  Time expired_dropped_;
  Stopwatch::time_point space_checked_;
  log::LastingError upkeep_error_;
};

}  // namespace rowcall
