#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.hpp"

namespace rowcall {

// What `rowcall test` was asked to try.
struct TrialRequest {
  std::optional<TableSpec> table;  // A pattern stands for the first of its tables that has a row.
  EventKind kind = EventKind::insert;
  std::optional<Json> row;         // Nothing: the table's newest.
  std::optional<Json> old;         // Laid over the row, it gives the row before an update.
  bool is_offline = false;         // No database may be asked. A job with a table then needs the row.
  std::optional<std::string> key;  // As it was typed. It chooses the row in place of the newest.
};

// The event that a poll would make of it.
struct Trial {
  Event event;
  bool is_watched = true;  // False if the table's `where` hides it.
  std::string timezone;    // The job's, else the server's; empty if that is not known.
  std::vector<std::string> notes;
};

// Given a row, it does without a database that cannot be reached, and notes what that leaves open.
Trial prepare_trial(const JobConfig& job, const TrialRequest& request);

}  // namespace rowcall
