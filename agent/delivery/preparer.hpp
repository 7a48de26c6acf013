#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/pipeline/running_job.hpp"
#include "agent/state/runs.hpp"
#include "cursor/lookup.hpp"

namespace rowcall {

// Why a run gets no try just now.
struct Refusal {
  Outcome outcome;
  bool for_good = false;  // Another try would change nothing, so a failure is final.
};

// All that comes between a run being due and its try: the deadline, the recheck, conditions and templates.
class Preparer {
 public:
  Preparer(RunningJob& job, const SinkConfig& sink) : job_(job), sink_(sink) {}

  // Fills in the message, or says why not.
  std::optional<Refusal> prepare(const state::Run& run, Time time, Message& message);
  bool asks_the_database() const;

 private:
  struct Described {
    TableShape shape;
    Stopwatch::time_point when;
  };

  const TableSpec* table_to_recheck(const Event& event) const;
  std::optional<FoundRow> read_again(const TableSpec& table, const Event& event);
  std::optional<Refusal> check_conditions(Scope& scope, bool rechecked) const;

  RunningJob& job_;
  const SinkConfig& sink_;
  std::map<const TableSpec*, Described> shapes_;
};

}  // namespace rowcall
