"""The server loses commits, lags, or only seems to. Every row in the table arrives, or the job stays stopped.

Each test runs all of JOBS side by side, since its servers cost more than its polls.
"""

import collections
import re
import shlex

import pytest

from support.ports import HOST
from support.postgres import UNHURRIED, Database
from support.waiting import wait_for_value, wait_until

JOBS = {
    "by-id": {},
    "by-ts": {"cursor": "ts"},
    "changes": {"cursor": None, "events": "*"},
    "no-sweep": {"sweep": False},
    "no-cursor": {"cursor": None},
}

as_service = pytest.mark.parametrize("service", [False, True], ids=["once", "service"])


def each_job(value):
    return dict.fromkeys(JOBS, value)


class Jobs:
    """JOBS on the table `t` of `db`, each with its own file. The rows that are there now must never fire."""

    def __init__(self, rowcall, db, service=False):
        self.rowcall, self.db, self.service = rowcall, db, service
        rowcall.configure(
            jobs={name: rowcall.job(sinks=name, **keys) for name, keys in JOBS.items()},
            sinks={name: rowcall.file_sink(path=name, body="{{ $Event }}") for name in JOBS},
        )
        self.old = self.table()
        rowcall.once()
        if service:
            rowcall.start()

    def table(self):
        return set(self.db.execute("SELECT id, to_json(ts) #>> '{}', v FROM t"))

    def states(self):
        return {job["name"]: job["state"] for job in self.rowcall.status()["jobs"]}

    def rows(self, job, *kinds):
        """The rows of the job's events of those kinds, once for each event id."""
        events = {event["id"]: event for event in self.rowcall.rows(job) if event["event"] in kinds}
        rows = [event["data"]["newData"] or event["data"]["oldData"] for event in events.values()]
        return [(row["id"], row["ts"], row["v"]) for row in rows]

    def missing(self):
        """For each job that is not stopped and lacks rows: how many, and the first."""
        wanted = self.table() - self.old
        going = [job for job, state in self.states().items() if state != "stopped"]
        lacking = {job: wanted - set(self.rows(job, "insert", "update")) for job in going}
        return {job: (len(rows), min(rows)) for job, rows in lacking.items() if rows}

    def sweep(self, code=0):
        """One `run --once` at which the safety sweep is due."""
        self.rowcall.advance_clock(301)
        self.rowcall.once(code=code)

    def catch_up(self, code=0):
        """Every row has arrived when this returns, unless its job is stopped."""
        if self.service:
            self.rowcall.advance_clock(301)
            wait_for_value(self.missing, {})
        else:
            self.sweep(code)
            assert self.missing() == {}

    def end_service(self):
        if self.service:
            self.rowcall.stop()
            self.service = False

    def assert_no_old_row_fired(self):
        assert {job: self.old & set(self.rows(job, "insert")) for job in JOBS} == each_job(set())

    def assert_undisturbed(self):
        """No job is stopped, and no row has come twice, not even at a further sweep."""
        self.catch_up()
        self.end_service()
        self.sweep()
        assert self.states() == each_job("ok")
        for job in JOBS:
            counts = collections.Counter(key for key, _, _ in self.rows(job, "insert"))
            assert [key for key, count in counts.items() if count > 1] == [], job
            assert counts.keys() & {key for key, _, _ in self.old} == set(), job

    def assert_nothing_lost(self):
        """Each job has delivered the table, or stays stopped and does so after the reset that it advises."""
        self.catch_up(code=None)
        self.end_service()
        states = self.states()
        self.db.insert("later")
        self.catch_up(code=1 if "stopped" in states.values() else 0)
        assert self.states() == {job: "stopped" if states[job] == "stopped" else "ok" for job in JOBS}
        self.assert_no_old_row_fired()

        for job in JOBS:
            if states[job] == "stopped":
                self.reset_as_advised(job)
        self.catch_up()
        assert self.states() == each_job("ok")

    def reset_as_advised(self, job):
        hint = self.rowcall.job_status(job)["hint"]
        advice = re.search(r"reset [^`]*--to ('[^']*'|\"[^\"]*\"|[^\s`]+)", hint)
        assert advice, hint
        self.rowcall.run("reset", job, "--to", *shlex.split(advice[1]))


