"""Sweeps that compare versions, follow the server's statistics, and cover the whole of a large table."""

import contextlib
import re
import sqlite3

import pytest

from support.round_trips import CountingProxy
from support.waiting import wait_for_value, wait_until

# Each is in the text of one kind of statement.
VERSIONS, CONTENT, WRITE_COUNT = b"(min(pg_catalog.age(", b"SELECT count(*), sum(", b"* 1e6)"
ALL_VERSIONS = b"sum(pg_catalog.age(xmin))"
EVENTS = "{{ {'kind': $Event.event, 'id': id} }}"


@pytest.fixture
def proxy(db, rowcall):
    with contextlib.closing(CountingProxy(db.cluster.port)) as counting:
        rowcall.secret("shop-db", db.dsn(port=counting.port))
        yield counting


def watch(rowcall, **keys):
    rowcall.configure_job(rowcall.file_sink(body=EVENTS), **{"events": "*"} | keys)


def events(rowcall):
    return sorted((row["kind"], row["id"]) for row in rowcall.rows())


def table_status(rowcall):
    return rowcall.job_status()["tables"][0]


def commit_alone(db, statement):
    """A session reports its writes to the statistics at the latest when it ends."""
    with contextlib.closing(db.session()) as session:
        session.execute(statement)


@pytest.mark.concurrent
def test_a_service_finds_soon_what_the_cursor_cannot_and_says_when_it_swept(db, rowcall):
    db.insert_many(5000)
    watch(rowcall, cursor="ts")
    rowcall.once()
    first = table_status(rowcall)["last_sweep"]
    rowcall.start()
    db.execute("DELETE FROM t WHERE id = 7; UPDATE t SET v = 'x' WHERE id = 4000")
    db.execute("INSERT INTO t (id, ts) VALUES (-1, '2001-01-01')")
    wait_for_value(lambda: events(rowcall), [("delete", 7), ("insert", -1), ("update", 4000)])
    wait_until(lambda: table_status(rowcall)["last_sweep"]["ended"] > first["ended"], "the sweep's end")
    assert table_status(rowcall)["last_sweep"]["took_ms"] > 0
    assert "the last whole sweep of t ended" in rowcall.run("status").stdout
    metrics = rowcall.run("status", "--prometheus").stdout
    for name in ("last_sweep_timestamp_seconds", "sweep_duration_seconds"):
        assert f'rowcall_{name}{{rowcall_job="j",table="t"}}' in metrics


@pytest.mark.parametrize("where, hashes", [(None, False), ("v <> 'x' AND id > 0", False), ("ts < now()", True)])
def test_only_versions_are_compared_unless_where_may_move(db, rowcall, proxy, where, hashes):
    db.insert_many(30_000)
    watch(rowcall, where=where)
    rowcall.once()
    proxy.requests.clear()
    rowcall.once()
    assert (proxy.count(CONTENT) > 0, proxy.count(VERSIONS) > 0) == (hashes, not hashes)
    # The sweep has a dozen ranges, and must not take one for another.
    db.execute("UPDATE t SET v = 'new' WHERE id IN (5000, 27000); DELETE FROM t WHERE id = 9000")
    rowcall.once()
    assert events(rowcall) == [("delete", 9000), ("update", 5000), ("update", 27000)]


PARTS = """
    CREATE TYPE mood AS ENUM ('sad');
    CREATE TABLE p (id int PRIMARY KEY, v text, m mood) PARTITION BY RANGE (id);
    CREATE TABLE one PARTITION OF p FOR VALUES FROM (0) TO (9);
    CREATE TABLE two (LIKE p INCLUDING ALL);
    INSERT INTO one VALUES (1, 'a', 'sad'), (2, 'a', NULL);
    INSERT INTO two VALUES (1, 'b', 'sad'), (2, 'a', NULL)"""
UPDATE = "UPDATE p SET v = 'b' WHERE id = 1"


