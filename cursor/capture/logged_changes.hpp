#pragma once

#include <unordered_map>

#include "core/event/change.hpp"
#include "cursor/capture/log_reader.hpp"
#include "cursor/stored/cursor_store.hpp"

namespace rowcall::capture {

// Makes of a log's entries the changes that a poll would have found, had it come after each of them.
class LoggedChanges {
 public:
  // All outlive it.
  LoggedChanges(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                CursorStore& store, const Look& seen = {});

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

  // Under a deferrable key, a row may take the key of another one that gives it up only afterwards.
  struct TakenKey {
    Change insert;
    std::optional<std::size_t> place;  // Among the changes of the present page.
  };

  bool give_up_key(const Entry& entry, const std::string& key, std::vector<Change>& changes);
  void restore_left_rows(const std::vector<std::size_t>& deletes, std::vector<Change>& changes);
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
  const std::vector<std::string> key_;
  const bool has_renames_;
  const bool has_deferrable_key_;
  std::vector<std::string>
      doubtful_columns_;  // The job reads them, and the trigger has not always logged them.
  std::string gap_;
  std::unordered_map<std::string, TakenKey> taken_keys_;
  const Entry* last_entry_ = nullptr;
  std::string last_transaction_;
};

}  // namespace rowcall::capture
