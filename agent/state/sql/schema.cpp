#include "agent/state/sql/schema.hpp"

namespace rowcall::state {
namespace {

// Times are milliseconds since 1970. In PostgreSQL a key of any length is indexed by its hash, and each table
// has a replica identity, or a publication of all tables would refuse its updates.
constexpr const char* tables = R"(
CREATE TABLE jobs (
  id               INTEGER PRIMARY KEY AUTOINCREMENT,
  name             TEXT NOT NULL UNIQUE,
  epoch            INTEGER NOT NULL{ DEFAULT (random())|},
  next_number      INTEGER NOT NULL DEFAULT 1,  -- of event ids
  log_end          INTEGER NOT NULL DEFAULT 1,  -- the position of the next event in the log
  backlog_bytes    INTEGER NOT NULL DEFAULT 0,  -- in PostgreSQL, of the log alone
  paused           INTEGER NOT NULL DEFAULT 0,
  catching_up      INTEGER NOT NULL DEFAULT 1,
  command_revision INTEGER NOT NULL DEFAULT 0,  -- raised by commands, for the service to notice
  last_tick        INTEGER,
  timezone         TEXT NOT NULL DEFAULT '',
  removed_at       INTEGER,
  owner            INTEGER NOT NULL DEFAULT 0,
  filtered         INTEGER NOT NULL DEFAULT 0,  -- changes that have fired nothing
  cancelled_replays INTEGER NOT NULL DEFAULT 0){| WITH (fillfactor = 50)};

-- A name that `rename` or `forget` has taken from a job. After `forget`, `job` is NULL.
CREATE TABLE former_names (
  name TEXT PRIMARY KEY,
  job  INTEGER REFERENCES jobs ON DELETE CASCADE,
  time INTEGER NOT NULL) WITHOUT ROWID;

-- All that says whether a job is well is saved, so that every host and command judges it alike.
CREATE TABLE health (
  job          INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  state        TEXT NOT NULL,
  error        TEXT NOT NULL,
  hint         TEXT NOT NULL,
  last_poll    INTEGER,
  caught_up_at INTEGER,
  poll_time    INTEGER NOT NULL,
  oldest_pid   INTEGER,
  oldest_since INTEGER,
  grace_began  INTEGER,
  state_since  INTEGER){| WITH (fillfactor = 40)};

-- What the agent that last took a job was told about it.
CREATE TABLE job_settings (
  job       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  home      TEXT NOT NULL,     -- that agent's host and configuration file
  listing   INTEGER NOT NULL,  -- a Listing: how that file has the job now
  runs_once INTEGER NOT NULL,
  encoded   TEXT NOT NULL);    -- HealthSettings

-- One row for each agent that has taken jobs, by its token.
CREATE {|UNLOGGED }TABLE agent_settings (
  agent        INTEGER PRIMARY KEY{| REFERENCES agents ON DELETE CASCADE},
  home         TEXT NOT NULL,
  listen       TEXT,     -- empty if it does not listen, and NULL for `run --once`
  refused_at   INTEGER,  -- these three are set while its last reload stands refused
  refusal      TEXT,
  refusal_hint TEXT);

-- What the sink of a job of alerts has been told; see agent/health/episodes.hpp.
CREATE TABLE episodes (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, encoded TEXT NOT NULL);

CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER,
  came_later INTEGER NOT NULL DEFAULT 0,
  UNIQUE (job, name)){| WITH (fillfactor = 50)};

{|-- See progress_text.hpp.
CREATE TABLE progress_bases (source INTEGER PRIMARY KEY REFERENCES tables ON DELETE CASCADE, base BLOB NOT NULL);}

-- The names that a job's tables have had, which events that wait may still carry.
CREATE TABLE former_tables (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name   TEXT NOT NULL,
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  PRIMARY KEY (job, name)) WITHOUT ROWID;

-- The patterns by which a job's tables were last listed. A table that one of them did not find came later.
CREATE TABLE listed_patterns (
  job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  pattern TEXT NOT NULL,
  PRIMARY KEY (job, pattern)) WITHOUT ROWID;

CREATE TABLE spans (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  dense  INTEGER NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- of the fingerprints, wrapping around at 64 bits
  taken  BLOB NOT NULL      -- comes last, so that the digest can be read without it
{, UNIQUE (source, after), UNIQUE (source, upto));
CREATE INDEX span_sizes ON spans (source, count);
|);
ALTER TABLE spans REPLICA IDENTITY FULL, ALTER taken SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX spans_by_start ON spans (source, hashed(after));
CREATE UNIQUE INDEX spans_by_end ON spans (source, hashed(upto));}

