#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/event/event.hpp"
#include "sinks/lua/trial.hpp"

// Finds why a valid rule would not run on the rows that its author expects. These are only warnings, since
// another agent may share the rules table.
namespace rowcall::lua {

// The rows of one table, as one job hands them to the rules.
struct RuleSource {
  struct Columns {
    std::vector<std::string> read;
    std::vector<std::string> key;
  };

  std::string job;
  std::string table;  // A name or a pattern.
  std::set<EventKind> events;
  std::vector<std::string> entity;  // Empty: the key.
  std::optional<Columns> columns;   // Nothing if the table could not be described.
};

// Whether the rule may be for this table, or for one that this pattern matches.
bool is_for_table(const Rule& rule, const std::string& table);

// There are none if the rule is off or not valid, or if it fits one of the sources. The script is tried on an
// empty row, and `nil_reads` are those of a trial on a sample.
std::vector<Error> misfits_of(const Rule& rule, const std::vector<RuleSource>& sources,
                              NilReads nil_reads = {});

}  // namespace rowcall::lua
