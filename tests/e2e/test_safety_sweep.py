"""Rows that appear below the cursor, and tables with no cursor at all."""

import contextlib
import sqlite3

import pytest

from support.waiting import wait_for_value, wait_until

UUIDS = "CREATE TABLE u (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), v text)"


def add(db, ids, v="new", table="t"):
    db.execute(f"INSERT INTO {table} (id, v) SELECT unnest(%s::int8[]), %s", list(ids), v)


def sweep(rowcall):
    rowcall.advance_clock(301)
    return rowcall.once()


def table_status(rowcall):
    return rowcall.job_status()["tables"][0]


def spans(rowcall):
    """How many there are, the rows that they cover, and the bytes of their fingerprints."""
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        return state.execute("SELECT count(*), sum(count), sum(length(taken)) FROM spans").fetchone()


def test_the_example(db, rowcall):
    db.execute("CREATE TABLE invoices (id bigint PRIMARY KEY, v text);" + UUIDS.replace(" u ", " devices "))
    add(db, [50], "old", "invoices")
    rowcall.use_example("safety-sweep.toml")
    rowcall.once()
    add(db, [3], "invoice", "invoices")
    db.execute("INSERT INTO devices (v) VALUES ('device')")
    sweep(rowcall)
    assert sorted(rowcall.values()) == ["device", "invoice"]


def test_ids_from_two_pools_arrive_and_the_cause_is_named(db, rowcall):
    db.execute("ALTER TABLE t ALTER id DROP DEFAULT")
    rowcall.configure_job(lookback=0)
    rowcall.once()
    for ids in ([2], range(52, 5052), [5052]):
        add(db, ids)
        rowcall.once()
    add(db, [3, 4, 5])
    rowcall.once()
    assert len(rowcall.rows()) == 5002
    assert "pools" in sweep(rowcall).stderr
    assert rowcall.values("id")[5002:] == [3, 4, 5]
    assert table_status(rowcall)["rows_below_cursor"] == 3
    assert "3 rows of t appeared below the cursor" in rowcall.run("status").stdout
    assert 'rowcall_rows_below_cursor_total{rowcall_job="j",table="t"} 3' in rowcall.run("status", "--prometheus").stdout
    sweep(rowcall)
    assert len(rowcall.rows()) == 5005


@pytest.mark.concurrent
def test_a_service_finds_the_rows_under_a_stray_id_by_rank(db, rowcall):
    db.insert_many(50)
    add(db, [999999], "stray")
    rowcall.configure_job(sweep="100ms", sweep_rows=10)
    rowcall.once()
    rowcall.start()
    db.insert("a", "b", "c")
    rowcall.wait_for_values(["a", "b", "c"])
    assert "999999" in wait_until(lambda: table_status(rowcall)["below_cursor_cause"], "the cause")
    assert "999999" in rowcall.log()


@pytest.mark.parametrize("key", ["", "ALTER TABLE t DROP CONSTRAINT t_pkey"], ids=["key", "no key"])
def test_a_backdated_row_arrives_and_history_and_edits_do_not(db, rowcall, key):
    db.execute(f"{key}; INSERT INTO t (ts, v) SELECT now() - n * interval '1 s', 'old' FROM generate_series(9, 9000) n")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.execute("UPDATE t SET v = 'edited' WHERE id % 100 = 7; DELETE FROM t WHERE id = 4000")
    sweep(rowcall)
    db.execute("INSERT INTO t (ts, v) VALUES (now() - interval '1 hour', 'a'), ('2001-01-01', 'b')")
    assert "dated in the past" in sweep(rowcall).stderr
    assert rowcall.values() == ["b", "a"]


def test_an_attached_partition_arrives(db, rowcall):
    db.execute(
        """CREATE TABLE p (id int8 PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE high PARTITION OF p FOR VALUES FROM (5000) TO (MAXVALUE);
        CREATE TABLE low (LIKE p INCLUDING ALL)"""
    )
    add(db, range(5000, 5100), "old", "p")
    add(db, range(1, 3001), table="low")
    rowcall.configure_job(table="p", max_rows_per_poll=1000)
    rowcall.once()
    db.execute("ALTER TABLE p ATTACH PARTITION low FOR VALUES FROM (1) TO (5000)")
    sweep(rowcall)
    assert len(rowcall.rows()) == 1000
    for _ in range(3):
        rowcall.once()
    assert rowcall.values("id") == list(range(1, 3001))
    assert "partition" in table_status(rowcall)["below_cursor_cause"]