CREATE TABLE buckets (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  number INTEGER NOT NULL,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- as for a span
  bytes  INTEGER NOT NULL,  -- of its rows' JSON
  PRIMARY KEY (source, number)) WITHOUT ROWID;
CREATE INDEX buckets_in_order ON buckets (source, hashed(after));

-- The rows of a copy; see row_block.hpp.
CREATE TABLE blocks (
  id           INTEGER {|GENERATED BY DEFAULT AS IDENTITY }PRIMARY KEY,
  source       INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  first_key    BLOB NOT NULL,     -- an encoded KeyOrder
  alone        INTEGER NOT NULL,  -- its one row is too large to share a block
  fingerprints BLOB NOT NULL,
  layout       BLOB NOT NULL,
  text         BLOB NOT NULL);
{|ALTER TABLE blocks ALTER fingerprints SET STORAGE EXTERNAL, ALTER text SET STORAGE EXTERNAL;}
CREATE INDEX blocks_in_order ON blocks (source, first_key{, alone|});

CREATE TABLE bucket_blocks (
  source    INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  bucket    INTEGER NOT NULL,
  first_key BLOB NOT NULL,
  PRIMARY KEY (source, bucket, first_key)) WITHOUT ROWID;

CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL,  -- as in log_chunk.hpp
  newest INTEGER,        -- when the latest of its events was found, if that is known
  {UNIQUE|PRIMARY KEY} (job, last));
{|ALTER TABLE log ALTER events SET STORAGE EXTERNAL;}

CREATE TABLE sinks (
  id             INTEGER PRIMARY KEY AUTOINCREMENT,
  job            INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name           TEXT NOT NULL,
  position       INTEGER NOT NULL,           -- every event before it is finished, or has a row in runs
  passed         BLOB NOT NULL DEFAULT x'',  -- later positions of which that is true
  running        BLOB NOT NULL DEFAULT x'',
  delivered      INTEGER NOT NULL DEFAULT 0,
  failed         INTEGER NOT NULL DEFAULT 0,
  skipped        INTEGER NOT NULL DEFAULT 0,
  outage         TEXT NOT NULL DEFAULT '',   -- why it is unreachable
  not_before     INTEGER,                    -- as the receiver asked
  removed_at     INTEGER,
  done           BLOB NOT NULL DEFAULT x'',  -- finished, though their rows are still in runs
 {run_bytes      INTEGER NOT NULL DEFAULT 0,|}
  probing        BLOB NOT NULL DEFAULT x'',
  last_sent      INTEGER,
  first_sink     INTEGER,
  first_position INTEGER NOT NULL DEFAULT 0,  -- it never had an earlier event
  reads_answer   INTEGER NOT NULL DEFAULT 0,
 {answer_bytes   INTEGER NOT NULL DEFAULT 0,|}
  recent_oldest  INTEGER,
  recent         BLOB NOT NULL DEFAULT x'',  -- finished runs that are in no chunk yet
  outage_since   INTEGER,
  broken_rules   TEXT,                       -- a JSON list of faults, or NULL
  holds          INTEGER NOT NULL DEFAULT 0, -- a SinkHolds
  paused         INTEGER NOT NULL DEFAULT 0,
  pace           BLOB NOT NULL DEFAULT x'',  -- see pace.hpp
  UNIQUE (job, name)){| WITH (fillfactor = 20)};
