#pragma once

#include <string>
#include <vector>

#include "sinks/sql/mirror_statements.hpp"

namespace rowcall::sql {

// Spells the records of new rows for COPY, which takes less than half the time of an upsert. It is pure.
// The server reads each value as it would from the record.
class CopyText {
 public:
  // The rows are no deletes. Both arguments outlive it.
  CopyText(const MirrorStatements& statements, MirrorRows rows);

  pg::Sql statement() const;
  // As pg::CopyData. It ends early at a row that it cannot spell: one that has other columns than the first,
  // or a composite value.
  std::string_view next_piece();
  bool has_given_all() const { return rows_.empty(); }

 private:
  struct Field {
    std::string_view name;  // As in the records.
    const TargetColumn* column = nullptr;
  };

  bool append_row(const MirrorRow& row);

  const MirrorTarget& target_;
  MirrorRows rows_;
  std::vector<Field> fields_;
  std::vector<const TargetColumn*> cleared_;
  std::string piece_;
};

}  // namespace rowcall::sql
