"""The agent's own writes fire no job of their chain, and never hide anyone else's change."""

import contextlib
import sqlite3

import pytest
from support.actions import DATABASES
from support.postgres import Database
from support.waiting import wait_for_value, wait_until

BUMP = "UPDATE t SET n = n + 1 WHERE id = {{ id }}"
SEEN = {"job": "{{ $Event.job }}", "event": "{{ $Event.event }}", "depth": "{{ trigger.depth }}", "id": "{{ id }}"}


@pytest.fixture(autouse=True)
def tables(db):
    db.execute("ALTER TABLE t ADD n int DEFAULT 0; CREATE TABLE u (LIKE t INCLUDING ALL); CREATE TABLE log (v text)")


def sql(*statements, **keys):
    return {"type": "sql", "statements": list(statements)} | keys


def lua(script):
    return {"type": "lua", "script": script}


def configure(rowcall, databases=DATABASES, **jobs):
    """Each job is (table, sink or sinks, more keys). It watches everything, and also reports to the file."""
    tables, sinks = {}, {"out": rowcall.file_sink(body=SEEN)}
    for name, (table, actions, *more) in jobs.items():
        actions = actions if isinstance(actions, list) else [actions]
        own = {f"{name}{place}": {"database": "out"} | action for place, action in enumerate(actions)}
        sinks |= own
        keys = {"database": "shop", "table": table, "cursor": None, "events": "*", "sinks": ["out", *own]}
        tables[name] = rowcall.job(**keys | (more[0] if more else {}))
    rowcall.configure(databases=databases, jobs=tables, sinks=sinks)
    rowcall.once()


def connect(rowcall, db):
    rowcall.secret("shop-db", db.dsn("reader"))
    rowcall.secret("shop-db-writer", db.dsn("writer"))


def seen(rowcall):
    return [(row["job"], row["event"], row["depth"]) for row in rowcall.rows()]


def settle(rowcall):
    """Runs until a run fires nothing, and returns all that has fired. Each run is also a restart."""
    for _ in range(12):
        before = seen(rowcall)
        rowcall.once()
        if seen(rowcall) == before:
            return before
    pytest.fail(f"it goes on: {seen(rowcall)}")


def make_large(db, *names):
    """Past the size up to which a table is scanned."""
    for name in names:
        db.execute(f"""
            ALTER TABLE {name} SET (fillfactor = 10);
            INSERT INTO {name} (id, v) SELECT -g, repeat('x', 900) FROM generate_series(1, 600) g""")


def test_a_job_does_not_fire_on_its_own_update(db, rowcall):
    configure(rowcall, a=("t", sql(BUMP)))
    rowcall.start()
    db.insert("two\nlines")
    wait_for_value(lambda: db.column("SELECT n FROM t"), [1])
    rowcall.wait_for_poll()
    db.execute("UPDATE t SET v = 'edited'")
    wait_for_value(lambda: db.column("SELECT n FROM t"), [2])
    rowcall.wait_for_poll()
    assert seen(rowcall) == [("a", "insert", 0), ("a", "update", 0)]


@pytest.mark.parametrize(
    "statements",
    [
        ["INSERT INTO t (v) VALUES ('echo')"],
        ["INSERT INTO t (v) VALUES ('echo')", BUMP],
        ["INSERT INTO t (v) VALUES ('echo')", "UPDATE t SET n = n + 1"],
    ],
)
def test_an_insert_job_does_not_fire_on_its_own_insert(db, rowcall, statements):
    configure(rowcall, a=("t", sql(*statements), {"cursor": "id", "events": "insert"}))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]
    assert db.column("SELECT v FROM t ORDER BY id") == ["a", "echo"]


def test_an_insert_job_does_not_fire_again_when_its_write_moves_the_cursor(db, rowcall):
    touch = sql("UPDATE t SET ts = now() WHERE id = {{ id }}")
    configure(rowcall, a=("t", touch, {"cursor": "ts", "events": "insert"}))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]


def test_a_job_does_not_fire_on_its_own_delete(db, rowcall):
    configure(rowcall, a=("t", sql("DELETE FROM t WHERE id = {{ id }} AND n = 0")))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]
    db.execute("INSERT INTO t (id, n) VALUES (1, 1)")
    rowcall.once()
    db.execute("DELETE FROM t")
    assert settle(rowcall)[1:] == [("a", "insert", 0), ("a", "delete", 0)]


