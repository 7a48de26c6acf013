#pragma once

#include "agent/state/codecs/event_codec.hpp"

// A page of a job's log, as one compressed buffer. It is made before its events have their ids, and so
// outside the transaction that gives those out.
//
// Saved, it is a zero, the first new id, the events' size if they are compressed and else zero, and the
// events. Up to format 6 it was only the events, of which the first begins with an odd number.
namespace rowcall::state {

struct LogChunk {
  std::int64_t count = 0;
  Time first_due;
  Time newest;             // When the latest of its events was found.
  std::string events;      // Their size is what counts toward the backlog.
  std::string compressed;  // Empty for a small chunk.

  std::string saved(EventId first_new) const;
};

// Cuts events into chunks.
class ChunkWriter {
 public:
  // As EventWriter::add().
  void add(const Event& event, std::optional<std::int64_t> new_id);
  std::vector<LogChunk> finish();

 private:
  void close_chunk();

  EventWriter writer_;
  std::vector<LogChunk> chunks_;
};

// Throws Failure on bytes that no writer made.
class ChunkReader {
 public:
  explicit ChunkReader(std::string saved);
  ChunkReader(const ChunkReader&) = delete;

  EventReader& events() { return reader_; }

 private:
  std::string saved_;
  std::unique_ptr<char[]> unpacked_;
  EventReader reader_;
};

}  // namespace rowcall::state
