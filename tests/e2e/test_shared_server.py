"""What the agent costs a server that others use, and what their locks cost the agent."""

import contextlib
import threading
import time

import pytest

from support.round_trips import CountingProxy
from support.waiting import wait_for_value, wait_until

pytestmark = pytest.mark.concurrent

# Each is in the text of one kind of statement.
READING, WHOLE_POLL, TOP_CHECK = b"pg_lock_status", b"pg_relation_filenode", b"SELECT ARRAY(SELECT pg_catalog.concat(xmin"


@pytest.fixture
def proxy(db, rowcall):
    with contextlib.closing(CountingProxy(db.cluster.port)) as counting:
        rowcall.secret("shop-db", db.dsn(port=counting.port))
        yield counting


@contextlib.contextmanager
def repeating(db, statement):
    """Runs the statement again and again, in a session of its own, and gives the list of its failures."""
    session, done, failures = db.session(), threading.Event(), []

    def repeat():
        while not done.wait(0.01):
            try:
                session.execute(statement)
            except Exception as failure:
                failures.append(failure)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield failures
    finally:
        done.set()
        thread.join()


def commits_elsewhere(db):
    return repeating(db, "SELECT pg_current_xact_id()")


def configure(rowcall, jobs, **settings):
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()}, **settings)


def jobs_on(rowcall, table, count, **keys):
    return {f"{table}-{number}": rowcall.job(table=table, **keys) for number in range(count)}


def add_table(db, name):
    db.execute(f"CREATE TABLE {name} (id bigserial PRIMARY KEY, v text)")


def states(rowcall):
    return {job["name"]: job["state"] for job in rowcall.status()["jobs"]}


# The open transactions


def test_active_jobs_share_one_reading_for_each_interval(db, rowcall, proxy):
    configure(rowcall, jobs_on(rowcall, "t", 20, interval="250ms"))
    rowcall.once()
    db.begin().insert("never")
    proxy.requests.clear()
    began = time.monotonic()
    with repeating(db, "INSERT INTO t (v) VALUES ('busy')"):
        rowcall.start()
        wait_until(lambda: proxy.count(WHOLE_POLL) >= 100, "five rounds of polls")
    readings = proxy.count(READING)
    assert 1 <= readings <= (time.monotonic() - began) / 0.25 + 2
    wait_for_value(lambda: len(rowcall.rows()), 20 * db.value("SELECT count(*) FROM t"))


def test_many_locks_of_others_cost_no_temporary_file_and_hide_no_late_row(new_cluster, offline):
    db = new_cluster(max_locks_per_transaction=500, temp_file_limit=0).create_database()
    offline.secret("shop-db", db.dsn())
    db.begin().execute("SELECT pg_advisory_xact_lock(g) FROM generate_series(1, 40000) g")
    offline.configure_job(lookback=0)
    offline.start()
    offline.wait_for_poll()
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    offline.wait_for_values(["early"])
    offline.wait_for_poll()
    slow.execute("COMMIT")
    offline.wait_for_values(["early", "late"])
    assert offline.job_status()["tables"][0]["rows_below_cursor"] == 0
    db.close()


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_notifications_share_readings_and_a_late_row_still_follows_its_own(db, rowcall, proxy, cursor):
    rowcall.configure_job(cursor=cursor, interval="1h", wake_on="news", lookback=0)
    rowcall.once()
    slow = db.begin()
    slow.insert("late")
    rowcall.start()
    began, before, count = time.monotonic(), proxy.count(READING), 0
    # The long transaction's floor falls behind only once a few readings have been made.
    while count < 30 or proxy.count(READING) < before + 4:
        db.execute("INSERT INTO t (v) VALUES ('early'); NOTIFY news")
        rowcall.wait_for_values(["early"] * (count := count + 1))
    assert proxy.count(READING) - before <= (time.monotonic() - began) / 0.25 + 2
    slow.execute("NOTIFY news; COMMIT")
    rowcall.wait_for_values(["early"] * count + ["late"])


# Idle tables in a busy database


