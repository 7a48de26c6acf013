#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/adaptive_size.hpp"
#include "cursor/catalog/table_shape.hpp"
#include "sinks/sql/mirror_statements.hpp"

namespace rowcall {

// A key for which a mirror and its table were unlike when they were looked at.
struct RowDifference {
  enum class Kind { missing, differs, extra };  // In the mirror.

  std::string key;  // A JSON object.
  Kind kind = Kind::differs;
  std::string source_row;      // As JSON; empty if there is none.
  std::string target_version;  // Changes with each write of the mirror's row.
};

// Compares a table with its mirror, in the columns that both have. It knows nothing of changes that are on
// their way.
//
// Each server sums the hashes of the rows in a range of keys, in buckets by those hashes, and lists only the
// buckets whose sums differ. That only names suspects, since a column of another type may spell one value in
// another way. The mirror's server then compares each suspect with what a write of the source's row would
// store, and with the source's own value where that write would round.
class TableComparison {
 public:
  // The first three outlive it. With `is_shared`, other tables' rows are in the target too. All members throw
  // Error.
  TableComparison(pg::Connection& source, const TableSpec& table, pg::Connection& destination,
                  const pg::QualifiedName& target, bool is_shared);
  TableComparison(const TableComparison&) = delete;

  const TableShape& shape() const { return shape_; }
  bool has_more() const { return has_more_; }
  // Of the source, so far.
  std::int64_t rows() const { return rows_; }
  std::vector<RowDifference> next_range();
  // The keys are JSON objects.
  std::vector<RowDifference> compare(std::span<const std::string> keys);

 private:
  using Values = std::vector<std::string>;

  std::optional<Values> end_of_range();
  std::vector<std::string> suspects_in(const pg::Sql& source_rows, const pg::Sql& target_rows);
  void compare_page(std::span<const std::string> keys, std::vector<RowDifference>& found);
  // Runs a statement on each server, both at once.
  std::pair<pg::Rows, pg::Rows> ask_both(const pg::Sql& of_source, const pg::Sql& of_target);

  pg::Connection& source_;
  const TableSpec& table_;
  pg::Connection& destination_;
  const TableShape shape_;
  const std::vector<std::string> key_;
  const sql::MirrorTarget target_;
  const sql::MirrorStatements statements_{target_};
  const sql::MirrorTarget unrounded_;  // The target, with wider types for the columns that round.
  const bool is_shared_;
  std::vector<pg::Identifier> columns_;  // Those that are compared.
  bool has_ranges_ = false;              // Both servers sort the key alike. Otherwise the table is one range.
  bool has_target_xmin_ = false;
  AdaptiveSize range_size_;
  Values after_;
  bool has_more_ = true;
  std::int64_t rows_ = 0;
};

}  // namespace rowcall
