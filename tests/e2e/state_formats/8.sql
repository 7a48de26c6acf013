-- made at 1798909911
BEGIN TRANSACTION;
CREATE TABLE agent_settings (
  agent        INTEGER PRIMARY KEY,
  home         TEXT NOT NULL,
  listen       TEXT,     -- empty if it does not listen, and NULL for `run --once`
  refused_at   INTEGER,  -- these three are set while its last reload stands refused
  refusal      TEXT,
  refusal_hint TEXT);
INSERT INTO "agent_settings" VALUES(152403664270286,'host:/etc/rowcall/rowcall.toml',NULL,NULL,NULL,NULL);
CREATE TABLE answers (
  sink       INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,  -- of the later step
  position   INTEGER NOT NULL,
  first_sink INTEGER NOT NULL,
  answer     BLOB,  -- NULL if the first step was skipped
  PRIMARY KEY (sink, position, first_sink)) WITHOUT ROWID;
CREATE TABLE blocks (
  id           INTEGER PRIMARY KEY,
  source       INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  first_key    BLOB NOT NULL,     -- an encoded KeyOrder
  alone        INTEGER NOT NULL,  -- its one row is too large to share a block
  fingerprints BLOB NOT NULL,
  layout       BLOB NOT NULL,
  text         BLOB NOT NULL);
INSERT INTO "blocks" VALUES(1,3,X'033E3100',0,X'BBB609295E40253C11630DDB47A3DAC6',X'010362010362',X'28B52FFD2468F5010004033E31007B226964223A312C227473223A22323032362D30312D30315430303A2B222C2276223A2261227D3E323262227D0400401157B94C91BB97730242BB95A8');
CREATE TABLE bucket_blocks (
  source    INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  bucket    INTEGER NOT NULL,
  first_key BLOB NOT NULL,
  PRIMARY KEY (source, bucket, first_key)) WITHOUT ROWID;
INSERT INTO "bucket_blocks" VALUES(3,1,X'033E3100');
CREATE TABLE buckets (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  number INTEGER NOT NULL,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- as for a span
  bytes  INTEGER NOT NULL,  -- of its rows' JSON
  PRIMARY KEY (source, number)) WITHOUT ROWID;
INSERT INTO "buckets" VALUES(3,1,X'3E',X'3E',2,216141609309772236,98);
CREATE TABLE cause_rows (
  source   INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  key      TEXT NOT NULL,
  key_json TEXT NOT NULL,
  digest   TEXT NOT NULL,
  epoch    INTEGER NOT NULL,
  time     INTEGER NOT NULL, PRIMARY KEY (source, key)) WITHOUT ROWID;
CREATE TABLE episodes (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, encoded TEXT NOT NULL);
CREATE TABLE former_names (
  name TEXT PRIMARY KEY,
  job  INTEGER REFERENCES jobs ON DELETE CASCADE,
  time INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE former_tables (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name   TEXT NOT NULL,
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  PRIMARY KEY (job, name)) WITHOUT ROWID;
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
  state_since  INTEGER);
INSERT INTO "health" VALUES(1,'ok','','',1798909911168,1798909911168,46,NULL,NULL,1798909911117,1798909911266);
INSERT INTO "health" VALUES(2,'ok','','',1798909911227,1798909911227,103,NULL,NULL,1798909911119,1798909911268);
INSERT INTO "health" VALUES(3,'ok','','',1798909911215,1798909911215,91,NULL,NULL,1798909911119,1798909911268);
INSERT INTO "health" VALUES(4,'ok','','',1798909911263,1798909911263,138,NULL,NULL,1798909911119,1798909911268);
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
  runs            BLOB NOT NULL);
CREATE TABLE history_room (
  most_bytes INTEGER NOT NULL,  -- as last configured
  bytes      INTEGER NOT NULL,
  cut_at     INTEGER);
INSERT INTO "history_room" VALUES(256000000,0,NULL);
CREATE TABLE idempotency_keys (
  job      INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  key      BLOB NOT NULL,
  event_id TEXT NOT NULL,
  time     INTEGER NOT NULL,
  PRIMARY KEY (job, key)) WITHOUT ROWID;
