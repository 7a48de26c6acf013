"""What becomes of an event: outcomes, retries, order and stops. The clock is moved by hand."""

import collections
import re
import signal
import threading
import time

import pytest

from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


def tried(receiver):
    return [request.json["v"] for request in receiver.requests]


def reject(receiver, value):
    receiver.respond = lambda request: 500 if request.json["v"] == value else 200


def test_every_sink_gets_every_event_in_order_under_one_id(db, rowcall, receiver):
    db.insert("a", "b", "c")
    sinks = {"out": rowcall.file_sink(body="{{ $Event }}"), "hook": receiver.sink()}
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    rowcall.once()
    assert receiver.values() == ["a", "b", "c"]
    ids = rowcall.values("id")
    assert ids == [request.id for request in receiver.requests]
    assert len(set(ids)) == 3 and all(re.fullmatch(r"evt_\w+", each) for each in ids)
    assert [(run["status"], run["tries"]) for run in rowcall.runs()] == [("ok", 1)] * 6


def test_an_insert_event_has_the_documented_shape(db, rowcall):
    db.execute("ALTER TABLE t DROP ts, ADD nothing text")
    db.insert("a")
    rowcall.configure_job(rowcall.file_sink(body="{{ $Event }}"), table="public.t", start="beginning")
    rowcall.once()
    (event,) = rowcall.rows()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event.pop("time"))
    event.pop("id")
    changed = event["data"].pop("changed")
    assert event == {
        "job": "j",
        "event": "insert",
        "config": {"tableName": "public.t", "primaryKeys": ["id"]},
        "data": {"newData": {"id": 1, "v": "a", "nothing": None}, "oldData": {}},
    }
    assert {name: sides for name, sides in changed.items() if sides} == {"id": {"newVal": 1}, "v": {"newVal": "a"}}


def test_the_default_schedule_makes_five_tries_under_one_id(db, rowcall, receiver):
    db.insert("a")
    reject(receiver, "a")
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.once(code=1)
    for tries, wait in enumerate([30, 120, 600, 3600], 1):
        (run,) = rowcall.runs()
        assert (run["status"], run["tries"]) == ("queued", tries) and run["next_try"]
        rowcall.advance_clock(wait * 0.5)
        rowcall.once()
        assert len(receiver.requests) == tries
        rowcall.advance_clock(wait * 0.8)
        rowcall.once(code=1)
    (run,) = rowcall.runs()
    assert (run["status"], run["tries"], run["next_try"]) == ("failed", 5, None)
    assert "500" in run["error"]
    assert [request.id for request in receiver.requests] == [run["id"]] * 5


def test_a_row_rejected_for_ever_lets_the_others_flow_and_can_be_retried(db, rowcall, receiver):
    db.insert("a", "bad", "b")
    reject(receiver, "bad")
    rowcall.configure_job(receiver.sink(retry=["10ms", "10ms"]), start="beginning")
    rowcall.start()
    wait_for_value(lambda: rowcall.sink_status()["failed"], 1)
    db.insert("c")
    wait_for_value(receiver.values, ["a", "b", "c"])
    assert tried(receiver).count("bad") == 3
    reject(receiver, None)
    rowcall.run("retry", "j")
    wait_for_value(receiver.values, ["a", "b", "c", "bad"])
    wait_for_value(lambda: rowcall.sink_status()["failed"], 0)


def test_a_time_out_spends_a_try(db, rowcall, receiver):
    db.insert("a")
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(timeout="200ms", retry=[]), start="beginning")
    rowcall.once(code=1)
    assert [(run["status"], run["tries"]) for run in rowcall.runs()] == [("failed", 1)]


def test_a_template_error_fails_that_event_alone(db, rowcall):
    db.insert("1", "x", "3")
    rowcall.configure_job(rowcall.file_sink(body="{{ $number(v) }}", retry=[]), start="beginning")
    rowcall.once(code=1)
    assert rowcall.rows() == [1, 3]
    assert len(rowcall.runs("--status", "failed")) == 1


