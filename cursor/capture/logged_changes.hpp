#pragma once

#include <functional>

#include "core/event/change.hpp"
#include "cursor/capture/log_reader.hpp"
#include "cursor/stored/cursor_store.hpp"

namespace rowcall::capture {

// Makes of a log's entries the changes that a poll would have found, had it come after each of them.
class LoggedChanges {
 public:
  // As LogReader::with_later_writes().
  using LaterWrites = std::function<std::set<std::int64_t>(const std::vector<std::int64_t>& positions)>;

  // The first four outlive it. Only drop_changed() does without the last two.
  LoggedChanges(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                CursorStore& store, const Look& seen = {}, LaterWrites later_writes = {});

  std::vector<Change> of(std::span<const Entry> entries);

  // Tells why a change of the entries so far may be missing, if one may.
  const std::string& gap() const { return gap_; }

  // These two serve `start = "beginning"`, which gives the rows as they were at one mark, although the table
  // is read later, in the order of its key. Invariant: the store's copy has the key of each row that is
  // beyond the pages so far, and has changed since the mark. That row has fired as it was before its first
  // change.
  std::vector<Change> of(std::span<const Entry> entries, const Position& read_upto, CursorEdit& edit);
  // The log must have been read since these rows were.
  void drop_changed(std::vector<Change>& rows);

 private:
  struct Step {
    const Entry* entry;
    std::string before;  // Each is empty if there is no such row.
    std::string after;
    bool before_passes = false;
    bool after_passes = false;
    bool before_is_new = false;  // It has to fire as an insert first.
    Reason fault;
  };

  void restore_left_rows(std::map<std::size_t, std::int64_t> deletes, std::vector<Change>& changes);
  std::vector<Step> steps_of(std::span<const Entry> entries);
  void note_unlogged_columns(const Step& step);
  void apply_where(std::vector<Step>& steps);
  std::vector<Change> changes_of(std::vector<Step> steps);
  std::string as_named_now(std::string_view logged) const;
  void keep_read_columns(std::string& row) const;
  std::string stored_key(std::string_view row) const;
  const std::string& transaction_of(const Entry& entry);
  void add_exact_values(std::vector<Change>& changes) const;

  pg::Connection& connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  CursorStore& store_;
  const LaterWrites later_writes_;
  const std::vector<std::string> key_;
  const bool has_renames_;
  std::vector<std::string>
      doubtful_columns_;  // The job reads them, and the trigger has not always logged them.
  std::string gap_;
  const Entry* last_entry_ = nullptr;
  std::string last_transaction_;
};

}  // namespace rowcall::capture
