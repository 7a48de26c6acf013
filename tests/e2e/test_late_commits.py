"""Transactions that commit out of order: one scripted interleaving for each rule of the cursor.

Each poll is a process of its own unless a test says otherwise, so every rule also holds across restarts.
Most jobs have no `lookback`, so that it cannot cover for the rule under test.
"""

import contextlib
import sqlite3

import pytest

from support.waiting import wait_until

each_cursor = pytest.mark.parametrize("cursor", ["id", "ts"])


def register(rowcall, **keys):
    rowcall.configure_job(**{"lookback": 0} | keys)
    rowcall.once()


def overtake(db, rowcall, value="early"):
    """Commits a row, and polls until only a floor remembers what lies below it."""
    db.insert(value)
    rowcall.once()
    assert rowcall.values()[-1] == value
    rowcall.once()


def finish(rowcall, *expected):
    rowcall.once()
    assert rowcall.values() == list(expected)
    rowcall.once()
    assert rowcall.values() == list(expected)


@each_cursor
def test_a_late_row_arrives_at_the_first_poll_after_its_commit(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    slow = db.begin()
    slow.insert("late")
    overtake(db, rowcall)
    rowcall.advance_clock(5 * 3600)
    overtake(db, rowcall, "later")
    slow.execute("COMMIT")
    finish(rowcall, "early", "later", "late")
    assert rowcall.job_status()["tables"][0]["late_rows"] == 1


@each_cursor
def test_the_service_catches_a_late_row_after_idle_polls(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    rowcall.start()
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    rowcall.wait_for_values(["early"])
    rowcall.wait_for_poll()
    slow.execute("COMMIT")
    rowcall.wait_for_values(["early", "late"])


def test_a_transaction_that_has_only_drawn_its_id_is_watched(db, rowcall):
    db.insert("history")  # A sequence's first call is logged, which would give the caller a transaction id.
    register(rowcall)
    slow = db.begin()
    drawn = slow.value("SELECT nextval('t_id_seq')")
    assert slow.value("SELECT txid_current_if_assigned()") is None
    overtake(db, rowcall)
    slow.execute("INSERT INTO t (id, v) VALUES (%s, 'late'); COMMIT", drawn)
    finish(rowcall, "early", "late")


def test_a_transaction_that_has_only_begun_is_watched(db, rowcall):
    register(rowcall, cursor="ts")
    slow = db.begin()
    overtake(db, rowcall)
    slow.execute("SAVEPOINT s; INSERT INTO t (v) VALUES ('late'); RELEASE s; COMMIT")
    finish(rowcall, "early", "late")


@each_cursor
@pytest.mark.parametrize("seen_open", [False, True], ids=["first seen prepared", "first seen open"])
def test_a_prepared_transaction_is_watched(db, rowcall, cursor, seen_open):
    register(rowcall, cursor=cursor)
    slow = db.begin()
    slow.insert("late")
    if seen_open:
        overtake(db, rowcall, "first")
    slow.execute("PREPARE TRANSACTION 'slow'")
    slow.close()
    overtake(db, rowcall)
    db.execute("COMMIT PREPARED 'slow'")
    finish(rowcall, *["first"] * seen_open, "early", "late")


def test_a_prepared_transaction_keeps_its_floor_across_a_restart_of_the_server(private_db, offline):
    register(offline)
    slow = private_db.begin()
    slow.insert("late")
    overtake(private_db, offline)
    slow.execute("PREPARE TRANSACTION 'slow'")
    private_db.cluster.restart()
    private_db.reconnect()
    overtake(private_db, offline, "later")
    private_db.execute("COMMIT PREPARED 'slow'")
    finish(offline, "early", "later", "late")


def virtual_id(session):
    sql = "SELECT virtualxid FROM pg_locks WHERE locktype = 'virtualxid' AND pid = pg_backend_pid()"
    return tuple(map(int, session.value(sql).split("/")))


def begin_as_number(session, number):
    while virtual_id(session)[1] < number - 1:
        pass
    session.execute("BEGIN")
    return virtual_id(session)


def test_the_same_virtual_id_under_another_pid_is_another_transaction(private_db, offline):
    register(offline)
    slow = private_db.session()
    slot, number = begin_as_number(slow, 200)
    slow.insert("late")
    overtake(private_db, offline)
    slow.execute("COMMIT")
    private_db.cluster.restart()
    while (found := virtual_id(twin := private_db.session())[0]) != slot:
        if found > slot:  # Lower slots stay taken, so that the next session gets a higher one.
            twin.close()
    assert begin_as_number(twin, number) == (slot, number)
    finish(offline, "early", "late")


def test_open_transactions_are_listed_after_the_top_is_read(db, rowcall):
    register(rowcall)
    locker = db.begin()
    locker.execute("LOCK t")
    poll = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the poll to wait")
    slow = db.begin()
    drawn = slow.value("SELECT nextval('t_id_seq')")
    locker.execute("INSERT INTO t (v) VALUES ('early'); COMMIT")
    assert poll.wait() == 0
    overtake(db, rowcall, "later")
    slow.execute("INSERT INTO t (id, v) VALUES (%s, 'late'); COMMIT", drawn)
    finish(rowcall, "early", "later", "late")


@each_cursor
def test_each_transaction_keeps_its_own_floor(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    first = db.begin()
    first.insert("first")
    overtake(db, rowcall, "a")
    second = db.begin()
    second.insert("second")
    overtake(db, rowcall, "b")
    second.execute("COMMIT")
    finish(rowcall, "a", "b", "second")
    first.execute("COMMIT")
    finish(rowcall, "a", "b", "second", "first")


@each_cursor
def test_a_transaction_between_two_polls_needs_no_floor(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    slow.execute("COMMIT")
    finish(rowcall, "late", "early")


@each_cursor
def test_a_rollback_repeats_nothing(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    slow = db.begin()
    slow.insert("never")
    overtake(db, rowcall)
    slow.execute("ROLLBACK")
    finish(rowcall, "early")


@each_cursor
def test_deleting_the_newest_row_does_not_lower_the_top(db, rowcall, cursor):
    register(rowcall, cursor=cursor)
    slow = db.begin()
    slow.insert("late")
    overtake(db, rowcall)
    db.execute("DELETE FROM t")
    rowcall.once()
    slow.execute("COMMIT")
    finish(rowcall, "early", "late")


def test_a_late_row_is_noticed_when_a_delete_leaves_the_count_unchanged(db, rowcall):
    register(rowcall, cursor="ts")
    slow = db.begin()
    slow.insert("late")
    overtake(db, rowcall, "a")
    overtake(db, rowcall, "b")
    slow.execute("DELETE FROM t WHERE v = 'a'; COMMIT")
    finish(rowcall, "a", "b", "late")


def test_a_late_twin_arrives_in_a_table_without_a_key(db, rowcall):
    db.execute("CREATE TABLE bare (c int, v text)")
    register(rowcall, table="bare", cursor="c")
    slow = db.begin()
    slow.execute("INSERT INTO bare VALUES (1, 'twin')")
    db.execute("INSERT INTO bare VALUES (1, 'twin'), (2, 'next')")
    finish(rowcall, "twin", "next")
    slow.execute("COMMIT")
    finish(rowcall, "twin", "next", "twin")


@each_cursor
def test_a_late_commit_larger_than_a_poll_is_read_to_its_end(db, rowcall, cursor):
    register(rowcall, cursor=cursor, max_rows_per_poll=10)
    slow = db.begin()
    slow.insert_many(25, "late")
    overtake(db, rowcall)
    slow.execute("COMMIT")
    for count in (10, 20, 25, 25):
        rowcall.once()
        assert rowcall.values("id") == [26, *range(1, count + 1)]


@each_cursor
def test_a_commit_behind_an_unfinished_read_is_not_passed_over(db, rowcall, cursor):
    register(rowcall, cursor=cursor, max_rows_per_poll=10)
    slow = db.begin()
    slow.insert("late")
    db.insert_many(25)
    rowcall.once()
    slow.execute("COMMIT")
    for _ in range(3):
        rowcall.once()
    assert sorted(rowcall.values("id")) == list(range(1, 27))


@each_cursor
def test_the_rest_of_a_late_commit_follows_a_death_in_mid_read(db, rowcall, cursor):
    # The filter waits for a lock at one row, which holds the read there.
    gate = "CASE WHEN v = 'gate' THEN pg_advisory_xact_lock_shared(1) IS NOT NULL ELSE true END"
    db.execute("CREATE INDEX ON t (ts, id)")
    register(rowcall, cursor=cursor, where=gate)
    slow = db.begin()
    slow.insert_many(12000, "late")
    slow.insert("gate")
    overtake(db, rowcall)
    db.execute("SELECT pg_advisory_lock(1)")
    slow.execute("COMMIT; ANALYZE t")
    poll = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the read to reach the gate")
    poll.kill()
    db.execute("SELECT pg_advisory_unlock(1)")
    rowcall.once()
    assert set(rowcall.values("id")) == set(range(1, 12003))


@pytest.mark.parametrize("cursor, draw", [("id", "nextval('t_id_seq')"), ("ts", "now()")])
def test_lookback_covers_a_value_drawn_outside_the_writing_transaction(db, rowcall, cursor, draw):
    register(rowcall, cursor=cursor, lookback="1m")
    rowcall.advance_clock(600)
    drawn = db.value(f"SELECT {draw}")
    db.insert("early")
    rowcall.once()
    db.execute(f"INSERT INTO t ({cursor}, v) VALUES (%s, 'late')", drawn)
    rowcall.advance_clock(600)
    finish(rowcall, "early", "late")


@each_cursor
def test_a_transaction_open_at_the_first_poll_fires_no_history(db, rowcall, cursor):
    db.insert("history")
    before = db.begin()
    before.insert("below the start")
    db.insert("history")
    after = db.begin()
    after.insert("above the start")
    register(rowcall, cursor=cursor)
    overtake(db, rowcall)
    before.execute("COMMIT")
    after.execute("COMMIT")
    finish(rowcall, "early", "above the start")
    rowcall.advance_clock(301)
    finish(rowcall, "early", "above the start", "below the start")


def test_a_new_row_tied_with_the_start_arrives_without_its_older_twins(db, rowcall):
    slow = db.begin()
    db.execute("INSERT INTO t (ts, v) VALUES (%s, 'history')", slow.value("SELECT now()"))
    register(rowcall, cursor="ts")
    slow.execute("INSERT INTO t (v) VALUES ('tied'); COMMIT")
    finish(rowcall, "tied")


@each_cursor
def test_where_judges_a_row_once(db, rowcall, cursor):
    register(rowcall, cursor=cursor, where="v <> 'draft'")
    slow = db.begin()
    slow.insert("late")
    db.insert("draft")
    overtake(db, rowcall)
    slow.execute("UPDATE t SET v = 'edited' WHERE v = 'draft'; COMMIT")
    finish(rowcall, "early", "late")


def test_status_names_the_oldest_open_transaction_of_this_database(cluster, db, rowcall):
    elsewhere = cluster.create_database()
    elsewhere.execute("BEGIN")
    register(rowcall)
    oldest = db.begin()
    overtake(db, rowcall)
    db.begin()
    rowcall.once()
    assert rowcall.job_status()["oldest_transaction"]["pid"] == oldest.pid
    for session in db.sessions:
        session.execute("COMMIT")
    rowcall.once()
    assert rowcall.job_status()["oldest_transaction"] is None
    elsewhere.close()


def saved(rowcall, query):
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        return state.execute(query).fetchone()[0]


@pytest.mark.state_file
def test_polls_that_are_always_cut_short_keep_their_floors_and_forget_settled_spans(db, rowcall):
    rowcall.configure_job(sweep=False, lookback=0, max_rows_per_poll=600)
    rowcall.once()
    db.execute("INSERT INTO t (id) SELECT generate_series(2, 12000, 2)")
    for _ in range(5):
        rowcall.once()
    slow = db.begin()
    slow.execute("INSERT INTO t (id) VALUES (12001)")
    pid = slow.value("SELECT pg_backend_pid()")
    rowcall.once()
    assert f'"pid":[{pid}]' in saved(rowcall, "SELECT progress FROM tables")
    assert saved(rowcall, "SELECT sum(count) FROM spans") <= 600
    assert rowcall.values("id") == list(range(2, 7201, 2))


@each_cursor
@pytest.mark.state_file
def test_a_poll_that_finds_nothing_writes_nothing(db, rowcall, cursor):
    rowcall.configure_job(cursor=cursor, lookback=0)
    rowcall.once()
    db.execute("INSERT INTO t (id, ts) VALUES (5, '2020-01-01')")
    rowcall.once()
    rowcall.once()
    rowcall.once()
    revision = saved(rowcall, "SELECT revision FROM tables")
    rowcall.once()
    assert saved(rowcall, "SELECT revision FROM tables") == revision