def test_an_unreachable_sink_spends_no_try_and_resumes_in_order_after_a_kill(db, rowcall, receiver):
    receiver.stop()
    db.insert("a", "b")
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.start()
    db.insert("c")
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("state", "pending")], ["unreachable", 3])
    rowcall.kill()
    db.execute("DELETE FROM t")
    rowcall.advance_clock(120)
    rowcall.once(code=1)
    receiver.start()
    rowcall.advance_clock(120)
    rowcall.once()
    assert receiver.values() == ["a", "b", "c"]
    assert [rowcall.sink_status()[key] for key in ("state", "pending", "failed")] == ["ok", 0, 0]


@pytest.mark.concurrent
def test_429_is_waited_out_as_retry_after_says_and_all_is_delivered(db, rowcall, receiver):
    db.insert_many(5000)
    receiver.script = [200] * 10 + [Reply(429, {"Retry-After": 2})] + [200] * 1000 + [429]
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.start()
    wait_until(lambda: len(receiver.accepted()) >= 5000, "every row", timeout=120)
    assert receiver.values("id") == list(range(1, 5001))
    assert receiver.requests[11].time - receiver.requests[10].time >= 1.99


def test_an_entitys_events_wait_behind_its_retry_and_others_pass(db, rowcall, receiver):
    db.insert("x", "y", "x", "y")
    receiver.script = [500]
    rowcall.configure_job(receiver.sink(retry=["1m"]), start="beginning", entity="v")
    rowcall.once(code=1)
    assert receiver.values("id") == [2, 4]
    db.insert("x")
    rowcall.once(code=None)
    assert receiver.values("id") == [2, 4]
    rowcall.advance_clock(120)
    rowcall.once()
    assert receiver.values("id") == [2, 4, 1, 3, 5]


def test_an_entity_goes_on_once_its_event_has_failed_for_good(db, rowcall, receiver):
    db.insert("x", "x")
    receiver.script = [500, 500]
    rowcall.configure_job(receiver.sink(retry=["1m"]), start="beginning", entity="v")
    rowcall.once(code=1)
    rowcall.advance_clock(120)
    rowcall.once(code=1)
    assert [request.json["id"] for request in receiver.requests] == [1, 1, 2]


@pytest.mark.concurrent
def test_concurrency_is_used_and_not_exceeded(db, rowcall, receiver):
    db.insert_many(20)
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(concurrency=4), start="beginning")
    rowcall.start()
    receiver.wait_for(4)
    rowcall.wait_for_poll()
    assert len(receiver.requests) == 4
    receiver.release()
    wait_for_value(lambda: sorted(receiver.values("id")), list(range(1, 21)))


@pytest.mark.concurrent
def test_concurrent_tries_keep_each_entitys_order_through_failures(db, rowcall, receiver):
    db.execute("INSERT INTO t (v) SELECT n * n % 11 FROM generate_series(1, 300) n")
    busy = collections.defaultdict(threading.Lock)
    overlaps, seen = [], set()

    def respond(request):
        row = request.json
        if not busy[row["v"]].acquire(blocking=False):
            overlaps.append(row)
            return 200
        time.sleep(row["id"] % 3 / 1000)
        first = row["id"] not in seen
        seen.add(row["id"])
        busy[row["v"]].release()
        return 500 if first and row["id"] % 17 == 0 else 200

    receiver.respond = respond
    rowcall.configure_job(receiver.sink(concurrency=8, retry=["10ms"]), start="beginning", entity="v")
    rowcall.start()
    wait_until(lambda: len(receiver.accepted()) >= 300, "every row")
    by_entity = sorted(zip(receiver.values("v"), receiver.values("id")), key=lambda pair: pair[0])
    assert by_entity == db.execute("SELECT v, id FROM t ORDER BY v, id")
    assert overlaps == []


@pytest.mark.parametrize("command, expected", [("retry", ["a", "bad", "b"]), ("discard", ["a", "b"])])
def test_block_holds_later_events_until_the_run_is_settled(db, rowcall, receiver, command, expected):
    db.insert("a", "bad", "b")
    reject(receiver, "bad")
    rowcall.configure_job(receiver.sink(on_failure="block", retry=["1m"]), start="beginning")
    rowcall.once(code=1)
    rowcall.advance_clock(120)
    rowcall.once(code=1)
    rowcall.once(code=None)
    assert tried(receiver) == ["a", "bad", "bad"]
    assert rowcall.sink_status()["state"] == "blocked"
    reject(receiver, None)
    rowcall.run(command, "j")
    rowcall.once()
    assert receiver.values() == expected


