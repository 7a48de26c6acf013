#pragma once

#include "agent/config/config.hpp"
#include "agent/delivery/pacer.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// The pacer of each sink that has a `rate`. A reload keeps it, and so its spacing.
class Pacers {
 public:
  void renew(const Config& config, const state::SavedJobs& saved) {
    auto earlier = std::exchange(pacers_, {});
    for (const auto& sink : config.sinks) {
      if (!sink->gap) continue;
      std::shared_ptr<Pacer>& pacer = pacers_[sink->name] = earlier[sink->name];
      if (!pacer) pacer = std::make_shared<Pacer>(*sink->gap, last_sent(sink->name, saved), Moment::now());
      pacer->set_gap(*sink->gap);
    }
  }

  // The job's last owner may have used its sinks a moment ago.
  void note_last_sends(const state::SavedJob& job, Moment now) const {
    for (const auto& [name, sink] : job.sinks) {
      if (of(name) && sink.last_sent) of(name)->note_sent(*sink.last_sent, now);
    }
  }

  // Null without a `rate`.
  std::shared_ptr<Pacer> of(const std::string& sink) const {
    return pacers_.contains(sink) ? pacers_.at(sink) : nullptr;
  }

 private:
  static std::optional<Time> last_sent(const std::string& sink, const state::SavedJobs& saved) {
    std::optional<Time> last;
    for (const auto& [name, job] : saved) {
      if (job.sinks.contains(sink)) last = std::max(last, job.sinks.at(sink).last_sent);
    }
    return last;
  }

  std::map<std::string, std::shared_ptr<Pacer>> pacers_;
};

}  // namespace rowcall
