#pragma once

#include <cstdint>

#include "agent/loops/recorder.hpp"
#include "agent/pipeline/running_job.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// Gives one job's sink its share of the state file.
class Host : public SinkHost {
 public:
  Host(RunningJob& job, std::int64_t sink)
      : job_(job), sink_(sink), recorder_(job.state, job.guarded_tables, job.config->name) {}

  const std::string& job() const override { return job_.config->name; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override;
  void remember(const std::vector<Entry>& values) override;
  void commit_write(pg::Transaction& transaction, const pg::Database& database, const Event& cause,
                    const std::function<void()>& write) override;
  bool commit_shared(pg::Transaction& transaction, const std::function<void()>& write) override;
  bool tracks_writes(const pg::Database& database) const override;

 private:
  RunningJob& job_;
  std::int64_t sink_;
  loops::Recorder recorder_;
};

}  // namespace rowcall