CREATE TABLE job_settings (
  job       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  home      TEXT NOT NULL,     -- that agent's host and configuration file
  listing   INTEGER NOT NULL,  -- a Listing: how that file has the job now
  runs_once INTEGER NOT NULL,
  encoded   TEXT NOT NULL);
INSERT INTO "job_settings" VALUES(1,'host:/etc/rowcall/rowcall.toml',0,1,'{"has_tables":true,"interval":50,"schedule":null,"timezone":"","timeout":30000,"max_backlog":1000000000,"max_lag":null,"sinks":[{"name":"hook","blocks_on_failure":false,"has_rules_table":false,"concurrency":1,"batch":1,"has_rate":0},{"name":"rule","blocks_on_failure":false,"has_rules_table":false,"concurrency":1,"batch":0,"has_rate":0}]}');
INSERT INTO "job_settings" VALUES(2,'host:/etc/rowcall/rowcall.toml',0,1,'{"has_tables":true,"interval":50,"schedule":null,"timezone":"","timeout":30000,"max_backlog":1000000000,"max_lag":null,"sinks":[{"name":"tied","blocks_on_failure":false,"has_rules_table":false,"concurrency":1,"batch":0,"has_rate":0}]}');
INSERT INTO "job_settings" VALUES(3,'host:/etc/rowcall/rowcall.toml',0,1,'{"has_tables":true,"interval":50,"schedule":null,"timezone":"","timeout":30000,"max_backlog":1000000000,"max_lag":null,"sinks":[{"name":"changes","blocks_on_failure":false,"has_rules_table":false,"concurrency":1,"batch":0,"has_rate":0}]}');
INSERT INTO "job_settings" VALUES(4,'host:/etc/rowcall/rowcall.toml',0,1,'{"has_tables":true,"interval":50,"schedule":null,"timezone":"","timeout":30000,"max_backlog":1000000000,"max_lag":null,"sinks":[{"name":"later","blocks_on_failure":false,"has_rules_table":false,"concurrency":1,"batch":0,"has_rate":0}]}');
CREATE TABLE jobs (
  id               INTEGER PRIMARY KEY AUTOINCREMENT,
  name             TEXT NOT NULL UNIQUE,
  epoch            INTEGER NOT NULL DEFAULT (random()),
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
  cancelled_replays INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(1,'by-id',-5359076778264827629,3,3,802,0,0,0,NULL,'UTC',NULL,152403664270286,0,0);
INSERT INTO "jobs" VALUES(2,'by-time',-798006558192666467,1,1,0,0,0,0,NULL,'UTC',NULL,152403664270286,0,0);
INSERT INTO "jobs" VALUES(3,'changes',-9121524825724022686,1,1,0,0,0,0,NULL,'UTC',NULL,152403664270286,0,0);
INSERT INTO "jobs" VALUES(4,'later',-3644302225922201099,3,1,0,0,0,0,NULL,'UTC',NULL,152403664270286,0,0);
CREATE TABLE listed_patterns (
  job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  pattern TEXT NOT NULL,
  PRIMARY KEY (job, pattern)) WITHOUT ROWID;
CREATE TABLE log (
  job    INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  first  INTEGER NOT NULL,
  last   INTEGER NOT NULL,
  time   INTEGER NOT NULL,
  bytes  INTEGER NOT NULL,
  events BLOB NOT NULL,  -- as in log_chunk.hpp
  newest INTEGER,        -- when the latest of its events was found, if that is known
  UNIQUE (job, last));
INSERT INTO "log" VALUES(1,1,2,1798909911167,180,X'00FC80B9ED8082AFD0B5010100810A01740102696402696400000000FFC08BBBAD340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000800E19323032362D30312D30315430303A30303A30302B30303A3030317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D00',1798909911167);
CREATE TABLE memories (
  sink  INTEGER NOT NULL REFERENCES sinks ON DELETE CASCADE,
  key   BLOB NOT NULL,
  value BLOB NOT NULL, PRIMARY KEY (sink, key)) WITHOUT ROWID;
INSERT INTO "memories" VALUES(2,X'72756C652F742F7A323032362D30312D30315430303A30303A30302B30303A3030',X'5B2D353335393037363737393433353836383033362C322C5B312C305D2C7B7D5D0A7B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D');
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
 size     INTEGER AS (bytes + max(length(CAST(error AS BLOB)), 300) + 2 * coalesce(length(entity), 0) + 150),
  blamed   INTEGER NOT NULL DEFAULT 0,
  attempts BLOB NOT NULL DEFAULT x'',

  row_hash  INTEGER,                     -- NULL unless it can be overtaken; see overtaking.hpp
  overtaken INTEGER NOT NULL DEFAULT 0,
  yields    INTEGER NOT NULL DEFAULT 0,  -- it is tried only for as long as it is not overtaken
  UNIQUE (sink, position));