@pytest.mark.parametrize(
    "statements",
    [
        [UPDATE, "VACUUM FREEZE p"],
        [UPDATE, "VACUUM (FULL, FREEZE) p"],
        [UPDATE, "ALTER TABLE p ALTER v TYPE varchar(9)"],
        ["ALTER TABLE p DETACH PARTITION one; ALTER TABLE p ATTACH PARTITION two FOR VALUES FROM (0) TO (9)"],
        [UPDATE, "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'"],
    ],
    ids=["frozen", "clustered", "rewritten", "another partition", "a label"],
)
def test_a_change_is_found_whatever_becomes_of_its_xmin(db, rowcall, statements):
    db.execute(PARTS)
    watch(rowcall, table="p")
    rowcall.once()
    rowcall.once()
    for statement in statements:
        db.execute(statement)
    rowcall.once()
    assert events(rowcall) == [("update", 1)]


def test_a_subtransaction_that_commits_many_sweeps_later_is_found(db, rowcall):
    db.insert("a", "b", "c")
    watch(rowcall)
    rowcall.once()
    slow = db.begin()
    slow.execute("SELECT txid_current(); SAVEPOINT s; UPDATE t SET v = 'late' WHERE id = 2; RELEASE s")
    for _ in range(3):
        db.execute("SELECT txid_current()")
        rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    assert events(rowcall) == [("update", 2)]


# Each reading of the view takes the server a while, and depends on nothing but `t`.
SLOW_VIEW = """
    CREATE TABLE other (v text);
    CREATE FUNCTION slowly() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.55); RETURN 1; END';
    CREATE VIEW inner_view AS SELECT id, concat(v, '!') AS v FROM t;
    CREATE VIEW w AS SELECT id, v, slowly() AS n FROM inner_view"""


@pytest.mark.concurrent
def test_a_view_is_compared_only_when_a_table_behind_it_was_written(db, rowcall, proxy):
    commit_alone(db, "INSERT INTO t (v) VALUES ('a'), ('b')")
    db.execute(SLOW_VIEW)
    wait_until(lambda: db.value("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 't'"), "the statistics")
    watch(rowcall, table="w", cursor=None, key="id")
    rowcall.start()
    rowcall.wait_for_poll()
    proxy.requests.clear()
    while proxy.count(WRITE_COUNT) < 3:
        commit_alone(db, "INSERT INTO other VALUES ('x')")
        rowcall.wait_for_poll()
    assert proxy.count(CONTENT) == 0
    commit_alone(db, "DELETE FROM t WHERE id = 1")
    wait_for_value(lambda: events(rowcall), [("delete", 1)])


@pytest.mark.concurrent
@pytest.mark.parametrize("clock", ["now()", "current_timestamp", "clock_timestamp()"])
def test_a_view_of_the_clock_is_compared_without_any_commit(db, rowcall, clock):
    db.execute(f"""CREATE VIEW w AS SELECT id FROM t WHERE ts < {clock}; INSERT INTO t (ts) VALUES ('2001-01-01');
                   INSERT INTO t (ts) VALUES (now() + interval '2 s')""")
    watch(rowcall, table="w", cursor="id", key="id", start="beginning", sweep="100ms", lookback=0)
    db.execute("INSERT INTO t (ts) VALUES ('2001-01-01')")
    rowcall.start()
    wait_for_value(lambda: events(rowcall), [("insert", 1), ("insert", 2), ("insert", 3)])


@pytest.mark.concurrent
def test_a_write_that_the_statistics_never_show_is_found_after_five_minutes(db, rowcall):
    db.insert("a", "b")
    db.execute(SLOW_VIEW)
    watch(rowcall, table="w", cursor=None, key="id")
    rowcall.start()
    rowcall.wait_for_poll()
    commit_alone(db, "SET track_counts = off; DELETE FROM t WHERE id = 1")
    rowcall.advance_clock(301)
    wait_for_value(lambda: events(rowcall), [("delete", 1)])