@pytest.fixture
def db(new_cluster, offline):
    """On a server of its own, with five rows from before any job's start."""
    database = new_cluster(**UNHURRIED).create_database()
    offline.secret("shop-db", database.dsn())
    database.insert_many(5, "old")
    yield database
    database.close()


@pytest.fixture
def standby(db, offline, new_cluster):
    """A streaming standby. The secret `shop-db` names the primary first, and then it."""
    cluster = new_cluster(primary=db.cluster)
    offline.secret("shop-db", f"{db.dsn()} host={HOST},{HOST} port={db.cluster.port},{cluster.port}")
    return cluster


def promote(standby, jobs):
    """Returns the database on the new primary, which `jobs` is judged by from now on."""
    standby.promote()
    jobs.db = Database(standby, jobs.db.name)
    return jobs.db


# Commits are lost


@as_service
def test_a_crash_that_loses_asynchronous_commits(db, offline, service):
    jobs = Jobs(offline, db, service)
    db.insert_many(10, "kept")
    with db.cluster.losing_commits():
        db.execute("SET synchronous_commit = off")
        db.insert_many(200, "lost")
        jobs.catch_up()
    db.reconnect()
    assert db.value("SELECT count(*) FROM t WHERE v = 'lost'") == 0
    db.insert_many(300, "new")
    jobs.assert_nothing_lost()


@pytest.mark.parametrize(
    "copy, refill, service",
    [
        ("base_backup", 150, False),
        ("base_backup", 20, False),
        ("base_backup", 150, True),
        ("cold_copy", 150, False),
        ("cold_copy", 100, False),
        ("cold_copy", 20, True),
    ],
)
def test_a_restore(db, offline, copy, refill, service):
    """The new rows pass the highest id that was delivered, stay below it, or end exactly on it."""
    jobs = Jobs(offline, db, service)
    db.insert_many(5, "kept")
    backup = getattr(db.cluster, copy)()
    db.reconnect()
    db.insert_many(100, "lost")
    jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    db.insert_many(refill, "new")
    jobs.assert_nothing_lost()


def test_a_restore_that_is_polled_before_any_write(db, offline):
    jobs = Jobs(offline, db)
    db.insert_many(5, "kept")
    backup = db.cluster.base_backup()
    db.insert_many(100, "lost")
    jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    jobs.catch_up(code=None)
    db.insert_many(150, "new")
    jobs.assert_nothing_lost()


def test_a_restore_after_which_more_transactions_commit_than_were_lost(db, offline):
    jobs = Jobs(offline, db)
    backup = db.cluster.cold_copy()
    db.reconnect()
    for _ in range(3):
        db.insert_many(10, "lost")
        jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    for _ in range(200):
        db.insert("new")
    jobs.assert_nothing_lost()


@pytest.mark.parametrize(
    "copy, time", [("cold_copy", "now()"), ("cold_copy", "'2020-01-0{}'"), ("base_backup", "now()")]
)
def test_a_restore_that_is_overtaken_and_then_hidden_is_never_silent(db, offline, copy, time):
    """A checkpoint or a crash wipes out what the server had to tell of the restore."""
    db.execute(f"ALTER TABLE t ALTER ts SET DEFAULT {time.format(1)}, ADD status text DEFAULT 'the same in all'")
    jobs = Jobs(offline, db)
    backup = getattr(db.cluster, copy)()
    db.reconnect()
    db.insert_many(100, "lost")
    jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    db.execute(f"ALTER TABLE t ALTER ts SET DEFAULT {time.format(2)}")
    for _ in range(20):  # Other tables use up the transaction ids that the job has seen.
        db.execute("SELECT pg_current_xact_id()")
    for _ in range(150):
        db.insert("new")
    db.insert_many(500, "new")
    db.execute("UPDATE t SET v = v")  # The count of updates catches up too.
    if copy == "cold_copy":
        db.execute("CHECKPOINT")
    else:
        db.cluster.restart(crash=True)
        db.reconnect()
    jobs.sweep(code=None)
    for job in jobs.missing():
        assert not offline.job_status(job)["healthy"]
        offline.run("reset", job, "--to", offline.job_status(job)["tables"][0]["doubted_from"])
    jobs.catch_up(code=None)