INSERT INTO "runs" VALUES(1,1,'evt_b5a0bc100dae407c000000000001',X'7420323032362D30312D30315430303A30303A30302B30303A3030',1,1,NULL,1798909911167,'HTTP 500',21,110,X'8102017401026964026964FC80B9ED8082AFD0B501010000FFC08BBBAD340019323032362D30312D30315430303A30303A30302B30303A3030317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000',0,X'95C18BBBAD340102',NULL,0,1);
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
 run_bytes      INTEGER NOT NULL DEFAULT 0,
  probing        BLOB NOT NULL DEFAULT x'',
  last_sent      INTEGER,
  first_sink     INTEGER,
  first_position INTEGER NOT NULL DEFAULT 0,  -- it never had an earlier event
  reads_answer   INTEGER NOT NULL DEFAULT 0,
 answer_bytes   INTEGER NOT NULL DEFAULT 0,
  recent_oldest  INTEGER,
  recent         BLOB NOT NULL DEFAULT x'',  -- finished runs that are in no chunk yet
  outage_since   INTEGER,
  broken_rules   TEXT,                       -- a JSON list of faults, or NULL
  holds          INTEGER NOT NULL DEFAULT 0, -- a SinkHolds
  paused         INTEGER NOT NULL DEFAULT 0,
  pace           BLOB NOT NULL DEFAULT x'',  -- see pace.hpp
  UNIQUE (job, name));
INSERT INTO "sinks" VALUES(1,1,'hook',2,X'',X'',0,1,0,'HTTP 429',NULL,NULL,X'',622,X'01010002000100',NULL,NULL,1,0,0,NULL,X'',1798909911203,NULL,0,0,X'0080C18BBBAD3495C18BBBAD34010115000000000000000000000000000000');
INSERT INTO "sinks" VALUES(2,1,'rule',3,X'',X'',2,0,0,'',NULL,NULL,X'',0,X'00000000000000',NULL,NULL,1,0,0,1798909911198,X'BE07BC8297F6DA68FE8197F6DA683A0174000100FC80B9ED8082AFD0B50100000131000132',NULL,NULL,0,0,X'3E81C18BBBAD349EC18BBBAD3402011D000002000000000000000000000000');
INSERT INTO "sinks" VALUES(3,2,'tied',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL,0,0,X'');
INSERT INTO "sinks" VALUES(4,3,'changes',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL,1,0,X'');
INSERT INTO "sinks" VALUES(5,4,'later',1,X'',X'',0,0,0,'',NULL,NULL,X'',0,X'',NULL,NULL,1,0,0,NULL,X'',NULL,NULL,0,0,X'');
CREATE TABLE spans (
  source INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  after  BLOB NOT NULL,
  upto   BLOB NOT NULL,
  dense  INTEGER NOT NULL,
  count  INTEGER NOT NULL,
  sum    INTEGER NOT NULL,  -- of the fingerprints, wrapping around at 64 bits
  taken  BLOB NOT NULL      -- comes last, so that the digest can be read without it
, UNIQUE (source, after), UNIQUE (source, upto));
INSERT INTO "spans" VALUES(1,X'3E',X'3E3200',0,2,-22914836705708997,X'4717738EC4690FCDF4DC9E434F2D9F32');
INSERT INTO "spans" VALUES(2,X'3C323032362D30312D30312030303A30303A30302B303000',X'3E323032362D30312D30312030303A30303A30302B3030003200',0,2,2363520129015159290,X'800F15F84F960CD47A0A5AF5B852C04C');
INSERT INTO "spans" VALUES(2,X'3E',X'3C323032362D30312D30312030303A30303A30302B303000',0,0,0,X'');
INSERT INTO "spans" VALUES(4,X'3E',X'3E3200',0,2,-22914836705708997,X'4717738EC4690FCDF4DC9E434F2D9F32');
CREATE TABLE tables (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  job        INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  name       TEXT NOT NULL,
  progress   TEXT,
  revision   INTEGER NOT NULL DEFAULT 0,
  removed_at INTEGER,
  came_later INTEGER NOT NULL DEFAULT 0,
  UNIQUE (job, name));
