"""status, runs, retry, discard, pause, resume, reset, rename and forget, with and without a running service."""

import os
import pty
import re
import sqlite3
import stat

import pytest

from support.waiting import wait_for_value, wait_until


@pytest.fixture(params=["cron", "service"])
def settle(request, rowcall):
    """Lets the agent act: by one run, or by waiting for the service, which the first call starts."""

    def once():
        rowcall.once(code=None)

    def service():
        if rowcall.service is None:
            rowcall.start()
        if rowcall.job_status()["state"] != "paused":
            rowcall.wait_for_poll()

    return once if request.param == "cron" else service


def statuses(rowcall, *arguments):
    return [run["status"] for run in rowcall.runs(*arguments)]


@pytest.mark.state_file
def test_status_works_before_the_first_run_and_makes_no_file(rowcall):
    rowcall.configure_job()
    assert rowcall.run("status").stdout == (
        "JOB  STATE  CURSOR  LAST GOOD POLL  LAG  PENDING  FAILED  TIMERS\n"
        "j    new    -       -               0s   0        0       0\n"
        "\nj:\n"
        "  unwell: no agent has started the job\n"
        "  hint: start `rowcall run`, or reload the agent that is running; "
        "`rowcall check` tells whether that would be refused\n"
        "\n1 job is unwell."
        "\nThe agent is not running.\n"
    )
    assert rowcall.run("runs").stdout == "No runs.\n"
    assert not rowcall.state_file.exists()


@pytest.mark.state_file
def test_status_tells_why_a_row_has_not_arrived(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    db.insert("a", "b")
    receiver.script = [500]
    rowcall.once(code=1)
    shown = rowcall.run("status").stdout
    assert re.search(r"^j +ok +2 +\S+ ago +0s +0 +1 +0$", shown, re.M)
    assert re.search(r'sink "out" has had an error: .*500', shown)
    assert "`rowcall retry j`" in shown
    assert re.search(r"^evt_\w+ +j +out +failed +1 .*500", rowcall.run("runs").stdout, re.M)


@pytest.mark.state_file
def test_runs_shows_each_status_and_filters(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(retry=[], when="v != 'skip'"), start="beginning")
    db.insert("ok", "skip", "bad", "slow", "next")
    receiver.respond = lambda request: {"bad": 400, "slow": None}.get(request.json["v"], 200) or receiver.hold()
    rowcall.start()
    wait_for_value(lambda: statuses(rowcall), ["ok", "skipped", "failed", "running", "queued"])
    for run in rowcall.runs():
        assert rowcall.runs("--status", run["status"]) == rowcall.runs("--id", run["id"]) == [run]
    rowcall.kill()
    assert statuses(rowcall)[3:] == ["queued", "queued"]


def test_finished_runs_are_kept_until_retention(db, rowcall):
    rowcall.configure_job(start="beginning")
    db.insert_many(250)
    rowcall.once()
    assert statuses(rowcall, "--limit", 1000) == ["ok"] * 250
    assert [run["key"] for run in rowcall.runs()] == list(range(151, 251))
    assert len(rowcall.runs("--limit", 3)) == 3
    rowcall.advance_clock(8 * 86400)
    rowcall.once()
    assert rowcall.runs() == []
    assert rowcall.sink_status()["delivered"] == 250


def test_retry_and_discard_take_one_run_or_all(db, rowcall, receiver, settle):
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    db.insert("a", "b", "c", "d")
    receiver.script = [500] * 4
    settle()
    wait_for_value(lambda: statuses(rowcall), ["failed"] * 4)
    ids = [run["id"] for run in rowcall.runs()]
    assert rowcall.run("discard", "j", "--id", ids[0]).stdout == "1 run discarded\n"
    assert rowcall.run("retry", "j", "--id", ids[2]).stdout == "1 run queued again\n"
    settle()
    wait_for_value(receiver.values, ["c"])
    assert rowcall.run("retry", "j", "--sink", "out").stdout == "2 runs queued again\n"
    settle()
    wait_for_value(lambda: statuses(rowcall), ["skipped", "ok", "ok", "ok"])
    assert [request.id for request in receiver.accepted()] == [ids[2], ids[1], ids[3]]
    assert rowcall.job_status()["backlog_bytes"] == 0


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["retry", "jj"], 2, 'the configuration has no job "jj"'),
        (["retry", "j", "--sink", "x"], 2, 'job "j" has no sink "x"'),
        (["discard", "j", "--id", "7"], 2, '"7" is no event id'),
        (["retry", "j", "--id", "evt_" + "0" * 28], 1, "has no failed or retrying run"),
        (["runs", "--status", "done"], 2, "--status must be"),
        (["runs", "--limit", "0"], 2, "--limit must be a number above 0"),
        (["forget", "j"], 1, 'job "j" is still in the configuration'),
        (["rename", "k", "l"], 2, 'the state has no job "k"'),
        (["reset", "j", "--to", "soon"], 1, '"soon" is no value for the cursor "id"'),
    ],
)
def test_a_wrong_argument_is_named(rowcall, arguments, code, message):
    rowcall.configure_job()
    rowcall.once()
    assert message in rowcall.run(*arguments, code=code).stderr


