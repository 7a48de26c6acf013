-- made at 1798233133
BEGIN TRANSACTION;
CREATE TABLE buckets (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  number INTEGER NOT NULL,
  PRIMARY KEY (source, after)
) WITHOUT ROWID;
INSERT INTO "buckets" VALUES(3,X'3E',X'3E',1);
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
  json        BLOB NOT NULL,
  UNIQUE (source, key)
);
INSERT INTO "copies" VALUES(3,X'3E3100',1,4333940989573576379,X'7B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D');
INSERT INTO "copies" VALUES(3,X'3E3200',1,-4117799380263804143,X'7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D');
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
INSERT INTO "finished" VALUES(2,1,'evt_e69467fe83acd84a000000000001',0,1,'',10,1798233133396);
INSERT INTO "finished" VALUES(2,2,'evt_e69467fe83acd84a000000000002',0,1,'',10,1798233133396);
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
INSERT INTO "health" VALUES(1,'ok','','',1798233133385,1798233133385,48,NULL,NULL);
INSERT INTO "health" VALUES(2,'ok','','',1798233133384,1798233133384,45,NULL,NULL);
INSERT INTO "health" VALUES(3,'ok','','',1798233133379,1798233133379,43,NULL,NULL);
INSERT INTO "health" VALUES(4,'ok','','',1798233133380,1798233133380,44,NULL,NULL);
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
  steering      INTEGER NOT NULL DEFAULT 0,  -- raised by commands, for the service to notice
  last_tick     INTEGER,
  timezone      TEXT NOT NULL DEFAULT '',
  removed_at    INTEGER
);
INSERT INTO "jobs" VALUES(1,'by-id',-1831724806363858240,3,3,318,0,0,0,NULL,'UTC',NULL);
INSERT INTO "jobs" VALUES(2,'by-time',5399121831417298819,1,1,0,0,0,0,NULL,'UTC',NULL);
INSERT INTO "jobs" VALUES(3,'changes',-3602551528682274161,1,1,0,0,0,0,NULL,'UTC',NULL);
INSERT INTO "jobs" VALUES(4,'later',2986493952709564058,3,1,0,0,0,0,NULL,'UTC',NULL);
CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL,
  UNIQUE (job, last)
);
INSERT INTO "log" VALUES(1,1,2,1798233133384,209,X'01017401026964026964CAB0B39DE8FF99CAE601010000C8A2B0F8AA340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D00000000CAB0B39DE8FF99CAE601020000C8A2B0F8AA340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000');
CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (sink, key)
) WITHOUT ROWID;
INSERT INTO "memories" VALUES(2,X'72756C652F742F7A323032362D30312D30315430303A30303A30302B30303A3030',X'5B2D313833313732343830353630343435323237382C322C5B312C305D2C7B7D5D0A7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D');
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
INSERT INTO "runs" VALUES(1,1,'evt_e69467fe83acd84a000000000001',X'7420323032362D30312D30315430303A30303A30302B30303A3030',1,1,NULL,1798233133384,'HTTP 500',2,109,X'01017401026964026964CAB0B39DE8FF99CAE601010000C8A2B0F8AA340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000');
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
  taken  BLOB NOT NULL,
  UNIQUE (source, after),
  UNIQUE (source, upto)
);
INSERT INTO "spans" VALUES(4,X'3E',X'3E3200',0,X'C7AECCF3C8B8DA87CD01F4B9FB9CF4A9CBCF32');
INSERT INTO "spans" VALUES(2,X'3C323032362D30312D30312030303A30303A30302B303000',X'3E323032362D30312D30312030303A30303A30302B3030003200',0,X'809FD4C0FFC9A586D401FA94E8AA8FD794E04C');
INSERT INTO "spans" VALUES(1,X'3E',X'3E3200',0,X'C7AECCF3C8B8DA87CD01F4B9FB9CF4A9CBCF32');
CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER,
  UNIQUE (job, name)
);
INSERT INTO "tables" VALUES(1,1,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723352495977544476","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"]},"cursor":[{"base":[],"ledger":{"top":["2"],"safe":[],"floors":[{"transaction":{"id":"7/5","pid":[15166],"since":1798233133381},"value":[]}],"holds":[],"past_tops":[{"clock":1798233133378,"value":["2"]}],"owed":[]},"lineage":{"identity":"7723352495977544476 16391 1 16390","top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false},"order":["id"],"hashed":[],"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"priming":false,"future_rows":0,"late_rows":0}],"copy":[]}',2,NULL);
INSERT INTO "tables" VALUES(2,2,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723352495977544476","table":"public.t","cursor":"ts","cursor_type":"timestamptz","key":["id"]},"cursor":[{"base":["2026-01-01 00:00:00+00"],"ledger":{"top":["2026-01-01 00:00:00+00"],"safe":["2026-01-01 00:00:00+00"],"floors":[{"transaction":{"id":"4/3","pid":[15162],"since":1798233133377},"value":["2026-01-01 00:00:00+00"]},{"transaction":{"id":"6/2","pid":[15165],"since":1798233133374},"value":["2026-01-01 00:00:00+00"]}],"holds":[],"past_tops":[],"owed":[]},"lineage":{"identity":"","top_xmin":"","top_hash":"","last_maximum":[],"last_lowest":[],"set_back":false},"order":["ts","id"],"hashed":[],"oldest":{"values":["2026-01-01 00:00:00+00"],"before":true},"frontier":{"values":["2026-01-01 00:00:00+00","2"],"before":false},"base_is_history":true,"priming":false,"future_rows":0,"late_rows":0}],"copy":[]}',3,NULL);
INSERT INTO "tables" VALUES(3,3,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723352495977544476","table":"public.t","cursor":"","cursor_type":"","key":["id"]},"cursor":[],"copy":[{"columns":["id","ts","v"],"where":"","building":false,"fires_above":[],"resume":[],"sweep_where":"","settling":false,"swept":1798233133378,"last_bucket":1}]}',4,NULL);
INSERT INTO "tables" VALUES(4,4,'t','{"source":{"database_setting":"shop","database":"shop","system":"7723352495977544476","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"]},"cursor":[{"base":[],"ledger":{"top":["2"],"safe":[],"floors":[{"transaction":{"id":"5/5","pid":[15164],"since":1798233133378},"value":[]},{"transaction":{"id":"6/3","pid":[15165],"since":1798233133378},"value":[]},{"transaction":{"id":"7/4","pid":[15166],"since":1798233133374},"value":[]}],"holds":[],"past_tops":[{"clock":1798233133376,"value":["2"]}],"owed":[]},"lineage":{"identity":"7723352495977544476 16391 1 16390","top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false},"order":["id"],"hashed":[],"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"priming":false,"future_rows":0,"late_rows":0}],"copy":[]}',2,NULL);
CREATE TABLE timers (
  id     INTEGER PRIMARY KEY,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL
);
INSERT INTO "timers" VALUES(1,4,2,X'742031',1798236733380,X'0101740102696402696490E8FB96D98D8AB929010000C4A2B0F8AA3480DDDB010131317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000');
INSERT INTO "timers" VALUES(2,4,2,X'742032',1798236733380,X'0101740102696402696490E8FB96D98D8AB929020000C4A2B0F8AA3480DDDB010132317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000');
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
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, entity) WHERE entity IS NOT NULL;
CREATE INDEX writes_by_age ON writes (source, time);
CREATE INDEX deleted_rows ON written_rows (source, key) WHERE deleted;
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
INSERT INTO "sqlite_sequence" VALUES('tables',4);
INSERT INTO "sqlite_sequence" VALUES('sinks',5);
COMMIT;
PRAGMA user_version = 1;
