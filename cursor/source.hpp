#pragma once

#include <functional>
#include <memory>

#include "core/event/change.hpp"
#include "core/generator.hpp"
#include "core/put_off.hpp"
#include "cursor/catalog/table_shape.hpp"
#include "cursor/compare/sweep_pace.hpp"
#include "cursor/row_trace.hpp"
#include "cursor/stored/cursor_store.hpp"

// All that the agent knows of how a table's changes are found.
namespace rowcall {

// The job goes on only after `rowcall reset`, or once an edit of it is undone.
class Stopped : public Error {
 public:
  using Error::Error;
};

// The server is a standby that lacks what the job has already read. The next poll may find it further on.
class ServerBehind : public Error {
 public:
  using Error::Error;
};

// The caller commits the changes and the checkpoint together, before it asks for the next batch.
struct Batch {
  std::vector<Change> changes;
  // If the spec asks for them: the rows that the copy has taken in, changed or dropped without a change, as
  // after a migration, an edit of the job or a reset. The rows of a table's very first copy are not among
  // them.
  std::vector<Change> quiet;
  std::int64_t skipped = 0;              // A reset has dropped this many changes.
  std::optional<Checkpoint> checkpoint;  // This is absent only if there are no changes and nothing to save.
  std::int64_t rows_read = 0;            // This counts those that fire nothing too.
  bool starts_watching = false;          // Every change that is committed after this batch is found.
  bool is_first = false;                 // It saves where the table starts.
  bool may_stop = false;                 // The caller may end the poll once it has committed this batch.
};

// What people are shown of one table's progress.
struct SourceStatus {
  struct Copying {
    std::int64_t rows = 0;
    std::int64_t of_about = 0;
  };

  struct Sweep {
    Time ended;
    Duration took{0};  // With its pauses.
  };

  // The job goes on, but may have missed rows, which SELECT cannot tell.
  struct Doubt {
    std::string cause;
    std::string cure;
  };

  std::string table;  // With its schema.
  std::vector<std::string> key;
  std::optional<std::string> base;    // Rows fire after this cursor value,
  std::optional<std::string> cursor;  // have been read up to this one,
  std::optional<std::string> top;     // and are known to go on to this.
  std::optional<Time> copy_swept;     // With a copy, it was last compared with the whole table then.
  std::optional<Copying> copying;     // Until the first copy is built, a delete may go unseen.
  std::int64_t future_rows = 0;
  std::int64_t late_rows = 0;
  std::int64_t null_cursor_rows = 0;
  std::int64_t rows_below_cursor = 0;
  std::string below_cursor_cause;
  std::string below_cursor_cure;
  std::optional<std::string> doubted_from;  // If the server was restored, a reset to this loses no row.
  std::optional<std::string> swept_from;    // No sweep looks below this cursor value,
  bool is_listing_old_rows = false;         // or none does yet.
  std::optional<Sweep> last_sweep;          // The last one that covered all the rows that sweeps do.
  std::optional<Time> sweep_overdue_at;     // A sweep is owed, and should have ended by then.
  std::optional<std::int64_t> capture_log_bytes;
  std::string capture_log;
  bool has_log_to_read = false;  // Also if the table has been dropped.
  std::optional<Doubt> doubt;

