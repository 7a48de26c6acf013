"""A state file of every released format opens whole.

Each file in state_formats/ is an SQL dump of what `make_state` left when its format was new. To add one, run
`ROWCALL_WRITE_STATE_FORMAT=1 pytest test_state_formats.py`; never edit an older one.
"""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

import pytest

from support.postgres import SCHEMA, Database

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


def test_the_current_format_has_its_file(shop, offline, receiver):
    path, dump = make_state(offline, receiver)
    if os.environ.get("ROWCALL_WRITE_STATE_FORMAT") and not path.exists():
        path.write_text(dump)
    assert path.exists()


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.sql")), ids=lambda path: getattr(path, "stem", None))
def test_a_released_format_opens_whole(shop, offline, receiver, path):
    dump = path.read_text()
    with contextlib.closing(sqlite3.connect(offline.state_file)) as state:
        state.executescript(f"{dump} PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = WAL;")
    offline.advance_clock(int(dump.split()[3]) - time.time() + 2 * HOUR)
    waiting = {run["status"]: run["id"] for run in offline.runs("--job", "by-id") if run["sink"] == "hook"}

    shop.execute("INSERT INTO t (ts, v) VALUES ('2026-01-01', 'c'); UPDATE t SET v = 'edited' WHERE id = 1")
    offline.run("retry", "by-id")
    offline.once()
    assert receiver.values() == ["a", "b", "c"]
    assert [request.id for request in receiver.requests[:2]] == [waiting["failed"], waiting["queued"]]
    assert shop.column("SELECT v FROM seen") == ["bc"]
    assert offline.values(path="tied") == ["c"]
    assert offline.values(path="changes") == ["a"]
    assert offline.values(path="later") == ["a", "b"]
