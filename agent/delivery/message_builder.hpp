#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/pipeline/running_job.hpp"
#include "cursor/read/lookup.hpp"

namespace rowcall {

// $Answer: the JSON that the text holds, or else the text without the line break at its end.
Json answer_value(std::string_view answer);

// All that comes between a run being due and its try: the deadline, the recheck, conditions and templates.
class MessageBuilder {
 public:
  MessageBuilder(RunningJob& job, const SinkConfig& sink, bool wants_answer)
      : job_(job), sink_(sink), wants_answer_(wants_answer) {}

  // Fills in the message, or gives the outcome of a run that gets no try.
  std::optional<Outcome> build(state::Run& run, Time time, Message& message);
  bool asks_the_database() const;

 private:
  struct Described {
    TableShape shape;
    Stopwatch::time_point when;
  };

  std::optional<TableSpec> table_to_recheck(const Event& event) const;
  std::optional<Outcome> recheck(const TableSpec& table, const Event& event, std::string& current_row);
  std::optional<Outcome> check_conditions(Scope& scope, bool rechecked) const;

  RunningJob& job_;
  const SinkConfig& sink_;
  const bool wants_answer_;
  std::map<std::string, Described> shapes_;  // By the table's name.
};

}  // namespace rowcall