def test_a_restore_after_a_sweep_has_found_a_row(db, offline):
    db.execute("SELECT setval('t_id_seq', 100)")
    db.insert_many(5, "old")
    offline.configure_job(lookback=0)
    offline.once()
    db.execute("INSERT INTO t (id, v) VALUES (50, 'late')")
    backup = db.cluster.base_backup()
    db.insert_many(20, "lost")
    offline.once()
    offline.advance_clock(301)
    offline.once()
    db.cluster.restore(backup)
    db.reconnect()
    db.insert_many(60, "new")
    # The job took id 50 after the backup, so that id, which lies among the old rows, may be drawn again.
    assert "reset JOB --to 49" in offline.once(code=1).stderr
    offline.run("reset", "j", "--to", "49")
    offline.once()
    assert offline.values().count("new") == 60


def test_a_restore_to_before_the_start_of_the_job(db, offline):
    backup = db.cluster.base_backup()
    db.insert_many(100, "old, and lost")
    jobs = Jobs(offline, db)
    db.insert_many(10, "lost")
    jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    db.insert_many(150, "new")
    jobs.assert_nothing_lost()


@pytest.mark.parametrize("polled_between", [False, True], ids=["unseen", "seen"])
def test_a_failover_after_which_the_lost_statement_is_repeated(db, standby, offline, polled_between):
    """The new rows get the transaction id of the lost ones, and most of their ids."""
    jobs = Jobs(offline, db)
    db.insert_many(60, "kept")
    standby.wait_for_replay(db.cluster)
    standby.stop()
    db.insert_many(500)
    jobs.catch_up()
    db.cluster.stop(crash=True)
    standby.start()
    promoted = promote(standby, jobs)
    if polled_between:
        jobs.catch_up(code=None)
    promoted.insert_many(500)
    jobs.assert_nothing_lost()


def test_a_stop_stays_until_reset(db, offline, new_cluster):
    """Neither new rows, a new process nor an absence of the server ends it."""
    offline.configure_job()
    offline.once()
    db.insert("delivered")
    offline.once()
    other = new_cluster().create_database()
    other.insert("of another server")
    offline.secret("shop-db", other.dsn())

    def assert_stopped():
        offline.advance_clock(301)
        assert "reset" in offline.once(code=1).stderr
        status = offline.job_status()
        assert status["state"] == "stopped" and re.search("reset .*--to", status["hint"])
        assert offline.values() == ["delivered"]

    assert_stopped()
    other.insert_many(20)
    assert_stopped()
    other.cluster.stop()
    offline.once(code=1)
    assert offline.job_status()["state"] == "stopped"
    other.cluster.start()
    offline.start()
    offline.service.wait_for_log("reset")
    assert offline.job_status()["state"] == "stopped"
    offline.run("reset", "j", "--to", 20)
    wait_until(lambda: offline.values("id") == [offline.values("id")[0], 21], "the row after the reset")
    offline.wait_for_state("ok")


# The server lags


@as_service
def test_a_standby_that_is_behind_is_not_read(db, standby, offline, service):
    db.insert_many(20, "to be edited")
    jobs = Jobs(offline, db, service)
    standby.wait_for_replay(db.cluster)
    standby.pause_replay()
    db.insert_many(50)
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'to be edited'")
    jobs.old = {row for row in jobs.table() if row[2] != "row"}
    jobs.catch_up()
    wait_for_value(lambda: len(jobs.rows("changes", "update")), 20)

    db.cluster.stop()
    if not service:
        jobs.sweep(code=1)
    wait_for_value(jobs.states, each_job("waiting"))

    db.cluster.start()
    db.reconnect()
    db.insert("after")
    jobs.assert_undisturbed()
    assert (len(jobs.rows("changes", "update")), jobs.rows("changes", "delete")) == (20, [])


def test_a_standby_is_read_once_it_has_caught_up(db, standby, offline):
    jobs = Jobs(offline, db)
    standby.pause_replay()
    db.insert_many(50)
    jobs.catch_up()
    db.insert("not yet seen")
    offline.secret("shop-db", standby.dsn("reader", db.name))
    offline.start()
    jobs.service = True
    wait_for_value(jobs.states, each_job("waiting"))
    standby.resume_replay()
    jobs.assert_undisturbed()
    assert jobs.rows("changes", "delete") == []