def test_a_job_does_not_fire_when_its_write_takes_a_row_out_of_where(db, rowcall):
    configure(rowcall, a=("t", sql(BUMP), {"where": "n = 0"}))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]


def test_several_writes_in_a_row_are_followed_back(db, rowcall):
    configure(rowcall, a=("t", [sql(BUMP), sql(BUMP), sql(BUMP)]))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]
    assert db.column("SELECT n FROM t") == [3]


@pytest.mark.parametrize("timing", ["NOT DEFERRABLE", "INITIALLY DEFERRED"])
def test_a_lua_write_that_a_trigger_carries_back_is_known(db, rowcall, timing):
    db.execute(f"""
        CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET n = n + 1; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER bump AFTER INSERT ON u {timing} FOR EACH ROW EXECUTE FUNCTION bump()""")
    configure(rowcall, a=("t", lua('return { op = "insert", table = "u", row = { v = row.v } }')), b=("u", []))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0), ("b", "insert", 1)]
    assert db.column("SELECT n FROM t") == [1]


def test_partitions_and_keys_of_several_columns_are_covered(db, rowcall):
    db.execute("""
        CREATE TABLE p (id int, day date, n int DEFAULT 0, doc json, PRIMARY KEY (id, day)) PARTITION BY HASH (id);
        CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    configure(rowcall, a=("p", sql("UPDATE p0 SET n = n + 1 WHERE id = {{ id }}")))
    db.execute("INSERT INTO p (id, day, doc) VALUES (1, '2026-01-01', %s)", '{\r\n"blå": 1.50}')
    assert settle(rowcall) == [("a", "insert", 0)]


def test_a_writing_role_that_may_read_single_columns_only_is_known(db, rowcall):
    db.execute("REVOKE SELECT ON t FROM writer; GRANT SELECT (id, n) ON t TO writer")
    configure(rowcall, a=("t", sql(BUMP)))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0)]


def test_a_row_that_a_foreign_key_holds_is_known(db, rowcall):
    configure(rowcall, a=("t", sql(BUMP)))
    db.insert("a")
    db.begin().execute("SELECT FROM t FOR KEY SHARE")
    assert settle(rowcall) == [("a", "insert", 0)]


def bump_by_lua(table):
    return lua(f'return {{ op = "update", table = "{table}", set = {{ n = row.n + 1 }}, where = {{ id = row.id }} }}')


@pytest.mark.parametrize("large", [False, True])
def test_two_jobs_do_not_play_ping_pong(db, rowcall, large):
    db.execute("INSERT INTO u (id) VALUES (1)")
    if large:
        make_large(db, "t", "u")
    configure(rowcall, a=("t", bump_by_lua("u")), b=("u", bump_by_lua("t")))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0), ("b", "update", 1)]
    assert db.column("SELECT n FROM t WHERE id = 1") == [2]


def test_a_loop_through_large_tables_ends_though_no_event_names_the_keys(db, rowcall):
    make_large(db, "t", "u")
    configure(
        rowcall,
        a=("t", sql("UPDATE u SET n = n + 1 WHERE id = -7")),
        b=("u", sql("UPDATE t SET n = n + 1 WHERE id = -9")),
    )
    db.execute("UPDATE t SET n = 1 WHERE id = -9")
    assert settle(rowcall) == [("a", "update", 0), ("b", "update", 0), ("a", "update", 1)]


def test_the_fourth_level_of_a_chain_is_skipped(db, rowcall):
    db.execute("CREATE TABLE w (LIKE t INCLUDING ALL); CREATE TABLE x (LIKE t INCLUDING ALL)")
    steps = zip("abcd", ["t", "u", "w", "x"], ["u", "w", "x", "log"])
    configure(rowcall, **{job: (table, sql(f"INSERT INTO {to} (v) VALUES ('next')")) for job, table, to in steps})
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0), ("b", "insert", 1), ("c", "insert", 2)]
    assert db.column("SELECT v FROM log") == []
    reason = "a chain of writes stops after 3 levels: a > b > c"
    assert [(run["status"], run["error"]) for run in rowcall.runs("--job", "d")] == [("skipped", reason)] * 2


def test_a_job_that_is_left_out_of_a_run_learns_of_the_chain_later(db, rowcall):
    configure(rowcall, a=("t", sql("INSERT INTO u (v) VALUES ('x')")), b=("u", []))
    db.insert("a")
    rowcall.once("--job", "a")
    rowcall.once("--job", "b")
    assert seen(rowcall) == [("a", "insert", 0), ("b", "insert", 1)]


def race(db, rowcall, *statements, change, job=None):
    """Someone commits `change` after the poll that found row 1, and before the sink writes."""
    configure(rowcall, a=("t", sql("SELECT pg_advisory_xact_lock(1)", *statements, when="v = 'a'"), job or {}))
    db.insert("a")
    db.execute("SELECT pg_advisory_lock(1)")
    run = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "a wait")
    db.execute(change)
    db.execute("SELECT pg_advisory_unlock(1)")
    assert run.wait() == 0
    rowcall.once()
    return [(row["event"], row["id"], row["depth"]) for row in rowcall.rows()[1:]]


def test_an_update_that_the_agent_wrote_over_fires(db, rowcall):
    assert race(db, rowcall, BUMP, change="UPDATE t SET v = 'theirs'") == [("update", 1, 0)]


def test_an_update_after_the_agents_fires(db, rowcall):
    configure(rowcall, a=("t", sql(BUMP)))
    db.insert("a")
    rowcall.once()
    db.execute("UPDATE t SET v = 'theirs'")
    assert settle(rowcall) == [("a", "insert", 0), ("a", "update", 0)]


def test_an_update_that_the_agent_then_deleted_fires(db, rowcall):
    assert race(db, rowcall, "DELETE FROM t", change="UPDATE t SET v = 'theirs'") == [("delete", 1, 0)]


def test_a_delete_that_the_agent_undid_fires(db, rowcall):
    assert race(db, rowcall, "INSERT INTO t (id) VALUES (1)", change="DELETE FROM t") == [("update", 1, 0)]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("job", [{}, {"cursor": "id", "events": "insert"}], ids=["copy", "cursor"])
def test_an_insert_that_the_agent_updated_fires(db, rowcall, job, large):
    if large:
        make_large(db, "t")
    # The lock marks the event's own row as an update would.
    statements = "SELECT FROM t WHERE id = 1 FOR UPDATE", "UPDATE t SET n = 1 WHERE v = 'theirs'"
    change = "INSERT INTO t (id, v) VALUES (5, 'theirs')"
    assert race(db, rowcall, *statements, change=change, job=job) == [("insert", 5, 0)]


def test_an_insert_whose_key_the_agent_changed_fires(db, rowcall):
    change = "INSERT INTO t (id, v) VALUES (5, 'theirs')"
    assert race(db, rowcall, "UPDATE t SET id = 6 WHERE id = 5", change=change) == [("insert", 6, 0)]


def test_a_delete_after_the_agents_update_fires(db, rowcall):
    configure(rowcall, a=("t", sql(BUMP)))
    db.insert("a")
    rowcall.once()
    db.execute("DELETE FROM t")
    assert settle(rowcall) == [("a", "insert", 0), ("a", "delete", 0)]


def test_a_write_in_a_subtransaction_counts_as_anyones(db, rowcall):
    configure(rowcall, a=("t", sql("SAVEPOINT s", BUMP, "RELEASE s", when="n = 0")))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0), ("a", "update", 0)]


def test_a_write_that_locks_the_table_does_not_wait_for_itself(db, rowcall):
    configure(rowcall, a=("t", sql("LOCK t", BUMP, when="n = 0", retry=[])))
    db.insert("a")
    assert settle(rowcall) == [("a", "insert", 0), ("a", "update", 0)]


def test_a_crash_during_the_commit_starts_no_loop(new_cluster, offline):
    db = new_cluster(synchronous_standby_names="absent", synchronous_commit="local").create_database()
    connect(offline, db)
    # Waiting for the absent standby holds the commit open.
    action = sql("SET LOCAL synchronous_commit = on", "DELETE FROM t WHERE v = 'a'", when="$Event.event = 'insert'")
    configure(offline, a=("t", action))
    db.insert("a")
    offline.start()
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    (pid,) = wait_until(lambda: db.column(waiting), "the commit")
    wait_for_value(lambda: offline.sink_status("out")["delivered"], 1)
    offline.kill()
    db.execute("SELECT pg_cancel_backend(%s)", pid)
    wait_for_value(lambda: db.column("SELECT v FROM t"), [])
    assert settle(offline) == [("a", "insert", 0)]
    db.close()


def test_writes_to_unwatched_tables_share_transactions_until_one_meets_a_watched_table(db, rowcall):
    entries = "INSERT INTO log VALUES ({{ v }})", {"sql": BUMP, "when": "v = 'last'"}
    configure(rowcall, a=("t", sql(*entries)))
    db.insert_many(600)
    db.insert("last")
    assert len(settle(rowcall)) == 601
    assert db.value("SELECT count(*) FROM log") == 601
    assert db.value("SELECT count(DISTINCT xmin::text) FROM log") < 400
    assert db.column("SELECT n FROM t WHERE v = 'last'") == [1]


def test_debounce_keeps_the_shortest_chain(db, rowcall):
    debounce = {"debounce": "1h", "debounce_max": "2h"}
    configure(rowcall, a=("t", sql("INSERT INTO u (id) VALUES ({{ id }})")), b=("u", [], debounce))
    rowcall.start()
    db.insert("alone", "edited")
    wait_for_value(lambda: db.column("SELECT id FROM u ORDER BY id"), [1, 2])
    rowcall.wait_for_poll("b")
    db.execute("UPDATE u SET v = 'theirs' WHERE id = 2")
    rowcall.wait_for_poll("b")
    rowcall.advance_clock(3600)
    wait_for_value(lambda: {row["id"]: row["depth"] for row in rowcall.rows() if row["job"] == "b"}, {1: 1, 2: 0})


def test_a_jobs_own_delete_cancels_the_rows_planned_run(db, rowcall):
    configure(rowcall, a=("t", sql("DELETE FROM t WHERE v = 'second'"), {"delay": "1h", "replace_pending": True}))
    db.insert("first")
    rowcall.once()
    rowcall.advance_clock(1800)
    db.insert("second")
    rowcall.once()
    rowcall.advance_clock(1801)
    settle(rowcall)
    rowcall.advance_clock(7200)
    assert settle(rowcall) == [("a", "insert", 0)]
    assert {run["error"] for run in rowcall.runs("--status", "skipped")} == {"cancelled: the row was deleted"}


@pytest.mark.state_file
def test_the_record_of_a_write_outlasts_a_pause_and_then_goes(db, rowcall):
    def records():
        with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
            return state.execute("SELECT (SELECT count(*) FROM writes), count(*) FROM written_rows").fetchone()

    configure(rowcall, a=("t", sql(BUMP)))
    db.insert("a")
    rowcall.once()
    assert records() == (1, 1)
    rowcall.advance_clock(86400)
    assert settle(rowcall) == [("a", "insert", 0)]
    assert records() == (0, 0)


def test_an_xmin_that_comes_round_again_is_not_taken_for_the_agents(private_db, offline):
    connect(offline, private_db)
    configure(offline, a=("t", sql("INSERT INTO t (id, v) VALUES (-1, 'ours')", when="v = 'a'")))
    private_db.insert("a")
    offline.once()
    xmin = int(private_db.value("SELECT xmin::text FROM t WHERE id = -1"))
    private_db.cluster.set_next_transaction(2**32 + xmin)
    private_db.reconnect()
    assert private_db.value("INSERT INTO t (id, v) VALUES (5, 'theirs') RETURNING xmin::text") == str(xmin)
    settle(offline)
    assert 5 in offline.values("id")


def test_a_write_is_known_after_transaction_ids_have_wrapped_around(private_db, offline):
    private_db.cluster.set_next_transaction(3 * 2**32 + private_db.value("SELECT txid_current() + 1"))
    private_db.reconnect()
    connect(offline, private_db)
    configure(offline, a=("t", sql("UPDATE t SET v = v || '!' WHERE id = {{ id }}")))
    private_db.insert("a")
    assert settle(offline) == [("a", "insert", 0)]


def test_a_transaction_id_that_a_failover_gives_out_again_is_not_taken_for_the_agents(private_db, offline, new_cluster):
    connect(offline, private_db)
    configure(offline, a=("t", sql("INSERT INTO t (id, v) VALUES (-1, 'ours')", when="v = 'a'")))
    private_db.insert("a")
    with contextlib.closing(Database(new_cluster(primary=private_db.cluster), private_db.name)) as successor:
        successor.cluster.promote()
        offline.once()
        xmin = private_db.value("SELECT xmin::text FROM t WHERE id = -1")
        assert successor.value("INSERT INTO t (id, v) VALUES (5, 'theirs') RETURNING xmin::text") == xmin
        connect(offline, successor)
        offline.once()
        assert offline.values("id") == [1, 5]
