#pragma once

#include <atomic>
#include <memory>

#include "agent/state/codecs/log_chunk.hpp"
#include "agent/state/lease.hpp"
#include "agent/state/own_writes.hpp"
#include "agent/state/sink_store.hpp"
#include "cursor/catalog/table_spec.hpp"
#include "cursor/source.hpp"
#include "cursor/stored/cursor_store.hpp"

namespace rowcall::state {

struct JobRow {
  std::int64_t id = 0;
  std::string name;
  bool paused = false;
  bool catching_up = false;           // No poll has caught up since it was registered, resumed or reset.
  std::int64_t command_revision = 0;  // A command raises it to make a running service restart the job.
  std::int64_t ids_given = 0;
  std::optional<Time> last_tick;
  std::string timezone;  // The database server's, as last seen.
  bool removed = false;
  std::int64_t owner = 0;  // The token of the agent that has taken it, which may be long gone.
  std::int64_t cancelled_replays = 0;
};

// Where an event goes. The first three are the kinds of timer, and their values are saved.
enum class Destination {
  held,        // Until its poll has shown whether it is part of an import.
  debouncing,  // Until its entity is quiet.
  planned,     // By `delay` or `due`.
  log,
  skipped,  // `runs` shows why it will not run.
  nowhere,
};

// An event that waits ahead of the log until its `due`.
struct Timer {
  std::int64_t id = 0;  // Ids rise, and are never used again.
  Destination kind = Destination::planned;
  Event event;
};

// All timers of some groups, as they were at one moment.
struct GroupTimers {
  std::set<std::string> groups;
  std::vector<Timer> timers;
  std::int64_t last_id = 0;  // Of any timer by then.
};

struct RefillEdit {
  std::int64_t sink = 0;
  std::vector<Refill> taken;  // Saved ones, each with the rows that are left of it. With none, it is removed.
  std::vector<Refill> added;
};

// One commit of a job: its new events, and whatever must be saved along with them.
struct Append {
  struct Entry {
    Event event;  // The store gives it an id if it has none.
    Destination destination = Destination::log;
    std::string reason;                      // Why it is skipped, unless it was replaced.
    std::optional<std::size_t> replaced_by;  // The index of that entry.
  };

  // Events that go to the log, in the form in which they are saved.
  struct Page {
    ChunkWriter chunks;
    std::int64_t new_ids = 0;

    // It must be for all sinks, since the others would have to be moved past it.
    void add(const Event& event) {
      chunks.add(event, event.id.number == 0 ? std::optional(new_ids++) : std::nullopt);
    }
  };

  Page page;  // It comes before the entries.
  std::vector<Entry> entries;
  std::vector<std::int64_t> removed_timers;
  GroupTimers based_on;
  bool drops_held = false;  // The held timers go before the entries are added.

  std::int64_t table = 0;
  const Checkpoint* checkpoint = nullptr;      // Of that table.
  std::vector<std::string> settled_deletions;  // Keys in that table whose deleters are to be forgotten.

  std::vector<RefillRow> quiet;          // Rows of that table that have changed with no event.
  std::optional<std::int64_t> revision;  // Of that table. If this is set, no checkpoint may have come since.
  RefillEdit refills;
  bool refills_copy = false;  // The checkpoint drops the copy, whose rows may be gone without an event.
  std::int64_t filtered = 0;  // So many changes have fired nothing.
  std::optional<std::string> timezone;
  std::optional<Time> last_tick;
  bool caught_up = false;
  std::optional<std::string> episodes;  // Of a job of alerts. The store does not look into it.
  // With a key that an earlier append had, nothing is saved and `first_id` is that one's.
  std::optional<std::string> idempotency_key;
  bool durable = false;  // It has to survive a power cut as soon as append() returns.
};

struct Appended {
  EventId first_id;  // The first that the store has given.
  bool has_logged = false;
  bool has_timers = false;
  bool has_refills = false;
};

struct MatchedTable {
  std::int64_t id = 0;
  bool came_later = false;  // A pattern had been listed without it, so it is read from its first row.
};

struct SavedTable {
  std::int64_t id = 0;
  std::string name;  // Its text() now.
  bool removed = false;
};

struct SavedListing {
  std::vector<MatchedTable> tables;  // One for each present table.
  std::vector<std::string> gone;     // The names of those that this listing has frozen.
};

enum class Room { enough, disk_nearly_full, backlog_full };

// The state of one job. See store.hpp for what holds for every operation.
class JobStore {
 public:
  JobStore(Engine& state, std::int64_t job, std::shared_ptr<const Lease> lease);

