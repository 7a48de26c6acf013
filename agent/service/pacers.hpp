#pragma once

#include "agent/config/alerts.hpp"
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

  // Among several agents, each takes the part of a rate that it has of the jobs which use the sink.
  // Paused jobs count, since `resume` changes no owner, and so the parts are not taken again.
  void take_shares(const Config& config, const state::SavedJobs& saved) const {
    for (const auto& sink : config.sinks) {
      if (!sink->gap) continue;
      int own = 0;
      int all = 0;
      for (const auto& [name, job] : saved) {
        const auto used = job.sinks.find(sink->name);
        if (used == job.sinks.end() || used->second.removed || job.removed || is_alert_job(name)) continue;
        own += job.taken_as ? 1 : 0;
        all += job.taken_as || job.paused || job.health.state != state::JobState::paused ? 1 : 0;
      }
      of(sink->name)->set_gap(own > 0 ? *sink->gap * all / own : *sink->gap);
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
