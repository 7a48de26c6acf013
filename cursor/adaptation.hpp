#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// Brings a saved progress in step with what edits of the job and migrations of the table have done since.
// Invariant: no row fires again, and no change is lost. Where that cannot be had, it throws Stopped, and the
// progress is not to be saved.
class Adaptation {
 public:
  // It follows the columns, and finds out what else is needed. The last two outlive it.
  Adaptation(const WatchedTable& table, Progress& progress, const Observation& seen);

  // The job has been pointed at a database of another name, which is right only if that has the same rows.
  bool is_elsewhere() const;
  Stopped refusal_of_database() const;
  // Whether the spans, or the copy, were made under the present cursor and key.
  bool keeps_layout() const { return need_ == Need::nothing; }
  // The order of the spans and the witnesses that have been saved.
  const std::vector<Column>& saved_order() const { return saved_order_; }

  // This follows the check that the table has the same rows. It may read the table and the store, and
  // throw PutOff.
  CursorEdit apply();

 private:
  enum class Need { nothing, new_spans, recount, new_cursor_or_key_of_copy };

  void follow_columns();
  void plan_for_spans();
  void plan_for_copy();
  void bridge_rewrite_under_first_copy();
  void note_added_columns();
  CursorEdit begin_new_spans();
  CursorEdit recount_spans();
  void forget_order();
  CursorEdit adapt_copy();
  bool has_other_cursor() const;

  const WatchedTable& table_;
  Progress& progress_;
  const Observation& seen_;
  const TableIdentity identity_;
  std::vector<std::string> added_;
  bool lacks_numbers_ = false;  // A state of format 6 or before has only the names of the copied columns.
  bool has_namesake_ = false;  // A new column has taken the name and the place of the cursor or a key column.
  Need need_ = Need::nothing;
  FormerSpans former_;
  std::vector<Column> saved_order_;
};

// Adapts the progress if it is that of this table, and needs nothing but to follow its columns.
bool adapts_unchanged(const WatchedTable& table, Progress& progress, const Observation& seen);

// The table is new, empty, and lacks the index that it had, as it does in the middle of a restore.
bool is_being_restored(const WatchedTable& table, const TableIdentity& saved);

// Whether most of the table's first rows are in its copy, with the same values.
bool has_copied_rows(const WatchedTable& table);

}  // namespace rowcall
