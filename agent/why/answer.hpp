#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/reports/report.hpp"

// Why a row has or has not arrived. It is pure: all that it knows is in the facts.
namespace rowcall::why {

// What the database and the job's progress show of the key, in one table.
struct RowFacts {
  TableSpec table;  // Its `start` is the one that its first poll would take.
  Origin origin;
  std::string timezone;
  std::optional<std::string> row;  // Nothing if the table has none with the key.
  bool passes_where = true;
  Json::Object where_values;  // Of the columns that `where` names, if it fails.
  RowTrace trace;
};

struct Facts {
  const JobConfig& job;
  state::JobReport report;  // With its problems.
  bool agent_is_running = false;
  Time time;
  Time history_from = Time::max();     // No run that has finished since then is forgotten.
  std::vector<state::RunReport> runs;  // Of this key.
  std::string table;                   // Empty unless the key has led to just one.
  // There is just one of the next three.
  std::optional<RowFacts> found;
  std::optional<Error> failure;     // The table cannot be asked.
  std::vector<std::string> tables;  // Several of the job's tables may have the key.
};

struct Answer {
  enum class Kind {
    unknown,
    several_tables,
    no_such_row,
    fails_where,
    fails_when,
    not_watched,
    no_date,
    null_cursor,
    before_job,
    no_run,
    waits_for_poll,
    waits_for_sweep,
    waits_for_timer,
    waits_for_step,
    queued,
    running,
    retrying,
    failed,
    skipped,
    delivered,
  };

  Kind kind = Kind::unknown;
  Reason reason;
  std::string hint;
  std::vector<Reason> notes;
  // These two are only for those who may see rows.
  std::string condition;  // The `where` or `when` that fails,
  Json::Object values;    // and the columns that it reads.
};

std::string_view name_of(Answer::Kind kind);

// `key` is as it was typed, for the commands in hints.
Answer answer_for(const Facts& facts, const std::string& key);

}  // namespace rowcall::why
