#include "agent/state/sqlite/migrate.hpp"

#include <sqlite3.h>

#include <algorithm>

#include "agent/runtime/heartbeat.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/sql/copied_rows.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/schema.hpp"
#include "agent/state/store.hpp"

namespace rowcall::state {
namespace {

// Each script makes a format from the one before it, and is never edited. Later ones are in
// sql/migrations.cpp.

// Spans and buckets get their digests, and named fields take the place of special values.
constexpr const char* second_format = R"(
ALTER TABLE jobs RENAME COLUMN steering TO command_revision;
ALTER TABLE jobs ADD COLUMN owner INTEGER NOT NULL DEFAULT 0;

-- A Lua sink kept an empty list for each event whose rules had all been run.
DELETE FROM memories WHERE value = CAST('[]' || char(10) || 'null' AS BLOB);

-- A timer's id is no longer used again, so that it shows whether the timer has changed.
ALTER TABLE timers RENAME TO old_timers;
CREATE TABLE timers (
  id     INTEGER PRIMARY KEY AUTOINCREMENT,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL
);
INSERT INTO timers SELECT * FROM old_timers;
DROP TABLE old_timers;
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, entity) WHERE entity IS NOT NULL;

-- The copy of a row that was never read ended in a space.
ALTER TABLE copies ADD COLUMN never_read INTEGER NOT NULL DEFAULT 0;
UPDATE copies SET never_read = 1, json = substr(json, 1, length(json) - 1) WHERE substr(json, -1) = x'20';

-- A last column without a name was a flag, and a blank `where` a mixed one. Damaged progress stays as it is.
UPDATE tables
SET progress = json_set(json_remove(progress, '$.cursor[0].order[#-1]'), '$.cursor[0].by_content', json('true'))
WHERE CASE WHEN json_valid(progress) THEN json_extract(progress, '$.cursor[0].order[#-1]') = '' END;
UPDATE tables
SET progress = json_set(json_remove(progress, '$.copy[0].columns[#-1]'), '$.copy[0].refreshing_columns', json('true'))
WHERE CASE WHEN json_valid(progress) THEN json_extract(progress, '$.copy[0].columns[#-1]') = '' END;
UPDATE tables
SET progress = json_set(progress, '$.copy[0].where', '', '$.copy[0].where_is_mixed', json('true'))
WHERE CASE WHEN json_valid(progress) THEN json_extract(progress, '$.copy[0].where') = ' ' END;

ALTER TABLE spans RENAME TO old_spans;
CREATE TABLE spans (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  dense  INTEGER NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- of the fingerprints, wrapping around at 64 bits
  taken  BLOB NOT NULL,     -- comes last, so that the digest can be read without it
  UNIQUE (source, after),
  UNIQUE (source, upto)
);
INSERT INTO spans SELECT source, after, upto, dense, varint_count(taken), varint_sum(taken), taken FROM old_spans;
DROP TABLE old_spans;

ALTER TABLE buckets RENAME TO old_buckets;
CREATE TABLE buckets (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  number INTEGER NOT NULL,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- as for a span
  bytes  INTEGER NOT NULL,  -- of its rows' JSON
  PRIMARY KEY (source, number)
) WITHOUT ROWID;
CREATE INDEX buckets_in_order ON buckets (source, after);
-- sum() fails on an overflow, so the halves of the fingerprints are summed apart.
INSERT INTO buckets
SELECT source, number, after, upto, count, ((high + (low >> 32)) << 32) | (low & 0xffffffff), bytes
FROM (SELECT b.source, b.number, b.after, b.upto, count(c.key) count, coalesce(sum(c.fingerprint >> 32), 0) high,
             coalesce(sum(c.fingerprint & 0xffffffff), 0) low, coalesce(sum(length(c.json)), 0) bytes
      FROM old_buckets b LEFT JOIN copies c INDEXED BY copies_by_bucket ON c.source = b.source AND c.bucket = b.number
      GROUP BY b.source, b.after);
DROP TABLE old_buckets;
)";

// Settled spans are kept for the safety sweep, so their fingerprints shrink to eight bytes, and they are
// counted.
constexpr const char* third_format = R"(
UPDATE spans SET taken = varints_to_fixed(taken);
UPDATE spans SET count = CAST(substr(upto, 2) AS INTEGER) - CAST(substr(after, 2) AS INTEGER) WHERE dense;
CREATE INDEX span_sizes ON spans (source, count);
)";

