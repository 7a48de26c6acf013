#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/pipeline/running_job.hpp"
#include "agent/state/writes.hpp"
#include "cursor/batch.hpp"

namespace rowcall::loops {

// An event whose chain is this long is the fourth level.
constexpr std::size_t most_levels = 3;

// Whose doing the changes of one page are. A change is the agent's only if every write that it merges is.
class Attribution {
 public:
  struct Verdict {
    bool is_echo = false;            // It comes from this job's own writes, or from what they led to.
    std::vector<std::string> chain;  // Empty if anyone else may have had a part in it.
  };

  // May ask the job's database, so no transaction of the state file should be open. Throws Error.
  Attribution(RunningJob& job, std::size_t table, const TableShape& shape,
              const std::vector<Change>& changes);

  // By place among the changes; nothing for the rest.
  const std::map<std::size_t, Verdict>& verdicts() const { return verdicts_; }
  // In the transaction that saves the changes.
  void settle();

 private:
  // The latest first.
  using Trace = std::vector<state::OwnWrite>;

  Trace trace(const Change& change);
  Trace follow(std::uint32_t xmin, const std::string& key, const Change& change);
  void drop_unconfirmed(std::map<std::size_t, Trace>& traces, std::int64_t oid) const;
  Verdict verdict_on(const Trace& trace) const;

  RunningJob& job_;
  const TableSpec& spec_;
  std::vector<std::string> key_;
  state::Writes writes_;
  bool has_deletions_ = false;
  std::vector<std::string> keys_with_deletions_;
  std::map<std::size_t, Verdict> verdicts_;
};

std::string why_chain_stops(const std::vector<std::string>& chain);

}  // namespace rowcall::loops
