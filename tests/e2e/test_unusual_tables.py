"""Types from extensions, changed types, remote rows, values that the server cannot send, and unusual zones."""

import contextlib
import sqlite3
from datetime import datetime, timezone

import pytest

from support.actions import DATABASES, failures
from support.events import changes, poll, set_clock, take, watch
from support.postgres import SCHEMA, Database, Session
from support.table_reads import rows_read

# Operators outside the search path

MIXED_CASE = "CASE WHEN n %% 2 = 0 THEN 'K' ELSE 'k' END || lpad(n::text, 5, '0')"


@pytest.fixture(params=[True, False], ids=["usable schema", "forbidden schema"])
def extensions(request, db):
    db.execute("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext")
    db.execute("CREATE EXTENSION hstore SCHEMA ext; CREATE DOMAIN address AS ext.citext")
    if not request.param:
        db.execute("REVOKE USAGE ON SCHEMA ext FROM reader, writer")


def add_keys(db, count, key=MIXED_CASE):
    db.execute(f"INSERT INTO p (k, v) SELECT ({key})::ext.citext, n FROM generate_series(1, %s) n", count)


@pytest.mark.parametrize(("kind", "key"), [("ext.citext", "k"), ("address", "a, k, v")])
def test_tied_rows_arrive_in_the_order_of_their_keys_type(db, rowcall, extensions, kind, key):
    db.execute(f"CREATE TABLE p (k {kind}, a int DEFAULT 1, v int, ts timestamptz DEFAULT now(), PRIMARY KEY ({key}))")
    rowcall.configure_job(table="p", cursor="ts")
    rowcall.once()
    add_keys(db, 700)
    rowcall.once()
    rowcall.once()
    assert rowcall.values() == list(range(1, 701))


@pytest.mark.parametrize("extensions", [True], indirect=True)
def test_a_page_of_tied_rows_starts_at_its_key_in_the_index(db, rowcall, extensions):
    db.execute("CREATE TABLE p (k ext.citext PRIMARY KEY, v text, ts timestamptz DEFAULT now()); CREATE INDEX ON p (ts, k)")
    rowcall.configure_job(table="p", cursor="ts", sweep=False)
    rowcall.once()
    # Wide rows make many pages.
    db.execute(f"INSERT INTO p SELECT {MIXED_CASE}, repeat('x', %s) FROM generate_series(1, 1000) n", 50_000)
    db.execute("ANALYZE p")
    before = rows_read(db, "p")
    rowcall.once()
    assert len(rowcall.rows()) == 1000
    assert rows_read(db, "p") - before < 3000


@pytest.mark.parametrize(
    ("kind", "key"),
    [("ext.citext", MIXED_CASE), ("ext.ltree", "n %% 7 || '.' || n"), ("ext.hstore", "'n=>' || n")],
    ids=["citext", "ltree", "hstore"],
)
def test_a_sweep_follows_the_order_of_the_keys_type(db, rowcall, extensions, kind, key):
    db.execute(f"CREATE TABLE p (k {kind} PRIMARY KEY, v int)")
    db.execute(f"INSERT INTO p SELECT ({key})::{kind}, n FROM generate_series(1, %s) n", 300)
    # The server cannot read an hstore back from its JSON, which `recheck` needs.
    watch(rowcall, table="p", start="beginning", recheck=kind != "ext.hstore")
    assert sorted(new for _, _, new in changes(rowcall)) == list(range(1, 301))
    db.execute("UPDATE p SET v = -v WHERE v = 151; DELETE FROM p WHERE v IN (2, 299)")
    assert sorted(changes(rowcall)) == [("delete", 2, None), ("delete", 299, None), ("update", 151, -151)]