// The rows of a copy are compressed in blocks; see row_block.hpp. pack_copies() moves them there.
constexpr const char* fourth_format = R"(
CREATE TABLE blocks (
  id           INTEGER PRIMARY KEY,
  source       INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  first_key    BLOB NOT NULL,     -- an encoded KeyOrder
  alone        INTEGER NOT NULL,  -- its one row is too large to share a block
  fingerprints BLOB NOT NULL,
  layout       BLOB NOT NULL,
  text         BLOB NOT NULL
);
CREATE INDEX blocks_in_order ON blocks (source, first_key, alone);

CREATE TABLE bucket_blocks (
  source    INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  bucket    INTEGER NOT NULL,
  first_key BLOB NOT NULL,
  PRIMARY KEY (source, bucket, first_key)
) WITHOUT ROWID;

-- A saved run counts toward the backlog with all that it takes: its error, or room for one, and its indexes.
ALTER TABLE sinks ADD COLUMN done BLOB NOT NULL DEFAULT x'';  -- finished, though their rows are still in runs
ALTER TABLE sinks ADD COLUMN run_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN size INTEGER
  AS (bytes + max(length(CAST(error AS BLOB)), 300) + 2 * coalesce(length(entity), 0) + 150);
UPDATE sinks SET run_bytes = (SELECT coalesce(sum(size), 0) FROM runs WHERE sink = sinks.id);
UPDATE jobs SET backlog_bytes = (SELECT coalesce(sum(bytes), 0) FROM log WHERE job = jobs.id) +
                                (SELECT coalesce(sum(run_bytes), 0) FROM sinks WHERE job = jobs.id);
DROP TRIGGER runs_grow;
DROP TRIGGER runs_shrink;
CREATE TRIGGER runs_grow AFTER INSERT ON runs BEGIN
  UPDATE sinks SET run_bytes = run_bytes + new.size WHERE id = new.sink;
END;
CREATE TRIGGER runs_change AFTER UPDATE OF error ON runs WHEN new.size <> old.size BEGIN
  UPDATE sinks SET run_bytes = run_bytes + new.size - old.size WHERE id = new.sink;
END;
CREATE TRIGGER runs_shrink AFTER DELETE ON runs BEGIN
  UPDATE sinks SET run_bytes = run_bytes - old.size WHERE id = old.sink;
END;
CREATE TRIGGER sinks_hold AFTER UPDATE OF run_bytes ON sinks BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.run_bytes - old.run_bytes WHERE id = new.job;
END;

ALTER TABLE sinks ADD COLUMN probing BLOB NOT NULL DEFAULT x'';
ALTER TABLE sinks ADD COLUMN last_sent INTEGER;
ALTER TABLE runs ADD COLUMN blamed INTEGER NOT NULL DEFAULT 0;

-- A run that waits for its first step has failed = 2, since it is neither due nor in the way of others.
ALTER TABLE sinks ADD COLUMN first_sink INTEGER;
ALTER TABLE sinks ADD COLUMN first_position INTEGER NOT NULL DEFAULT 0;  -- it never had an earlier event
ALTER TABLE sinks ADD COLUMN reads_answer INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sinks ADD COLUMN answer_bytes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX later_steps ON sinks (first_sink) WHERE first_sink NOT NULL;
-- Until the later step is finished. A first step that was delivered and has no answer needs no row.
CREATE TABLE answers (
  sink       INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,  -- of the later step
  position   INTEGER NOT NULL,
  first_sink INTEGER NOT NULL,
  answer     BLOB,  -- NULL if the first step was skipped
  PRIMARY KEY (sink, position, first_sink)
) WITHOUT ROWID;
CREATE TRIGGER answers_grow AFTER INSERT ON answers BEGIN
  UPDATE sinks SET answer_bytes = answer_bytes + coalesce(length(new.answer), 0) + 20 WHERE id = new.sink;
END;
CREATE TRIGGER answers_shrink AFTER DELETE ON answers BEGIN
  UPDATE sinks SET answer_bytes = answer_bytes - coalesce(length(old.answer), 0) - 20 WHERE id = old.sink;
END;
CREATE TRIGGER answers_count AFTER UPDATE OF answer_bytes ON sinks BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.answer_bytes - old.answer_bytes WHERE id = new.job;
END;
CREATE TRIGGER answers_follow_runs AFTER DELETE ON runs BEGIN
  DELETE FROM answers WHERE sink = old.sink AND position = old.position;
END;
)";

