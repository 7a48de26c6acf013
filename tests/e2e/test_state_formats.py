"""A state of every released format opens whole, and a file can be moved to PostgreSQL.

Each file in state_formats/ and its postgres/ is an SQL dump of what `make_state` left when its format was new. To add one, run
`ROWCALL_WRITE_STATE_FORMAT=1 pytest test_state_formats.py`; never edit an older one.
"""

import contextlib
import fcntl
import json
import os
import re
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from support.events import brief, changes, poll
from support.postgres import SCHEMA, Database, pg_program

pytestmark = pytest.mark.state_file

FORMATS = Path(__file__).with_name("state_formats")
APPLICATION_ID = 0x726F7763
HOUR = 3600
CROSSING = "if prev.v and prev.v ~= row.v then return {op = 'insert', table = 'seen', row = {v = prev.v .. row.v}} end"


@pytest.fixture
def shop(cluster, offline, receiver):
    """The same database each time, in the state that it had when the files were made."""
    cluster.execute("CREATE DATABASE shop")
    database = Database(cluster, "shop")
    database.execute(SCHEMA + "CREATE TABLE seen (v text);")
    database.execute("INSERT INTO t (ts, v) VALUES ('2026-01-01', 'a'), ('2026-01-01', 'b')")
    offline.secret("shop-db", database.dsn("writer"))
    job = offline.job
    offline.configure(
        jobs={
            "by-id": job(start="beginning", sinks=["hook", "rule"], entity="ts"),
            "by-time": job(cursor="ts", sinks="tied"),
            "changes": job(cursor=None, events=["update", "delete"], sinks="changes"),
            "later": job(start="beginning", delay="1h", sinks="later"),
        },
        sinks={
            "hook": receiver.sink(retry=[]),
            "rule": {"type": "lua", "database": "shop", "script": CROSSING},
            "tied": offline.file_sink(path="tied"),
            "changes": offline.file_sink(path="changes", body="{{ data.oldData }}"),
            "later": offline.file_sink(path="later"),
        },
        agent={"retention": "5000w"},
    )
    yield database
    database.drop()


def make_state(offline, receiver):
    """Leaves a failed run, one in the log, timers, a span, a copy and a rule's memory."""
    receiver.script = [500, 429]
    offline.once(code=1)
    with contextlib.closing(sqlite3.connect(offline.state_file)) as state:
        (number,) = state.execute("PRAGMA user_version").fetchone()
        lines = [*state.iterdump(), f"PRAGMA user_version = {number};"]
    return FORMATS / f"{number}.sql", "\n".join([f"-- made at {int(time.time())}", *lines, ""])


def with_a_neutral_home(offline, dump):
    """A job's home names the host and folder of whoever made the dump. PostgreSQL writes it in hex."""
    home, neutral = f"{socket.gethostname()}:{offline.config_file}", "host:/etc/rowcall/rowcall.toml"
    return dump.replace(home, neutral).replace(home.encode().hex(), neutral.encode().hex())


def test_the_current_format_has_its_file(shop, offline, receiver):
    path, dump = make_state(offline, receiver)
    if os.environ.get("ROWCALL_WRITE_STATE_FORMAT") and not path.exists():
        path.write_text(with_a_neutral_home(offline, dump))
    assert path.exists()


def set_clock_after(offline, dump):
    offline.advance_clock(int(dump.split()[3]) - time.time() + 2 * HOUR)


def restore(offline, path, edits=""):
    """Makes the state file from a dump, and sets the clock to two hours after that was made."""
    dump = path.read_text()
    with contextlib.closing(sqlite3.connect(offline.state_file)) as state:
        state.executescript(f"{dump} {edits}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = WAL;")
    set_clock_after(offline, dump)


def each_dump(folder):
    return pytest.mark.parametrize("path", sorted(folder.glob("*.sql")), ids=lambda path: getattr(path, "stem", None))


def use_postgres(offline, state_db):
    offline.keep_state_in(state_db.dsn("writer"))
    offline.configure(offline.config_file.read_text())


@each_dump(FORMATS)
def test_a_released_format_opens_whole(shop, offline, receiver, path):
    restore(offline, path)
    assert_state_is_whole(shop, offline, receiver)


@each_dump(FORMATS)
def test_a_released_format_moves_to_postgres_whole(shop, offline, receiver, state_db, path):
    restore(offline, path)
    use_postgres(offline, state_db)
    assert "moved 4 jobs" in offline.run("move-state", "--from", offline.state_file).stdout
    offline.state_file.unlink()
    assert_state_is_whole(shop, offline, receiver)


