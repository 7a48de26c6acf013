-- made at 1798314537
BEGIN TRANSACTION;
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
INSERT INTO "buckets" VALUES(3,1,X'3E',X'3E',2,216141609309772236,98);
CREATE TABLE cause_rows (
  source   INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key      TEXT NOT NULL,
  key_json TEXT NOT NULL,
  digest   TEXT NOT NULL,
  epoch    INTEGER NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (source, key)
) WITHOUT ROWID;
CREATE TABLE copies (
  source      INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key         BLOB NOT NULL,
  bucket      INTEGER NOT NULL,
  fingerprint INTEGER NOT NULL,
  json        BLOB NOT NULL, never_read INTEGER NOT NULL DEFAULT 0,
  UNIQUE (source, key)
);
INSERT INTO "copies" VALUES(3,X'3E3100',1,4333940989573576379,X'7B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D',0);
INSERT INTO "copies" VALUES(3,X'3E3200',1,-4117799380263804143,X'7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D',0);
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
INSERT INTO "finished" VALUES(2,1,'evt_85e4910349ca2d1c000000000001',0,1,'',39,1798314537287);
INSERT INTO "finished" VALUES(2,2,'evt_85e4910349ca2d1c000000000002',0,1,'',39,1798314537287);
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
INSERT INTO "health" VALUES(1,'ok','','',1798314537246,1798314537246,165,NULL,NULL);
INSERT INTO "health" VALUES(2,'ok','','',1798314537250,1798314537250,166,NULL,NULL);
INSERT INTO "health" VALUES(3,'ok','','',1798314537198,1798314537198,113,NULL,NULL);
INSERT INTO "health" VALUES(4,'ok','','',1798314537197,1798314537197,111,NULL,NULL);
CREATE TABLE idempotency_keys (
  job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  key      BLOB NOT NULL,
  event_id TEXT NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (job, key)
) WITHOUT ROWID;
CREATE TABLE jobs (
  id            INTEGER PRIMARY KEY AUTOINCREMENT,
  name          TEXT NOT NULL UNIQUE,
  epoch         INTEGER NOT NULL DEFAULT (random()),
  next_number   INTEGER NOT NULL DEFAULT 1,  -- of event ids
  log_end       INTEGER NOT NULL DEFAULT 1,  -- the position of the next event in the log
  backlog_bytes INTEGER NOT NULL DEFAULT 0,
  paused        INTEGER NOT NULL DEFAULT 0,
  catching_up   INTEGER NOT NULL DEFAULT 1,
  command_revision      INTEGER NOT NULL DEFAULT 0,  -- raised by commands, for the service to notice
  last_tick     INTEGER,
  timezone      TEXT NOT NULL DEFAULT '',
  removed_at    INTEGER
, owner INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(1,'by-id',-8798748326517806042,3,3,318,0,0,0,NULL,'UTC',NULL,3293395954);
INSERT INTO "jobs" VALUES(2,'by-time',8875638246153718224,1,1,0,0,0,0,NULL,'UTC',NULL,3293395954);
INSERT INTO "jobs" VALUES(3,'changes',-8103808312210119776,1,1,0,0,0,0,NULL,'UTC',NULL,3293395954);
INSERT INTO "jobs" VALUES(4,'later',3134009788210382035,3,1,0,0,0,0,NULL,'UTC',NULL,3293395954);
CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL,
  UNIQUE (job, last)
);
INSERT INTO "log" VALUES(1,1,2,1798314537236,209,X'010174010269640269649CDAA8CEB4A0A4F2850101000094E2989FAB340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000009CDAA8CEB4A0A4F2850102000094E2989FAB340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000');
CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (sink, key)
) WITHOUT ROWID;
INSERT INTO "memories" VALUES(2,X'72756C652F742F7A323032362D30312D30315430303A30303A30302B30303A3030',X'5B2D383739383734383332383636363139303536342C322C5B312C305D2C7B7D5D0A7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D');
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
INSERT INTO "runs" VALUES(1,1,'evt_85e4910349ca2d1c000000000001',X'7420323032362D30312D30315430303A30303A30302B30303A3030',1,1,NULL,1798314537236,'HTTP 500',3,109,X'010174010269640269649CDAA8CEB4A0A4F2850101000094E2989FAB340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000');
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
INSERT INTO "sinks" VALUES(1,1,'hook',2,X'',X'',0,1,0,'HTTP 429',NULL,NULL);
INSERT INTO "sinks" VALUES(2,1,'rule',3,X'',X'',2,0,0,'',NULL,NULL);
INSERT INTO "sinks" VALUES(3,2,'tied',1,X'',X'',0,0,0,'',NULL,NULL);
INSERT INTO "sinks" VALUES(4,3,'changes',1,X'',X'',0,0,0,'',NULL,NULL);
INSERT INTO "sinks" VALUES(5,4,'later',1,X'',X'',0,0,0,'',NULL,NULL);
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
INSERT INTO "spans" VALUES(4,X'3E',X'3E3200',0,2,-22914836705708997,X'C7AECCF3C8B8DA87CD01F4B9FB9CF4A9CBCF32');
INSERT INTO "spans" VALUES(1,X'3E',X'3E3200',0,2,-22914836705708997,X'C7AECCF3C8B8DA87CD01F4B9FB9CF4A9CBCF32');
INSERT INTO "spans" VALUES(2,X'3C323032362D30312D30312030303A30303A30302B303000',X'3E323032362D30312D30312030303A30303A30302B3030003200',0,2,2363520129015159290,X'809FD4C0FFC9A586D401FA94E8AA8FD794E04C');
CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER,
  UNIQUE (job, name)
);
INSERT INTO "tables" VALUES(1,1,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723702116914191167","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"]},"cursor":[{"base":[],"order":["id"],"hashed":[],"by_content":false,"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"future_rows":0,"late_rows":0,"priming":false,"ledger":{"top":["2"],"safe":[],"floors":[{"transaction":{"id":"4/3","pid":[7079],"since":1798314537225},"value":[]}],"past_tops":[{"clock":1798314537211,"value":["2"]}],"holds":[],"owed":[]},"lineage":{"top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false,"identity":"7723702116914191167 16391 1 16390"}}],"copy":[]}',3,NULL);
INSERT INTO "tables" VALUES(2,2,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723702116914191167","table":"public.t","cursor":"ts","cursor_type":"timestamptz","key":["id"]},"cursor":[{"base":["2026-01-01 00:00:00+00"],"order":["ts","id"],"hashed":[],"by_content":false,"oldest":{"values":["2026-01-01 00:00:00+00"],"before":true},"frontier":{"values":["2026-01-01 00:00:00+00","2"],"before":false},"base_is_history":true,"future_rows":0,"late_rows":0,"priming":false,"ledger":{"top":["2026-01-01 00:00:00+00"],"safe":["2026-01-01 00:00:00+00"],"floors":[],"past_tops":[],"holds":[],"owed":[]},"lineage":{"top_xmin":"","top_hash":"","last_maximum":[],"last_lowest":[],"set_back":false,"identity":""}}],"copy":[]}',4,NULL);
INSERT INTO "tables" VALUES(3,3,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723702116914191167","table":"public.t","cursor":"","cursor_type":"","key":["id"]},"cursor":[],"copy":[{"columns":["id","ts","v"],"refreshing_columns":false,"where":"","where_is_mixed":false,"building":false,"fires_above":[],"unsettled_after":[],"resume":[],"sweep_where":"","swept":1798314537195,"last_bucket":1,"settling":false}]}',4,NULL);
INSERT INTO "tables" VALUES(4,4,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723702116914191167","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"]},"cursor":[{"base":[],"order":["id"],"hashed":[],"by_content":false,"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"future_rows":0,"late_rows":0,"priming":false,"ledger":{"top":["2"],"safe":[],"floors":[{"transaction":{"id":"4/2","pid":[7079],"since":1798314537187},"value":[]},{"transaction":{"id":"5/2","pid":[7078],"since":1798314537187},"value":[]},{"transaction":{"id":"6/4","pid":[7080],"since":1798314537187},"value":[]}],"past_tops":[{"clock":1798314537176,"value":["2"]}],"holds":[],"owed":[]},"lineage":{"top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false,"identity":"7723702116914191167 16391 1 16390"}}],"copy":[]}',3,NULL);
CREATE TABLE timers (
  id     INTEGER PRIMARY KEY AUTOINCREMENT,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL
);
INSERT INTO "timers" VALUES(1,4,2,X'742031',1798318137194,X'01017401026964026964E98BF5A7CBA98FBF2B010000EAE1989FAB3480DDDB010131317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000');
INSERT INTO "timers" VALUES(2,4,2,X'742032',1798318137194,X'01017401026964026964E98BF5A7CBA98FBF2B020000EAE1989FAB3480DDDB010132317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000');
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
CREATE INDEX copies_by_bucket ON copies (source, bucket, key, fingerprint);
CREATE TRIGGER log_grows AFTER INSERT ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.bytes, log_end = new.last + 1 WHERE id = new.job;
END;
CREATE TRIGGER log_shrinks AFTER DELETE ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = old.job;
END;
CREATE INDEX runs_due ON runs (sink, due, position) WHERE due IS NOT NULL;
CREATE INDEX runs_of_entity ON runs (sink, entity, position) WHERE NOT failed;
CREATE INDEX runs_by_state ON runs (sink, failed, since);
CREATE TRIGGER runs_grow AFTER INSERT ON runs BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.bytes WHERE id = (SELECT job FROM sinks WHERE id = new.sink);
END;
CREATE TRIGGER runs_shrink AFTER DELETE ON runs BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = (SELECT job FROM sinks WHERE id = old.sink);
END;
CREATE INDEX writes_by_age ON writes (source, time);
CREATE INDEX deleted_rows ON written_rows (source, key) WHERE deleted;
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, entity) WHERE entity IS NOT NULL;
CREATE INDEX buckets_in_order ON buckets (source, after);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('timers',2);
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
INSERT INTO "sqlite_sequence" VALUES('tables',4);
INSERT INTO "sqlite_sequence" VALUES('sinks',5);
COMMIT;
PRAGMA user_version = 2;