// Finished runs are kept by the million; see history.hpp. pack_finished_runs() moves the earlier ones.
constexpr const char* fifth_format = R"(
CREATE TABLE history (
  id              INTEGER PRIMARY KEY,
  sink            INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  oldest          INTEGER NOT NULL,  -- this and the next seven are a HistorySummary
  newest          INTEGER NOT NULL,
  least_number    INTEGER NOT NULL,
  greatest_number INTEGER NOT NULL,
  delivered       INTEGER NOT NULL,
  skipped         INTEGER NOT NULL,
  least_key       INTEGER NOT NULL,
  greatest_key    INTEGER NOT NULL,
  bytes           INTEGER NOT NULL,  -- what it counts as toward `history`
  size            INTEGER NOT NULL,  -- of the runs before compression
  runs            BLOB NOT NULL
);
CREATE INDEX history_of_sink ON history (sink, newest);
CREATE INDEX history_by_oldest ON history (oldest);
CREATE INDEX history_by_newest ON history (newest);
ALTER TABLE sinks ADD COLUMN recent_oldest INTEGER;
ALTER TABLE sinks ADD COLUMN recent BLOB NOT NULL DEFAULT x'';  -- finished runs that are in no chunk yet

CREATE TABLE history_room (
  most_bytes INTEGER NOT NULL,  -- as last configured
  bytes      INTEGER NOT NULL,
  cut_at     INTEGER            -- some runs up to this time have been dropped for room, and the rest are to go
);
INSERT INTO history_room VALUES (256000000, 0, NULL);
CREATE TRIGGER history_grows AFTER INSERT ON history BEGIN
  UPDATE history_room SET bytes = bytes + new.bytes;
END;
CREATE TRIGGER history_shrinks AFTER DELETE ON history BEGIN
  UPDATE history_room SET bytes = bytes - old.bytes;
END;

ALTER TABLE log ADD COLUMN newest INTEGER;  -- when the latest of its events was found, if that is known

-- A saved run's tries count toward the backlog too.
ALTER TABLE runs ADD COLUMN attempts BLOB NOT NULL DEFAULT x'';
DROP TRIGGER runs_grow;
DROP TRIGGER runs_change;
DROP TRIGGER runs_shrink;
CREATE TRIGGER runs_grow AFTER INSERT ON runs BEGIN
  UPDATE sinks SET run_bytes = run_bytes + new.size + length(new.attempts) WHERE id = new.sink;
END;
CREATE TRIGGER runs_change AFTER UPDATE OF error, attempts ON runs
WHEN new.size + length(new.attempts) <> old.size + length(old.attempts) BEGIN
  UPDATE sinks SET run_bytes = run_bytes + new.size + length(new.attempts) - old.size - length(old.attempts)
  WHERE id = new.sink;
END;
CREATE TRIGGER runs_shrink AFTER DELETE ON runs BEGIN
  UPDATE sinks SET run_bytes = run_bytes - old.size - length(old.attempts) WHERE id = old.sink;
END;

-- All that says whether a job is well is saved, so that a command judges it as the service does.
ALTER TABLE health ADD COLUMN excused_at INTEGER;
ALTER TABLE health ADD COLUMN state_since INTEGER;
ALTER TABLE sinks ADD COLUMN outage_since INTEGER;
ALTER TABLE sinks ADD COLUMN broken_rules TEXT;  -- a JSON list of faults; NULL with none

-- What the sink of a job of alerts has been told; see agent/health/episodes.hpp.
CREATE TABLE episodes (
  job     INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  encoded TEXT NOT NULL
);

-- The patterns by which a job's tables were last listed. A table that one of them did not find came later.
CREATE TABLE listed_patterns (
  job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  pattern TEXT NOT NULL,
  PRIMARY KEY (job, pattern)
) WITHOUT ROWID;
ALTER TABLE tables ADD COLUMN came_later INTEGER NOT NULL DEFAULT 0;
)";

// Their keys were not kept, nor when their events were found.
void pack_finished_runs(Sqlite& state) {
  for (const std::int64_t sink : state.integers("SELECT DISTINCT sink FROM finished")) {
    std::vector<FinishedRun> runs;
    for (auto rows = state.query("SELECT event_id, skipped, tries, reason, duration, time FROM finished "
                                 "WHERE sink = ? ORDER BY number",
                                 sink);
         rows.next();) {
      runs.push_back({EventId::parse(rows.view(0)).value_or(EventId()), rows.integer(1) != 0,
                      static_cast<int>(rows.integer(2)), Reason::from_saved(rows.view(3)),
                      Duration(rows.integer(4)), rows.time(5), rows.time(5)});
    }
    write_history(state, sink, runs);
  }
  state.run_script("DROP TABLE finished");
}

