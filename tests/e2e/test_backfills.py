"""Live events pass a replay, which can be cancelled; one sink can be paused; `status` says how long a backlog takes."""

import contextlib
import re
import sqlite3
import threading
import time

import pytest

from support.waiting import wait_for_value, wait_until

BODY = {"id": "{{ id }}", "v": "{{ v }}", "source": "{{ trigger.source }}"}


def slowly(seconds):
    return lambda request: time.sleep(seconds) or 200


def replay_all(db, rowcall, count, *options):
    """The job has been configured, and the rows are older than it."""
    db.insert_many(count, "old")
    rowcall.once()
    assert rowcall.run("replay", "j", "--where", "true", *options).stdout == f"{count} rows queued\n"


def replayed(receiver):
    return [request.json["id"] for request in receiver.accepted() if request.json["source"] == "replay"]


@pytest.mark.parametrize("slow", ["only", "later step"])
def test_a_new_row_passes_a_replay(db, rowcall, receiver, slow):
    sinks = {"out": receiver.sink(body=BODY)}
    if slow == "later step":
        sinks = {"first": rowcall.file_sink(), "out": sinks["out"] | {"after": "first"}}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    receiver.respond = slowly(0.1)
    replay_all(db, rowcall, 300)
    rowcall.start()
    receiver.wait_for(8)
    db.insert("new")
    wait_until(lambda: "new" in receiver.values())
    assert len(receiver.requests) < 150
    receiver.respond = lambda request: 200
    wait_for_value(lambda: replayed(receiver), list(range(1, 301)))
    assert receiver.values().count("new") == 1


def test_a_change_passes_a_page_that_has_become_slow_but_not_its_own_row(db, rowcall, receiver):
    gate = threading.Event()

    def respond(request):
        if len(receiver.requests) == 15:
            gate.wait()
        return 200

    receiver.respond = respond
    rowcall.configure_job(receiver.sink(body=BODY), cursor=None, events="*")
    replay_all(db, rowcall, 500)
    rowcall.start()
    receiver.wait_for(15)
    queued = [run["key"] for run in rowcall.runs("--status", "queued")]
    own = queued[-1] if queued else 16
    db.execute(f"UPDATE t SET v = 'new' WHERE id IN ({own}, 500)")
    wait_for_value(lambda: rowcall.sink_status()["pending"], 500 - 14 + 2)
    rowcall.advance_clock(1)
    gate.set()
    wait_for_value(lambda: rowcall.sink_status()["pending"], 0)
    sent = [(request.json["id"], request.json["v"]) for request in receiver.requests]
    assert sent.index((500, "new")) <= 16
    assert dict(sent) == dict(db.execute("SELECT id, v FROM t"))