INSERT INTO "tables" VALUES(1,1,'t','{"source":{"database_setting":"shop","database":"shop","system":"7726259233581428445","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"],"database_oid":16386,"table_oid":16391,"files":16391,"has_unique_index":true},"cursor":[{"ledger":{"top":["2"],"past_tops":[{"clock":1798909911153,"value":["2"]}]},"order":["id"],"types":["integer"],"frontier":{"values":["2"]}}],"sweep":{"swept":1798909911157,"last_start":{"counted":[{}],"time":1798909911157,"snapshot":"730:730:","write_count":"-1296003447 0","writers":{"xmax":730},"storage":"2799711844629448855"},"content_compared":1798909911157},"server":{"is_known":true,"system":"7726259233581428445","xmax":730,"wal":[26383552],"timeline":1,"last_started":"2027-01-02 17:11:50.927797+00","primary":[{"started":"2027-01-02 17:11:50.927797+00","timeline":1,"stats_reset":"2027-01-02 17:11:50.421855+00"}],"witnesses":[{"position":{"values":["2"]},"rows":2,"wal":[26383552],"was_read":true,"first_hash":"-4117799380263804143","latest":{"hash":"-4117799380263804143","xmin":"729","traits":[-268833,2017771]},"horizon":730}],"first_row":[{"position":{"values":["1"]},"wal":[26383552],"was_read":true,"first_hash":"4333940989573576379","latest":{"hash":"4333940989573576379","xmin":"729","traits":[4199280,2017771]},"horizon":730}],"hashed":["id","ts","v"],"hashed_types":["integer","timestamptz(-1)","text default"],"hashed_columns":"16391 728 f 16391 6552 C 1456 728 0 f 3","witnesses_read":1798909911167,"counted":[{}]},"evidence":{"storage":[{"system":"7726259233581428445","table_oid":16391,"sequence_file":16390}]},"columns":{"last_seen":{"table":"public.t","numbering":"16391 728","numbers":[1,2,3],"names":["id","ts","v"],"lacked":[[]]},"namings":[{"then":["id","ts","v"],"now":["id","ts","v"]}]},"started":[{"time":1798909911157}]}',4,NULL,0);
INSERT INTO "tables" VALUES(2,2,'t','{"source":{"database_setting":"shop","database":"shop","system":"7726259233581428445","table":"public.t","cursor":"ts","cursor_type":"timestamptz","key":["id"],"database_oid":16386,"table_oid":16391,"files":16391,"has_unique_index":true},"cursor":[{"base":["2026-01-01 00:00:00+00"],"ledger":{"top":["2026-01-01 00:00:00+00"],"top_writers":[{}],"safe":["2026-01-01 00:00:00+00"]},"order":["ts","id"],"types":["timestamptz(-1)","integer"],"frontier":{"values":["2026-01-01 00:00:00+00","2"]},"base_is_history":true}],"sweep":{"swept":1798909911219,"last_start":{"counted":[{}],"time":1798909911219,"snapshot":"731:731:","write_count":"-1296003447 0","writers":{"xmax":731},"storage":"2799711844629448855"},"content_compared":1798909911219},"server":{"is_known":true,"system":"7726259233581428445","xmax":731,"wal":[26383656],"timeline":1,"last_started":"2027-01-02 17:11:50.927797+00","primary":[{"started":"2027-01-02 17:11:50.927797+00","timeline":1,"stats_reset":"2027-01-02 17:11:50.421855+00"}],"witnesses":[{"position":{"values":["2026-01-01 00:00:00+00"]},"wal":[26383656],"was_read":true,"first_hash":"4333940989573576379","latest":{"hash":"4333940989573576379","traits":[4199280]},"horizon":731}],"hashed":["id","ts","v"],"hashed_types":["integer","timestamptz(-1)","text default"],"hashed_columns":"16391 728 f 16391 6552 C 1456 728 0 f 3","witnesses_read":1798909911221},"evidence":{"storage":[{"system":"7726259233581428445","table_oid":16391}]},"columns":{"last_seen":{"table":"public.t","numbering":"16391 728","numbers":[1,2,3],"names":["id","ts","v"],"lacked":[[]]},"namings":[{"then":["id","ts","v"],"now":["id","ts","v"]}]},"started":[{"time":1798909911219,"xmax":731,"table_oid":16391,"column":"ts","upto":["2026-01-01 00:00:00+00"]}]}',5,NULL,0);
INSERT INTO "tables" VALUES(3,3,'t','{"source":{"database_setting":"shop","database":"shop","system":"7726259233581428445","table":"public.t","key":["id"],"database_oid":16386,"table_oid":16391,"files":16391,"has_unique_index":true},"copy":[{"lc_monetary":"C","unswept":{"xmax":731},"columns":["id","ts","v"],"swept":1798909911214,"last_start":{"counted":[{}],"time":1798909911205,"snapshot":"731:731:","write_count":"-1296003447 0","writers":{"xmax":731},"storage":"2799711844629448855"},"content_compared":1798909911214,"last_bucket":1,"column_types":["integer","timestamptz(-1)","text default"],"key_types":["integer"]}],"server":{"is_known":true,"system":"7726259233581428445","xmax":731,"wal":[26383656],"timeline":1,"last_started":"2027-01-02 17:11:50.927797+00","primary":[{"started":"2027-01-02 17:11:50.927797+00","timeline":1,"stats_reset":"2027-01-02 17:11:50.421855+00"}],"hashed_columns":"16391 728 f 16391 6552 C 1456 728 0 f 3","witnesses_read":1798909911214},"evidence":{"storage":[{"system":"7726259233581428445","table_oid":16391,"sequence_file":16390}]},"columns":{"last_seen":{"table":"public.t","numbering":"16391 728","numbers":[1,2,3],"names":["id","ts","v"],"lacked":[[]]},"namings":[{"then":["id","ts","v"],"now":["id","ts","v"]}]},"started":[{"time":1798909911188,"xmax":730,"table_oid":16391,"column":"id","upto":["2"]}]}',5,NULL,0);
INSERT INTO "tables" VALUES(4,4,'t','{"source":{"database_setting":"shop","database":"shop","system":"7726259233581428445","table":"public.t","cursor":"id","cursor_type":"integer","key":["id"],"database_oid":16386,"table_oid":16391,"files":16391,"has_unique_index":true},"cursor":[{"ledger":{"top":["2"],"past_tops":[{"clock":1798909911232,"value":["2"]}]},"order":["id"],"types":["integer"],"frontier":{"values":["2"]}}],"sweep":{"swept":1798909911237,"last_start":{"counted":[{}],"time":1798909911237,"snapshot":"731:731:","write_count":"-1296003447 0","writers":{"xmax":731},"storage":"2799711844629448855"},"content_compared":1798909911237},"server":{"is_known":true,"system":"7726259233581428445","xmax":731,"wal":[26383656],"timeline":1,"last_started":"2027-01-02 17:11:50.927797+00","primary":[{"started":"2027-01-02 17:11:50.927797+00","timeline":1,"stats_reset":"2027-01-02 17:11:50.421855+00"}],"witnesses":[{"position":{"values":["2"]},"rows":2,"wal":[26383656],"was_read":true,"first_hash":"-4117799380263804143","latest":{"hash":"-4117799380263804143","xmin":"729","traits":[-268833,2017771]},"horizon":731}],"first_row":[{"position":{"values":["1"]},"wal":[26383656],"was_read":true,"first_hash":"4333940989573576379","latest":{"hash":"4333940989573576379","xmin":"729","traits":[4199280,2017771]},"horizon":731}],"hashed":["id","ts","v"],"hashed_types":["integer","timestamptz(-1)","text default"],"hashed_columns":"16391 728 f 16391 6552 C 1456 728 0 f 3","witnesses_read":1798909911260,"counted":[{}]},"evidence":{"storage":[{"system":"7726259233581428445","table_oid":16391,"sequence_file":16390}]},"columns":{"last_seen":{"table":"public.t","numbering":"16391 728","numbers":[1,2,3],"names":["id","ts","v"],"lacked":[[]]},"namings":[{"then":["id","ts","v"],"now":["id","ts","v"]}]},"started":[{"time":1798909911237}]}',4,NULL,0);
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
INSERT INTO "timers" VALUES(1,4,2,X'742031',1798913511260,X'81020174010269640269649A81A5FBF4CDB5B6CD01010000DCC18BBBAD3480DDDB010131317B226964223A312C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2261227D000000',1,NULL,NULL);
INSERT INTO "timers" VALUES(2,4,2,X'742032',1798913511260,X'81020174010269640269649A81A5FBF4CDB5B6CD01020000DCC18BBBAD3480DDDB010132317B226964223A322C227473223A22323032362D30312D30315430303A30303A30302B30303A3030222C2276223A2262227D000000',1,NULL,NULL);
CREATE TABLE writes (
  source      INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
  xmin INTEGER NOT NULL,
  xid         INTEGER NOT NULL,
  era         TEXT NOT NULL,
  chain       TEXT NOT NULL,  -- a JSON list of job names
  complete    INTEGER NOT NULL,
  time        INTEGER NOT NULL,
  PRIMARY KEY (source, xmin)) WITHOUT ROWID;
