#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/state/store.hpp"
#include "agent/why/answer.hpp"

// What `rowcall why` and /api/why find out. It reads the state and the job's database, and changes neither.
namespace rowcall::why {

struct Question {
  std::string key;                 // As it was typed.
  std::optional<TableSpec> table;  // One of the job's tables or patterns, or else all of them.
  bool may_see_rows = false;
  bool agent_is_running = false;
};

// It has only what whoever asked may see.
struct Report {
  std::string job;
  std::string key;
  std::string table;  // Empty if no single one has the key.
  std::vector<std::string> tables;
  Answer answer;
  std::vector<state::RunReport> runs;  // The oldest first.

  // `status = "NEW", total = 5`
  std::string values_text() const;
  Json::Object to_json() const;
};

// The job has a table. Throws BadKeyText.
Report inquire(const Config& config, state::Store& store, const JobConfig& job, const Question& question);

}  // namespace rowcall::why