  // Gives that of a checkpoint's progress. Throws Damaged.
  static SourceStatus of(const std::string& progress);
};

// Gives a checkpoint's progress without what its status has as a `doubt`. Throws Damaged.
std::string without_doubt(const std::string& progress);

// Gives what a checkpoint's progress holds of that. Throws Damaged.
TableMemory memory_in(const std::string& progress);

struct PollRequest {
  Stopwatch::time_point due;  // Whatever was committed before this is found.
  // The poll finds no more changes than this, and takes off those that it finds. A job's tables share it.
  std::optional<std::int64_t>& budget;
  Duration sweep_every{0};
  bool with_xmin = false;
  bool sweeps_between_polls = false;  // The caller runs sweep_slice(), so a poll leaves that work out.
  bool is_one_of_a_series = false;    // The same source makes the next poll, unless the process ends.
  bool is_awaited = false;            // A notification has asked for it, so its rows come before all else.
  // The list of open transactions may be this much older than `due`. The caller heeds `poll_again_at`.
  Duration activity_age{0};
  // This is called before the table is locked, and may throw PutOff. `server` tells one from
  // another.
  std::function<void(const std::string& server, const LockCost& cost)> take_turn;
  // In place of `sweep_every`: a table that has been written is swept as often as the caller lets it.
  bool sweeps_when_written = false;
  // A slice of a sweep asks this every few milliseconds, and ends if it holds.
  std::function<bool()> must_pause;
};

struct OwedSweep {
  SweepNeed need = SweepNeed::share;
  Time since;  // The last one ended then.
  bool is_under_way = false;
};

struct PollResult {
  bool caught_up = false;
  bool has_counted_skipped = false;  // After a reset: its batches have counted all that it has dropped.
  std::optional<Time> oldest_since;  // These two are of the oldest transaction of another program.
  std::optional<std::int64_t> oldest_pid;
  // The list was older than `due`, so a long transaction may have committed rows that were not looked for.
  std::optional<Stopwatch::time_point> poll_again_at;
};

// Which rows to read outside a poll.
struct RowChoice {
  pg::Sql condition;              // Empty for all rows.
  std::vector<std::string> keys;  // If there are any, just these rows, all at once. Each is a JSON object.
  std::string after;              // The last page's `next`. It may be saved.
  std::size_t most = 0;
  bool needs_copy = true;  // Otherwise the rows are read even if the copy `awaits_poll`.
};

struct ChosenRows {
  Batch batch;                      // What differs from the job's copy. It has no checkpoint if nothing does.
  std::vector<Change> rows;         // Those that exist and pass `where`, as inserts.
  std::optional<std::string> next;  // Nothing on the last page.
  bool awaits_poll = false;         // The copy cannot take rows until a poll has built or refreshed it.
};

// Turns one table of one job into batches of changes. It writes nothing, and serves one thread at a time.
// Each generator throws Error, ServerBehind or Stopped, and may be dropped at any batch; the next goes on
// from what was committed. It may be using the connection, to read ahead, for as long as it lives.
class Source {
 public:
  virtual ~Source() = default;

  virtual Generator<Batch> poll(pg::Connection& connection, PollRequest request) = 0;
  // Forgets the table's past and makes `start` its base. No batch has changes.
  virtual Generator<Batch> reset(pg::Connection& connection, PollRequest request, Start start) = 0;
  // Throws what the next poll would before it reads any rows, and changes nothing.
  virtual void foresee(pg::Connection& connection, PollRequest request) = 0;

  // Reads a page of rows, and compares them with the copy, if the job keeps one. It goes by what is saved
  // now.
  virtual ChosenRows read_chosen(pg::Connection& connection, PollRequest request,
                                 const RowChoice& choice) = 0;

  // Tells where the row with this key stands, by what is saved now, and changes nothing. The key is a JSON
  // object, and the table must have one.
  virtual RowTrace trace(pg::Connection& connection, PollRequest request, const std::string& key) = 0;

  // Gives the sweep that has work to do in the time between polls, if there is one.
  virtual std::optional<OwedSweep> sweep_owed(const PollRequest& request) const = 0;
  // Does that work, until the sweep ends or must pause.
  virtual Generator<Batch> sweep_slice(pg::Connection& connection, PollRequest request) = 0;

  // Its `start` is the one that the table has had last, such as the beginning of one that was made anew.
  virtual const TableSpec& spec() const = 0;
  virtual const PollResult& result() const = 0;
  // There is a shape from a poll's first batch, or its end, until a poll throws. A batch that only notes that
  // the table cannot be read yet comes without one.
  virtual const TableShape* shape() const = 0;
  virtual SourceStatus status() const = 0;
};

class ActivityProbe;

// Makes the sources of one database, which share what they read of it, and outlives them. It is thread-safe.
class Sources {
 public:
  Sources();
  ~Sources();

  // The store outlives the source.
  std::unique_ptr<Source> open(TableSpec spec, CursorStore& store);
  // The first polls of these sources, which are of one job, are about to be made for this request. This reads
  // what they would all ask first, with a few statements. Any trouble with a table is left to its poll.
  void prepare_first_polls(pg::Connection& connection, std::span<Source* const> sources,
                           const PollRequest& request);
  // Gives a text that is the same as an earlier one only if nothing was committed between that and `due`.
  std::optional<std::string> commit_mark(pg::Connection& connection, const PollRequest& request);
  // Gives an `activity_age` for polls that can come back later. It is zero while the list is cheap to read.
  Duration affordable_activity_age();

 private:
  const std::unique_ptr<ActivityProbe> probe_;
};

}  // namespace rowcall
