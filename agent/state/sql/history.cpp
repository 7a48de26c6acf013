#include "agent/state/sql/history.hpp"

#include <algorithm>

#include "agent/state/codecs/compression.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/sql/backend.hpp"

namespace rowcall::state {
namespace {

// These are sizes before compression.
constexpr std::int64_t most_recent_bytes = 1000;
// A server writes a sink's whole row anew at each change, and keeps the old one while any snapshot needs it.
constexpr std::int64_t most_recent_bytes_on_a_server = 300;
constexpr std::int64_t small_chunk_bytes = 4000;
constexpr std::int64_t most_joined_bytes = 16'000;
constexpr std::int64_t most_chunk_bytes = 64'000;

// Chunks of any job may be dropped, so whoever writes one comes here first, and no two wait for each other.
void lock_chunks(Engine& state) {
  if (state.is_remote()) state.execute("SELECT FROM history_room FOR UPDATE");
}

// Gives what the chunk counts as: also its indexes, and the part of a page that it may leave unused.
std::int64_t insert_chunk(Engine& state, std::int64_t sink, std::string_view runs, const HistorySummary& of) {
  const std::string frame = compress_text(runs, Packing::small);
  const std::int64_t bytes = std::ssize(frame) + std::min<std::int64_t>(std::ssize(frame), 2048) + 100;
  state.execute("INSERT INTO history VALUES ({NULL|DEFAULT}, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", sink,
                of.oldest, of.newest, of.least_number, of.greatest_number, of.delivered, of.skipped,
                of.least_key, of.greatest_key, bytes, std::ssize(runs), Blob{frame});
  return bytes;
}

// A small chunk joins the one before it, since larger ones pack better and are searched faster.
std::int64_t add_chunk(Engine& state, std::int64_t sink, const HistoryWriter& writer) {
  lock_chunks(state);
  std::string joined;
  HistorySummary summary = writer.summary();
  if (std::ssize(writer.bytes()) < small_chunk_bytes) {
    auto row = state.query(
        "DELETE FROM history WHERE id = (SELECT id FROM history WHERE sink = ? ORDER BY newest DESC LIMIT 1) "
        "AND size < ? RETURNING size, runs, oldest, newest, least_number, greatest_number, delivered, "
        "skipped, least_key, greatest_key",
        sink, most_joined_bytes);
    while (row.next()) {
      joined = HistoryChunk(state, row).bytes();
      summary.add(HistorySummary{row.time(2), row.time(3), row.integer(4), row.integer(5), row.integer(6),
                                 row.integer(7), row.integer(8), row.integer(9)});
    }
  }
  return insert_chunk(state, sink, joined.append(writer.bytes()), summary);
}

RecentRuns as_recent(const HistoryWriter& writer) {
  return {writer.bytes().empty() ? std::nullopt : std::optional(writer.summary().oldest), writer.bytes()};
}

void write_recent(Engine& state, std::int64_t sink, const RecentRuns& recent) {
  state.execute("UPDATE sinks SET recent_oldest = ?, recent = ? WHERE id = ?", recent.oldest,
                Blob{recent.bytes}, sink);
}

// Adds the bytes of the chunks to `written`, and gives the runs that are in none.
std::optional<RecentRuns> write_chunks(Engine& state, std::int64_t sink, std::span<const FinishedRun> runs,
                                       std::int64_t& written) {
  HistoryWriter writer;
  {
    auto row =
        state.query("SELECT recent FROM sinks, history_room WHERE sinks.id = ? AND most_bytes > 0", sink);
    if (!row.next()) return std::nullopt;
    writer = HistoryWriter(row.view(0));
  }
  const std::int64_t most_recent = state.is_remote() ? most_recent_bytes_on_a_server : most_recent_bytes;
  for (const FinishedRun& run : runs) {
    writer.add(run);
    if (std::ssize(writer.bytes()) <= (&run == &runs.back() ? most_recent : most_chunk_bytes)) continue;
    written += add_chunk(state, sink, writer);
    writer = HistoryWriter();
  }
  return as_recent(writer);
}

HistoryWriter runs_from(Time limit, std::string_view bytes) {
  HistoryWriter kept;
  HistoryReader reader(bytes);
  while (const RunView* run = reader.next()) {
    if (run->time >= limit) kept.add(*run);
  }
  return kept;
}

std::int64_t bytes_over_the_limit(Engine& state) {
  auto room = state.query("SELECT bytes, most_bytes - ? * (SELECT count(*) FROM sinks) FROM history_room",
                          most_recent_bytes);
  if (!room.next()) return 0;
  const std::int64_t taken = room.integer(0);
  return taken - std::max<std::int64_t>(std::min(room.integer(1), state.disk().room_for_history(taken)), 0);
}

// Drops whole chunks, of up to about `most` bytes. False if none had to go.
bool drop_oldest_chunks(Engine& state, std::int64_t most) {
  std::optional<Time> cut;
  for (std::int64_t left = std::min(bytes_over_the_limit(state), most); left > 0;) {
    auto row = state.query(
        "DELETE FROM history WHERE id = (SELECT id FROM history ORDER BY newest LIMIT 1) RETURNING bytes, "
        "newest");
    if (!row.next()) break;
    left -= row.integer(0);
    cut = row.time(1);
  }
  if (cut) state.execute("UPDATE history_room SET cut_at = {max|greatest}(coalesce(cut_at, ?1), ?1)", cut);
  return cut.has_value();
}

// False if there was nothing to do.
bool expire_some_chunks(Engine& state, Time limit) {
  std::int64_t left = state.disk().bytes_per_step();
  while (left > 0) {
    std::int64_t sink = 0;
    HistoryWriter kept;
    for (auto row =
             state.query("DELETE FROM history WHERE id = (SELECT id FROM history WHERE oldest < ? LIMIT 1) "
                         "RETURNING size, runs, sink, newest, bytes",
                         limit);
         row.next();) {
      sink = row.integer(2);
      if (row.time(3) >= limit) kept = runs_from(limit, HistoryChunk(state, row).bytes());
      left -= std::max<std::int64_t>(row.integer(4), 4096);
    }
    if (sink == 0) break;
    if (!kept.bytes().empty()) insert_chunk(state, sink, kept.bytes(), kept.summary());
  }
  return left < state.disk().bytes_per_step();
}

void expire_recent(Engine& state, Time limit) {
  for (const std::int64_t sink : state.integers("SELECT id FROM sinks WHERE recent_oldest < ?", limit)) {
    Transaction transaction(state, Scope::of_job(job_of_sink(state, sink)));
    HistoryWriter kept;
    if (auto row = state.query("SELECT recent FROM sinks WHERE id = ?", sink); row.next())
      kept = runs_from(limit, row.view(0));
    write_recent(state, sink, as_recent(kept));
    transaction.commit();
  }
}

// Repeats a step, in a transaction each time, while it gives true.
void while_there_is_more(Engine& state, const auto& step) {
  while (true) {
    {
      Transaction transaction(state, no_job);
      lock_chunks(state);
      const bool has_more = step();
      transaction.commit();
      if (!has_more) return;
    }
    state.disk().make_room_for_a_step();
  }
}

}  // namespace

HistoryChunk::HistoryChunk(const Engine& state, const Query& row)
    : size_(row.integer(0)), bytes_(decompress_text(row.view(1), size_)) {
  if (!bytes_) throw state.damaged("a part of the history cannot be read");
}

void write_history(Engine& state, std::int64_t sink, std::span<const FinishedRun> runs) {
  std::int64_t written = 0;
  if (const auto recent = write_chunks(state, sink, runs, written)) write_recent(state, sink, *recent);
}

std::optional<RecentRuns> add_to_history(Engine& state, std::int64_t sink,
                                         std::span<const FinishedRun> runs) {
  if (runs.empty()) return std::nullopt;
  std::int64_t written = 0;
  std::optional<RecentRuns> recent = write_chunks(state, sink, runs, written);
  if (written > 0) drop_oldest_chunks(state, written + state.disk().bytes_per_step());
  return recent;
}

void set_history_limit(Engine& state, std::int64_t bytes) {
  state.execute("UPDATE history_room SET most_bytes = ?1 WHERE most_bytes <> ?1", bytes);
}

HistoryReport read_history_report(Engine& state) {
  auto row = state.query(
      "SELECT (SELECT min(oldest) FROM (SELECT min(oldest) AS oldest FROM history UNION ALL "
      "SELECT min(recent_oldest) FROM sinks) times), cut_at, "
      "bytes + (SELECT coalesce(sum(length(recent)), 0) FROM sinks) FROM history_room");
  if (!row.next() || row.is_null(0)) return {};
  return {std::max(row.time(0), row.maybe_time(1).value_or(Time::min())), row.integer(2)};
}

void expire_history(Engine& state, Time limit) {
  while_there_is_more(state, [&] { return drop_oldest_chunks(state, state.disk().bytes_per_step()); });
  while_there_is_more(state, [&] {
    // What is older than a chunk that had to go, goes too, so that one time holds for all sinks.
    if (auto room = state.query("SELECT most_bytes, cut_at FROM history_room"); room.next())
      limit = room.integer(0) == 0 ? Time::max() : std::max(limit, room.maybe_time(1).value_or(limit));
    return expire_some_chunks(state, limit);
  });
  expire_recent(state, limit);
  Transaction transaction(state, no_job);
  state.execute("UPDATE history_room SET cut_at = NULL WHERE cut_at <= ?", limit);
  transaction.commit();
}

void drop_history_of(Engine& state, std::int64_t sink) {
  while_there_is_more(state, [&] {
    return state.changes("DELETE FROM history WHERE id IN (SELECT id FROM history WHERE sink = ? LIMIT ?)",
                         sink, state.disk().runs_per_step()) > 0;
  });
}

}  // namespace rowcall::state