@pytest.mark.parametrize("extensions", [True], indirect=True)
@pytest.mark.parametrize(
    ("unique", "keys"),
    [("PRIMARY KEY", {}), ("", {}), ("PRIMARY KEY", {"events": "*"})],
    ids=["key", "no key", "copy"],
)
def test_a_cursor_follows_the_order_of_its_type(db, rowcall, extensions, unique, keys):
    db.execute(f"CREATE TABLE p (v ext.citext {unique}); INSERT INTO p VALUES ('A'), ('b'), ('C')")
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink, table="p", cursor="v", start="b", lookback=0, **keys)
    rowcall.once()
    slow = db.begin()
    slow.execute("INSERT INTO p VALUES ('d')")
    for value in "EfG":
        db.execute("INSERT INTO p VALUES (%s)", value)
        rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    assert rowcall.values() == ["C", "E", "f", "G", "d"]


@pytest.mark.parametrize("kind", ["citext", "ltree"])
def test_the_loop_guard_finds_a_key_of_an_extensions_type(db, rowcall, extensions, kind):
    db.execute(f"CREATE TABLE p (k ext.{kind} PRIMARY KEY, v text, n int DEFAULT 0); INSERT INTO p VALUES ('Key', 'a')")
    bump = {"type": "sql", "database": "out", "statements": ["UPDATE p SET n = n + 1"]}
    job = rowcall.job(database="shop", table="p", cursor=None, events="*", sinks=["bump"])
    rowcall.configure(databases=DATABASES, jobs={"j": job}, sinks={"bump": bump})
    rowcall.once()
    db.execute("UPDATE p SET v = 'b'")
    for _ in range(3):
        rowcall.once()
    assert db.column("SELECT n FROM p") == [1]


def test_keys_that_are_equal_in_two_spellings_are_refused(db, rowcall):
    db.execute("CREATE TABLE p (k numeric); INSERT INTO p SELECT generate_series(1, 64) UNION ALL SELECT 64.0")
    watch(rowcall, table="p", key="k")
    assert 'two rows of p have the same key, where "k" is 64' in rowcall.once(code=1).stderr


# A column's type changes


@pytest.mark.parametrize("cursor", [None, "ts"])
@pytest.mark.parametrize(
    ("before", "after", "updates"),
    [
        ("int", "text", [("update", 1, "1")]),
        ("text", "jsonb", [("update", "1", 1)]),
        ("char(2)", "char(3)", []),
        ("int", "numeric", []),
    ],
)
def test_a_new_type_fires_at_once_and_not_at_a_later_update(db, rowcall, cursor, before, after, updates):
    db.execute(f"ALTER TABLE t ADD n {before}; INSERT INTO t (n) VALUES ('1'), (NULL)")
    watch(rowcall, cursor=cursor, changed=["n"])
    assert poll(rowcall) == []
    db.execute(f"ALTER TABLE t ALTER n TYPE {after} USING n::{after}")
    assert changes(rowcall, "n") == updates
    db.execute("UPDATE t SET v = 'other', ts = now()")
    assert poll(rowcall) == []


def bucket_bounds(rowcall):
    """The key at which each bucket of the copy ends, from the first bucket on."""
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        ends = dict(state.execute("SELECT after, upto FROM buckets"))
    bounds = [ends.pop(b">")]
    while ends:
        bounds.append(ends.pop(bounds[-1]))
    return [bound[1:-1].decode() for bound in bounds[:-1]]


@pytest.mark.state_file
def test_a_sweep_stays_cheap_under_a_new_type_of_the_key(db, rowcall):
    db.insert_many(3000)
    watch(rowcall, changed=["v"])
    rowcall.once()
    db.execute("ALTER TABLE t ALTER id DROP DEFAULT, ALTER id TYPE text")
    db.execute("DELETE FROM t WHERE id = '64'; UPDATE t SET v = 'new' WHERE id = '2999'")
    assert changes(rowcall) == [("update", "row", "new"), ("delete", "row", None)]
    assert len(bounds := bucket_bounds(rowcall)) > 1 and bounds == sorted(bounds)
    assert poll(rowcall) == []


