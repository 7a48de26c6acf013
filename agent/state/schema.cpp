#include "agent/state/schema.hpp"

#include <array>

namespace rowcall::state {
namespace {

// Times are milliseconds since 1970. Events are encoded as in event_codec.hpp.
constexpr const char* first_format = R"(
CREATE TABLE jobs (
  id            INTEGER PRIMARY KEY AUTOINCREMENT,
  name          TEXT NOT NULL UNIQUE,
  epoch         INTEGER NOT NULL DEFAULT (random()),
  next_number   INTEGER NOT NULL DEFAULT 1,  -- of event ids
  log_end       INTEGER NOT NULL DEFAULT 1,  -- the position of the next event in the log
  backlog_bytes INTEGER NOT NULL DEFAULT 0,
  paused        INTEGER NOT NULL DEFAULT 0,
  catching_up   INTEGER NOT NULL DEFAULT 1,
  steering      INTEGER NOT NULL DEFAULT 0,  -- raised by commands, for the service to notice
  last_tick     INTEGER,
  timezone      TEXT NOT NULL DEFAULT '',
  removed_at    INTEGER
);

CREATE TABLE health (
  job          INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  state        TEXT NOT NULL,
  error        TEXT NOT NULL,
  hint         TEXT NOT NULL,
  last_poll    INTEGER,
  caught_up_at INTEGER,
  poll_time    INTEGER NOT NULL,
  oldest_pid   INTEGER,
  oldest_since INTEGER
);

CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER,
  UNIQUE (job, name)
);

CREATE TABLE spans (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  dense  INTEGER NOT NULL,
  taken  BLOB NOT NULL,
  UNIQUE (source, after),
  UNIQUE (source, upto)
);

CREATE TABLE buckets (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (source, after)
) WITHOUT ROWID;

CREATE TABLE copies (
  source      INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key         BLOB NOT NULL,
  bucket      INTEGER NOT NULL,
  fingerprint INTEGER NOT NULL,
  json        BLOB NOT NULL,
  UNIQUE (source, key)
);
CREATE INDEX copies_by_bucket ON copies (source, bucket, key, fingerprint);

CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL,
  UNIQUE (job, last)
);
CREATE TRIGGER log_grows AFTER INSERT ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.bytes, log_end = new.last + 1 WHERE id = new.job;
END;
CREATE TRIGGER log_shrinks AFTER DELETE ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = old.job;
END;

CREATE TABLE sinks (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  position   INTEGER NOT NULL,           -- every event before it is finished, or has a row in runs
  passed     BLOB NOT NULL DEFAULT x'',  -- later positions of which that is true
  running    BLOB NOT NULL DEFAULT x'',
  delivered  INTEGER NOT NULL DEFAULT 0,
  failed     INTEGER NOT NULL DEFAULT 0,
  skipped    INTEGER NOT NULL DEFAULT 0,
  outage     TEXT NOT NULL DEFAULT '',   -- why it is unreachable
  not_before INTEGER,                    -- as the receiver asked
  removed_at INTEGER,
  UNIQUE (job, name)
);

CREATE TABLE runs (
  sink     INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  position INTEGER NOT NULL,
  event_id TEXT NOT NULL,
  entity   BLOB,
  failed   INTEGER NOT NULL,
  tries    INTEGER NOT NULL,
  due      INTEGER,  -- NULL once it has failed, and while it waits behind another
  since    INTEGER NOT NULL,
  error    TEXT NOT NULL,
  duration INTEGER NOT NULL,
  bytes    INTEGER NOT NULL,
  event    BLOB NOT NULL,
  UNIQUE (sink, position)
);
CREATE INDEX runs_due ON runs (sink, due, position) WHERE due IS NOT NULL;
CREATE INDEX runs_of_entity ON runs (sink, entity, position) WHERE NOT failed;
CREATE INDEX runs_by_state ON runs (sink, failed, since);
CREATE TRIGGER runs_grow AFTER INSERT ON runs BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.bytes WHERE id = (SELECT job FROM sinks WHERE id = new.sink);
END;
CREATE TRIGGER runs_shrink AFTER DELETE ON runs BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = (SELECT job FROM sinks WHERE id = old.sink);
END;

CREATE TABLE finished (
  sink     INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  number   INTEGER NOT NULL,
  event_id TEXT NOT NULL,
  skipped  INTEGER NOT NULL,
  tries    INTEGER NOT NULL,
  reason   TEXT NOT NULL,
  duration INTEGER NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (sink, number)
) WITHOUT ROWID;

CREATE TABLE timers (
  id     INTEGER PRIMARY KEY,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL
);
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, entity) WHERE entity IS NOT NULL;

CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (sink, key)
) WITHOUT ROWID;

CREATE TABLE writes (
  source   INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  xmin     INTEGER NOT NULL,
  xid      INTEGER NOT NULL,
  era      TEXT NOT NULL,
  chain    TEXT NOT NULL,  -- a JSON list of job names
  complete INTEGER NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (source, xmin)
) WITHOUT ROWID;
CREATE INDEX writes_by_age ON writes (source, time);

CREATE TABLE written_rows (
  source       INTEGER NOT NULL,
  xmin         INTEGER NOT NULL,
  key          TEXT NOT NULL,
  earlier      TEXT NOT NULL,
  earlier_xmin INTEGER NOT NULL,
  deleted      INTEGER NOT NULL,
  PRIMARY KEY (source, xmin, key),
  FOREIGN KEY (source, xmin) REFERENCES writes ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX deleted_rows ON written_rows (source, key) WHERE deleted;

CREATE TABLE cause_rows (
  source   INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key      TEXT NOT NULL,
  key_json TEXT NOT NULL,
  digest   TEXT NOT NULL,
  epoch    INTEGER NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (source, key)
) WITHOUT ROWID;
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);

CREATE TABLE idempotency_keys (
  job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  key      BLOB NOT NULL,
  event_id TEXT NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (job, key)
) WITHOUT ROWID;
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);
)";

}  // namespace

std::span<const char* const> migrations() {
  static constexpr std::array scripts{first_format};
  return scripts;
}

}  // namespace rowcall::state