@pytest.mark.concurrent
@pytest.mark.parametrize("cursor", ["id", None])
def test_a_write_is_found_before_the_statistics_show_it_however_busy_the_server_is(db, rowcall, proxy, cursor):
    commit_alone(db, "INSERT INTO t (v) SELECT 'a' FROM generate_series(1, 60000); ANALYZE t; CREATE TABLE other ()")
    watch(rowcall, cursor=cursor)
    rowcall.start()

    def beside_commits(condition):
        wait_until(lambda: db.execute("INSERT INTO other DEFAULT VALUES") is not False and condition(), "a sweep")

    beside_commits(lambda: proxy.count(ALL_VERSIONS) > 1 or (cursor is None and proxy.count(VERSIONS) > 20))
    for count, statement in enumerate(["DELETE FROM t WHERE id = 9", "UPDATE t SET v = 'b' WHERE id = 10"], 1):
        commit_alone(db, f"SET track_counts = off; {statement}")
        beside_commits(lambda: len(rowcall.rows()) == count)
    assert events(rowcall) == [("delete", 9), ("update", 10)]


def test_a_sweep_that_the_polls_leave_no_room_for_is_a_problem(db, rowcall):
    db.insert_many(30)
    watch(rowcall, max_rows_per_poll=1, interval="5m")
    rowcall.once()
    db.execute("DELETE FROM t")
    for _ in range(4):
        assert rowcall.job_status()["problems"] == []
        rowcall.advance_clock(240)
        rowcall.once()
    assert [problem["kind"] for problem in rowcall.job_status()["problems"]] == ["sweep_overdue"]
    watch(rowcall, interval="5m")
    rowcall.once()
    assert rowcall.job_status()["problems"] == [] and len(rowcall.rows()) == 30


@pytest.mark.state_file
def test_new_rows_are_told_from_edited_ones_below_the_newest_million(db, rowcall):
    db.execute(
        """CREATE UNLOGGED TABLE big AS
             SELECT n AS id, '2020-01-01'::timestamptz + n * interval '1 s' AS ts, 0 AS v FROM generate_series(1, 1050000) n;
           ALTER TABLE big ADD PRIMARY KEY (id), ALTER ts SET NOT NULL; CREATE INDEX ON big (ts, id); ANALYZE big"""
    )
    rowcall.configure_job(table="big", cursor="ts")
    rowcall.once()
    assert table_status(rowcall)["swept_from"] is None
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        assert state.execute("SELECT sum(length(taken)) FROM spans").fetchone()[0] < 8 * 1_005_000

    # A few changes among many edits, and elsewhere a backfill that is too large for a sketch.
    db.execute(
        """UPDATE big SET v = 1 WHERE id <= 50000 AND id % 10 = 0; DELETE FROM big WHERE id IN (5, 77, 30001);
           INSERT INTO big VALUES (-1, '2020-01-01 00:01:00.5'), (-2, '2001-01-01');
           INSERT INTO big SELECT 2000000 + n, ts, 0 FROM big, CAST(id - 25000 AS int) n WHERE id BETWEEN 25001 AND 25500"""
    )
    for _ in range(2):
        rowcall.advance_clock(301)
        rowcall.once()
        assert sorted(rowcall.values("id")) == [-2, -1, *range(2000001, 2000501)]
        db.execute("UPDATE big SET v = 2 WHERE id < 9")
    assert rowcall.job_status()["problems"] == []

    # After a purge, a new row there cannot be told from one that was updated.
    rowcall.advance_clock(301)
    rowcall.once()
    rowcall.output_file.unlink()
    db.execute(
        """DELETE FROM big WHERE id BETWEEN 1000 AND 3000; UPDATE big SET v = 3 WHERE id = 4000;
           INSERT INTO big VALUES (-3, '2020-01-01 00:02:00.5')"""
    )
    rowcall.advance_clock(301)
    rowcall.once()
    (problem,) = rowcall.job_status()["problems"]
    assert (problem["kind"], rowcall.rows()) == ("rows_in_doubt", [])
    assert problem["cause"].startswith("2 of the older rows of public.big")
    rowcall.run("replay", "j", "--where", re.search("given (.*);", problem["cure"])[1])
    assert "accepted: 2 of the older rows" in rowcall.run("reset", "j", "--accept").stdout
    rowcall.once()
    assert (rowcall.job_status()["problems"], sorted(rowcall.values("id"))) == ([], [-3, 4000])
    assert "no rows in doubt" in rowcall.run("reset", "j", "--accept").stdout