def wait_for_top_checks(proxy):
    """Waits until top checks have taken the place of whole polls."""

    def only_top_checks():
        polls, checks = proxy.count(WHOLE_POLL), proxy.count(TOP_CHECK)
        wait_until(lambda: proxy.count(WHOLE_POLL) > polls or proxy.count(TOP_CHECK) >= checks + 5, "polls")
        return proxy.count(WHOLE_POLL) == polls

    wait_until(only_top_checks, "top checks")


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_an_idle_table_is_only_checked_at_its_top_and_no_row_escapes_that(db, rowcall, proxy, cursor):
    rowcall.configure_job(cursor=cursor, lookback=0, sweep=False)
    rowcall.once()
    with commits_elsewhere(db):
        rowcall.start()
        wait_for_top_checks(proxy)
        slow = db.begin()
        slow.insert("late")
        db.insert("early")
        rowcall.wait_for_values(["early"])
        wait_for_top_checks(proxy)
        slow.execute("COMMIT")
        rowcall.wait_for_values(["early", "late"])
        wait_for_top_checks(proxy)
        db.execute("INSERT INTO t (ts, v) SELECT max(ts), 'tied' FROM t")
        rowcall.wait_for_values(["early", "late", "tied"])
        wait_for_top_checks(proxy)
        db.execute("INSERT INTO t (ts, v) VALUES (NULL, 'null')")
        expected = (4, 0) if cursor == "id" else (3, 1)
        wait_for_value(lambda: (len(rowcall.rows()), rowcall.job_status()["tables"][0]["null_cursor_rows"]), expected)


def test_a_row_that_ties_with_more_than_a_top_check_lists_arrives(db, rowcall, proxy):
    db.execute("CREATE TABLE ties (id serial PRIMARY KEY, c int NOT NULL DEFAULT 1, v text)")
    db.execute("INSERT INTO ties (v) SELECT 'old' FROM generate_series(1, 300)")
    rowcall.configure_job(table="ties", cursor="c", lookback=0, sweep=False)
    with commits_elsewhere(db):
        rowcall.start()
        wait_until(lambda: proxy.count(TOP_CHECK), "a top check")
        rowcall.wait_for_poll()
        db.execute("INSERT INTO ties (v) VALUES ('new')")
        rowcall.wait_for_values(["new"])


def test_the_sweep_goes_on_while_only_the_top_is_checked(db, rowcall, proxy):
    db.execute("INSERT INTO t (id, v) VALUES (10, 'old')")
    rowcall.configure_job(lookback=0, sweep="10s")
    with commits_elsewhere(db):
        rowcall.start()
        wait_for_top_checks(proxy)
        db.execute("INSERT INTO t (id, v) VALUES (5, 'below')")
        rowcall.advance_clock(11)
        rowcall.wait_for_values(["below"])


@pytest.mark.parametrize("cursor", ["id", "ts", "n", "u"])
@pytest.mark.parametrize("notified", [False, True], ids=["tick", "wake_on"])
def test_a_poll_that_finds_one_row_takes_six_round_trips_at_most(db, rowcall, proxy, cursor, notified):
    db.execute("""ALTER TABLE t ADD n numeric UNIQUE GENERATED ALWAYS AS (id * 5) STORED,
                                ADD u uuid UNIQUE GENERATED ALWAYS AS (lpad(id::text, 32, '0')::uuid) STORED""")
    db.insert("old")
    keys = {"interval": "1h", "wake_on": "news"} if notified else {"interval": None, "schedule": "* * * * *"}
    rowcall.configure_job(cursor=cursor, sweep="1h", **keys)
    rowcall.start()
    wait_until(lambda: rowcall.job_status()["last_poll"], "the first poll")
    counts = []
    for number in range(1, 4):
        last, before = rowcall.job_status()["last_poll"], len(proxy.requests)
        db.execute("INSERT INTO t (v) VALUES ('new'); NOTIFY news")
        if not notified:
            rowcall.advance_clock(60)
        rowcall.wait_for_values(["new"] * number)
        wait_until(lambda: rowcall.job_status()["last_poll"] != last, "the poll's end")
        counts.append(len(proxy.requests) - before)
    # The listener may still have been connecting during the first, and a tick may also come by itself.
    assert 1 <= min(counts[1:]) <= 6, counts


# Locked tables