  // These two do no work, and must not outlive the job's store.
  std::unique_ptr<CursorStore> open_table(std::int64_t table);
  std::unique_ptr<SinkStore> open_sink(std::int64_t sink);

  // Saves what present_tables() has given for the job's entries: registers or thaws those tables, and freezes
  // the others that a pattern matches. It survives a power cut. Their numberings_of() tell a
  // table that has been renamed from a new one.
  SavedListing save_listing(std::span<const TableSpec> entries, std::span<const TableSpec> present,
                            std::span<const std::string> numberings = {});
  // The patterns of the last listing.
  std::vector<pg::TablePattern> listed_patterns();
  // The name is a table's text(). A frozen table has an id too.
  std::optional<std::int64_t> table_id(const std::string& name);
  // The table that has this name, or else had it last.
  std::optional<SavedTable> table_named(const std::string& name);
  std::vector<std::string> former_names_of(const std::string& table);

  // False, for good, once the lease of its owner may have run out. This asks no server.
  bool is_held() const { return !lease_ || lease_->holds(); }
  JobRow row();
  // As last appended; empty before that.
  std::string episodes();
  // There is always room to repeat an idempotency key.
  Room room(std::int64_t max_backlog, const std::optional<std::string>& idempotency_key = {});
  // Nothing is saved or returned if a removed timer is gone, or a group of `based_on` has a new one. Throws
  // Superseded if `revision` is out of date, or the checkpoint does not follow the saved one.
  std::optional<Appended> append(Append to_save);

  // Gives each of the sinks these rows of a replay. False, with nothing saved, if the job's
  // `cancelled_replays` are no longer so many.
  bool queue_replay(const std::vector<std::int64_t>& sinks, const Refill& rows,
                    std::int64_t cancelled_replays);
  // What the replays of all its sinks take before compression.
  std::int64_t replay_bytes();

  GroupTimers timers_of(std::set<std::string> groups, const std::vector<Destination>& kinds);
  // The earliest, up to a bounded number and size.
  std::vector<Timer> timers_due(Destination kind, Time time);
  // When the next timer is due that is not held.
  std::optional<Time> next_timer();

  bool has_own_writes(std::int64_t table);
  // The xmin of the agent's latest transaction that deleted the row, for those keys that have one.
  std::map<std::string, std::uint32_t> deleters_of(std::int64_t table, const std::vector<std::string>& keys);
  // One result for each version.
  std::vector<std::optional<FoundWrite>> writers_of(std::int64_t table, const std::vector<RowVersion>& rows);
  void drop_writes_before(std::int64_t table, Time limit);

 private:
  friend class SqlSinkStore;

  // Every write calls this first in its transaction. It gives the job's next id.
  EventId require_ownership();
  std::optional<EventId> find_idempotency_key(const std::optional<std::string>& key);
  Appended add_entries(Append& to_save, std::span<const LogChunk> chunks, EventId first);

  Engine& state_;
  const std::int64_t job_;
  const std::shared_ptr<const Lease> lease_;  // Null for a guest.
  const std::uint64_t id_salt_;
  std::atomic<std::int64_t> synced_end_ = 0;  // The log before this position is known to be on disk.
  std::atomic<std::int64_t> backlog_seen_ = INT64_MAX;  // On a server, after the last page of a poll.
  std::atomic<std::int64_t> last_growth_ = 0;  // Of the file by a page of a poll, as a guess at the next.
  const std::uint64_t number_;                 // No other store of this process has it.
};

}  // namespace rowcall::state