CREATE INDEX later_steps ON sinks (first_sink) WHERE first_sink {|IS }NOT NULL;

-- A saved run counts toward the backlog with all that it takes: its error or room for one, its indexes, and its tries.
CREATE TABLE runs (
  sink     INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  position INTEGER NOT NULL,
  event_id TEXT NOT NULL,
  entity   BLOB,
  failed   INTEGER NOT NULL,  -- a RunState
  tries    INTEGER NOT NULL,
  due      INTEGER,           -- NULL once it has failed, and while it waits behind another
  since    INTEGER NOT NULL,
  error    TEXT NOT NULL,
  duration INTEGER NOT NULL,
  bytes    INTEGER NOT NULL,
  event    BLOB NOT NULL,
 {size     INTEGER AS (bytes + max(length(CAST(error AS BLOB)), 300) + 2 * coalesce(length(entity), 0) + 150),|}
  blamed   INTEGER NOT NULL{ DEFAULT 0|},
  attempts BLOB NOT NULL{ DEFAULT x''|},
{|size     INTEGER GENERATED ALWAYS AS
    (bytes + greatest(length(error), 300) + 2 * coalesce(length(entity), 0) + 150 + length(attempts)) STORED,}
  row_hash  INTEGER,                     -- NULL unless it can be overtaken; see overtaking.hpp
  overtaken INTEGER NOT NULL DEFAULT 0,
  yields    INTEGER NOT NULL DEFAULT 0,  -- it is tried only for as long as it is not overtaken
  {UNIQUE|PRIMARY KEY} (sink, position));
CREATE INDEX runs_of_row ON runs (sink, row_hash, position) WHERE row_hash IS NOT NULL AND overtaken = 0;
CREATE INDEX runs_due ON runs (sink, due, position) WHERE due IS NOT NULL;
CREATE INDEX runs_of_entity ON runs (sink, hashed(entity), position) WHERE {NOT failed|failed = 0};
CREATE INDEX runs_by_state ON runs (sink, failed, since);

-- The rows that a sink is to get with no change in the table; see refill.hpp.
CREATE TABLE refills (
  id     INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, since one may be cancelled while it is read
  sink   INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  due    INTEGER NOT NULL,
  count  INTEGER NOT NULL,  -- of the rows; 0 stands for all of the table's that come after `after`
  size   INTEGER NOT NULL,  -- of the rows before compression
  rows   BLOB NOT NULL,
  after  BLOB NOT NULL,
  is_replay INTEGER NOT NULL DEFAULT 0);
CREATE INDEX refills_due ON refills (sink, is_replay, due{|, id});

-- Until the later step is finished. A first step that was delivered and has no answer needs no row.
CREATE TABLE answers (
  sink       INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,  -- of the later step
  position   INTEGER NOT NULL,
  first_sink INTEGER NOT NULL,
  answer     BLOB,  -- NULL if the first step was skipped
  PRIMARY KEY (sink, position, first_sink)) WITHOUT ROWID;

-- An id is never used again, so it shows whether a timer has changed.
CREATE TABLE timers (
  id     INTEGER PRIMARY KEY AUTOINCREMENT,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL,
  count  INTEGER NOT NULL DEFAULT 1,  -- more for a page, which has no entity but these two; see timers.hpp
  first_group BLOB,
  last_group  BLOB);
CREATE INDEX timer_pages ON timers (job, last_group, first_group, count) WHERE last_group IS NOT NULL;
CREATE INDEX timers_due ON timers (job, kind, due{|, id});
CREATE INDEX timers_of_entity ON timers (job, kind, hashed(entity){|, id}) WHERE entity IS NOT NULL;
{|CREATE INDEX timers_of_job ON timers (job, id);}

CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL{, PRIMARY KEY (sink, key)|}) WITHOUT ROWID;
{|ALTER TABLE memories REPLICA IDENTITY FULL;
CREATE UNIQUE INDEX memories_by_key ON memories (sink, hashed(key));}

CREATE TABLE idempotency_keys (
  job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  key      BLOB NOT NULL,
  event_id TEXT NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (job, key)) WITHOUT ROWID;
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);

-- These three are the loop guard's; see own_writes.hpp.
CREATE TABLE writes (
  source      INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  {|row_}xmin INTEGER NOT NULL,
  xid         INTEGER NOT NULL,
  era         TEXT NOT NULL,
  chain       TEXT NOT NULL,  -- a JSON list of job names
  complete    INTEGER NOT NULL,
  time        INTEGER NOT NULL,
  PRIMARY KEY (source, {|row_}xmin)) WITHOUT ROWID;
CREATE INDEX writes_by_age ON writes (source, time);

CREATE TABLE written_rows (
  source       INTEGER NOT NULL,
  {|row_}xmin  INTEGER NOT NULL,
  key          TEXT NOT NULL,
  earlier      TEXT NOT NULL,
  earlier_xmin INTEGER NOT NULL,
  deleted      INTEGER NOT NULL,{ PRIMARY KEY (source, xmin, key),|}
  FOREIGN KEY (source, {|row_}xmin) REFERENCES writes ON DELETE CASCADE) WITHOUT ROWID;
{|ALTER TABLE written_rows REPLICA IDENTITY FULL;
CREATE UNIQUE INDEX written_rows_by_key ON written_rows (source, row_xmin, hashed(key));}
CREATE INDEX deleted_rows ON written_rows (source, hashed(key)) WHERE deleted{| = 1};

CREATE TABLE cause_rows (
  source   INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key      TEXT NOT NULL,
  key_json TEXT NOT NULL,
  digest   TEXT NOT NULL,
  epoch    INTEGER NOT NULL,
  time     INTEGER NOT NULL{, PRIMARY KEY (source, key)|}) WITHOUT ROWID;
{|ALTER TABLE cause_rows REPLICA IDENTITY FULL;
CREATE UNIQUE INDEX cause_rows_by_key ON cause_rows (source, hashed(key));}
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);

-- Chunks of finished runs; see history.hpp.
CREATE TABLE history (
  id              INTEGER {|GENERATED BY DEFAULT AS IDENTITY }PRIMARY KEY,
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
  runs            BLOB NOT NULL);
{|ALTER TABLE history ALTER runs SET STORAGE EXTERNAL;}
CREATE INDEX history_of_sink ON history (sink, newest{|, id});
CREATE INDEX history_by_oldest ON history (oldest);
CREATE INDEX history_by_newest ON history (newest{|, id});

CREATE TABLE history_room ({|id int PRIMARY KEY,}
  most_bytes INTEGER NOT NULL,  -- as last configured
  bytes      INTEGER NOT NULL,
  cut_at     INTEGER);          -- some runs up to this time have been dropped for room, and the rest are to go
INSERT INTO history_room VALUES ({|1, }256000000, 0, NULL);
)";

// What agents that share a state need to know of each other.
constexpr const char* postgres_tables = R"(
CREATE TABLE state_format (number bigint PRIMARY KEY);
INSERT INTO state_format VALUES (0);

-- Agents look here for what others have done.
CREATE TABLE changes (id int PRIMARY KEY, commands bigint NOT NULL, events bigint NOT NULL);
INSERT INTO changes VALUES (1, 0, 0);

-- A crash, a promotion and a restore from a base backup all empty a table that is not logged. So no lease
-- outlasts a loss of commits, and no agent goes on from what it remembers of them.
CREATE UNLOGGED TABLE agents (
  token        bigint PRIMARY KEY,
  name         bytea NOT NULL,
  version      bytea NOT NULL,
  session_name bytea NOT NULL,
  once         bigint NOT NULL,
  since        timestamptz NOT NULL,
  expires      timestamptz NOT NULL,
  format       bigint NOT NULL);  -- an agent that does not know the state's format gives none, and gets no lease

