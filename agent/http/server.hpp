#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "agent/http/context.hpp"
#include "agent/http/listener.hpp"

namespace rowcall::http {

// All that is served on `agent.listen`. It meets the service only in the state, as the commands do.
class Server {
 public:
  // Takes the port, or throws Error. `wake_service` is called, on any thread, after a write to the state.
  Server(const ListenAddress& address, std::shared_ptr<const Config> config, state::Store& store,
         std::vector<std::string> only_jobs, std::function<void()> wake_service);

  void start() { listener_.start(); }
  void reconfigure(std::shared_ptr<const Config> config);
  // To be called several times a second.
  void keep_watch();
  void stop() { listener_.stop(); }
  bool has_stopped() const { return listener_.has_stopped(); }

 private:
  Context context();

  std::mutex config_mutex_;
  std::shared_ptr<const Config> config_;
  const std::vector<std::string> only_jobs_;
  const std::function<void()> wake_service_;
  const std::unique_ptr<state::Store> reader_;
  const std::unique_ptr<state::Store> searcher_;
  const std::unique_ptr<state::Store> writer_;
  state::Ownership& ownership_;
  Monitor monitor_;
  Stopwatch::time_point sampled_;
  Listener listener_;  // Last, so that its threads end first.
};

}  // namespace rowcall::http
