"""A first copy, a first listing and a dropped span take rows in without firing. What was written meanwhile still fires."""

import contextlib

import pytest

from support.events import brief, changes, poll, take, watch
from support.waiting import wait_until

# Whoever reads the old row "gate" waits for the lock, with most of the table still to come.
GATED = "CASE WHEN v = 'gate' THEN pg_advisory_xact_lock_shared(7)::text = '' ELSE true END"


@contextlib.contextmanager
def held_at_the_gate(db, rowcall, *command):
    db.execute("SELECT pg_advisory_lock(7)")
    running = rowcall.spawn(*(command or ["run", "--once"]))
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "the gate")
    yield running
    db.execute("SELECT pg_advisory_unlock(7)")
    running.wait()


def fill(db):
    db.insert("gate")
    db.insert_many(3000, "old")


@pytest.mark.parametrize("cursor", [None, "id", "ts"])
def test_what_is_written_during_a_first_copy_fires(db, rowcall, cursor):
    fill(db)
    watch(rowcall, cursor=cursor, where=GATED)
    with held_at_the_gate(db, rowcall) as running:
        running.wait_for_log("watching t")
        db.insert_many(50, "new")
        db.execute("UPDATE t SET v = 'edited' WHERE id = 2900")
    events = take(rowcall)
    assert brief(events) == [("update", None, "edited")] + [("insert", None, "new")] * 50
    assert events[0]["data"]["oldData"] == {}
    assert events[0]["data"]["changed"]["v"] == {"newVal": "edited"}
    assert poll(rowcall) == []


@pytest.mark.parametrize("command", [["reset", "j", "--to", "now"], ["resume", "j", "--skip"]], ids=["reset", "skip"])
def test_what_is_written_while_a_command_takes_a_new_copy_fires(db, rowcall, command):
    fill(db)
    watch(rowcall, where=GATED)
    rowcall.once()
    if command[0] == "resume":
        rowcall.run("pause", "j")
    with held_at_the_gate(db, rowcall, *command):
        db.insert("new")
        db.execute("UPDATE t SET v = 'edited' WHERE id = 2900")
    assert changes(rowcall) == [("update", "old", "edited"), ("insert", None, "new")]


def test_a_transaction_that_was_open_at_the_start_fires_also_from_a_savepoint(db, rowcall):
    fill(db)
    slow = db.begin()
    slow.execute("SAVEPOINT a; INSERT INTO t (v) VALUES ('late'); RELEASE a")
    db.insert_many(10, "old")
    watch(rowcall, where=GATED)
    with held_at_the_gate(db, rowcall):
        slow.execute("COMMIT")
    assert brief(take(rowcall)) == [("insert", None, "late")]


@pytest.mark.parametrize("events, kind", [("*", "insert"), ("update", "update"), (["insert", "delete"], "insert")])
def test_with_a_random_key_such_a_row_fires_as_what_the_job_asks_for(db, rowcall, events, kind):
    db.execute("""CREATE TABLE u (id uuid PRIMARY KEY, v text);
        INSERT INTO u SELECT md5(n::text)::uuid, 'old' FROM generate_series(1, 3000) n;
        INSERT INTO u VALUES (repeat('0', 32)::uuid, 'gate')""")
    watch(rowcall, table="u", events=events, where=GATED)
    with held_at_the_gate(db, rowcall):
        db.execute("UPDATE u SET v = 'edited' WHERE id = (SELECT id FROM u ORDER BY id DESC LIMIT 1)")
    assert brief(take(rowcall)) == [(kind, None, "edited")]


def test_without_an_xmin_the_cursor_and_the_key_show_what_was_written(db, rowcall):
    fill(db)
    db.execute("CREATE VIEW w AS SELECT * FROM t")
    watch(rowcall, table="w", key="id", cursor="ts", where=GATED)
    with held_at_the_gate(db, rowcall):
        db.execute("INSERT INTO t (v, ts) VALUES ('backdated', '2000-01-01')")
        db.execute("UPDATE t SET v = 'edited', ts = now() WHERE id = 2900")
    assert brief(take(rowcall)) == [("update", None, "edited"), ("insert", None, "backdated")]