@pytest.mark.parametrize(("options", "expected"), [([], ["meanwhile", "after"]), (["--skip"], ["after"])])
def test_resume_catches_up_or_skips(db, rowcall, settle, options, expected):
    rowcall.configure_job()
    settle()
    assert rowcall.run("pause", "j").stdout == 'job "j" is paused\n'
    if rowcall.service:
        rowcall.service.wait_for_log("paused")
    db.insert("meanwhile")
    settle()
    assert (rowcall.job_status()["state"], rowcall.values()) == ("paused", [])
    rowcall.run("resume", "j", *options)
    db.insert("after")
    settle()
    rowcall.wait_for_values(expected)


def test_skipping_a_job_that_is_not_paused_drops_nothing(db, rowcall):
    rowcall.configure_job()
    rowcall.once()
    db.insert("a")
    assert rowcall.run("resume", "j", "--skip").stdout == 'job "j" is not paused\n'
    rowcall.once()
    assert rowcall.values() == ["a"]


@pytest.mark.parametrize(("target", "again"), [("beginning", ["a", "b"]), ("1", ["b"]), ("now", [])])
def test_reset_replays_under_new_ids(db, rowcall, receiver, settle, target, again):
    rowcall.configure_job(receiver.sink(), start="beginning")
    db.insert("a", "b")
    settle()
    wait_for_value(receiver.values, ["a", "b"])
    rowcall.run("reset", "j", "--to", target)
    db.insert("c")
    settle()
    wait_for_value(receiver.values, ["a", "b", *again, "c"])
    assert len({request.id for request in receiver.requests}) == len(receiver.requests)


def test_reset_keeps_waiting_runs_and_ends_a_stop(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(), start="beginning", cursor="ts")
    db.insert("waiting")
    receiver.stop()
    rowcall.once(code=1)
    db.execute("CREATE VIEW other AS TABLE t")
    rowcall.configure_job(receiver.sink(), cursor="id", table="other")
    assert 'its table has changed from "public.t" to "public.other"' in rowcall.once(code=1).stderr
    assert rowcall.run("reset", "j", "--to", "now").stdout == 'job "j" goes on with other after id = 1\n'
    assert rowcall.job_status()["state"] == "ok"
    db.insert("new")
    receiver.start()
    rowcall.once()
    assert receiver.values() == ["waiting", "new"]


@pytest.mark.parametrize("reload_first", [False, True])
def test_rename_beside_a_service_loses_and_repeats_nothing(db, rowcall, reload_first):
    sinks = {"out": rowcall.file_sink()}
    rowcall.configure(jobs={"old": rowcall.job(start="beginning", interval="1h")}, sinks=sinks)
    db.insert("a")
    rowcall.start()
    rowcall.wait_for_values(["a"])
    db.insert("b")
    rowcall.configure(jobs={"new": rowcall.job()}, sinks=sinks)
    if reload_first:
        assert rowcall.reload()
        rowcall.wait_for_poll("new")
    rowcall.run("rename", "old", "new")
    if not reload_first:
        assert rowcall.reload()
    rowcall.wait_for_values(["a", "b"])
    assert [job["name"] for job in rowcall.status()["jobs"]] == ["new"]