def test_a_replay_to_one_sink_leaves_no_trace_in_the_others(db, rowcall):
    sinks = {name: rowcall.file_sink(path=name) for name in ("a", "b")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    replay_all(db, rowcall, 30, "--sink", "a")
    assert [(sink["pending"], sink["replays"]) for sink in rowcall.job_status()["sinks"]] == [(30, 30), (0, 0)]
    rowcall.once()
    assert (len(rowcall.rows("a")), rowcall.runs("--sink", "b"), rowcall.sink_status("b")["skipped"]) == (30, [], 0)


def test_cancel_drops_what_is_left_and_no_live_event(db, rowcall, receiver):
    sinks = {"out": receiver.sink(body=BODY), "file": rowcall.file_sink()}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    replay_all(db, rowcall, 2500)
    assert rowcall.run("replay", "j", "--cancel", "--sink", "file").stdout == "2500 runs cancelled\n"
    # Three are delivered, two wait for a retry, and an outage leaves the rest of a page in the log.
    receiver.script = [200, 500, 200, 500, 200]
    receiver.respond = lambda request: 429
    rowcall.once(code=1)
    db.insert("new")
    rowcall.once(code=1)
    assert rowcall.run("replay", "j", "--cancel").stdout == "2497 runs cancelled\n"
    assert rowcall.run("replay", "j", "--cancel").stdout == "0 runs cancelled\n"
    receiver.respond = lambda request: 200
    rowcall.advance_clock(7200)
    rowcall.once()
    assert (receiver.values(), rowcall.values(), rowcall.job_status()["pending"]) == (["old"] * 3 + ["new"], ["new"], 0)


def test_cancel_stops_a_running_service_and_a_command_that_is_still_queueing(db, rowcall, receiver):
    db.insert_many(10_000)
    receiver.respond = slowly(0.02)
    rowcall.configure_job(receiver.sink(body=BODY), max_backlog="20kB")
    rowcall.start()
    rowcall.wait_for_poll()
    command = rowcall.spawn("replay", "j", "--where", "true")
    command.wait_for_log("the replay waits after")
    receiver.wait_for(3)
    rowcall.run("replay", "j", "--cancel")
    assert command.wait() == 1 and "the replay has been cancelled" in command.log()
    db.insert("new")
    wait_until(lambda: "new" in receiver.values())
    wait_for_value(lambda: rowcall.sink_status()["pending"], 0)
    assert len(receiver.requests) < 1500


def test_a_page_that_is_cancelled_while_it_is_read_leaves_the_next_replay_whole(db, rowcall):
    db.execute("""CREATE FUNCTION gate(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
                    WHILE NOT pg_try_advisory_xact_lock(7) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN n; END $$""")
    rowcall.configure_job(related={"r": "SELECT gate({{ id }}::int)"})
    db.insert("unwanted", "wanted")
    rowcall.once()
    rowcall.run("replay", "j", "--where", "id = 1")
    holder = db.begin()
    holder.execute("SELECT pg_advisory_xact_lock(7)")
    agent = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"))
    rowcall.run("replay", "j", "--cancel")
    rowcall.run("replay", "j", "--where", "id = 2")
    holder.close()
    agent.wait()
    rowcall.once()
    assert rowcall.values() == ["wanted"]


@pytest.mark.state_file
def test_a_run_that_an_older_release_saved_for_the_wrong_sink_of_a_replay_is_skipped(db, rowcall, receiver):
    sinks = {"a": receiver.sink(retry=["1m"]), "b": rowcall.file_sink(path="b")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    replay_all(db, rowcall, 2, "--sink", "a")
    receiver.script = [500]
    rowcall.once(code=1)
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state, state:
        state.execute("UPDATE runs SET sink = (SELECT id FROM sinks WHERE name = 'b')")
    rowcall.advance_clock(600)
    rowcall.once()
    assert (rowcall.values(path="b"), [run["status"] for run in rowcall.runs("--sink", "b")]) == ([], ["skipped"])


def test_a_delete_right_after_the_try_of_a_replay_from_before_the_first_copy_is_sent(db, rowcall, receiver):
    def respond(request):
        db.session().execute("DELETE FROM t")
        return 200

    receiver.respond = respond
    db.insert("a")
    rowcall.configure_job(receiver.sink(body="{{ $Event }}"), cursor=None, events="*")
    rowcall.run("replay", "j", "--where", "true")
    rowcall.once()
    rowcall.once()
    assert [request.json["event"] for request in receiver.requests] == ["insert", "delete"]


def test_a_paused_sink_waits_while_the_others_go_on(db, rowcall):
    sinks = {name: rowcall.file_sink(path=name) for name in ("a", "b")} | {"c": rowcall.file_sink(path="c", after="a")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks), start="beginning")}, sinks=sinks)
    assert rowcall.run("pause", "j", "--sink", "a").stdout == 'sink "a" of job "j" is paused\n'
    assert rowcall.run("pause", "j", "--sink", "a").stdout == 'sink "a" of job "j" is paused already\n'
    db.insert("one")
    rowcall.once()
    rowcall.start()
    db.insert("two")
    rowcall.wait_for_values(["one", "two"], path="b")
    assert (rowcall.values(path="a"), rowcall.values(path="c"), rowcall.sink_status("a")["state"]) == ([], [], "paused")
    rowcall.run("status", "--check")
    assert 'sink "a" is paused, with a backlog of 2 runs' in rowcall.run("status").stdout
    assert "resume j --sink a" in rowcall.run("why", "j", "--key", "2", code=None).stdout
    assert 'its sink "a" stays paused' in rowcall.run("resume", "j").stdout

    assert rowcall.run("resume", "j", "--sink", "a").stdout == 'sink "a" of job "j" is resumed\n'
    rowcall.wait_for_values(["one", "two"], path="c")
    assert rowcall.values(path="a") == ["one", "two"]