def test_old_keys_need_not_be_values_of_the_new_type(db, rowcall):
    db.execute("CREATE TABLE p (k text PRIMARY KEY, v int); INSERT INTO p SELECT 'n' || n, n FROM generate_series(1, 70) n")
    watch(rowcall, table="p")
    rowcall.once()
    db.execute("ALTER TABLE p ALTER k TYPE int USING v")
    found = changes(rowcall, "k")
    assert found[:70] == [("insert", None, n) for n in range(1, 71)]
    assert sorted(found[70:]) == sorted(("delete", f"n{n}", None) for n in range(1, 71))
    assert poll(rowcall) == []


@pytest.mark.parametrize(("kind", "stops"), [("text", True), ("bigint", False)])
def test_a_new_order_of_the_key_loses_no_tied_row(db, rowcall, kind, stops):
    db.execute("CREATE TABLE p (v int PRIMARY KEY, d date DEFAULT '2020-01-01')")
    rowcall.configure_job(table="p", cursor="d", max_rows_per_poll=1)
    rowcall.once()
    db.execute("INSERT INTO p VALUES (9), (10)")
    rowcall.once()
    db.execute(f"ALTER TABLE p ALTER v TYPE {kind}")
    rowcall.configure_job(table="p", cursor="d")
    assert ("cannot be told from the old" in rowcall.once(code=int(stops)).stderr) == stops
    assert rowcall.values() == ([9] if stops else [9, 10])


# Rows on another server


def let_polls_rest(rowcall):
    """Waits until polls of a table that is stored here would be skipped."""
    rowcall.wait_for_poll()
    rowcall.wait_for_poll()


@pytest.mark.parametrize(
    ("table", "part"),
    [
        (
            "CREATE TABLE p (id int, v text) PARTITION BY RANGE (id); CREATE TABLE a PARTITION OF p FOR VALUES FROM (0) TO (9)",
            """CREATE TABLE b (LIKE p) PARTITION BY RANGE (id); ALTER TABLE b ATTACH PARTITION far DEFAULT;
               ALTER TABLE p ATTACH PARTITION b DEFAULT""",
        ),
        ("CREATE TABLE p (id int, v text); CREATE TABLE a () INHERITS (p)", "ALTER TABLE far INHERIT p"),
    ],
    ids=["partition", "child"],
)
def test_a_row_of_a_foreign_part_arrives_with_no_local_commit(db, rowcall, table, part):
    data = db.cluster.add_file(f"{db.name}.csv", "")
    db.execute(f"""{table}; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE far (id int, v text) SERVER files OPTIONS (filename '{data}', format 'csv')""")
    rowcall.configure_job(table="p", lookback=0)
    rowcall.start()
    let_polls_rest(rowcall)
    db.execute(part)
    let_polls_rest(rowcall)
    data.write_text("10,far\n")
    rowcall.wait_for_values(["far"])


def test_a_row_of_a_citus_table_arrives_with_no_local_commit(db, rowcall):
    # The catalog stands in for Citus, and a policy that looks for a session stands in for a worker's commit.
    db.execute("""SET allow_system_table_mods = on;
        CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 't'::regclass::oid AS logicalrelid;
        GRANT SELECT ON pg_dist_partition TO PUBLIC; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY shown ON t USING (EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'worker'))""")
    db.insert("far")
    rowcall.configure_job(lookback=0, allow_row_security=True)
    rowcall.start()
    let_polls_rest(rowcall)
    with contextlib.closing(Session(db.cluster.dsn() + " application_name=worker")):
        rowcall.wait_for_values(["far"])


# Values that the server cannot send


@pytest.fixture
def encoded(cluster, offline):
    """`encoded(name)` gives a database with that encoding, to which the secret `shop-db` leads."""
    with contextlib.ExitStack() as stack:

        def make(encoding):
            cluster.execute(f"CREATE DATABASE encoded ENCODING '{encoding}' TEMPLATE template0")
            database = Database(cluster, "encoded")
            stack.callback(database.drop)
            database.execute(SCHEMA)
            offline.secret("shop-db", database.dsn())
            return database

        yield make