-- The jobs in an agent's configuration.
CREATE UNLOGGED TABLE offers (
  agent bigint REFERENCES agents ON DELETE CASCADE,
  job   bigint,
  kind  bigint NOT NULL,  -- an Offer
  PRIMARY KEY (agent, job));
)";

// Triggers keep the counts of bytes. Only an append counts its own, along with the end of the log.
constexpr const char* sqlite_counts = R"(
CREATE TRIGGER log_shrinks AFTER DELETE ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = old.job;
END;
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
CREATE TRIGGER sinks_hold AFTER UPDATE OF run_bytes ON sinks BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.run_bytes - old.run_bytes WHERE id = new.job;
END;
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
CREATE TRIGGER history_grows AFTER INSERT ON history BEGIN
  UPDATE history_room SET bytes = bytes + new.bytes;
END;
CREATE TRIGGER history_shrinks AFTER DELETE ON history BEGIN
  UPDATE history_room SET bytes = bytes - old.bytes;
END;
)";

constexpr const char* postgres_counts = R"(
-- A row that one transaction rewrites many times gets slower each time, so a move counts once, at its end.
CREATE FUNCTION is_counting() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT current_setting('rowcall.is_moving', true) IS DISTINCT FROM 'on' $$;

CREATE FUNCTION count_log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = old.job;
  RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER DELETE ON log FOR EACH ROW EXECUTE FUNCTION count_log();

-- Each saved run and each answer rewrites one of these rows, so they are kept small.
CREATE TABLE held_bytes (
  sink         bigint PRIMARY KEY REFERENCES sinks ON DELETE CASCADE,
  run_bytes    bigint NOT NULL DEFAULT 0,
  answer_bytes bigint NOT NULL DEFAULT 0) WITH (fillfactor = 20);
CREATE VIEW sink_bytes AS SELECT id, job, first_sink, run_bytes, answer_bytes FROM sinks JOIN held_bytes ON sink = id;

CREATE FUNCTION add_held_bytes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO held_bytes VALUES (new.id);
  RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT ON sinks FOR EACH ROW EXECUTE FUNCTION add_held_bytes();

CREATE FUNCTION count_run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF new.size IS DISTINCT FROM old.size THEN
    UPDATE held_bytes SET run_bytes = run_bytes + coalesce(new.size, 0) - coalesce(old.size, 0)
    WHERE sink = coalesce(new.sink, old.sink);
  END IF;
  IF tg_op = 'DELETE' THEN
    DELETE FROM answers WHERE sink = old.sink AND position = old.position;
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR UPDATE OF error, attempts OR DELETE ON runs
FOR EACH ROW WHEN (is_counting()) EXECUTE FUNCTION count_run();

CREATE FUNCTION count_answer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE held_bytes SET answer_bytes = answer_bytes +
    CASE tg_op WHEN 'INSERT' THEN 1 ELSE -1 END * (coalesce(length(new.answer), length(old.answer), 0) + 20)
  WHERE sink = coalesce(new.sink, old.sink);
  RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE ON answers
FOR EACH ROW WHEN (is_counting()) EXECUTE FUNCTION count_answer();

CREATE FUNCTION count_history() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE history_room SET bytes = bytes + coalesce(new.bytes, -old.bytes);
  RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE ON history
FOR EACH ROW WHEN (is_counting()) EXECUTE FUNCTION count_history();
)";

}  // namespace

std::string present_schema(Dialect dialect) {
  const std::string common = definitions_in_dialect(tables, dialect);
  return dialect == Dialect::sqlite ? common + sqlite_counts : postgres_tables + common + postgres_counts;
}

}  // namespace rowcall::state
