#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/state/event_codec.hpp"
#include "agent/state/sqlite.hpp"

// A job's log: the events that are due, in order, kept in chunks until every sink has passed them.
namespace rowcall::state {

// Lives within one transaction.
class LogWriter {
 public:
  LogWriter(Sqlite& state, std::int64_t job);

  EventId new_id() { return {epoch_, next_number_++}; }
  void append(const Event& event);
  // Must come before the commit.
  void finish();

 private:
  void write_chunk();

  Sqlite& state_;
  std::int64_t job_;
  std::uint64_t epoch_ = 0;
  std::int64_t first_number_ = 0;
  std::int64_t next_number_ = 0;
  std::int64_t end_ = 0;
  EventWriter chunk_;
  Time chunk_time_;
};

struct Chunk {
  std::int64_t first = 0;  // The position of its first event.
  std::vector<Event> events;
};

// The chunk that holds this position.
std::optional<Chunk> read_chunk(Sqlite& state, std::int64_t job, std::int64_t position);
void trim_log(Sqlite& state, std::int64_t job);
// Of the log and of saved runs.
std::int64_t backlog_bytes(Sqlite& state, std::int64_t job);

// The event that an earlier request with this Idempotency-Key made.
std::optional<EventId> find_idempotency_key(Sqlite& state, std::int64_t job, const std::string& key);
void save_idempotency_key(Sqlite& state, std::int64_t job, const std::string& key, EventId id);

}  // namespace rowcall::state