def test_a_batch_is_one_try_and_is_retried_in_order(db, rowcall, receiver):
    db.insert(*"abcde")
    receiver.script = [500]
    sink = receiver.sink(batch=2, body="{{ v }}", retry=["1m"], on_failure="block")
    rowcall.configure_job(sink, start="beginning")
    rowcall.once(code=1)
    rowcall.advance_clock(120)
    rowcall.once()
    assert receiver.requests[0].json == ["a", "b"]
    assert [value for request in receiver.accepted() for value in request.json] == list("abcde")
    assert max(len(request.json) for request in receiver.requests) == 2


def test_a_run_overdue_past_give_up_after_fails_without_a_try(db, rowcall, receiver):
    receiver.stop()
    db.insert("stale")
    rowcall.configure_job(receiver.sink(give_up_after="1h"), start="beginning")
    rowcall.once(code=1)
    rowcall.advance_clock(2 * 3600)
    receiver.start()
    db.insert("fresh")
    rowcall.once(code=1)
    assert tried(receiver) == ["fresh"]
    (run,) = rowcall.runs("--status", "failed")
    assert run["tries"] == 0 and "give_up_after" in run["error"]
    rowcall.run("retry", "j")
    rowcall.once()
    assert tried(receiver) == ["fresh", "stale"]


@pytest.mark.concurrent
def test_hung_sinks_starve_no_other(db, rowcall, receiver):
    receiver.respond = lambda request: receiver.hold()
    jobs = {f"hung{n}": rowcall.job(start="beginning", sinks="hook") for n in range(20)}
    jobs["j"] = rowcall.job(start="beginning", sinks=["hook", "out"])
    rowcall.configure(jobs=jobs, sinks={"hook": receiver.sink(timeout="10m"), "out": rowcall.file_sink()})
    db.insert("a")
    rowcall.start()
    receiver.wait_for(21)
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])


def test_polling_waits_at_max_backlog_and_drops_nothing(db, rowcall, receiver):
    receiver.stop()
    rowcall.configure_job(receiver.sink(batch=1000, body="{{ id }}"), start="beginning", max_backlog="100KB")
    db.insert_many(20_000, "x" * 100)
    rowcall.start()
    assert rowcall.wait_for_state("waiting")["pending"] < 20_000
    receiver.start()
    rowcall.advance_clock(120)
    wait_for_value(lambda: [n for request in receiver.accepted() for n in request.json], list(range(1, 20_001)))


def test_once_drains_more_than_max_backlog_to_a_working_sink(db, rowcall):
    db.insert_many(20_000, "x" * 100)
    rowcall.configure_job(start="beginning", max_backlog="100KB")
    rowcall.once()
    assert rowcall.values("id") == list(range(1, 20_001))


@pytest.mark.concurrent
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_stop_in_a_backlog_finishes_its_tries_and_repeats_nothing(db, rowcall, receiver, manager, how):
    db.insert_many(500)
    receiver.script = [200] * 20
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(concurrency=2), start="beginning")
    service = rowcall.start()
    receiver.wait_for(22)
    service.process.send_signal(how)
    manager.expect("STOPPING=1")
    receiver.release()
    assert service.wait() == 0
    assert len(receiver.requests) < 500
    rowcall.once()
    assert sorted(receiver.values("id")) == list(range(1, 501))


def test_a_stop_in_a_back_off_does_not_wait_for_it(db, rowcall, receiver):
    db.insert("a", "b")
    receiver.script = [200, Reply(429, {"Retry-After": 600})]
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()
    wait_for_value(lambda: rowcall.sink_status()["state"], "unreachable")
    rowcall.stop()
    rowcall.advance_clock(601)
    rowcall.once()
    assert receiver.values() == ["a", "b"]


def test_a_kill_repeats_the_try_in_flight_under_its_id(db, rowcall, receiver):
    db.insert("a", "b", "c")
    receiver.script = [200]
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()
    receiver.wait_for(2)
    wait_for_value(lambda: rowcall.sink_status()["delivered"], 1)
    rowcall.kill()
    receiver.release()
    rowcall.once()
    assert tried(receiver) == ["a", "b", "b", "c"]
    assert receiver.requests[1].id == receiver.requests[2].id
