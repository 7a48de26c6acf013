"""One job's slow condition, a changed table and a clock that jumps hold up nothing else."""

import pytest

from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


@pytest.mark.concurrent
def test_a_slow_condition_holds_up_no_other_job_nor_the_watchdog_nor_a_stop(db, rowcall, manager):
    db.execute("CREATE TABLE u (LIKE t INCLUDING ALL)")
    slow = rowcall.job(table="u", when="$sum([1..1000000].($ * id)) + $sum([1..1000000].($ * id)) < 0")
    rowcall.configure(jobs={"slow": slow, "j": rowcall.job()}, sinks={"out": rowcall.file_sink()})
    rowcall.once()
    before = rowcall.job_status("slow")["tables"]
    rowcall.start()
    db.execute("INSERT INTO u (v) SELECT 'slow' FROM generate_series(1, 200)")
    rowcall.wait_for_poll("j")
    db.insert("a")
    rowcall.wait_for_values(["a"])
    rowcall.run("pause", "j")
    rowcall.service.wait_for_log("paused")
    manager.expect("WATCHDOG=1")
    rowcall.stop()
    assert rowcall.job_status("slow")["tables"] == before


def wait_then_alter(db, rowcall, change, **keys):
    rowcall.configure_job(cursor="ts", delay="10s", recheck=True, start="beginning", **keys)
    db.insert("waits")
    rowcall.once()
    db.execute(change)
    rowcall.advance_clock(20)


def test_a_renamed_key_fails_the_waiting_run_and_lets_later_ones_pass(db, rowcall):
    wait_then_alter(db, rowcall, "ALTER TABLE t RENAME id TO number")
    rowcall.once(code=1)
    failed = rowcall.runs("--status", "failed")
    assert 'the key of t now has the column "number"' in failed[0]["error"]
    assert rowcall.sink_status()["state"] == "ok"
    assert rowcall.run("discard", "j", "--id", failed[0]["id"]).stdout == "1 run discarded\n"
    db.execute("INSERT INTO t (v) VALUES ('later')")
    rowcall.once()
    rowcall.advance_clock(20)
    rowcall.once()
    assert rowcall.values()[-1] == "later"


def test_a_row_from_after_a_rename_is_rechecked_by_the_new_key(db, rowcall):
    rowcall.configure_job(cursor="ts", recheck=True, start="beginning")
    db.insert("before")
    rowcall.start()
    rowcall.wait_for_values(["before"])
    db.execute("ALTER TABLE t RENAME id TO number")
    db.execute("INSERT INTO t (v) VALUES ('after')")
    wait_until(lambda: "after" in rowcall.values(), "the row")
    assert rowcall.sink_status()["failed"] == 0


@pytest.mark.parametrize("failures", [0, 1], ids=["first try", "second try"])
def test_discard_refuses_a_run_in_flight(db, rowcall, receiver, failures):
    answers = [500] * failures
    receiver.respond = lambda request: answers.pop() if answers else receiver.hold()
    rowcall.configure_job(receiver.sink(retry=["10ms"]), start="beginning")
    db.insert("a")
    rowcall.start()
    wait_until(lambda: len(receiver.requests) > failures, "the try")
    assert "in flight" in rowcall.run("discard", "j", "--id", receiver.requests[0].id, code=1).stderr
    receiver.release()
    wait_for_value(lambda: [run["status"] for run in rowcall.runs()], ["ok"])


def test_a_discarded_run_that_the_agent_holds_in_memory_is_not_sent(db, rowcall, receiver):
    # `run --once` hears of no command, so nothing but the store can stop it.
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(), start="beginning")
    db.insert("a", "b", "c")
    agent = rowcall.spawn("run", "--once")
    receiver.wait_for(1)
    rowcall.run("discard", "j", "--id", rowcall.runs("--key", 2)[0]["id"])
    receiver.respond = lambda request: 200
    receiver.release()
    agent.wait()
    rowcall.once()
    assert [request.json["v"] for request in receiver.requests] == ["a", "c"]
    assert sorted(run["status"] for run in rowcall.runs()) == ["ok", "ok", "skipped"]


@pytest.mark.parametrize(
    "change, keys",
    [
        ("ALTER TABLE t DROP v", {"where": "v <> ''"}),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", {}),
        ("DROP TABLE t", {}),
    ],
    ids=["column of where", "primary key", "table"],
)
def test_a_recheck_of_what_is_gone_spends_tries_instead_of_waiting_for_ever(db, rowcall, change, keys):
    wait_then_alter(db, rowcall, change, sink=rowcall.file_sink(retry=[]), **keys)
    rowcall.once(code=1)
    (run,) = rowcall.runs()
    assert run["status"] == "failed" and "cannot recheck the row" in run["error"]


def test_a_recheck_waits_while_the_job_names_a_key_that_was_renamed(db, rowcall):
    wait_then_alter(db, rowcall, "ALTER TABLE t RENAME id TO number", sink=rowcall.file_sink(retry=[]), key=["id"])
    assert 'renamed to "number"' in rowcall.once(code=1).stderr
    assert [run["status"] for run in rowcall.runs()] == ["queued"]


@pytest.mark.parametrize("running", [False, True], ids=["once", "service"])
def test_discard_reaches_runs_that_are_still_in_the_log(db, rowcall, receiver, running):
    receiver.stop()
    db.insert("a", "b", "c", "d")
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start() if running else rowcall.once(code=1)
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("state", "pending")], ["unreachable", 4])
    ids = [run["id"] for run in rowcall.runs()]
    for each in (ids[0], ids[2]):
        # It is refused for the moment that a try of the run is in flight.
        wait_for_value(lambda: rowcall.run("discard", "j", "--id", each, code=None).stdout, "1 run discarded\n")
    if running:
        rowcall.wait_for_poll()
    receiver.start()
    if not running:
        rowcall.once()
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("delivered", "skipped", "pending")], [2, 2, 0])
    assert receiver.values() == ["b", "d"]


@pytest.mark.parametrize("answer", [429, Reply(429, {"Retry-After": 2}), 500], ids=["back-off", "asked", "retry"])
def test_a_clock_that_is_set_back_does_not_lengthen_a_sinks_pause(db, rowcall, receiver, answer):
    receiver.respond = lambda request: answer
    rowcall.configure_job(receiver.sink(retry=["2s"] * 20), start="beginning")
    db.insert("a")
    rowcall.start()
    wait_until(lambda: rowcall.sink_status()["error"], "the pause")
    rowcall.advance_clock(-3600)
    receiver.respond = lambda request: 200
    wait_for_value(receiver.values, ["a"])


def test_a_clock_that_is_set_back_does_not_lengthen_a_debounce(db, rowcall):
    rowcall.configure_job(debounce="3s", start="beginning")
    db.insert("a")
    rowcall.start()
    wait_until(lambda: rowcall.job_status()["timers"] or rowcall.rows(), "the timer")
    rowcall.advance_clock(-3600)
    rowcall.wait_for_values(["a"])
