#pragma once

#include <memory>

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

// One step of a job: its new events, and whatever must be saved along with them.
struct Append {
  struct Entry {
    Event event;  // The store gives it an id if it has none.
    Destination destination = Destination::log;
    std::string reason;                      // Why it is skipped, unless it was replaced.
    std::optional<std::size_t> replaced_by;  // The index of that entry.
  };

  std::vector<Entry> entries;
  std::vector<std::int64_t> removed_timers;
  GroupTimers based_on;
  std::optional<std::int64_t> ids_given;  // As in JobRow. If this is set, the job must have given none since.
  bool drops_held = false;                // The held timers go before the entries are added.

  std::int64_t table = 0;
  const Checkpoint* checkpoint = nullptr;      // Of that table.
  std::vector<std::string> settled_deletions;  // Keys in that table whose deleters are to be forgotten.

  std::optional<std::string> timezone;
  std::optional<Time> last_tick;
  bool caught_up = false;
  std::optional<std::string> episodes;  // Of a job of alerts. The store does not look into it.
  // With a key that an earlier append had, nothing is saved and `first_id` is that one's.
  std::optional<std::string> idempotency_key;
  bool must_last = false;  // It has to survive a power cut as soon as append() returns.
};

struct Appended {
  EventId first_id;  // The first that the store has given.
  bool has_logged = false;
  bool has_timers = false;
};

struct MatchedTable {
  std::int64_t id = 0;
  bool came_later = false;  // A pattern had been listed without it, so none of its rows is history.
};

struct SavedListing {
  std::vector<MatchedTable> tables;  // One for each present table.
  std::vector<std::string> gone;     // The names of those that this listing has frozen.
};

enum class Room { enough, disk_nearly_full, backlog_full };

// The state of one job. See store.hpp for what holds for every operation.
class JobStore {
 public:
  virtual ~JobStore() = default;

  // These two do no work, and must not outlive the job's store.
  virtual std::unique_ptr<CursorStore> open_table(std::int64_t table) = 0;
  virtual std::unique_ptr<SinkStore> open_sink(std::int64_t sink) = 0;

  // Saves what present_tables() has given for the job's entries: registers or thaws those tables, and freezes
  // the others that a pattern matches. It survives a power cut.
  virtual SavedListing save_listing(std::span<const TableSpec> entries,
                                    std::span<const TableSpec> present) = 0;
  // The patterns of the last listing.
  virtual std::vector<pg::TablePattern> listed_patterns() = 0;
  // The name is a table's text(). A frozen table has an id too.
  virtual std::optional<std::int64_t> table_id(const std::string& name) = 0;

  // False, for good, once the lease of its owner may have run out. This asks no server.
  virtual bool is_held() const = 0;
  virtual JobRow row() = 0;
  // As last appended; empty before that.
  virtual std::string episodes() = 0;
  // There is always room to repeat an idempotency key.
  virtual Room room(std::int64_t max_backlog, const std::optional<std::string>& idempotency_key = {}) = 0;
  // Nothing is saved or returned if a removed timer is gone, a group of `based_on` has a new one, or
  // `ids_given` is out of date. Throws Superseded if the checkpoint does not follow the saved one.
  virtual std::optional<Appended> append(Append step) = 0;

  virtual GroupTimers timers_of(std::set<std::string> groups, const std::vector<Destination>& kinds) = 0;
  // The earliest, up to a bounded number and size.
  virtual std::vector<Timer> timers_due(Destination kind, Time time) = 0;
  // When the next timer is due that is not held.
  virtual std::optional<Time> next_timer() = 0;

  virtual bool has_own_writes(std::int64_t table) = 0;
  // The xmin of the agent's latest transaction that deleted the row, for those keys that have one.
  virtual std::map<std::string, std::uint32_t> deleters_of(std::int64_t table,
                                                           const std::vector<std::string>& keys) = 0;
  // One result for each version.
  virtual std::vector<std::optional<FoundWrite>> writers_of(std::int64_t table,
                                                            const std::vector<RowVersion>& rows) = 0;
  virtual void drop_writes_before(std::int64_t table, Time limit) = 0;
};

}  // namespace rowcall::state
