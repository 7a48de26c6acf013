#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/reason.hpp"
#include "core/time.hpp"

namespace rowcall {

// The values of both enums are saved in state files.
enum class EventKind : std::uint8_t { insert, update, remove, import, schedule };
enum class EventSource : std::uint8_t { records, manual, schedule, webhook, replay, alert, refill };

// "insert", "update", "delete", "import", "schedule"
std::string_view name_of(EventKind kind);
std::string_view name_of(EventSource source);
// The kinds that an operator can ask for, and the one of these that a name means. "create" is an insert.
std::vector<std::string> event_names();
std::optional<EventKind> event_named(std::string_view name);

struct EventId {
  // Random. Its high half is new when a job is registered or reset. Its low half is new in each process,
  // since a state file that is restored from a backup gives out the same numbers again.
  std::uint64_t epoch = 0;
  std::int64_t number = 0;  // Rises within a job and is never reused.

  static constexpr std::uint64_t process_bits = 0xffffffff;
  bool was_reset_since(std::uint64_t earlier_epoch) const { return (epoch ^ earlier_epoch) > process_bits; }

  // "evt_" and 28 hexadecimal digits.
  std::string text() const;
  static std::optional<EventId> parse(std::string_view text);
  bool operator==(const EventId&) const = default;
};

// The table that an event comes from. Everything is empty for a job without one.
struct Origin {
  std::string table;  // As written in the job.
  std::vector<std::string> key;
  std::string cursor;

  bool operator==(const Origin&) const = default;
};

struct Event {
  EventId id;
  EventKind kind = EventKind::insert;
  EventSource source = EventSource::records;
  Time time;                             // When it was found.
  Time due;                              // When it may run: `time`, unless a timer held it.
  std::shared_ptr<const Origin> origin;  // Never null.
  std::string entity;                    // entity_of(row); empty for an event that belongs to no group.
  std::string row;                  // $TriggerData, as one line of JSON. For a delete, the last row seen.
  std::string old_row;              // Updates only. It is empty if a first copy had not seen the row yet.
  bool by_filter = false;           // The row entered or left the job's `where`.
  bool was_there_at_start = false;  // An insert of a row that `start` or a reset asked for, and no new one.
  bool unjudged = false;            // The job's `when` raised an error, so each try evaluates it again.
  bool may_be_stale = false;        // The sink may already have a newer version of the row.
  Reason fault;                     // Why it can never be delivered, such as a row past the size limit.
  std::vector<std::string> chain;   // The jobs whose writes led here, first one first.
  std::string related;              // $Related as JSON, read once for all sinks and tries; empty without it.
  std::vector<std::string> only_sinks;  // Of a backfill. Empty for all.
  // For a mirror: a JSON object with the server's text of those values that `row` does not have exactly, or
  // empty. No other sink sees it.
  std::string exact;
  std::string transaction;  // $Event.transaction as JSON. Only a captured change has one.

  bool is_backfill() const { return source == EventSource::replay || source == EventSource::refill; }
  // A backfill is no change of the table, so it does not exist for the other sinks.
  bool is_hidden_from(std::string_view sink) const;
};

// One column's own value, or an array of several. A missing column is null.
Json key_value(const Json& row, const std::vector<std::string>& columns);
// The values of these columns as text: one column's own text, or a JSON array of several.
std::string entity_of(const Json& row, const std::vector<std::string>& columns);

// The columns that are in both rows with different values.
std::vector<std::string> changed_columns(const Json& old_row, const Json& new_row);

}  // namespace rowcall