@pytest.mark.parametrize("step", [1, 2], ids=["dense", "sparse"])
def test_only_a_new_row_fires_also_in_a_deleted_rows_place(db, rowcall, step):
    add(db, range(step, 9000 * step, step), "old")
    rowcall.configure_job(where="v <> 'old'")
    rowcall.once()
    db.execute("UPDATE t SET v = 'moved in' WHERE id = 100; DELETE FROM t WHERE id IN (3000, 6000)")
    sweep(rowcall)
    assert rowcall.rows() == []
    db.execute("DELETE FROM t WHERE id = 3002")
    add(db, [3000])
    sweep(rowcall)
    assert rowcall.values("id") == [3000]


@pytest.mark.state_file
def test_the_sweep_covers_the_newest_rows_and_status_says_how_far(db, rowcall):
    add(db, range(2, 40_000, 2), "old")
    rowcall.configure_job(sweep_rows=1000, lookback=0)
    rowcall.once()
    assert table_status(rowcall)["swept_from"] == "37998"
    add(db, range(40_000, 60_000, 2))
    rowcall.once()
    rowcall.once()
    assert 1000 <= spans(rowcall)[1] <= 3000
    assert "no sweep looks for new rows of t below" in rowcall.run("status").stdout
    rowcall.configure_job(sweep_rows="all", lookback=0)
    rowcall.once()
    add(db, [1], "lowest")
    sweep(rowcall)
    assert rowcall.values()[10_000:] == ["lowest"]
    assert table_status(rowcall)["swept_from"] is None


@pytest.mark.state_file
def test_fingerprints_are_small_and_the_spans_of_deleted_rows_are_joined(db, rowcall):
    db.insert_many(60_000)
    rowcall.configure_job()
    rowcall.once()
    assert spans(rowcall)[2] < 1000
    db.execute("DELETE FROM t WHERE id % 2 = 0")
    sweep(rowcall)
    assert spans(rowcall)[1:] == (30_000, 8 * 30_000)
    db.execute("DELETE FROM t")
    for _ in range(3):
        sweep(rowcall)
        db.execute("SELECT txid_current()")
    assert spans(rowcall)[0] <= 3
    assert rowcall.rows() == []


@pytest.mark.state_file
def test_without_the_sweep_no_settled_row_is_remembered(db, rowcall):
    add(db, range(2, 2000, 2), "old")
    rowcall.configure_job(sweep=False)
    rowcall.once()
    add(db, [3])
    sweep(rowcall)
    assert rowcall.rows() == [] and spans(rowcall)[0] == 0


def test_a_start_above_every_row_keeps_the_rows_below_it_out(db, rowcall):
    db.insert("old")
    rowcall.configure_job(start=100)
    rowcall.once()
    db.insert("skipped")
    add(db, [101])
    sweep(rowcall)
    assert rowcall.values() == ["new"]


@pytest.mark.state_file
def test_an_idle_database_is_not_swept(private_db, offline):
    def last_sweep():
        with contextlib.closing(sqlite3.connect(offline.state_file)) as state:
            return state.execute("SELECT progress ->> '$.sweep.swept' FROM tables").fetchone()

    private_db.insert("old")
    offline.configure_job()
    offline.once()
    first = last_sweep()
    sweep(offline)
    assert last_sweep() == first
    private_db.execute("SELECT txid_current()")
    offline.once()
    assert last_sweep() > first


def test_rows_with_a_null_cursor_are_counted_until_it_is_set(db, rowcall):
    db.execute("ALTER TABLE t ADD updated_at timestamptz")
    rowcall.configure_job(cursor="updated_at")
    rowcall.once()
    db.insert("a", "b")
    rowcall.once()
    assert "2 rows of t with a NULL cursor" in rowcall.run("status").stdout
    db.execute("UPDATE t SET updated_at = now() WHERE v = 'a'")
    rowcall.once()
    assert rowcall.values() == ["a"] and table_status(rowcall)["null_cursor_rows"] == 1


# Without a cursor


def add_uuids(db, count, v):
    db.execute("INSERT INTO u (v) SELECT %s FROM generate_series(1, %s)", v, count)


@pytest.mark.parametrize("start, history", [("now", 0), ("beginning", 7000)])
def test_a_table_with_only_a_random_key_gives_each_insert_once(db, rowcall, start, history):
    db.execute(UUIDS)
    add_uuids(db, 7000, "old")
    rowcall.configure_job(table="u", cursor=None, start=start)
    rowcall.once()
    slow = db.begin()
    slow.execute("INSERT INTO u (v) VALUES ('late')")
    add_uuids(db, 5000, "new")
    db.execute("UPDATE u SET v = 'edited' WHERE v = 'old' AND id < '20000000-0000-0000-0000-000000000000'")
    db.execute("DELETE FROM u WHERE v = 'old' AND id > 'e0000000-0000-0000-0000-000000000000'")
    rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    assert rowcall.values() == ["old"] * history + ["new"] * 5000 + ["late"]
    assert len(set(rowcall.values("id"))) == history + 5001


