#pragma once

#include <set>

#include "cursor/source.hpp"
#include "tests/cursor/simulation/memory_server.hpp"

namespace rowcall::simulation {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Holds a job's events against its table: every change that was committed after the start is covered by an
// event, and nothing else fires. Each limit of that promise is a comment that begins with "Limit". It knows
// the poller only through its batches and status, and throws Violation.
class Oracle {
 public:
  // Both outlive it, and it follows their changes. The table's rows are the old ones.
  Oracle(const MemoryServer& server, const TableSpec& spec);

  // This comes before the table shows the commit. An untimely row did not get its cursor from the database.
  void note_commit(const MemoryServer::Transaction& transaction, const std::set<int>& untimely);
  void note_edit(const TableSpec& before);
  void note_rewind(const Rows& before);
  // A poll that is not skipped or cut short comes between these two.
  void note_poll_begins();
  void note_poll_has_ended();
  void note_batch(const Batch& batch, const SourceStatus& status);
  // The writers have ended, and the job has caught up and swept.
  void check_end() const;

  bool is_watching() const { return is_watching_; }
  bool is_copy_built() const { return copy_ == Copy::built; }
  bool is_old(const Row& row) const { return old_versions_.contains(row.version); }
  bool is_copying() const { return copy_ == Copy::building; }

 private:
  enum class Copy { none, building, built };

  struct Birth {
    bool is_old = false;
    bool is_owed = false;
    bool has_fired = false;
    int highest_w = 0;
  };

  std::int64_t cursor_of(const Row& row) const;
  bool fires_from_start(const Row& row) const;
  bool is_swept(const Row& row) const;
  void note_change(const Change& change);
  void note_insert_only(const Row& row);

  const MemoryServer& server_;
  const TableSpec& spec_;
  std::map<int, Row> versions_;  // All that were ever committed.
  std::map<int, Birth> births_;
  std::set<std::pair<std::int64_t, std::int64_t>>
      positions_;  // The cursor and key of each of those versions.
  std::set<int> old_versions_;
  std::set<std::pair<int, std::int64_t>>
      inserted_;  // Each birth with the cursor value at which it has fired.
  std::optional<std::string> swept_from_;
  std::int64_t first_top_ = 0;
  std::int64_t highest_in_poll_ = 0;
  bool had_time_cursor_ = false;
  bool cursor_was_edited_ = false;
  int lowest_where_ = 9;  // Every `where` so far has passed a w below this.
  bool is_watching_ = false;
  bool skips_ahead_ = false;
  bool has_gone_back_ = false;
  bool was_edited_ = false;

  Copy copy_ = Copy::none;
  // What a receiver that had the table when the copy began has now, by key: a version, if it passes `where`.
  std::map<std::int64_t, int> mirror_;
  std::map<std::int64_t, int> last_event_;  // The version, or its negative for a delete.
  std::set<std::int64_t> unsure_;           // The mirror may be wrong about these keys.
  bool where_was_edited_ = false;
};

}  // namespace rowcall::simulation