void pack_copies(Sqlite& state) {
  constexpr std::size_t bytes_at_once = std::size_t{1} << 20;
  for (const std::int64_t table : state.integers("SELECT id FROM tables")) {
    auto saved = state.query(
        "SELECT key, bucket, fingerprint, json, never_read FROM copies WHERE source = ? ORDER BY key", table);
    for (bool more = saved.next(); more;) {
      std::vector<CopiedRow> rows;
      for (std::size_t bytes = 0; more && bytes < bytes_at_once; more = saved.next()) {
        rows.push_back(
            {saved.text(0), saved.integer(1), saved.integer(2), saved.text(3), saved.integer(4) != 0});
        bytes += sizeof(CopiedRow) + RowView::of(rows.back()).size();
      }
      std::vector<CopiedRows::Edit> edits;
      edits.reserve(rows.size());
      for (const CopiedRow& row : rows) edits.push_back({CopiedRows::Edit::Kind::put, RowView::of(row)});
      CopiedRows::Gains counted_already;
      CopiedRows(state, table).apply(edits, counted_already);
    }
  }
  state.run_script("DROP TABLE copies");
}

// The scripts call these with a list of numbers that decode_numbers() reads.
void give_fixed(sqlite3_context* call, const std::vector<std::int64_t>& numbers) {
  const std::string fixed = encode_fixed(numbers);
  sqlite3_result_blob64(call, fixed.data(), fixed.size(), SQLITE_TRANSIENT);
}

void give_count(sqlite3_context* call, const std::vector<std::int64_t>& numbers) {
  sqlite3_result_int64(call, std::ssize(numbers));
}

void give_sum(sqlite3_context* call, const std::vector<std::int64_t>& numbers) {
  std::uint64_t sum = 0;  // It wraps around.
  for (const std::int64_t number : numbers) sum += static_cast<std::uint64_t>(number);
  sqlite3_result_int64(call, static_cast<std::int64_t>(sum));
}

template <auto give>
void define_function(Sqlite& state, const char* name) {
  const auto function = [](sqlite3_context* call, int /*count*/, sqlite3_value** arguments) {
    try {
      const auto* bytes = static_cast<const char*>(sqlite3_value_blob(arguments[0]));
      give(call, decode_numbers({bytes, static_cast<std::size_t>(sqlite3_value_bytes(arguments[0]))}));
    } catch (const std::exception& failure) {
      sqlite3_result_error(call, failure.what(), -1);
    }
  };
  sqlite3_create_function(state.connection(), name, 1, SQLITE_UTF8, nullptr, function, nullptr, nullptr);
}

void migrate_from(std::int64_t format, Sqlite& state) {
  define_function<give_fixed>(state, "varints_to_fixed");
  define_function<give_count>(state, "varint_count");
  define_function<give_sum>(state, "varint_sum");
  if (format < 2) state.run_script(second_format);
  if (format < 3) state.run_script(third_format);
  if (format < 4) {
    state.run_script(fourth_format);
    pack_copies(state);
  }
  if (format < 5) {
    state.run_script(fifth_format);
    pack_finished_runs(state);
  }
  state.run_script(migrations_from(std::max(format, first_shared_format), Dialect::sqlite));
}

}  // namespace

std::int64_t require_known_format(Sqlite& state) {
  return known_format(state.integer("PRAGMA user_version").value_or(0), "the state file " + state.location());
}

void migrate(Sqlite& state) {
  const std::int64_t seen = require_known_format(state);
  if (seen == present_format) return;
  if (seen > 0 && !AgentLock::was_taken_here() && AgentLock::is_held(state.file())) {
    throw Failure("an older rowcall is still running on the state file " + state.location(),
                  "restart the service, which brings the file to this release's format");
  }
  const Heartbeat::BoundedWait migration;
  // One transaction for all steps leaves a file that the older release can still use if any of them fails.
  Transaction transaction(state, all_jobs);
  // Another process may have been first.
  if (const std::int64_t format = require_known_format(state); format == 0) {
    state.run_script(present_schema(Dialect::sqlite));
  } else {
    migrate_from(format, state);
  }
  state.run_script("PRAGMA user_version = " + std::to_string(present_format));
  transaction.commit();
}

}  // namespace rowcall::state
