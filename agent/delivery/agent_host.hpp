#pragma once

#include "agent/loops/recorder.hpp"
#include "agent/pipeline/running_job.hpp"
#include "core/pg/connection.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// Gives one job's sink its share of the store, and the loop guard.
class AgentHost : public SinkHost {
 public:
  AgentHost(const RunningJob& job, state::SinkStore& store,
            std::shared_ptr<loops::GuardedTables> guarded_tables, MirrorSources* mirror_sources)
      : running_(job),
        job_(job.config->name),
        job_store_(*job.store),
        store_(store),
        recorder_(job.agent_store, std::move(guarded_tables), job_),
        mirror_sources_(mirror_sources) {}

  const std::string& job() const override { return job_; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return store_.recall(keys);
  }
  void remember(const std::vector<Entry>& values) override { store_.remember(values); }
  void commit_write(pg::Transaction& transaction, const Event& cause,
                    const std::function<void()>& write) override {
    recorder_.commit(transaction, cause, [&] { write_while_owner(write); });
  }
  bool commit_shared(pg::Transaction& transaction, const std::function<void()>& write) override {
    return recorder_.commit_together(transaction, [&] { write_while_owner(write); });
  }
  bool tracks_writes() const override { return !recorder_.expects_nothing_to_record(); }
  std::map<std::string, std::string> lost_names(const std::string& table) override {
    return running_.columns.lost_names(*running_.config, table);
  }
  MirrorSources* mirror_sources() override { return mirror_sources_; }

 private:
  // One try is many transactions, and a stale one would undo what the next owner has written. The rows are
  // locked when the lease is checked, so that owner's writes come later.
  void write_while_owner(const std::function<void()>& write) const {
    write();
    if (!job_store_.is_held())
      throw pg::Failure(pg::Failure::Kind::unreachable, "this agent's lease has run out");
  }

  const RunningJob& running_;
  const std::string& job_;
  const state::JobStore& job_store_;
  state::SinkStore& store_;
  loops::Recorder recorder_;
  MirrorSources* mirror_sources_;
};

}  // namespace rowcall
