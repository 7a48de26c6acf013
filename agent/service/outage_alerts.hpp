#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/health/episodes.hpp"
#include "agent/service/agent.hpp"

namespace rowcall {

// Tells the alert sinks that this agent cannot use its state, and that it can again. Other alerts wait in
// that very state, so these go through an agent of their own, whose state is temporary. A small file
// remembers what has been told, for the next process. For the main thread only.
class OutageAlerts {
 public:
  OutageAlerts(std::shared_ptr<const Config> config, Policies policies);
  OutageAlerts(const OutageAlerts&) = delete;
  // Waits for the tries in flight.
  ~OutageAlerts();

  void reconfigure(std::shared_ptr<const Config> config);
  // Call one of these at each use of the state, and at least every few seconds: they also keep tries going.
  void note_failure(const Error& failure);
  void note_success();
  // The process ends with this one, and so cannot wait to see whether it lasts.
  void note_last_failure(const Error& failure);

 private:
  class Courier;

  std::vector<Json> due_alerts();
  void send(const std::vector<Json>& alerts, Policies policies);
  bool save_note(const std::string& text);

  std::shared_ptr<const Config> config_;
  const Policies policies_;
  std::string note_;          // What the file holds.
  std::string earlier_note_;  // What it held before the last alert.
  health::Episodes episodes_{{}, {}};
  Time last_success_ = now();
  std::optional<Error> failure_;
  std::unique_ptr<Courier> courier_;  // Null until there is an alert.
};

}  // namespace rowcall