@pytest.mark.concurrent
def test_a_service_without_a_cursor_heeds_its_pace_and_a_reset(db, rowcall):
    db.execute(UUIDS)
    add_uuids(db, 30, "old")
    rowcall.configure_job(table="u", cursor=None, max_rows_per_poll=7)
    rowcall.once()
    rowcall.start()
    add_uuids(db, 20, "new")
    rowcall.wait_for_values(["new"] * 20)
    rowcall.run("reset", "j", "--to", "beginning")
    wait_for_value(lambda: len(rowcall.rows()), 70)


def test_no_insert_is_lost_when_a_job_without_a_cursor_gains_or_loses_updates(db, rowcall):
    db.insert("old")
    for number, events in enumerate([["insert"], ["insert", "update"], ["insert"], ["insert"]]):
        rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), cursor=None, events=events)
        rowcall.once()
        db.insert(str(number))
    assert rowcall.values() == ["0", "1", "2"]


def test_a_table_needs_a_cursor_or_a_key_and_a_new_key_stops_the_job(db, rowcall):
    db.execute("CREATE TABLE bare (v text)")
    rowcall.configure_job(table="bare", cursor=None)
    assert "neither a cursor nor a primary key" in rowcall.once(code=1).stderr
    rowcall.configure_job(cursor=None)
    rowcall.once()
    db.execute("ALTER TABLE t ALTER id TYPE text")
    assert "the key of t has changed" in rowcall.once(code=1).stderr
    assert rowcall.job_status()["state"] == "stopped"


def test_a_sequence_that_starts_over_gives_its_rows_to_a_job_without_a_cursor(db, rowcall):
    rowcall.configure_job(cursor=None, start="beginning")
    db.insert_many(50, "first")
    rowcall.once()
    db.execute("TRUNCATE t RESTART IDENTITY")
    db.insert_many(60, "second")
    rowcall.once()
    assert rowcall.values() == ["first"] * 50 + ["second"] * 60


# Changes of the table or the job


OLD_ROWS = "INSERT INTO t (ts, v) SELECT now() - n * interval '1.0001 s', 'old' FROM generate_series(9, 7000) n"
NARROW_TS = "ALTER TABLE t ALTER ts TYPE timestamptz(3)"


@pytest.mark.parametrize(
    "before, change",
    [
        ("INSERT INTO t (ts) VALUES (date_trunc('second', now()) - '7.0001 s'::interval)", NARROW_TS),
        ("INSERT INTO t (ts) VALUES (date_trunc('second', now()) - '6.9999 s'::interval)", NARROW_TS),
        ("ALTER TABLE t DROP id", "UPDATE t SET v = 'edited' WHERE ts < (SELECT max(ts) FROM t)"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "UPDATE t SET v = repeat('x', 20000) WHERE id IN (3000, 3001)"),
    ],
    ids=["rounded up", "rounded down", "no key, all edited", "no key, large edits"],
)
def test_a_change_of_old_rows_fires_none_of_them(db, rowcall, before, change):
    db.execute(f"{before}; {OLD_ROWS}")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.execute(change)
    sweep(rowcall)
    sweep(rowcall)
    assert rowcall.rows() == []


def test_an_old_row_with_a_bad_key_holds_up_no_new_one(db, rowcall):
    db.execute(f"{OLD_ROWS}; ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL")
    db.execute("UPDATE t SET id = NULL WHERE id = 3000")
    rowcall.configure_job(cursor="ts", key=["id"])
    assert "NULL in its key" in rowcall.once().stderr
    db.insert("new")
    sweep(rowcall)
    assert rowcall.values() == ["new"]
    assert table_status(rowcall)["swept_from"]


def test_a_row_below_the_cursor_arrives_although_the_job_gains_updates_first(db, rowcall):
    add(db, range(2, 9000, 2), "old")
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink)
    rowcall.once()
    add(db, [3])
    rowcall.configure_job(sink, events=["insert", "update"])
    rowcall.once()
    assert rowcall.values("id") == [3]


def test_a_stray_id_that_is_deleted_stops_nothing(db, rowcall):
    add(db, [999999], "stray")
    rowcall.configure_job(lookback=0)
    rowcall.once()
    for value in "abc":
        db.insert(value)
        sweep(rowcall)
        db.execute("DELETE FROM t WHERE id = 999999")
        rowcall.once()
    assert rowcall.values() == list("abc")


def test_equal_numbers_in_two_spellings_arrive_and_a_nan_is_counted(db, rowcall):
    db.execute("ALTER TABLE t ADD n numeric NOT NULL")
    rowcall.configure_job(cursor="n", sweep=0)
    rowcall.once()
    db.execute("INSERT INTO t (n, v) VALUES (2.0, 'a'), (2.00, 'b'), (2.000, 'c'), ('NaN', 'd')")
    rowcall.once()
    assert rowcall.values() == list("abc") and table_status(rowcall)["null_cursor_rows"] == 1