JOBS = pytest.mark.parametrize(
    "keys",
    [{}, {"events": "*"}, {"events": "*", "cursor": None}, {"table": "w", "key": "id"}],
    ids=["inserts", "copy", "sweep", "view"],
)


def begin(db, rowcall, keys):
    db.execute("CREATE VIEW w AS SELECT * FROM t")
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), **keys)
    rowcall.once()


def check_failed_rows(rowcall, keys, ids, reason):
    """The next run fails just these rows, and the one after it nothing."""
    rowcall.once(code=1)
    rowcall.once()
    found = sorted(failures(rowcall))
    assert [text.partition(" has ")[0] for text in found] == sorted(
        f'the row {{"id":{each}}} of {keys.get("table", "t")}' for each in ids
    )
    assert all(reason in text for text in found), found


@JOBS
@pytest.mark.parametrize(
    ("encoding", "bad", "reason"),
    [("SQL_ASCII", r"E'caf\xe9'", "text that is not UTF-8"), ("WIN1252", r"E'\x81'", "byte sequence 0x81")],
    ids=["SQL_ASCII", "WIN1252"],
)
def test_a_row_with_no_form_in_utf8_fails_alone(encoded, offline, keys, encoding, bad, reason):
    db = encoded(encoding)
    begin(db, offline, keys)
    ids = [1, 40, 41, 65, 100]
    db.execute(f"INSERT INTO t (v) SELECT CASE WHEN n = ANY (%s) THEN {bad} ELSE 'é' END FROM generate_series(1, 100) n", ids)
    check_failed_rows(offline, keys, ids, reason)
    assert [(row["id"], row["v"]) for row in take(offline)] == [(n, "é") for n in range(1, 101) if n not in ids]
    db.execute("UPDATE t SET v = 'fixed' WHERE id = 40")
    assert [row["v"] for row in poll(offline)] == ["fixed"] * ("events" in keys)


@pytest.mark.parametrize("keys", [{}, {"events": "*"}], ids=["inserts", "copy"])
def test_a_key_that_is_not_utf8_fails_alone(encoded, offline, keys):
    db = encoded("SQL_ASCII")
    db.execute("CREATE TABLE p (v text PRIMARY KEY, d date DEFAULT '2020-01-01')")
    begin(db, offline, {"table": "p", "cursor": "d"} | keys)
    db.execute(r"INSERT INTO p VALUES ('a'), (E'caf\xe9')")
    offline.once(code=1)
    db.execute("INSERT INTO p VALUES ('b'), ('café'), ('caf\ufdd0e9'), ('d')")
    offline.once()
    offline.once()
    assert sorted(offline.values()) == ["a", "b", "café", "caf\ufdd0e9", "d"]
    assert failures(offline) == [r'the row {"d":"2020-01-01","v":"caf\\xe9"} of p has text that is not UTF-8']


def add_column_that_can_be_huge(db):
    """Its casts fail as the server does for a value with more than 1 GiB of text, but at no cost."""
    db.execute("""CREATE TYPE size AS ENUM ('small', 'huge'); ALTER TABLE t ADD s size DEFAULT 'small';
        CREATE FUNCTION as_text(s size) RETURNS text LANGUAGE sql
            AS $$ SELECT repeat('xx', CASE s WHEN 'huge' THEN 2000000000 ELSE 1 END) $$;
        CREATE FUNCTION as_json(s size) RETURNS json LANGUAGE sql AS $$ SELECT to_json(as_text(s)) $$;
        CREATE CAST (size AS text) WITH FUNCTION as_text; CREATE CAST (size AS json) WITH FUNCTION as_json""")