CREATE TABLE written_rows (
  source       INTEGER NOT NULL,
  xmin  INTEGER NOT NULL,
  key          TEXT NOT NULL,
  earlier      TEXT NOT NULL,
  earlier_xmin INTEGER NOT NULL,
  deleted      INTEGER NOT NULL, PRIMARY KEY (source, xmin, key),
  FOREIGN KEY (source, xmin) REFERENCES writes ON DELETE CASCADE) WITHOUT ROWID;
CREATE INDEX span_sizes ON spans (source, count);
CREATE INDEX buckets_in_order ON buckets (source, (after));
CREATE INDEX blocks_in_order ON blocks (source, first_key, alone);
CREATE INDEX later_steps ON sinks (first_sink) WHERE first_sink NOT NULL;
CREATE INDEX runs_of_row ON runs (sink, row_hash, position) WHERE row_hash IS NOT NULL AND overtaken = 0;
CREATE INDEX runs_due ON runs (sink, due, position) WHERE due IS NOT NULL;
CREATE INDEX runs_of_entity ON runs (sink, (entity), position) WHERE NOT failed;
CREATE INDEX runs_by_state ON runs (sink, failed, since);
CREATE INDEX refills_due ON refills (sink, is_replay, due);
CREATE INDEX timer_pages ON timers (job, last_group, first_group, count) WHERE last_group IS NOT NULL;
CREATE INDEX timers_due ON timers (job, kind, due);
CREATE INDEX timers_of_entity ON timers (job, kind, (entity)) WHERE entity IS NOT NULL;
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time);
CREATE INDEX writes_by_age ON writes (source, time);
CREATE INDEX deleted_rows ON written_rows (source, (key)) WHERE deleted;
CREATE INDEX cause_rows_by_age ON cause_rows (source, time);
CREATE INDEX history_of_sink ON history (sink, newest);
CREATE INDEX history_by_oldest ON history (oldest);
CREATE INDEX history_by_newest ON history (newest);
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
INSERT INTO "sqlite_sequence" VALUES('tables',4);
INSERT INTO "sqlite_sequence" VALUES('sinks',5);
INSERT INTO "sqlite_sequence" VALUES('timers',2);
COMMIT;
PRAGMA user_version = 8;