def test_an_update_without_an_old_row_merges_with_a_delete(db, rowcall):
    fill(db)
    watch(rowcall, where=GATED, debounce="1h", interval="100ms")
    db.execute("SELECT pg_advisory_lock(7)")
    rowcall.start().wait_for_log("watching t")
    db.execute("UPDATE t SET v = 'edited' WHERE id = 2900; SELECT pg_advisory_unlock(7)")
    rowcall.wait_for_poll()
    rowcall.stop()
    db.execute("DELETE FROM t WHERE id = 2900")
    assert changes(rowcall) == [("delete", "edited", None)]


@pytest.mark.parametrize("cursor", [None, "ts"])
def test_a_job_without_a_copy_says_watching_only_once_its_old_rows_are_listed(db, rowcall, cursor):
    db.execute("CREATE TABLE u (id int8 PRIMARY KEY, ts timestamptz, v text)")
    db.execute("INSERT INTO u SELECT n, now(), 'old' FROM generate_series(1, 3000) n")
    # The listing fails at a row of the view, as if the agent had been stopped there.
    db.execute("CREATE TABLE gate AS SELECT 0 AS open")
    db.execute("""CREATE FUNCTION passes(id int8) RETURNS bool STABLE LANGUAGE sql
        AS $$ SELECT CASE WHEN id = 1500 AND current_query() LIKE '%rowcall wanted%' THEN 1 / open ELSE 1 END = 1 FROM gate $$;
        CREATE VIEW w AS SELECT * FROM u WHERE passes(id)""")
    rowcall.configure_job(table="w", key="id", cursor=cursor)
    failed = rowcall.once(code=1).stderr
    assert "only once a poll has listed the old rows" in failed if cursor else "watching" not in failed
    db.execute("INSERT INTO u VALUES (3001, now(), 'new'); UPDATE gate SET open = 1")
    assert "watching w" in rowcall.once().stderr
    assert rowcall.values() == ["new"]


@pytest.mark.parametrize("cursor, limit", [("id", None), ("ts", None), ("id", 700)])
def test_a_span_is_compared_before_it_is_dropped(db, rowcall, cursor, limit):
    def add(ids, v):
        db.execute("INSERT INTO t SELECT n, '2020-01-01'::date + n * interval '1s', %s FROM unnest(%s::int8[]) n", v, ids)

    rowcall.configure_job(cursor=cursor, sweep_rows=1000, lookback=0, max_rows_per_poll=limit)
    rowcall.once()
    add([n for n in range(1, 901) if n != 50], "first")
    for _ in range(3):
        rowcall.once()
    add([50], "late")
    add(list(range(901, 3901)), "more")
    for _ in range(6):
        rowcall.once()
    assert sorted(row["id"] for row in rowcall.rows()) == list(range(1, 3901))
    assert rowcall.job_status()["tables"][0]["swept_from"] is not None


@pytest.mark.parametrize("cursor", [None, "ts"])
def test_a_job_that_loses_its_copy_fires_each_insert_that_the_copy_had_not_found_once(db, rowcall, cursor):
    db.insert("old")
    watch(rowcall, cursor=cursor, max_rows_per_poll=2)
    rowcall.once()
    db.execute("INSERT INTO t (id, ts, v) SELECT n, '2000-01-01', n FROM generate_series(10, 15) n")
    found = changes(rowcall)
    db.execute("INSERT INTO t (id, ts, v) VALUES (5, '2000-01-01', '5'), (20, now(), '20')")
    watch(rowcall, cursor=cursor, max_rows_per_poll=2, events="insert")
    for _ in range(5):
        found += changes(rowcall)
    assert sorted(found) == sorted(("insert", None, str(n)) for n in [5, *range(10, 16), 20])


def test_a_job_that_gains_a_copy_in_the_middle_of_tied_rows_fires_each_of_them_once(db, rowcall):
    keys = {"cursor": "ts", "sweep": False, "lookback": 0, "max_rows_per_poll": 3}
    watch(rowcall, events="insert", **keys)
    rowcall.once()
    db.execute("INSERT INTO t (ts, v) SELECT '2000-01-01', n FROM generate_series(1, 8) n; INSERT INTO t (v) VALUES (9)")
    found = changes(rowcall) + changes(rowcall)
    watch(rowcall, **keys | {"sweep": None})
    for _ in range(3):
        found += changes(rowcall)
    assert found == [("insert", None, str(n)) for n in range(1, 10)]
