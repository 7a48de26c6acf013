#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sinks/sql/mirror_sources.hpp"
#include "sinks/sql/mirror_statements.hpp"
#include "sinks/sql/target_ties.hpp"

namespace rowcall::sql {

// One table's part in a JointWrite: what is planned for its rows, and the questions that the target answers
// about them. A key is a JSON object of the key's columns as the target spells them, so that a row has just
// one.
class TiedTable {
 public:
  using Names = std::vector<std::string>;
  using RowList = std::vector<const MirrorRow*>;

  struct Planned {
    MirrorRow row;
    bool is_fresh = false;  // It was read from the source during this write.
    bool is_ahead = false;  // No event of the page has this version.
  };

  // Rows, sorted for the statements.
  struct Groups {
    RowList deletes;
    std::vector<RowList> upserts;  // Each list has rows with the same columns.
  };

  TiedTable(pg::Transaction& transaction, TargetTies read_ties,
            std::optional<MirrorSources::Source> its_source);
  TiedTable(const TiedTable&) = delete;

  bool is_followed() const { return source && source->is_followed; }
  bool is_deleted(const std::string& row_key) const;
  Groups groups(const Names& keys) const;
  Groups all_groups() const;
  // Stands for the row with this key.
  MirrorRow deletion(const std::string& row_key) const { return statements.fit(row_key, key, true); }

  // One for each row, in order.
  Names keys_of(MirrorRows rows) const;
  // The values of the parent's columns, as JSON objects, to which the rows refer and which no parent has.
  Names missing_parents(MirrorRows upserts, const ForeignKey& link, const TiedTable& parent) const;
  // The keys of the target's rows that have a value which one of these rows needs.
  Names in_the_way(MirrorRows upserts, const UniqueRule& rule) const;
  // The keys that follow this one in the target.
  Names keys_after(const std::string& row_key, std::size_t count) const;
  // For FROM, each as `t`: the target's rows that lose the values to which the foreign key refers.
  std::vector<pg::Sql> leaving(const Groups& rows, const ForeignKey& link) const;
  // Runs a statement that gives one column.
  Names texts_of(const pg::Sql& statement) const;

  const TargetTies ties;
  const MirrorTarget target;
  const MirrorStatements statements{target};
  const std::optional<MirrorSources::Source> source;
  Names key;  // The columns. Empty if no job mirrors into the table.
  std::map<std::string, Planned> plan;

 private:
  pg::Transaction& transaction_;
};

// Gives a JSON object of these columns of the row `alias`, under the `names`.
pg::Sql object_sql(pg::Literal alias, const TiedTable::Names& columns, const TiedTable::Names& names);
// Holds if the row `child` refers to the row `parent`.
pg::Sql refers_sql(const ForeignKey& link, pg::Literal child, pg::Literal parent);

}  // namespace rowcall::sql