@pytest.mark.parametrize("tables", [1, 20], ids=["one table", "many tables"])
def test_locked_tables_starve_no_job_and_their_jobs_show_that_they_wait(db, rowcall, tables):
    names = [f"locked{number}" for number in range(tables)]
    jobs = {}
    for name in names:
        add_table(db, name)
        jobs |= jobs_on(rowcall, name, 20 // tables)
    databases = {"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}}
    configure(rowcall, jobs | {"free": rowcall.job()}, databases=databases)
    rowcall.once()
    rowcall.start()
    rowcall.wait_for_poll("free")
    locker = db.begin()
    for name in names:
        locker.execute(f"LOCK {name}; INSERT INTO {name} (v) VALUES ('locked')")
    wait_for_value(lambda: states(rowcall), dict.fromkeys(jobs, "waiting") | {"free": "ok"})
    db.insert("free")
    rowcall.wait_for_values(["free"])
    job = rowcall.job_status("locked0-0")
    assert "has locked locked0" in job["error"] and job["lag_seconds"] > 0
    # Each locked table holds up a poll for a moment, and polls that are stuck may have up to 16 connections.
    assert db.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'") <= (8 if tables == 1 else 16)
    locker.execute("COMMIT")
    rowcall.wait_for_values(["free"] + ["locked"] * 20)
    wait_for_value(lambda: set(states(rowcall).values()), {"ok"})


def test_a_single_run_serves_the_free_table_and_waits_for_the_locked_one(db, rowcall):
    add_table(db, "locked")
    configure(rowcall, jobs_on(rowcall, "locked", 20) | {"z": rowcall.job()})
    rowcall.once()
    locker = db.begin()
    locker.execute("LOCK locked; INSERT INTO locked (v) VALUES ('locked')")
    db.insert("free")
    run = rowcall.spawn("run", "--once")
    rowcall.wait_for_values(["free"])
    locker.execute("COMMIT")
    assert run.wait() == 0
    assert rowcall.values() == ["free"] + ["locked"] * 20


def test_a_single_run_gives_up_on_a_lock_at_the_timeout(db, rowcall):
    configure(rowcall, jobs_on(rowcall, "t", 5), databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "1s"}})
    db.begin().execute("LOCK t")
    assert "for longer than the timeout" in rowcall.once(code=1).stderr
    assert set(states(rowcall).values()) == {"failing"}


def test_a_locked_table_does_not_hold_up_the_other_tables_of_its_job(db, rowcall):
    add_table(db, "locked")
    rowcall.configure_job(table=["locked", "t"], databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}})
    rowcall.once()
    db.begin().execute("LOCK locked")
    rowcall.start()
    rowcall.wait_for_state("waiting")
    db.insert("free")
    rowcall.wait_for_values(["free"])


def test_rechecks_of_a_locked_table_hold_up_no_others(db, rowcall):
    add_table(db, "locked")
    jobs = jobs_on(rowcall, "locked", 20, recheck=True, delay="1h") | {"free": rowcall.job(recheck=True)}
    configure(rowcall, jobs, databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}})
    rowcall.once()
    db.execute("INSERT INTO locked (v) VALUES ('locked')")
    rowcall.once()
    locker = db.begin()
    locker.execute("LOCK locked")
    rowcall.advance_clock(3601)
    rowcall.start()
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") >= 4, "the rechecks")
    db.insert("free")
    rowcall.wait_for_values(["free"])
    locker.execute("COMMIT")
    rowcall.wait_for_values(["free"] + ["locked"] * 20)


def test_a_locked_table_of_related_starves_no_other_job(db, rowcall):
    add_table(db, "lines")
    add_table(db, "u")
    jobs = jobs_on(rowcall, "t", 20, related={"x": "SELECT v FROM lines WHERE id = {{ id }}"})
    configure(rowcall, jobs | {"free": rowcall.job(table="u")})
    rowcall.once()
    locker = db.begin()
    locker.execute("LOCK lines")
    db.insert("waited")
    rowcall.start()
    wait_for_value(lambda: states(rowcall), dict.fromkeys(jobs, "waiting") | {"free": "ok"})
    db.execute("INSERT INTO u (v) VALUES ('free')")
    rowcall.wait_for_values(["free"])
    locker.execute("COMMIT")
    rowcall.wait_for_values(["free"] + ["waited"] * 20)


def test_a_brief_lock_does_not_split_an_import(db, rowcall):
    gate = db.session()
    gate.execute("SELECT pg_advisory_lock(1)")
    where = "id <> 5000 OR pg_advisory_xact_lock_shared(1)::text = ''"
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), import_threshold=1000, events=["insert", "import"], where=where)
    rowcall.start()
    rowcall.wait_for_poll()
    rowcall.wait_for_poll()
    db.insert_many(10_000)
    wait_for_value(lambda: states(rowcall), {"j": "waiting"})
    gate.execute("SELECT pg_advisory_unlock(1)")
    wait_for_value(lambda: rowcall.values("count"), [10_000])


# Many partitions