@pytest.mark.parametrize("lacks", ["the rows", "the commit"])
def test_a_late_commit_arrives_once_from_a_standby_that_lagged(db, standby, offline, lacks):
    jobs = Jobs(offline, db)
    db.insert_many(5)
    standby.wait_for_replay(db.cluster)
    if lacks == "the rows":
        standby.pause_replay()
    slow = db.begin()
    slow.insert("late")
    for _ in range(4):
        db.insert_many(1200)
    jobs.catch_up()
    if lacks == "the commit":
        standby.wait_for_replay(db.cluster)
        standby.pause_replay()
    slow.execute("COMMIT")
    db.cluster.stop()

    jobs.sweep(code=None)
    if lacks == "the rows":
        assert jobs.states() == each_job("waiting")
    standby.resume_replay()
    promote(standby, jobs).insert("promoted")
    jobs.assert_undisturbed()
    assert jobs.rows("changes", "delete") == []


# Nothing is lost

EDITS = {
    "edits": "UPDATE t SET v = v || ', edited' WHERE v <> 'old'",
    "deletes of the newest": "DELETE FROM t WHERE id > (SELECT max(id) - 15 FROM t)",
    "a purge": "DELETE FROM t",
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("event", ["restart", "crash", "promotion"])
def test_a_server_that_lost_nothing_stops_and_repeats_nothing(db, offline, request, event, edit):
    """No poll comes between the edits and the event, so the agent meets both at once."""
    standby = request.getfixturevalue("standby") if event == "promotion" else None
    jobs = Jobs(offline, db)
    for _ in range(3):
        db.insert_many(10)
        jobs.catch_up()
    db.execute(EDITS[edit])
    if standby:
        standby.wait_for_replay(db.cluster)
        db.cluster.stop()
        db = promote(standby, jobs)
    else:
        db.cluster.restart(crash=event == "crash")
        db.reconnect()
    db.execute(EDITS[edit])
    jobs.old |= jobs.table()  # Whatever is left was delivered, and is due under no other content.
    delivered = {job: jobs.rows(job, "insert") for job in JOBS}

    jobs.sweep()
    (key,) = db.insert("after")
    jobs.sweep()
    assert jobs.states() == each_job("ok")
    after = [row for row in jobs.table() if row[0] == key]
    assert {job: jobs.rows(job, "insert")[len(delivered[job]) :] for job in JOBS} == each_job(after)


# The server does not tell where its log stands

LOG_FUNCTIONS = """
    pg_control_checkpoint pg_control_system pg_current_wal_lsn pg_current_wal_flush_lsn pg_current_wal_insert_lsn
    pg_last_wal_receive_lsn pg_last_wal_replay_lsn pg_last_xact_replay_timestamp
""".split()


def withhold_functions(db, how):
    """As Amazon Aurora does. A built-in function's body cannot be replaced, so another takes its name."""
    for name in LOG_FUNCTIONS:
        if how == "revoked":
            db.execute(f"REVOKE EXECUTE ON FUNCTION {name} FROM PUBLIC")
            continue
        signature = "SELECT pg_get_function_arguments(f), pg_get_function_result(f) FROM to_regproc(%s) f"
        ((arguments, result),) = db.execute(signature, name)
        db.execute(f"ALTER FUNCTION {name} RENAME TO hidden_{name}")
        if how == "raising":
            db.execute(
                f"CREATE FUNCTION pg_catalog.{name}({arguments}) RETURNS {result} LANGUAGE plpgsql"
                " AS $$ BEGIN RAISE feature_not_supported; END $$"
            )


@pytest.mark.parametrize("how", ["revoked", "raising", "missing"])
def test_polls_need_no_function_that_reads_the_log(db, standby, offline, how):
    withhold_functions(db, how)
    jobs = Jobs(offline, db)
    offline.run("check")
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    jobs.catch_up()
    slow.execute("COMMIT")
    jobs.catch_up()

    db.insert("read from the standby")
    standby.wait_for_replay(db.cluster)
    offline.secret("shop-db", standby.dsn("reader", db.name))
    offline.run("check")
    jobs.assert_undisturbed()


def test_a_restore_is_noticed_without_those_functions(db, offline):
    withhold_functions(db, "raising")
    jobs = Jobs(offline, db)
    db.insert_many(5, "kept")
    backup = db.cluster.base_backup()
    db.insert_many(100, "lost")
    jobs.catch_up()
    db.cluster.restore(backup)
    db.reconnect()
    db.insert_many(150, "new")
    jobs.assert_nothing_lost()
