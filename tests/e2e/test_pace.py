"""`rate` and `batch_wait`."""

from pathlib import Path

import pytest

from support.delivering import complaints
from support.waiting import wait_for_value, wait_until


def test_jobs_share_a_rate_and_take_turns_and_once_waits(db, rowcall, receiver):
    db.insert_many(6)
    jobs = {name: rowcall.job(start="beginning") for name in "jk"}
    rowcall.configure(jobs=jobs, sinks={"out": receiver.sink(rate="10/s", concurrency=4, body="{{ $Event.job }}")})
    rowcall.once()
    assert sorted(request.json for request in receiver.requests) == list("jjjjjjkkkkkk")
    assert {request.json for request in receiver.requests[:6]} == set("jk")
    assert receiver.requests[-1].time - receiver.requests[1].time > 0.9


def test_a_rate_outlasts_a_reload_and_a_kill_and_counts_only_what_is_sent(db, rowcall):
    db.insert("skip", "a", "skip", "b", "c")
    rowcall.configure_job(rowcall.file_sink(rate="1/h", when="v != 'skip'"), start="beginning")
    rowcall.start()
    wait_for_value(lambda: rowcall.sink_status()["pending"], 2)
    assert rowcall.reload()
    rowcall.wait_for_poll()
    rowcall.kill()
    rowcall.start()
    rowcall.wait_for_poll()
    assert rowcall.values() == ["a"]
    rowcall.advance_clock(3600)
    rowcall.wait_for_values(["a", "b"])
    rowcall.configure_job(rowcall.file_sink(rate="100/s"), start="beginning")
    assert rowcall.reload()
    rowcall.wait_for_values(["a", "b", "c"])


def test_a_batch_counts_once_and_a_stop_ends_the_wait_of_once(db, rowcall, receiver):
    db.insert(*"abcde")
    rowcall.configure_job(receiver.sink(rate="1/h", batch=3, body="{{ v }}"), start="beginning")
    once = rowcall.spawn("run", "--once")
    wait_for_value(lambda: rowcall.sink_status()["delivered"], 3)
    once.process.terminate()
    assert once.wait() == 1
    assert [request.json for request in receiver.requests] == [["a", "b", "c"]]


def test_sinks_that_wait_for_their_turn_hold_no_thread(db, rowcall):
    db.insert("a")
    jobs = {f"j{n}": rowcall.job(start="beginning", interval="1h") for n in range(60)}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink(rate="1/h")})
    service = rowcall.start()
    wait_for_value(lambda: sum(job["pending"] for job in rowcall.status()["jobs"]), 59)
    wait_until(lambda: len(list(Path(f"/proc/{service.pid}/task").iterdir())) < 20, "few threads")


def test_a_batch_goes_when_it_is_full_or_its_oldest_event_has_waited(db, rowcall, receiver):
    sink = receiver.sink(batch=3, batch_wait="10m", body="{{ v }}", when="v != 'skip'")
    rowcall.configure_job(sink, start="beginning")
    rowcall.start()
    db.insert("a", "skip", "b")
    wait_for_value(lambda: rowcall.sink_status()["skipped"], 1)
    db.insert("c", "d")
    wait_for_value(lambda: rowcall.sink_status()["delivered"], 3)
    rowcall.advance_clock(500)
    rowcall.kill()
    rowcall.start()
    db.insert("e")
    wait_for_value(lambda: rowcall.sink_status()["pending"], 2)
    rowcall.advance_clock(101)
    wait_for_value(lambda: [request.json for request in receiver.requests], [["a", "b", "c"], ["d", "e"]])


def test_once_does_not_wait_for_a_batch_to_fill(db, rowcall, receiver):
    db.insert("a")
    rowcall.configure_job(receiver.sink(batch=3, batch_wait="10m", rate="5/s", body="{{ v }}"), start="beginning")
    shown = rowcall.run("test", "j").stdout
    assert "at most 5 a second" in shown and "waits up to 10m" in shown
    rowcall.once()
    assert [request.json for request in receiver.requests] == [["a"]]


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"rate": 5}, '"5" is not a rate'),
        ({"rate": "5/d"}, "is not a rate"),
        ({"rate": "0/s"}, "must be from"),
        ({"rate": "nan/s"}, "must be from"),
        ({"batch_wait": "1s"}, "no effect without a batch"),
        ({"batch_wait": "1h", "batch": 2, "give_up_after": "1m"}, "shorter than give_up_after"),
    ],
)
def test_a_wrong_key_is_refused(offline, receiver, keys, words):
    offline.secret("shop-db", "")
    (complaint,) = complaints(offline, receiver.sink(**keys), "--offline")
    assert words in complaint