@pytest.fixture
def partitioned(new_cluster, offline):
    """Two statements on `p` fit into this server's table of locks, and the agent's four would not."""
    db = new_cluster(max_connections=30, max_prepared_transactions=0, max_locks_per_transaction=32).create_database()
    offline.secret("shop-db", db.dsn())
    db.execute("""CREATE TABLE p (id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text) PARTITION BY HASH (id);
                  CREATE INDEX ON p (ts); CREATE INDEX ON p (v); CREATE VIEW shown AS TABLE p""")
    for number in range(150):
        db.execute(f"CREATE TABLE p{number} PARTITION OF p FOR VALUES WITH (MODULUS 150, REMAINDER {number})")
    yield db
    db.close()


def test_polls_of_many_partitions_take_turns_and_leave_the_application_its_locks(partitioned, offline):
    db = partitioned
    databases = {name: {"connection": {"secret": "shop-db"}} for name in ("one", "two")}
    jobs = jobs_on(offline, "p", 4, database="one") | jobs_on(offline, "shown", 2, database="two", key="id")
    configure(offline, jobs | {"small": offline.job(database="one")}, databases=databases)
    offline.once()
    holders = []
    # A backend lets go of its locks before it answers, so two that hold many are two statements at once.
    many = "SELECT count(*) FROM (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE usename = 'reader' GROUP BY pid HAVING count(*) > 100) s"
    with repeating(db, "SELECT count(*) FROM p WHERE v = 'a'") as failures:
        offline.start()
        for count in (1, 2):
            db.execute("INSERT INTO p (v) VALUES ('a'); INSERT INTO t (v) VALUES ('b')")
            wait_until(lambda: holders.append(db.value(many)) or len(offline.rows()) == 7 * count, "the rows")
    assert failures == []
    assert max(holders) <= 1
    assert "shared memory" not in db.cluster.log()


def test_check_warns_of_many_partitions(partitioned, offline):
    configure(offline, {"whole": offline.job(table="p"), "part": offline.job(table="p0")})
    (warning,) = (line for line in offline.run("check").stdout.splitlines() if "locks that" in line)
    assert "p has 150 partitions" in warning and "604 of the 960 locks" in warning


def test_polls_leave_out_the_older_partitions_of_a_table_that_is_partitioned_by_its_cursor(db, rowcall):
    db.execute("""CREATE TABLE p (id bigserial PRIMARY KEY, v text) PARTITION BY RANGE (id);
                  CREATE TABLE old PARTITION OF p FOR VALUES FROM (0) TO (2);
                  CREATE TABLE new PARTITION OF p FOR VALUES FROM (2) TO (99);
                  INSERT INTO p (v) VALUES ('old'), ('old'), ('old')""")
    rowcall.configure_job(table="p")
    rowcall.start()
    rowcall.wait_for_poll()
    locker = db.begin()
    locker.execute("LOCK old")
    db.execute("INSERT INTO p (v) VALUES ('a')")
    rowcall.wait_for_values(["a"])
    locker.execute("COMMIT")
    db.execute("DELETE FROM p WHERE id > 1")
    rowcall.wait_for_poll()
    db.execute("INSERT INTO p (v) VALUES ('b')")
    rowcall.wait_for_values(["a", "b"])


def test_polls_leave_out_the_older_partitions_by_time_too(db, rowcall):
    db.execute("""CREATE TABLE p (id bigserial, ts timestamptz NOT NULL, v text, PRIMARY KEY (id, ts)) PARTITION BY RANGE (ts);
                  CREATE INDEX ON p (ts, id);
                  CREATE TABLE old PARTITION OF p FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
                  CREATE TABLE new PARTITION OF p DEFAULT;
                  INSERT INTO p (ts) VALUES ('2002-01-01')""")
    rowcall.configure_job(table="p", cursor="ts", lookback=0)
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("INSERT INTO p (ts, v) VALUES (now(), 'a')")
    rowcall.wait_for_values(["a"])
    # The rows of the last second are reread from wherever the cursor was before them.
    wait_until(lambda: db.value("SELECT now() > max(ts) + interval '1.1 s' FROM p"), "the next second")
    db.execute("INSERT INTO p (ts, v) VALUES (now(), 'b')")
    rowcall.wait_for_values(["a", "b"])
    rowcall.wait_for_poll()
    locker = db.begin()
    locker.execute("LOCK old")
    db.execute("INSERT INTO p (ts, v) SELECT now(), 'c' FROM generate_series(1, 5000)")
    rowcall.wait_for_values(["a", "b"] + ["c"] * 5000)