def test_the_current_format_in_postgres_has_its_file(shop, offline, receiver, state_db):
    use_postgres(offline, state_db)
    receiver.script = [500, 429]
    offline.once(code=1)
    path = FORMATS / "postgres" / f"{state_db.value('SELECT number FROM rowcall.state_format')}.sql"
    if os.environ.get("ROWCALL_WRITE_STATE_FORMAT") and not path.exists():
        command = [pg_program("pg_dump"), "--schema=rowcall", "--no-owner", "--no-privileges", "--inserts"]
        dump = subprocess.check_output(command, env=state_db.environment("admin"), text=True)
        lines = [line for line in with_a_neutral_home(offline, dump).splitlines() if line and not line.startswith(("--", "\\"))]
        path.write_text("\n".join([f"-- made at {int(time.time())}", *lines, ""]))
    assert path.exists()


@each_dump(FORMATS / "postgres")
def test_a_released_format_in_postgres_opens_whole(shop, offline, receiver, state_db, path):
    state_db.session("writer").execute(path.read_text())
    set_clock_after(offline, path.read_text())
    use_postgres(offline, state_db)
    assert_state_is_whole(shop, offline, receiver)


def schema_of_file(file):
    """What each table, index and trigger is, however it was spelt."""
    schema = {}
    with contextlib.closing(sqlite3.connect(file)) as state:
        for kind, name, text in state.execute("SELECT type, name, coalesce(sql, '') FROM sqlite_schema").fetchall():
            words = " ".join(re.sub("--.*", "", text).split())
            if kind == "table":
                pragmas = [state.execute(f"PRAGMA {each}({name})").fetchall() for each in ("table_xinfo", "foreign_key_list", "table_list")]
                indexes = sorted(row[1:] for row in state.execute(f"PRAGMA index_list({name})"))
                schema[name] = (pragmas, indexes, re.findall(r"AUTOINCREMENT|CHECK|COLLATE|AS \(.*?\+ 150\)", words))
            elif kind == "index":
                schema[name] = (state.execute(f"PRAGMA index_xinfo({name})").fetchall(), words.partition("WHERE")[2])
            else:
                schema[name] = words
    return schema


@each_dump(FORMATS)
def test_the_migrations_reach_the_schema_of_a_new_file(rowcall, path):
    rowcall.configure_job()
    rowcall.run("pause", "j")
    new = schema_of_file(rowcall.state_file)
    rowcall.state_file.unlink()
    restore(rowcall, path)
    rowcall.status()
    assert len(new) > 50 and schema_of_file(rowcall.state_file) == new


@each_dump(FORMATS / "postgres")
def test_the_migrations_reach_the_schema_of_a_new_state_in_postgres(rowcall, state_db, path):
    def schema():
        rowcall.run("pause", "j")
        command = [pg_program("pg_dump"), "--schema=rowcall", "--schema-only", "--no-privileges"]
        dump = subprocess.check_output(command, env=state_db.environment("admin"), text=True)
        return [line for line in dump.splitlines() if not line.startswith("\\")]

    rowcall.keep_state_in(state_db.dsn("writer"))
    rowcall.configure_job()
    new = schema()
    state_db.execute("DROP SCHEMA rowcall CASCADE")
    state_db.session("writer").execute(path.read_text())
    assert len(new) > 500 and schema() == new


def assert_state_is_whole(shop, offline, receiver):
    waiting = {run["status"]: run["id"] for run in offline.runs("--job", "by-id") if run["sink"] == "hook"}
    assert [run["status"] for run in offline.runs("--job", "by-id", "--sink", "rule")] == ["ok"] * 2
    assert [run["key"] for run in offline.runs("--job", "by-id", "--sink", "hook")] == [1, 2]

    shop.execute("INSERT INTO t (ts, v) VALUES ('2026-01-01', 'c'); UPDATE t SET v = 'edited' WHERE id = 1")
    offline.run("retry", "by-id")
    offline.once()
    assert receiver.values() == ["a", "b", "c"]
    assert [request.id for request in receiver.requests[:2]] == [waiting["failed"], waiting["queued"]]
    assert shop.column("SELECT v FROM seen") == ["bc"]
    assert offline.values(path="tied") == ["c"]
    assert offline.values(path="changes") == ["a"]
    assert offline.values(path="later") == ["a", "b"]


