#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "agent/polling/job_record.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// The cursor value after which a table that began with `start` fires, if there is one.
std::optional<std::string> base_of(const Start& start, const SourceStatus& status);

struct ResetOutcome {
  std::optional<std::string> base;  // It is given if it is a cursor value.
  std::int64_t skipped = 0;         // At least this many changes will never fire,
  bool has_counted_all = false;     // or just this many.
  bool has_dropped_copy = false;
};

struct ResetListener {
  std::function<void(const PollProgress&)> show;
  std::function<void(const TableSpec& table, const ResetOutcome& outcome)> done;
};

// Gives the chosen tables of a job a new base, at once, whether or not a service is running. Waiting runs
// stay. They are among `present`, which is what present_tables() gives for the job.
void reset_tables(state::Store& store, const JobConfig& job, pg::Connection& connection,
                  std::span<const TableSpec> present, std::span<const TableSpec> chosen, const Start& start,
                  const ResetListener& listener);

// Ends the doubts of the job's tables, and gives them.
std::vector<SourceStatus::Doubt> accept_doubts(state::Store& store, const JobConfig& job);

}  // namespace rowcall
