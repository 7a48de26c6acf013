#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "sinks/sql/tied_table.hpp"

namespace rowcall::sql {

// Carries out the plans of a JointWrite. A row that no UPDATE can bring into its planned form is lifted: it
// is deleted by a first statement, with every row that refers to it, and all are inserted again by the one
// that writes the plans. That makes up no value, so it suits every type and constraint, and the columns that
// only the target has are kept.
class LiftedRows {
 public:
  using Tables = std::function<TiedTable&(std::int64_t oid)>;

  LiftedRows(pg::Transaction& transaction, Tables tables)
      : transaction_(transaction), tables_(std::move(tables)) {}

  // Notes the rows that this table's plan needs lifted. All plans must be complete.
  void find_in(const TiedTable& table);
  void write(std::span<TiedTable* const> planned);

 private:
  struct Row {
    std::string key;     // Empty if the table has none.
    std::string record;  // The text of each column, as in MirrorRow.
  };
  // By their partition's oid and their ctid, since a table that no job mirrors into need not have a key.
  using Rows = std::map<std::string, Row>;

  // `rows` is for FROM, and gives rows of the table as `t`.
  void lift(const TiedTable& table, const pg::Sql& rows);
  void add_statements(const TiedTable& table, std::vector<pg::Sql>& statements) const;

  pg::Transaction& transaction_;
  Tables tables_;
  std::map<const TiedTable*, Rows> lifted_;
};

}  // namespace rowcall::sql