def test_no_command_migrates_the_file_under_an_older_agent(shop, offline):
    restore(offline, FORMATS / "1.sql")
    with open(f"{offline.state_file}.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "an older rowcall is still running" in offline.run("status", code=1).stderr
    assert saved(offline, "PRAGMA user_version") == [(1,)]
    offline.run("status")


# Format 1 had special values where later ones have named fields. Its table 3 belongs to the job "changes".


def restore_copy(offline, edits, **keys):
    restore(offline, FORMATS / "1.sql", edits)
    job = offline.job(**{"cursor": None, "events": "*"} | keys)
    offline.configure(jobs={"changes": job}, sinks={"out": offline.file_sink(body="{{ $Event }}")})


def with_copy(**fields):
    pairs = ", ".join(f"'$.copy[0].{name}', json('{json.dumps(value)}')" for name, value in fields.items())
    return f"UPDATE tables SET progress = json_set(progress, {pairs}) WHERE id = 3"


def saved(offline, query):
    with contextlib.closing(sqlite3.connect(offline.state_file)) as state:
        return state.execute(query).fetchall()


def test_a_row_that_format_1_never_read_fires_as_an_insert_once_it_fits(shop, offline):
    stub = """CAST('{"id":' || substr(CAST(key AS text), 2, 1) || '} ' AS blob)"""
    restore_copy(offline, f"UPDATE copies SET fingerprint = 0, json = {stub}")
    offline.status()
    assert saved(offline, "SELECT count, bytes FROM buckets") == [(2, 2 * len('{"id":1}'))]
    shop.execute("DELETE FROM t WHERE id = 2")
    events = poll(offline)
    assert brief(events, "id") == [("insert", None, 1), ("delete", 2, None)]
    assert events[1]["data"]["oldData"] == {"id": 2}


@pytest.mark.parametrize("mixed", [True, False])
def test_no_crossing_fires_while_the_where_of_format_1_is_mixed(shop, offline, mixed):
    where = "length(v) = 1"
    restore_copy(offline, with_copy(where=" " if mixed else where, sweep_where=where), where=where)
    shop.execute("UPDATE t SET v = 'out' WHERE id = 1")
    assert changes(offline) == ([] if mixed else [("delete", "a", None)])
    shop.execute("UPDATE t SET v = 'out' WHERE id = 2")
    assert changes(offline) == [("delete", "b", None)]


def test_a_refresh_of_columns_that_format_1_began_is_finished(shop, offline):
    shop.execute("ALTER TABLE t RENAME v TO w")
    restore_copy(offline, with_copy(columns=["id", "ts", "w", ""]))
    offline.status()
    (copy,) = json.loads(saved(offline, "SELECT progress FROM tables WHERE id = 3")[0][0])["copy"]
    assert (copy["columns"], copy["refreshing_columns"]) == (["id", "ts", "w"], True)
    assert changes(offline) == []
    shop.execute("UPDATE t SET w = 'c' WHERE id = 1")
    assert changes(offline, "w") == [("update", "a", "c")]


def test_spans_that_format_1_made_by_content_stay_valid(shop, offline):
    edit = """UPDATE tables SET progress = (
        SELECT json_set(by_time.progress, '$.cursor[0].order[#]', '', '$.copy', json_extract(tables.progress, '$.copy'))
        FROM tables by_time WHERE id = 2) WHERE id = 3"""
    restore_copy(offline, f"{edit}; UPDATE spans SET source = 3 WHERE source = 2", cursor="ts")
    shop.execute("INSERT INTO t (ts, v) VALUES ('2026-01-01', 'c')")
    assert "may fire again" not in offline.once().stderr
    assert [event["data"]["newData"]["v"] for event in offline.rows()] == ["c"]


def test_the_ranges_of_format_1_get_their_digests_even_beside_damaged_progress(shop, offline):
    edits = """UPDATE tables SET progress = '{' WHERE id = 4; UPDATE copies SET fingerprint = 0x7ffffffffffffffe;
        INSERT INTO buckets VALUES (3, x'3e3900', x'3e', 2); UPDATE spans SET taken = x'ffffffffffffffffff01800105'"""
    restore_copy(offline, edits)
    offline.run("pause", "changes")
    assert saved(offline, "SELECT DISTINCT count, sum FROM spans") == [(3, -1 + 128 + 5)]
    assert saved(offline, "SELECT number, count, sum, bytes FROM buckets") == [(1, 2, -4, 98), (2, 0, 0, 0)]


# Formats 1 to 3 kept each row of a copy by itself.

OLD_ROWS = """
    SELECT id, v, hashtextextended(id::text, 1) # hashtextextended(ts::text, 2) # hashtextextended(v, 3),
           row_to_json(t)::text
    FROM t ORDER BY id"""


def position(number):
    return b">%d\0" % number if number else b">"


def restore_large_copy(shop, offline, number, rows=3000):
    """Gives the job "changes" a copy in buckets of 1,000, as that format had it. Returns each id's value."""
    shop.execute("INSERT INTO t (ts, v) SELECT '2026-01-01', md5(n::text) FROM generate_series(3, %s) n", rows)
    shop.execute("UPDATE t SET v = repeat(v, 500) WHERE id % 700 = 0; SET timezone = 'UTC'")
    table = shop.execute(OLD_ROWS)
    restore(offline, FORMATS / f"{number}.sql", with_copy(last_bucket=rows // 1000))
    with contextlib.closing(sqlite3.connect(offline.state_file)) as state, state:
        state.executescript("PRAGMA auto_vacuum = INCREMENTAL; DELETE FROM copies; DELETE FROM buckets; VACUUM")
        for bucket, start in enumerate(range(0, rows, 1000), 1):
            part = table[start : start + 1000]
            copies = [(position(key), bucket, fingerprint, text.encode()) for key, _, fingerprint, text in part]
            state.executemany("INSERT INTO copies (source, key, bucket, fingerprint, json) VALUES (3, ?, ?, ?, ?)", copies)
            bounds = (bucket, position(start), position((start + 1000) % rows))
            if number == 1:
                state.execute("INSERT INTO buckets (source, number, after, upto) VALUES (3, ?, ?, ?)", bounds)
            else:
                total = (sum(row[2] for row in part) + 2**63) % 2**64 - 2**63
                digest = (len(part), total, sum(len(row[3]) for row in part))
                state.execute("INSERT INTO buckets VALUES (3, ?, ?, ?, ?, ?, ?)", bounds + digest)
    job = offline.job(cursor=None, events="*")
    offline.configure(jobs={"changes": job}, sinks={"out": offline.file_sink(body="{{ $Event }}")})
    return {key: value for key, value, _, _ in table}


def assert_copy_is_whole(shop, offline, values):
    assert changes(offline) == []
    shop.execute("DELETE FROM t WHERE id % 9 = 0; UPDATE t SET v = 'new'")
    updates = [("update", value, "new") for key, value in values.items() if key % 9]
    assert changes(offline) == updates + [("delete", value, None) for key, value in values.items() if key % 9 == 0]
    assert changes(offline) == []


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_copy_of_single_rows_is_packed_and_keeps_every_old_value(shop, offline, number):
    values = restore_large_copy(shop, offline, number)
    size = offline.state_file.stat().st_size
    offline.once()
    assert offline.state_file.stat().st_size < 0.7 * size
    assert_copy_is_whole(shop, offline, values)


def dump_of(file):
    with contextlib.closing(sqlite3.connect(file)) as state:
        return [*state.iterdump(), state.execute("PRAGMA user_version").fetchone()]


def test_a_migration_that_is_killed_leaves_the_file_as_it_was(shop, offline):
    values = restore_large_copy(shop, offline, 1)
    before = dump_of(offline.state_file)
    for size in (40_000, 120_000, 200_000):
        # The kernel kills the process at the write that takes the write-ahead log past this size.
        limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        process = offline.spawn("status", preexec_fn=limit)
        assert process.process.wait() == -signal.SIGXFSZ
        assert dump_of(offline.state_file) == before
    assert_copy_is_whole(shop, offline, values)


def test_a_migration_that_fills_the_disk_leaves_the_file_as_it_was(small_disk, shop, offline):
    values = restore_large_copy(shop, offline, 1)
    shutil.copy(offline.state_file, small_disk)
    with open(small_disk / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - 150_000)
    assert "make room on its disk; nothing is lost" in offline.once(code=None).stderr
    after = offline.folder / "after"
    after.mkdir()
    for file in small_disk.glob("rowcall.db*"):
        shutil.copy(file, after)
    assert dump_of(after / "rowcall.db") == dump_of(offline.state_file)
    (small_disk / "filler").unlink()
    assert_copy_is_whole(shop, offline, values)


@pytest.mark.parametrize("migration", ["RENAME v TO w; UPDATE t SET w = 'x'", "ADD n int; UPDATE t SET n = 1"])
def test_a_migration_next_to_the_upgrade_loses_no_update(shop, offline, migration):
    restore(offline, FORMATS / "5.sql")
    shop.execute(f"ALTER TABLE t {migration} WHERE id = 1")
    offline.once(code=None)
    assert [row["id"] for row in offline.rows("changes")] == [1]
