-- made at 1798519267
BEGIN TRANSACTION;
CREATE TABLE answers (
  sink       INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,  -- of the later step
  position   INTEGER NOT NULL,
  first_sink INTEGER NOT NULL,
  answer     BLOB,  -- NULL if the first step was skipped
  PRIMARY KEY (sink, position, first_sink)
) WITHOUT ROWID;
CREATE TABLE blocks (
  id           INTEGER PRIMARY KEY,
  source       INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  first_key    BLOB NOT NULL,     -- an encoded KeyOrder
  alone        INTEGER NOT NULL,  -- its one row is too large to share a block
  fingerprints BLOB NOT NULL,
  layout       BLOB NOT NULL,
  text         BLOB NOT NULL
);
INSERT INTO "blocks" VALUES(1,3,X'033E3100',0,X'BBB609295E40253C11630DDB47A3DAC6',X'010362010362',X'28B52FFD2468F5010004033E31007B226964223A312C227473223A22323032362D30312D30315430303A2B222C2276223A2261227D3E323262227D0400401157B94C91BB97730242BB95A8');
CREATE TABLE bucket_blocks (
  source    INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  bucket    INTEGER NOT NULL,
  first_key BLOB NOT NULL,
  PRIMARY KEY (source, bucket, first_key)
) WITHOUT ROWID;
INSERT INTO "bucket_blocks" VALUES(3,1,X'033E3100');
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
CREATE TABLE episodes (
  job     INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  encoded TEXT NOT NULL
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
, excused_at INTEGER, state_since INTEGER);
INSERT INTO "health" VALUES(1,'ok','','',1798519267632,1798519267632,84,NULL,NULL,1798519267546,1798519267654);
INSERT INTO "health" VALUES(2,'ok','','',1798519267596,1798519267596,48,NULL,NULL,1798519267547,1798519267654);
INSERT INTO "health" VALUES(3,'ok','','',1798519267626,1798519267626,78,NULL,NULL,1798519267547,1798519267654);
INSERT INTO "health" VALUES(4,'ok','','',1798519267633,1798519267633,84,NULL,NULL,1798519267547,1798519267654);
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
CREATE TABLE history_room (
  most_bytes INTEGER NOT NULL,  -- as last configured
  bytes      INTEGER NOT NULL,
  cut_at     INTEGER            -- some runs up to this time have been dropped for room, and the rest are to go
);
INSERT INTO "history_room" VALUES(256000000,0,NULL);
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
INSERT INTO "jobs" VALUES(1,'by-id',5326644870121084530,3,3,827,0,0,0,NULL,'UTC',NULL,170215547);
INSERT INTO "jobs" VALUES(2,'by-time',-581455879918067356,1,1,0,0,0,0,NULL,'UTC',NULL,170215547);
INSERT INTO "jobs" VALUES(3,'changes',-7447906639820189007,1,1,0,0,0,0,NULL,'UTC',NULL,170215547);
INSERT INTO "jobs" VALUES(4,'later',-1173554948777247548,3,1,0,0,0,0,NULL,'UTC',NULL,170215547);
CREATE TABLE listed_patterns (
  job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  pattern TEXT NOT NULL,
  PRIMARY KEY (job, pattern)
) WITHOUT ROWID;
CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL, newest INTEGER,
  UNIQUE (job, last)
);
INSERT INTO "log" VALUES(1,1,2,1798519267629,207,X'0101740102696402696499E5F8C49CE982F649010000ADC2E880AC340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D0000000099E5F8C49CE982F649020000ADC2E880AC340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000',1798519267629);
CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (sink, key)
) WITHOUT ROWID;
INSERT INTO "memories" VALUES(2,X'72756C652F742F7A323032362D30312D30315430303A30303A30302B30303A3030',X'5B353332363634343837303739383738333132392C322C5B312C305D2C7B7D5D0A7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D');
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
  event    BLOB NOT NULL, size INTEGER
  AS (bytes + max(length(CAST(error AS BLOB)), 300) + 2 * coalesce(length(entity), 0) + 150), blamed INTEGER NOT NULL DEFAULT 0, attempts BLOB NOT NULL DEFAULT x'',
  UNIQUE (sink, position)
);
INSERT INTO "runs" VALUES(1,1,'evt_49ec0b49c89e3299000000000001',X'7420323032362D30312D30315430303A30303A30302B30303A3030',1,1,NULL,1798519267629,'HTTP 500',3,108,X'0101740102696402696499E5F8C49CE982F649010000ADC2E880AC340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000',0,X'B2C2E880AC340102');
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
  removed_at INTEGER, done BLOB NOT NULL DEFAULT x'', run_bytes INTEGER NOT NULL DEFAULT 0, probing BLOB NOT NULL DEFAULT x'', last_sent INTEGER, first_sink INTEGER, first_position INTEGER NOT NULL DEFAULT 0, reads_answer INTEGER NOT NULL DEFAULT 0, answer_bytes INTEGER NOT NULL DEFAULT 0, recent_oldest INTEGER, recent BLOB NOT NULL DEFAULT x'', outage_since INTEGER, broken_rules TEXT,
  UNIQUE (job, name)
);
INSERT INTO "sinks" VALUES(1,1,'hook',2,X'',X'',0,1,0,'HTTP 429',NULL,NULL,X'',620,X'01010002000100',NULL,NULL,1,0,0,NULL,X'',1798519267635,NULL);
INSERT INTO "sinks" VALUES(2,1,'rule',3,X'',X'',2,0,0,'',NULL,NULL,X'',0,X'00000000000000',NULL,NULL,1,0,0,1798519267649,X'BE038285D181D868DA84D181D86822017400010099E5F8C49CE982F6490131000132',NULL,NULL);
INSERT INTO "sinks" VALUES(3,2,'tied',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL);
INSERT INTO "sinks" VALUES(4,3,'changes',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL);
INSERT INTO "sinks" VALUES(5,4,'later',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL);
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
INSERT INTO "spans" VALUES(2,X'3C323032362D30312D30312030303A30303A30302B303000',X'3E323032362D30312D30312030303A30303A30302B3030003200',0,2,2363520129015159290,X'800F15F84F960CD47A0A5AF5B852C04C');
INSERT INTO "spans" VALUES(2,X'3E',X'3C323032362D30312D30312030303A30303A30302B303000',0,0,0,X'');
INSERT INTO "spans" VALUES(4,X'3E',X'3E3200',0,2,-22914836705708997,X'4717738EC4690FCDF4DC9E434F2D9F32');
INSERT INTO "spans" VALUES(1,X'3E',X'3E3200',0,2,-22914836705708997,X'4717738EC4690FCDF4DC9E434F2D9F32');
CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER, came_later INTEGER NOT NULL DEFAULT 0,
  UNIQUE (job, name)
);
INSERT INTO "tables" VALUES(1,1,'t','{"source":{"database_setting":"shop","database":"shop","system":"7724581431662661068","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"],"database_oid":16386,"table_oid":16391},"cursor":[{"writes_at_last_reread":[],"base":[],"ledger":{"top":["2"],"top_writers":[],"safe":[],"floors":[],"holds":[],"past_tops":[{"clock":1798519267625,"value":["2"]}],"owed":[]},"lineage":{"identity":"7724581431662661068 16391 1 16390","top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false,"is_elsewhere":false},"order":["id"],"types":["integer"],"hashed":[],"by_content":false,"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"priming":false,"future_rows":0,"late_rows":0,"base_skips_ahead":false,"null_rows":0}],"copy":[],"sweep":{"key_types":[],"baseline_from":[],"baseline_next":{"values":[],"before":false},"has_key_spans":false,"incarnation":"","baseline_is_blocked":false,"listing_keys":false,"last_listed_key":[],"resume":[],"snapshot":"730:730:","swept":1798519267625,"rows_below_cursor":0,"cause":"","cure":"","explained":0},"server":{"is_known":true,"system":"7724581431662661068","xmax":730,"wal":[26383552],"timeline":1,"last_started":"2026-12-29 04:41:07.331481+00","primary":[{"started":"2026-12-29 04:41:07.331481+00","timeline":1,"recovered_to":[],"stats_reset":"2026-12-29 04:41:06.729733+00"}],"witnesses":[{"position":{"values":["2"],"before":false},"rows":2,"lowest":[],"frontier":[],"wal":[26383552],"was_read":true,"first_hash":"-4117799380263804143","latest":{"hash":"-4117799380263804143","xmin":"729"},"horizon":730}],"hashed_columns":"16391 728 f 6552 1456 728 0 f 3","witnesses_read":1798519267632,"reset_to":[],"doubted_from":[]}}',4,NULL,0);
INSERT INTO "tables" VALUES(2,2,'t','{"source":{"database_setting":"shop","database":"shop","system":"7724581431662661068","table":"public.t","cursor":"ts","cursor_type":"timestamptz","key":["id"],"database_oid":16386,"table_oid":16391},"cursor":[{"writes_at_last_reread":[],"base":["2026-01-01 00:00:00+00"],"ledger":{"top":["2026-01-01 00:00:00+00"],"top_writers":[{"ids":[],"xmax":0}],"safe":["2026-01-01 00:00:00+00"],"floors":[],"holds":[],"past_tops":[],"owed":[]},"lineage":{"identity":"","top_xmin":"","top_hash":"","last_maximum":[],"last_lowest":[],"set_back":false,"is_elsewhere":false},"order":["ts","id"],"types":["timestamptz(-1)","integer"],"hashed":[],"by_content":false,"oldest":{"values":[],"before":false},"frontier":{"values":["2026-01-01 00:00:00+00","2"],"before":false},"base_is_history":true,"priming":false,"future_rows":0,"late_rows":0,"base_skips_ahead":false,"null_rows":0}],"copy":[],"sweep":{"key_types":[],"baseline_from":[],"baseline_next":{"values":[],"before":false},"has_key_spans":false,"incarnation":"","baseline_is_blocked":false,"listing_keys":false,"last_listed_key":[],"resume":[],"snapshot":"730:730:","swept":1798519267586,"rows_below_cursor":0,"cause":"","cure":"","explained":0},"server":{"is_known":true,"system":"7724581431662661068","xmax":730,"wal":[26383552],"timeline":1,"last_started":"2026-12-29 04:41:07.331481+00","primary":[{"started":"2026-12-29 04:41:07.331481+00","timeline":1,"recovered_to":[],"stats_reset":"2026-12-29 04:41:06.729733+00"}],"witnesses":[{"position":{"values":["2026-01-01 00:00:00+00"],"before":false},"rows":0,"lowest":[],"frontier":[],"wal":[26383552],"was_read":true,"first_hash":"4333940989573576379","latest":{"hash":"4333940989573576379","xmin":""},"horizon":730}],"hashed_columns":"16391 728 f 6552 1456 728 0 f 3","witnesses_read":1798519267587,"reset_to":[],"doubted_from":[]}}',5,NULL,0);
INSERT INTO "tables" VALUES(3,3,'t','{"source":{"database_setting":"shop","database":"shop","system":"7724581431662661068","table":"public.t","cursor":"","cursor_type":"","key":["id"],"database_oid":16386,"table_oid":16391},"cursor":[],"copy":[{"columns":["id","ts","v"],"refreshing_columns":false,"where":"","where_is_mixed":false,"building":false,"fires_above":[],"unsettled_after":[],"resume":[],"sweep_where":"","settling":false,"swept":1798519267622,"last_bucket":1,"column_types":["integer","timestamptz(-1)","text default"],"key_types":["integer"]}],"sweep":{"key_types":[],"baseline_from":[],"baseline_next":{"values":[],"before":false},"has_key_spans":false,"incarnation":"","baseline_is_blocked":false,"listing_keys":false,"last_listed_key":[],"resume":[],"snapshot":"730:730:","swept":0,"rows_below_cursor":0,"cause":"","cure":"","explained":0},"server":{"is_known":true,"system":"7724581431662661068","xmax":730,"wal":[26383552],"timeline":1,"last_started":"2026-12-29 04:41:07.331481+00","primary":[{"started":"2026-12-29 04:41:07.331481+00","timeline":1,"recovered_to":[],"stats_reset":"2026-12-29 04:41:06.729733+00"}],"witnesses":[],"hashed_columns":"16391 728 f 6552 1456 728 0 f 3","witnesses_read":1798519267625,"reset_to":[],"doubted_from":[]}}',5,NULL,0);
INSERT INTO "tables" VALUES(4,4,'t','{"source":{"database_setting":"shop","database":"shop","system":"7724581431662661068","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"],"database_oid":16386,"table_oid":16391},"cursor":[{"writes_at_last_reread":[],"base":[],"ledger":{"top":["2"],"top_writers":[],"safe":[],"floors":[],"holds":[],"past_tops":[{"clock":1798519267626,"value":["2"]}],"owed":[]},"lineage":{"identity":"7724581431662661068 16391 1 16390","top_xmin":"729","top_hash":"-4117799380263804143","last_maximum":["2"],"last_lowest":[],"set_back":false,"is_elsewhere":false},"order":["id"],"types":["integer"],"hashed":[],"by_content":false,"oldest":{"values":[],"before":false},"frontier":{"values":["2"],"before":false},"base_is_history":false,"priming":false,"future_rows":0,"late_rows":0,"base_skips_ahead":false,"null_rows":0}],"copy":[],"sweep":{"key_types":[],"baseline_from":[],"baseline_next":{"values":[],"before":false},"has_key_spans":false,"incarnation":"","baseline_is_blocked":false,"listing_keys":false,"last_listed_key":[],"resume":[],"snapshot":"730:730:","swept":1798519267626,"rows_below_cursor":0,"cause":"","cure":"","explained":0},"server":{"is_known":true,"system":"7724581431662661068","xmax":730,"wal":[26383552],"timeline":1,"last_started":"2026-12-29 04:41:07.331481+00","primary":[{"started":"2026-12-29 04:41:07.331481+00","timeline":1,"recovered_to":[],"stats_reset":"2026-12-29 04:41:06.729733+00"}],"witnesses":[{"position":{"values":["2"],"before":false},"rows":2,"lowest":[],"frontier":[],"wal":[26383552],"was_read":true,"first_hash":"-4117799380263804143","latest":{"hash":"-4117799380263804143","xmin":"729"},"horizon":730}],"hashed_columns":"16391 728 f 6552 1456 728 0 f 3","witnesses_read":1798519267631,"reset_to":[],"doubted_from":[]}}',4,NULL,0);
CREATE TABLE timers (
  id     INTEGER PRIMARY KEY AUTOINCREMENT,
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind   INTEGER NOT NULL,
  entity BLOB,
  due    INTEGER NOT NULL,
  event  BLOB NOT NULL
);
INSERT INTO "timers" VALUES(1,4,2,X'742031',1798522867629,X'01017401026964026964AFB0F688D8BFACDBEF01010000ADC2E880AC3480DDDB010131317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000');
INSERT INTO "timers" VALUES(2,4,2,X'742032',1798522867629,X'01017401026964026964AFB0F688D8BFACDBEF01020000ADC2E880AC3480DDDB010132317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000');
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
CREATE TRIGGER log_grows AFTER INSERT ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.bytes, log_end = new.last + 1 WHERE id = new.job;
END;
CREATE TRIGGER log_shrinks AFTER DELETE ON log BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes - old.bytes WHERE id = old.job;
END;
CREATE INDEX runs_due ON runs (sink, due, position) WHERE due IS NOT NULL;
CREATE INDEX runs_of_entity ON runs (sink, entity, position) WHERE NOT failed;
CREATE INDEX runs_by_state ON runs (sink, failed, since);
CREATE INDEX writes_by_age ON writes (source, time);
CREATE INDEX deleted_rows ON written_rows (source, key) WHERE deleted;
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, entity) WHERE entity IS NOT NULL;
CREATE INDEX buckets_in_order ON buckets (source, after);
CREATE INDEX span_sizes ON spans (source, count);
CREATE INDEX blocks_in_order ON blocks (source, first_key, alone);
CREATE TRIGGER sinks_hold AFTER UPDATE OF run_bytes ON sinks BEGIN
  UPDATE jobs SET backlog_bytes = backlog_bytes + new.run_bytes - old.run_bytes WHERE id = new.job;
END;
CREATE INDEX later_steps ON sinks (first_sink) WHERE first_sink NOT NULL;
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
CREATE INDEX history_of_sink ON history (sink, newest);
CREATE INDEX history_by_oldest ON history (oldest);
CREATE INDEX history_by_newest ON history (newest);
CREATE TRIGGER history_grows AFTER INSERT ON history BEGIN
  UPDATE history_room SET bytes = bytes + new.bytes;
END;
CREATE TRIGGER history_shrinks AFTER DELETE ON history BEGIN
  UPDATE history_room SET bytes = bytes - old.bytes;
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('timers',2);
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
INSERT INTO "sqlite_sequence" VALUES('tables',4);
INSERT INTO "sqlite_sequence" VALUES('sinks',5);
COMMIT;
PRAGMA user_version = 5;
