#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/pg/connection.hpp"
#include "sinks/sink.hpp"

namespace rowcall::lua {

// One row of a `rules_table`.
struct Rule {
  std::string name;
  std::string source_table;
  std::string script;
  std::int64_t version = 0;
  bool enabled = true;
  std::vector<std::string> trigger_cols;  // Empty means all.
  std::vector<std::string> on_events;     // Likewise.
  std::string fault;                      // Why the row's lists could not be read.
  std::string state_id;                   // Empty if the table lacks that column.

  // These throw Error, which says what keeps the rule from running.
  void validate() const;
  void validate_all_but_script() const;
  // A digest of all its columns. Unlike `version`, it changes with every edit, whoever makes it.
  std::string revision() const;
  bool operator==(const Rule&) const = default;
};

// Whether a rule's `source_table`, which may be a pattern, stands for the table of this name.
bool covers(const std::string& source_table, const std::string& table);

// A rule that the editor makes under a name that was in use must not inherit that name's `state`, also in a
// table without `state_id`. So the editor saves a new generation of the name under this key of the sink's
// memory.
std::string generation_key(const std::string& rule);

// What an editor saw of a rule. Only what is given is compared.
struct SeenRule {
  std::string name;
  std::optional<std::int64_t> version;
  std::optional<std::string> revision;
};

// Each call may throw Error or pg::Failure.
class RulesTable {
 public:
  RulesTable(pg::Database database, pg::QualifiedName table);

  // To connect with.
  const pg::Database& database() const { return database_; }
  const pg::QualifiedName& name() const { return table_; }
  // Throws Error, with the SQL to run, if the failure comes of a missing table or grant.
  void refuse_if_unprepared(pg::Connection& connection, const pg::Failure& failure) const;

  // In the order in which they run: by name.
  std::vector<Rule> list(pg::Connection& connection) const;
  // Adds a rule whose version is 0; otherwise replaces the rule of that name, if it still has that version
  // and revision. Refuses a rule that is not valid, but lets a broken script be switched off. Returns the new
  // version.
  std::int64_t save(pg::Connection& connection, const Rule& rule,
                    const std::optional<std::string>& revision) const;
  // Refuses a rule that is no longer as it was seen. False if there is none of that name.
  bool remove(pg::Connection& connection, const SeenRule& seen) const;

 private:
  pg::Database database_;
  pg::QualifiedName table_;
};

// Null unless this is a lua sink with a `rules_table`. It lives as long as the sink.
const RulesTable* rules_table_of(const SinkConfig& config);

}  // namespace rowcall::lua
