#pragma once

#include "agent/loops/recorder.hpp"
#include "agent/pipeline/running_job.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// Gives one job's sink its share of the store, and the loop guard.
class AgentHost : public SinkHost {
 public:
  AgentHost(const RunningJob& job, state::SinkStore& store)
      : job_(job.config->name), store_(store), recorder_(job.agent_store, job.guarded_tables, job_) {}

  const std::string& job() const override { return job_; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return store_.recall(keys);
  }
  void remember(const std::vector<Entry>& values) override { store_.remember(values); }
  void commit_write(pg::Transaction& transaction, const pg::Database& /*database*/, const Event& cause,
                    const std::function<void()>& write) override {
    recorder_.commit(transaction, cause, write);
  }
  bool commit_shared(pg::Transaction& transaction, const std::function<void()>& write) override {
    return recorder_.commit_together(transaction, write);
  }
  bool tracks_writes(const pg::Database& /*database*/) const override {
    return !recorder_.expects_nothing_to_record();
  }

 private:
  const std::string& job_;
  state::SinkStore& store_;
  loops::Recorder recorder_;
};

}  // namespace rowcall
