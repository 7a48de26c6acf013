#include "agent/state/event_log.hpp"

#include <random>

namespace rowcall::state {
namespace {

constexpr std::int64_t events_per_chunk = 1000;
constexpr std::size_t bytes_per_chunk = std::size_t{1} << 20;

}  // namespace

LogWriter::LogWriter(Sqlite& state, std::int64_t job) : state_(state), job_(job) {
  auto row = state.query("SELECT epoch, next_number, log_end FROM jobs WHERE id = ?", job);
  if (!row.next()) throw Superseded();
  static const std::uint64_t of_process = std::random_device()() & EventId::process_bits;
  epoch_ = static_cast<std::uint64_t>(row.integer(0)) ^ of_process;
  first_number_ = next_number_ = row.integer(1);
  end_ = row.integer(2);
}

void LogWriter::append(const Event& event) {
  if (chunk_.count() == 0) chunk_time_ = event.due;
  chunk_.add(event);
  if (chunk_.count() == events_per_chunk || chunk_.bytes().size() >= bytes_per_chunk) write_chunk();
}

void LogWriter::finish() {
  if (chunk_.count() > 0) write_chunk();
  if (next_number_ != first_number_)
    state_.execute("UPDATE jobs SET next_number = ? WHERE id = ?", next_number_, job_);
}

void LogWriter::write_chunk() {
  state_.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?)", job_, end_, end_ + chunk_.count() - 1,
                 chunk_time_, std::ssize(chunk_.bytes()), Blob{chunk_.bytes()});
  end_ += chunk_.count();
  chunk_.clear();
}

std::optional<Chunk> read_chunk(Sqlite& state, std::int64_t job, std::int64_t position) {
  auto row = state.query(
      "SELECT first, last, events FROM log WHERE job = ? AND last >= ? ORDER BY last LIMIT 1", job, position);
  if (!row.next()) return std::nullopt;
  Chunk chunk{row.integer(0)};
  const std::int64_t count = row.integer(1) - chunk.first + 1;
  if (count < 1 || count > events_per_chunk) throw state.damaged("a part of the log cannot be read");
  chunk.events.reserve(count);
  for (EventReader reader(row.view(2)); std::ssize(chunk.events) < count;)
    chunk.events.push_back(reader.next());
  return chunk;
}

void trim_log(Sqlite& state, std::int64_t job) {
  state.execute("DELETE FROM log WHERE job = ?1 AND last < (SELECT min(position) FROM sinks WHERE job = ?1)",
                job);
}

std::int64_t backlog_bytes(Sqlite& state, std::int64_t job) {
  return state.integer("SELECT backlog_bytes FROM jobs WHERE id = ?", job).value_or(0);
}

std::optional<EventId> find_idempotency_key(Sqlite& state, std::int64_t job, const std::string& key) {
  auto row = state.query("SELECT event_id FROM idempotency_keys WHERE job = ? AND key = ?", job, Blob{key});
  return row.next() ? EventId::parse(row.view(0)) : std::nullopt;
}

void save_idempotency_key(Sqlite& state, std::int64_t job, const std::string& key, EventId id) {
  state.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", job, Blob{key}, id.text(), now());
}

}  // namespace rowcall::state