def test_a_row_that_becomes_huge_before_its_recheck_fails_alone(db, rowcall):
    add_column_that_can_be_huge(db)
    rowcall.configure_job(rowcall.file_sink(retry=[]), delay="1h", recheck=True)
    rowcall.once()
    db.insert("a", "b")
    rowcall.once()
    db.execute("UPDATE t SET s = 'huge' WHERE v = 'a'")
    rowcall.advance_clock(3601)
    rowcall.once(code=1)
    (failure,) = failures(rowcall)
    assert failure.startswith("cannot recheck the row: the server cannot send the row of t")
    assert rowcall.values() == ["b"]


@JOBS
def test_a_row_that_the_server_can_neither_write_nor_hash_fails_alone(db, rowcall, keys):
    add_column_that_can_be_huge(db)
    begin(db, rowcall, keys)
    db.execute("INSERT INTO t (v, s) VALUES ('a', 'small'), ('b', 'huge'), ('c', 'small'), ('d', 'huge')")
    check_failed_rows(rowcall, keys, [2, 4], "a value that the server cannot send")
    db.insert("e")
    rowcall.once()
    assert rowcall.values() == ["a", "c", "e"]


def test_a_where_that_fails_for_a_row_still_fails_the_poll(db, rowcall):
    rowcall.configure_job(where="convert_from(decode(v, 'hex'), 'UTF8') <> ''")
    rowcall.once()
    db.insert("61", "e9")
    log = rowcall.once(code=1).stderr
    assert "SQLSTATE 22021" in log and "0xe9" not in log
    assert 'invalid byte sequence for encoding "UTF8": 0xe9' in rowcall.job_status()["error_in_full"]
    assert (rowcall.values(), failures(rowcall)) == ([], [])


def test_a_bytea_that_is_too_large_for_text_fails_alone(db, rowcall):
    db.execute("ALTER TABLE t ADD b bytea; CREATE VIEW keyless AS SELECT * FROM t")
    # Where the server has it, lz4 stores the value several times faster.
    db.execute("""SELECT set_config(name, 'lz4', false) FROM pg_settings
                  WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)""")
    jobs = {"inserts": {}, "copy": {"events": "*"}, "keyless": {"table": "keyless"}}
    sink = rowcall.file_sink(body={"job": "{{ $Event.job }}", "v": "{{ v }}"})
    rowcall.configure(jobs={name: rowcall.job(**keys) for name, keys in jobs.items()}, sinks={"out": sink})
    rowcall.once()
    db.insert("a")
    db.execute("INSERT INTO t (v, b) SELECT 'b', repeat(repeat('x', 1000), n)::bytea FROM generate_series(540000, 540000) n")
    rowcall.once(code=1)
    db.insert("c")
    rowcall.once()
    assert sorted((row["job"], row["v"]) for row in rowcall.rows()) == [(job, v) for job in sorted(jobs) for v in "ac"]
    found = failures(rowcall)
    assert len(found) == 3 and all(text.startswith('the row {"id":2} of ') and "64 MiB" in text for text in found)


@pytest.mark.state_file
def test_a_bytea_has_the_fingerprint_that_older_state_files_hold(db, rowcall):
    db.execute(r"CREATE TABLE p (id int PRIMARY KEY, b bytea); INSERT INTO p VALUES (1, '\x00ff')")
    watch(rowcall, table="p")
    rowcall.once()
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        saved = state.execute("SELECT sum FROM buckets WHERE count = 1").fetchall()
    assert saved == db.execute(r"SELECT hashtextextended('1', 1) # hashtextextended('\x00ff', 2)")


# Time zones


def summer_now():
    """A POSIX rule under which it is summer time today."""
    today = datetime.now(timezone.utc).timetuple().tm_yday
    return f"AAA-1BBB,{(today - 30) % 365},{(today + 30) % 365}"