def test_forget_deletes_a_removed_job_or_sink(db, rowcall):
    sinks = {"out": rowcall.file_sink(), "extra": rowcall.file_sink(path="extra.jsonl")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=["out", "extra"]), "k": rowcall.job()}, sinks=sinks)
    rowcall.once()
    rowcall.configure_job()
    db.insert("a")
    rowcall.once()
    assert rowcall.job_status("j")["backlog_bytes"] > 0
    rowcall.run("forget", "k")
    rowcall.run("forget", "j", "--sink", "extra")
    assert (rowcall.sink_status()["name"], rowcall.job_status()["backlog_bytes"]) == ("out", 0)


@pytest.mark.state_file
def test_finished_runs_keep_no_row_data_and_the_file_shrinks(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(batch=1000), start="beginning")
    # The log is compressed, so each row has noise of its own.
    db.execute("""INSERT INTO t (v) SELECT (SELECT 'private ' || string_agg(md5(n || ' ' || part), '')
                  FROM generate_series(1, 30) part) FROM generate_series(1, 5000) n""")
    receiver.stop()
    rowcall.once(code=1)
    assert rowcall.state_file.stat().st_size > 2_000_000
    receiver.start()
    rowcall.once()
    assert rowcall.state_file.stat().st_size < 300_000
    assert not any(b"private" in path.read_bytes() for path in rowcall.folder.glob("rowcall.db*"))


def test_the_state_file_is_private_versioned_and_belongs_to_its_folders_owner(rowcall):
    folder = rowcall.folder / "state"
    folder.mkdir()
    owner = 12345 if os.geteuid() == 0 else os.geteuid()
    os.chown(folder, owner, -1)
    rowcall.configure_job(agent={"state": folder / "s.db"})
    rowcall.run("pause", "j")
    rowcall.start()
    found = {path.name: (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) for path in folder.iterdir()}
    assert found == {name: (owner, 0o600) for name in ["s.db", "s.db-wal", "s.db-shm", "s.db.lock"]}
    assert sqlite3.connect(folder / "s.db").execute("PRAGMA user_version").fetchall() == [(8,)]


def test_a_long_backfill_shows_progress_on_a_terminal(db, rowcall):
    db.insert_many(3000)
    rowcall.configure_job(start="beginning", where="pg_sleep(0.001) IS NOT NULL")
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    rowcall.spawn("run", stderr=terminal)
    seen = bytearray()

    def shown():
        try:
            seen.extend(os.read(screen, 4096))
        except BlockingIOError:
            pass
        return re.search(rb"j: \d+ rows read, \d+ a second, at \d+ of 3000", seen)

    wait_until(shown, "the progress line")
    os.close(screen)
    os.close(terminal)


@pytest.mark.state_file
def test_a_restored_state_file_gives_no_id_to_two_rows(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink())
    rowcall.once()
    backup = rowcall.state_file.read_bytes()
    for value in ("first", "second"):
        rowcall.state_file.write_bytes(backup)
        db.execute("DELETE FROM t")
        db.insert(value)
        rowcall.once()
    assert (receiver.values(), len({request.id for request in receiver.requests})) == (["first", "second"], 2)


def test_a_discarded_run_keeps_no_error_that_could_quote_its_row(db, rowcall):
    rowcall.configure_job({"type": "shell", "command": "cat >&2; false", "retry": []}, start="beginning")
    db.insert("private")
    rowcall.once(code=1)
    rowcall.run("discard", "j")
    assert [(run["status"], run["error"]) for run in rowcall.runs()] == [("skipped", "discarded")]
