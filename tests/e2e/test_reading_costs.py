"""What reading costs the server, counted in rows, statements and locks."""

import contextlib
import signal

import pytest

from support.table_reads import rows_read
from support.waiting import wait_for_value, wait_until

AGENT = "FROM pg_stat_activity WHERE datname = current_database() AND usename = 'reader'"


def unix_socket_dsn(db):
    return f"{db.dsn()} host={db.cluster.folder}"


@contextlib.contextmanager
def frozen_in_a_read(db, rowcall):
    """The agent is stopped while a statement of it waits for a row, which `gate()` then lets pass."""
    gate = db.session()
    gate.execute("SELECT pg_advisory_lock(1)")
    agent = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value(f"SELECT count(*) {AGENT} AND wait_event = 'advisory'"), "a read at the gate")
    agent.process.send_signal(signal.SIGSTOP)
    gate.close()
    try:
        yield
    finally:
        agent.process.send_signal(signal.SIGCONT)
        agent.wait()


GATE = """CREATE FUNCTION gate(id bigint, at bigint) RETURNS bool LANGUAGE sql
          AS 'SELECT id <> at OR pg_advisory_xact_lock_shared(1) IS NOT NULL'"""


@pytest.mark.parametrize("socket", ["tcp", "unix"])
def test_an_agent_that_freezes_during_a_large_page_holds_no_lock(db, rowcall, socket):
    db.execute(GATE)
    db.insert_many(6000, "x" * 1900)
    if socket == "unix":
        rowcall.secret("shop-db", unix_socket_dsn(db))
    databases = {"shop": {"connection": {"secret": "shop-db"}, "timeout": "2s"}}
    rowcall.configure_job(start="beginning", where="gate(id, 600)", databases=databases)
    with frozen_in_a_read(db, rowcall):
        db.execute("SET lock_timeout = '20s'; ALTER TABLE t ADD added int")
    rowcall.once()
    assert rowcall.values("id") == list(range(1, 6001))


def test_an_agent_that_freezes_in_a_sweep_holds_no_lock(db, rowcall):
    db.execute(GATE)
    db.insert_many(6000)
    rowcall.configure_job(rowcall.file_sink(body="{{ $Event }}"), cursor=None, events="*", where="gate(id, 3000)")
    rowcall.once()
    db.insert("new")
    with frozen_in_a_read(db, rowcall):
        db.execute("SET lock_timeout = '20s'; ALTER TABLE t ADD added int")
    rowcall.once()
    assert len(rowcall.rows()) == 1


def test_a_column_that_changes_its_type_during_a_drain(db, rowcall):
    db.execute(f"{GATE}; ALTER TABLE t ADD n int DEFAULT 1")
    db.insert_many(30000)
    rowcall.configure_job(start="beginning", where="gate(id, 100)")
    with frozen_in_a_read(db, rowcall):
        db.execute("ALTER TABLE t ALTER n DROP DEFAULT, ALTER n TYPE int[] USING ARRAY[n]")
    assert rowcall.values("id") == list(range(1, 30001))
    assert {str(value) for value in rowcall.values("n")} == {"1", "[1]"}


@pytest.mark.parametrize("sweep", [False, "1h"])
def test_rows_that_are_tied_in_the_past_are_not_read_at_every_poll(db, rowcall, sweep):
    db.execute("CREATE INDEX ON t (ts); CREATE TABLE other (n int); ALTER TABLE t SET (autovacuum_enabled = off)")
    with contextlib.closing(db.session()) as loader:
        loader.execute("INSERT INTO t (id, ts) SELECT 2 * n, '2020-01-01' FROM generate_series(1, 20000) n")
    wait_for_value(lambda: db.value("SELECT pg_stat_get_tuples_inserted('t'::regclass)"), 20000)
    rowcall.configure_job(cursor="ts", sweep=sweep)
    rowcall.once()
    rowcall.once()
    before = rows_read(db)
    for _ in range(3):
        db.execute("INSERT INTO other VALUES (1)")
        rowcall.once()
    assert rows_read(db) - before < 100

    with contextlib.closing(db.session()) as loader:
        loader.execute("INSERT INTO t VALUES (7, '2020-01-01', 'backdated')")
    wait_for_value(lambda: db.value("SELECT pg_stat_get_tuples_inserted('t'::regclass)"), 20001)
    rowcall.once()
    assert rowcall.values() == ["backdated"]


def test_a_transaction_that_is_open_keeps_its_ties_watched(db, rowcall):
    """The server counts nothing here, so only the watch of open transactions can find the row."""
    db.execute("SET track_counts = off; CREATE INDEX ON t (ts, id)")
    slow = db.begin()
    slow.execute("SET LOCAL track_counts = off; INSERT INTO t VALUES (7, '2020-01-01', 'late')")
    db.execute("INSERT INTO t (id, ts) SELECT 2 * n, '2020-01-01' FROM generate_series(1, 20000) n")
    rowcall.configure_job(cursor="ts")
    for _ in range(3):
        rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    assert rowcall.values() == ["late"]


@pytest.mark.footprint
@pytest.mark.parametrize("socket", ["tcp", "unix"])
def test_a_drain_without_an_index_scans_the_table_only_a_few_times(db, rowcall, socket):
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    db.execute("INSERT INTO t (id, v) SELECT n, 'row' FROM generate_series(1, 200000) n ORDER BY md5(n::text)")
    if socket == "unix":
        rowcall.secret("shop-db", unix_socket_dsn(db))
    rowcall.configure_job(start="beginning", key=["id"])
    assert rowcall.once().stderr.count('t has no index on its cursor "id"') == 1
    assert rowcall.values("id") == list(range(1, 200001))
    # Pages of 2,000 rows would take a hundred scans.
    assert rows_read(db) < 20 * 200000


def test_a_service_warns_of_a_missing_index_at_each_start_and_cron_does_not(db, rowcall):
    rowcall.configure_job(cursor="ts")
    assert "no index" in rowcall.once().stderr
    db.insert("a")
    assert rowcall.once().stderr == ""
    service = rowcall.start()
    wait_until(lambda: 'no index on its cursor "ts"' in service.log(), "the warning")
    rowcall.stop()

    db.execute("CREATE INDEX ON t (ts, id)")
    service = rowcall.start()
    db.insert("b")
    wait_for_value(rowcall.values, ["a", "b"])
    assert "no index" not in service.log()


def test_a_service_finds_a_backdated_tie_whose_writer_reports_its_counts_late(private_db, offline):
    db = private_db
    db.execute("CREATE INDEX ON t (ts, id); ALTER TABLE t SET (autovacuum_enabled = off)")
    with contextlib.closing(db.session()) as loader:
        loader.execute("INSERT INTO t (id, ts) SELECT 2 * n, '2020-01-01' FROM generate_series(1, 20000) n")
    wait_for_value(lambda: db.value("SELECT pg_stat_get_tuples_inserted('t'::regclass)"), 20000)
    offline.configure_job(cursor="ts", sweep=False)
    offline.once()
    offline.start()
    offline.wait_for_poll()
    with contextlib.closing(db.session()) as writer:
        # A backend reports at most once a second.
        writer.execute("SELECT count(*) FROM t")
        writer.execute("INSERT INTO t VALUES (7, '2020-01-01', 'backdated')")
        offline.wait_for_poll()
    offline.wait_for_values(["backdated"])
