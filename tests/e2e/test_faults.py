"""The server, the network and the disk fail. Each fault ends with a clear message and nothing lost."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3

import pytest

from support.postgres import Database
from support.waiting import wait_for_value, wait_until

pytestmark = pytest.mark.concurrent


def shop(**keys):
    return {"shop": {"connection": {"secret": "shop-db"}} | keys}


def start_and_deliver_one(db, rowcall, **keys):
    rowcall.configure_job(start="beginning", **keys)
    rowcall.start()
    db.insert("before")
    rowcall.wait_for_values(["before"])


@pytest.mark.parametrize("crash", [False, True], ids=["clean", "crash"])
def test_polling_outlives_a_restart_of_the_server(private_db, offline, crash):
    start_and_deliver_one(private_db, offline)
    private_db.cluster.restart(crash)
    private_db.reconnect()
    private_db.insert("after")
    offline.wait_for_values(["before", "after"])


def test_a_stopped_server_is_reported_once_and_so_is_its_return(private_db, offline):
    private_db.insert("a")
    private_db.cluster.stop()
    offline.configure_job(start="beginning")
    assert "Connection refused" in offline.once(code=1).stderr
    offline.start()
    offline.service.wait_for_log("Connection refused")
    assert "Connection refused" in offline.wait_for_state("failing")["error"]
    private_db.cluster.start()
    offline.wait_for_values(["a"])
    assert offline.wait_for_state("ok")["error"] is None
    offline.service.wait_for_log("works again")
    assert offline.log().count("Connection refused") == 1


def test_a_silent_network_times_out_and_other_jobs_go_on(db, rowcall, new_proxy):
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("far-db", db.dsn(port=proxy.port))
    rowcall.configure(
        databases=shop() | {"far": {"connection": {"secret": "far-db"}, "timeout": "1s"}},
        jobs={name: rowcall.job(database=name, sinks=name) for name in ("shop", "far")},
        sinks={name: rowcall.file_sink(path=name) for name in ("shop", "far")},
    )
    rowcall.once()
    rowcall.start()
    rowcall.wait_for_poll("far")
    proxy.silence()
    db.insert("a")
    rowcall.wait_for_values(["a"], path="shop")
    assert rowcall.wait_for_state("failing", "far")["error"]
    proxy.restore()
    rowcall.wait_for_values(["a"], path="far")


def test_a_stop_does_not_wait_for_a_silent_server(db, rowcall, new_proxy):
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    start_and_deliver_one(db, rowcall, databases=shop(timeout="1s"))
    proxy.silence()
    rowcall.wait_for_state("failing")
    rowcall.stop()


def test_connections_cut_in_mid_read_lose_and_repeat_nothing(db, rowcall, new_proxy):
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    db.insert_many(30_000)
    rowcall.configure_job(start="beginning")
    rowcall.start()
    for received in (200_000, 600_000, 1_200_000):
        wait_until(lambda: proxy.bytes_to_client > received, "the read to go on")
        proxy.cut()
    rowcall.wait_for_values(range(1, 30_001), "id")


def test_a_locked_table_times_out_and_other_jobs_go_on(db, rowcall):
    db.execute("CREATE TABLE locked (id serial PRIMARY KEY, v text)")
    jobs = {"free": rowcall.job(), "locked": rowcall.job(table="locked")}
    rowcall.configure(databases=shop(timeout="1s"), jobs=jobs, sinks={"out": rowcall.file_sink()})
    rowcall.once()
    locker = db.begin()
    locker.execute("LOCK locked; INSERT INTO locked (v) VALUES ('locked')")
    rowcall.start()
    assert "time" in rowcall.wait_for_state("failing", "locked")["error"]
    db.insert("free")
    rowcall.wait_for_values(["free"])
    locker.execute("COMMIT")
    rowcall.wait_for_values(["free", "locked"])
    rowcall.wait_for_state("ok", "locked")


def test_a_revoked_right_is_reported_and_loses_nothing(db, rowcall):
    start_and_deliver_one(db, rowcall)
    db.execute("REVOKE SELECT ON t FROM reader")
    db.insert("meanwhile")
    wait_until(lambda: "GRANT" in (rowcall.job_status()["hint"] or ""), "a hint to grant the right")
    db.execute("GRANT SELECT ON t TO reader")
    rowcall.wait_for_values(["before", "meanwhile"])


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_a_late_row_arrives_through_pgbouncer(db, rowcall, pgbouncer, cursor):
    db.execute(f"ALTER DATABASE {db.name} SET timezone = 'Asia/Tokyo'")
    rowcall.secret("shop-db", db.dsn(port=pgbouncer))
    start_and_deliver_one(db, rowcall, cursor=cursor, lookback=0)
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    rowcall.wait_for_values(["before", "early"])
    rowcall.wait_for_poll()
    slow.execute("COMMIT")
    rowcall.wait_for_values(["before", "early", "late"])
    assert all(moment.endswith("+00:00") for moment in rowcall.values("ts"))


@pytest.fixture
def standby(private_db, offline, new_cluster):
    """`private_db` as a standby has it. The secret `shop-db` leads there."""
    replica = Database(new_cluster(primary=private_db.cluster, max_standby_streaming_delay=0), private_db.name)
    offline.secret("shop-db", replica.dsn())
    yield replica
    replica.close()


def wait_for_replay(standby, rows):
    wait_for_value(lambda: standby.value("SELECT count(*) FROM t"), rows)


def test_a_standby_catches_a_late_row_and_goes_on_after_its_promotion(private_db, standby, offline):
    start_and_deliver_one(private_db, offline, lookback=0)
    slow = private_db.begin()
    slow.insert("late")
    private_db.insert("early")
    offline.wait_for_values(["before", "early"])
    offline.wait_for_poll()
    slow.execute("COMMIT")
    offline.wait_for_values(["before", "early", "late"])
    standby.cluster.promote()
    standby.insert("promoted")
    offline.wait_for_values(["before", "early", "late", "promoted"])


def test_a_failover_that_lost_rows_stops_the_job(private_db, standby, offline):
    private_db.insert("replicated")
    wait_for_replay(standby, 1)
    standby.cluster.promote()
    private_db.insert_many(100)
    offline.secret("shop-db", private_db.dsn())
    offline.configure_job()
    offline.once()
    offline.secret("shop-db", standby.dsn())
    standby.insert("below the cursor")
    assert "reset" in offline.once(code=1).stderr


def test_a_query_that_a_standby_cancels_is_tried_again(private_db, standby, offline):
    standby.execute("SELECT pg_advisory_lock(1)")
    private_db.insert("a")
    offline.configure_job(start="beginning", where="pg_advisory_xact_lock_shared(1) IS NOT NULL")
    offline.start()
    wait_until(lambda: standby.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the read to wait")
    private_db.execute("ALTER TABLE t ADD extra int")
    offline.service.wait_for_log("conflict with recovery")
    standby.execute("SELECT pg_advisory_unlock(1)")
    offline.wait_for_values(["a"])


@pytest.mark.state_file
def test_a_second_agent_is_refused(db, rowcall):
    start_and_deliver_one(db, rowcall)
    assert str(rowcall.state_file) in rowcall.once(code=75).stderr
    rowcall.run("run", code=75)
    assert rowcall.status()["agent"]["running"]
    rowcall.kill()
    assert not rowcall.status()["agent"]["running"]
    rowcall.once()


def make_newer(path):
    with contextlib.closing(sqlite3.connect(path)) as state:
        state.execute("PRAGMA user_version = 1000")


@pytest.mark.parametrize(
    "spoil, word",
    [
        (lambda path: path.write_bytes(b"not a database\n" * 1000), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"\xff")), "damaged"),
        (make_newer, "newer"),
    ],
    ids=["overwritten", "cut short", "garbled", "newer"],
)
@pytest.mark.state_file
def test_a_spoilt_state_file_is_refused_and_left_alone(db, rowcall, spoil, word):
    rowcall.configure_job()
    rowcall.once()
    assert rowcall.state_file.stat().st_mode & 0o777 == 0o600
    spoil(rowcall.state_file)
    before = rowcall.state_file.read_bytes()
    for command in (["run", "--once"], ["run"], ["status"]):
        message = rowcall.run(*command, code=1).stderr
        assert word in message and str(rowcall.state_file) in message
    assert rowcall.state_file.read_bytes() == before


@pytest.mark.state_file
def test_a_write_that_fails_in_mid_save_loses_nothing(db, rowcall, receiver):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))

    rowcall.configure_job(receiver.sink(batch=1000, body="{{ id }}"))
    rowcall.once()
    db.execute("INSERT INTO t (v) SELECT repeat(md5(n::text), 30) FROM generate_series(1, 3000) n")
    limited = rowcall.spawn("run", "--once", preexec_fn=limit_files)
    assert limited.wait() == 1
    assert str(rowcall.state_file) in limited.log()
    rowcall.once()
    assert {n for request in receiver.requests for n in request.json} == set(range(1, 3001))


@pytest.mark.parametrize("spare", [2_000_000, 0], ids=["nearly full", "full"])
def test_polling_waits_for_room_on_the_state_files_disk(db, rowcall, small_disk, spare):
    start_and_deliver_one(db, rowcall)
    with open(small_disk / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - 2_000_000)
    with open(small_disk / "rest", "wb", buffering=0) as rest, contextlib.suppress(OSError):
        while not spare:
            rest.write(bytes(4096))
    db.insert_many(30_000)
    rowcall.service.wait_for_log("full")
    if spare:
        rowcall.wait_for_state("waiting")
        assert shutil.disk_usage(small_disk).free > 0
    (small_disk / "filler").unlink()
    wait_for_value(lambda: set(rowcall.values("id")), set(range(1, 30_002)))
    rowcall.stop()