@pytest.mark.parametrize("zone", ["'+8'", "-3.5", "INTERVAL '+05:30' HOUR TO MINUTE", "'UTC+3'", "'CET'", f"'{summer_now()}'"])
def test_a_cursor_without_a_zone_is_read_as_the_server_writes_it(db, rowcall, zone):
    db.execute(f"ALTER DATABASE {db.name} SET TIME ZONE {zone}; ALTER TABLE t ALTER ts TYPE timestamp")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.session().execute("INSERT INTO t (v, ts) VALUES ('now', now()), ('soon', now() + interval '20 minutes')")
    rowcall.once()
    assert rowcall.values() == ["now"]


def test_a_zone_is_not_taken_for_the_abbreviation_that_it_looks_like(db, rowcall):
    # CET differs from its abbreviation only in summer, whereas Australia's EST is always 15 hours from the zone.
    db.execute(f"""ALTER DATABASE {db.name} SET timezone = 'EST'; ALTER TABLE t ALTER ts TYPE timestamp;
                   ALTER DATABASE {db.name} SET timezone_abbreviations = 'Australia'""")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.session().execute("INSERT INTO t (v, ts) VALUES ('now', now()), ('soon', now() + interval '20 minutes')")
    rowcall.once()
    assert rowcall.values() == ["now"]


@pytest.mark.parametrize(
    "zone",
    ["+8", "-3.5", "+08:00", "UTC+3", "CET", "europe/oslo", "CET-1CEST,M3.5.0,M10.5.0/3", "AAA5BBB", "A-10B-11,J280,95/3"],
)
def test_due_reads_a_time_as_the_server_does(db, rowcall, zone):
    db.execute(f"ALTER DATABASE {db.name} SET timezone = '{zone}'; ALTER TABLE t ALTER ts TYPE timestamp")
    db.execute("INSERT INTO t (ts) SELECT generate_series(timestamp '2096-01-01 12:00', '2096-12-31', '5 days')")
    rowcall.configure_job(due={"column": "ts", "existing": True})
    rowcall.once()
    moments = [datetime.fromisoformat(run["next_try"]) for run in rowcall.runs("--status", "queued", "--limit", 100)]
    assert sorted(moments) == db.session().column("SELECT ts::timestamptz FROM t ORDER BY ts")


@pytest.mark.parametrize(
    ("zone", "after", "tick"),
    [
        ("+8", "2031-01-01T12:00Z", "2031-01-01T18:30"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2031-03-29T12:00Z", "2031-03-30T01:00"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2031-10-25T12:00Z", "2031-10-26T00:30"),
    ],
    ids=["number", "skipped time", "repeated time"],
)
def test_a_schedule_follows_a_zone_that_has_no_name(db, rowcall, zone, after, tick):
    db.execute(f"ALTER DATABASE {db.name} SET timezone = '{zone}'")
    rowcall.configure(jobs={"j": {"schedule": "30 2 * * *", "sinks": "out"}}, sinks={"out": rowcall.file_sink()})
    set_clock(rowcall, after)
    assert f"the next is at {tick}" in rowcall.run("test", "j").stdout


def test_a_job_must_name_its_zone(rowcall):
    rowcall.configure_job(timezone="UTC+3")
    assert 'unknown time zone "UTC+3"' in rowcall.once(code=78).stderr


# Storage without xmin


@pytest.mark.parametrize(
    "storage",
    [
        "CREATE TABLE chunk () INHERITS (t)",
        """DROP TABLE t; CREATE ACCESS METHOD columns TYPE TABLE HANDLER heap_tableam_handler;
           CREATE TABLE t (id bigserial PRIMARY KEY, v text) USING columns""",
    ],
    ids=["hypertable", "access method"],
)
def test_polls_do_without_xmin_once_the_table_refuses_it(db, rowcall, storage):
    db.execute(storage)
    rowcall.configure_job()
    rowcall.once()
    rowcall.start()
    db.insert("before")
    rowcall.wait_for_values(["before"])
    # This stands in for compressed storage: the server refuses the column, and the role's rights stay the same.
    db.execute("DELETE FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'xmin'")
    db.insert("after")
    rowcall.wait_for_values(["before", "after"])
    assert "xmin" not in rowcall.log()
