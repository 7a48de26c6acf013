"""The configuration's life cycle: SIGHUP, edits, and jobs and sinks that come and go."""

import os

import pytest

from support.waiting import wait_for_value, wait_until

WEEK = 7 * 86400


def test_a_reload_adds_edits_and_removes_jobs(db, rowcall):
    sinks = {name: rowcall.file_sink(path=name) for name in ("kept", "removed", "added")}
    rowcall.configure(jobs={name: rowcall.job(sinks=name) for name in ("kept", "removed")}, sinks=sinks)
    rowcall.once()
    rowcall.start()
    db.insert("a")
    rowcall.wait_for_values(["a"], path="kept")
    rowcall.wait_for_values(["a"], path="removed")

    jobs = {"kept": rowcall.job(sinks="kept", where="v <> 'b'"), "added": rowcall.job(sinks="added")}
    rowcall.configure(jobs=jobs, sinks=sinks)
    assert rowcall.reload()
    rowcall.wait_for_poll("added")
    db.insert("b", "c")
    rowcall.wait_for_values(["a", "c"], path="kept")
    rowcall.wait_for_values(["b", "c"], path="added")
    assert (rowcall.job_status("removed")["state"], rowcall.values(path="removed")) == ("removed", ["a"])


@pytest.mark.parametrize(
    ("edit", "reason"), [({"intervall": 1}, 'rowcall.toml:.*"intervall"'), ({"agent": {"state": "b.db"}}, "restart")]
)
def test_a_file_that_cannot_be_applied_leaves_the_old_one_running(db, rowcall, edit, reason):
    rowcall.configure_job(start="beginning")
    rowcall.start()
    rowcall.configure_job(**edit)
    assert not rowcall.reload()
    rowcall.service.wait_for_log(reason)
    db.insert("a")
    rowcall.wait_for_values(["a"])


def test_a_reload_reads_secrets_again(db, rowcall):
    rowcall.secret("shop-db", db.dsn("reader").replace("dbname=", "dbname=no"))
    rowcall.configure_job(start="beginning")
    db.insert("a")
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["state"], "failing")
    rowcall.secret("shop-db", db.dsn("reader"))
    assert rowcall.reload()
    rowcall.wait_for_values(["a"])


@pytest.mark.concurrent
def test_reloads_in_mid_delivery_lose_and_repeat_nothing(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(concurrency=4), start="beginning")
    rowcall.start()
    ids = []
    for _ in range(20):
        ids += db.insert(*["row"] * 20)
        assert rowcall.reload()
    wait_until(lambda: len(receiver.accepted()) >= len(ids), "every row")
    rowcall.stop()
    assert sorted(receiver.values("id")) == ids


@pytest.mark.footprint
def test_two_hundred_reloads_leave_connections_descriptors_and_memory_flat(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(), start="beginning", wake_on="new_rows")
    rowcall.start()

    def footprint_after(reloads):
        for _ in range(reloads):
            assert rowcall.reload()
        expected = receiver.values("id") + db.insert("row")
        wait_for_value(lambda: receiver.values("id"), expected)
        backends = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader' AND datname = current_database()"
        return db.value(backends), len(os.listdir(f"/proc/{rowcall.service.pid}/fd")), rowcall.service.memory()

    _, descriptors, memory = footprint_after(20)
    connections, later_descriptors, later_memory = footprint_after(200)
    assert connections <= 3
    assert later_descriptors <= descriptors + 2
    assert later_memory < memory + 3_000_000


def test_a_job_that_comes_back_has_lost_nothing(db, rowcall):
    sinks = {"out": rowcall.file_sink()}
    for jobs in (["j"], ["other"], ["j"]):
        rowcall.configure(jobs={name: rowcall.job() for name in jobs}, sinks=sinks)
        rowcall.once()
        db.insert("row")
    assert rowcall.values("id") == [1, 2]


def test_a_new_sink_starts_with_the_next_event_and_one_that_comes_back_has_lost_nothing(db, rowcall):
    sinks = {name: rowcall.file_sink(path=name) for name in "ab"}
    for names in ("a", "ab", "b", "ab"):
        db.insert("row")
        rowcall.configure(jobs={"j": rowcall.job(sinks=list(names), start="beginning")}, sinks=sinks)
        rowcall.once()
    assert (rowcall.values("id", "a"), rowcall.values("id", "b")) == ([1, 2, 3, 4], [2, 3, 4])


def test_removed_jobs_and_sinks_with_nothing_undelivered_go_after_retention(db, rowcall):
    sinks = {"out": rowcall.file_sink(), "extra": rowcall.file_sink(path="extra")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=["out", "extra"]), "k": rowcall.job()}, sinks=sinks)
    rowcall.once()
    db.insert("a")
    rowcall.once()
    rowcall.configure_job()

    def known_after(seconds):
        rowcall.advance_clock(seconds)
        rowcall.once()
        return {job["name"]: [sink["state"] for sink in job["sinks"]] for job in rowcall.status()["jobs"]}

    assert known_after(0) == known_after(WEEK - 600) == {"j": ["ok", "removed"], "k": ["removed"]}
    assert known_after(1200) == {"j": ["ok"]}
    assert rowcall.job_status()["backlog_bytes"] == 0


def test_running_one_job_removes_no_other(db, rowcall):
    sinks = {name: rowcall.file_sink(path=name) for name in "jk"}
    rowcall.configure(jobs={name: rowcall.job(sinks=name) for name in "jk"}, sinks=sinks)
    rowcall.once()
    db.insert("a")
    for _ in range(2):
        rowcall.once("--job", "j")
        rowcall.advance_clock(2 * WEEK)
    assert (rowcall.values(path="j"), rowcall.values(path="k")) == (["a"], [])
    rowcall.once()
    assert rowcall.values(path="k") == ["a"]


def test_a_notification_starts_a_poll_at_once_also_after_the_listener_was_cut(db, rowcall):
    rowcall.configure_job(start="beginning", interval="1h", wake_on="New_Rows")
    rowcall.start()
    for count in (1, 2, 3):
        db.insert("row")
        db.execute('NOTIFY "New_Rows"')
        rowcall.wait_for_values(["row"] * count)
        db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader'")