def test_a_sink_that_is_paused_in_the_middle_of_a_backlog_loses_and_repeats_nothing(db, rowcall, receiver):
    receiver.respond = slowly(0.2)
    rowcall.configure_job(receiver.sink(body=BODY))
    replay_all(db, rowcall, 150)
    rowcall.start()
    receiver.wait_for(3)
    rowcall.run("pause", "j", "--sink", "out")
    wait_for_value(lambda: rowcall.runs("--status", "running"), [])
    rowcall.stop()
    rowcall.once()
    assert 0 < rowcall.sink_status()["pending"] == 150 - len(receiver.requests)
    receiver.respond = lambda request: 200
    rowcall.run("resume", "j", "--sink", "out")
    rowcall.once()
    assert replayed(receiver) == list(range(1, 151))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["pause", "j", "--sink", "nope"], 'has no sink "nope"'),
        (["resume", "j", "--sink", "out", "--skip"], "not both"),
        (["replay", "j", "--cancel", "--where", "true"], "no other option than --sink"),
        (["replay", "j", "--cancel", "--sink", "nope"], 'has no sink "nope"'),
    ],
)
def test_options_that_cannot_work_are_refused(rowcall, arguments, message):
    rowcall.configure_job()
    assert message in rowcall.run(*arguments, code=2).stderr


@pytest.mark.parametrize(
    "keys, hint", [({"batch": 5}, "`concurrency` or `batch`"), ({"rate": "2/s"}, "`rate` or `batch`")], ids=["slow", "rate"]
)
def test_status_has_a_line_for_a_backlog(db, rowcall, receiver, keys, hint):
    receiver.respond = slowly(0 if "rate" in keys else 0.3)
    db.insert_many(1000)
    rowcall.configure_job(receiver.sink(**keys), start="beginning")
    rowcall.start()
    receiver.wait_for(5)
    said = rowcall.run("status").stdout
    assert re.search(r'sink "out" has a backlog of \d+ runs: [\d.]+ a (second|minute), about \w+ left\n', said)
    assert f"hint: to go faster, raise its {hint}," in said
    sink = rowcall.sink_status()
    rate = float(sink["outlook"]["runs_per_second"])
    assert 0 < rate < (3 if "rate" in keys else 17)
    assert sink["outlook"]["time_left_ms"] == pytest.approx(1000 * sink["pending"] / rate, abs=1000)


def test_max_lag_makes_lateness_a_problem_but_a_replay_is_not_late(db, rowcall, receiver):
    def problems():
        return [problem["kind"] for problem in rowcall.job_status()["problems"]]

    rowcall.configure_job(receiver.sink(retry=["1h"]), max_lag="5m", interval="1h")
    replay_all(db, rowcall, 3)
    rowcall.advance_clock(400)
    assert problems() == []
    rowcall.once()
    receiver.script = [500]
    db.insert("late")
    rowcall.once(code=1)
    assert problems() == ["runs_retrying"]
    rowcall.advance_clock(400)
    assert problems() == ["runs_retrying", "lagging"]
    assert "behind, and max_lag is 5m" in rowcall.run("status", "--check", code=1).stdout
    rowcall.run("retry", "j")
    rowcall.once()
    assert problems() == []
