"""An outage costs no row a try, and a row that looks like an outage holds up no other."""

import pytest

from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


def values_of(request):
    return request.json if isinstance(request.json, list) else [request.json]


def delivered(receiver):
    return [value for request in receiver.accepted() for value in values_of(request)]


def configure(rowcall, receiver, answer, entity=None, **keys):
    """The receiver gives `answer` to any request with a value that starts with "bad"."""
    receiver.respond = lambda request: answer if any(v.startswith("bad") for v in values_of(request)) else 200
    rowcall.configure_job(receiver.sink(**{"body": "{{ v }}", "retry": []} | keys), start="beginning", entity=entity)


def test_an_outage_that_answers_spends_no_try_and_ends_in_order(db, rowcall, receiver):
    db.insert(*"abcdef")
    configure(rowcall, receiver, 200)
    receiver.respond = lambda request: 503
    for _ in range(3):
        rowcall.once(code=1)
    assert len(receiver.requests) <= 10
    assert {(run["status"], run["tries"]) for run in rowcall.runs()} == {("queued", 0)}
    receiver.respond = lambda request: 200
    rowcall.once()
    assert delivered(receiver) == list("abcdef")


def test_a_receiver_that_comes_back_for_the_probe_costs_no_try(db, rowcall, receiver):
    db.insert(*"abc")
    configure(rowcall, receiver, 200)
    receiver.script = [503, 503]
    rowcall.once()
    assert delivered(receiver) == list("bac")
    assert {run["tries"] for run in rowcall.runs()} == {1}


@pytest.mark.parametrize("keys", [{}, {"concurrency": 4}, {"batch": 3}], ids=["single", "concurrent", "batch"])
def test_a_row_that_always_draws_503_spends_its_tries_and_the_rest_flows(db, rowcall, receiver, keys):
    db.insert("a", "bad", *"bcde")
    configure(rowcall, receiver, 503, retry=["10ms", "10ms"], **keys)
    if "concurrency" in keys:
        db.insert_many(50, "more")
    rowcall.start()
    wait_until(lambda: set(delivered(receiver)) >= set("abcde"), "the other rows")
    db.insert("later")
    wait_for_value(lambda: [run["tries"] for run in rowcall.runs("--status", "failed")], [3])
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("state", "pending")], ["ok", 0])


def test_one_run_gets_past_several_such_rows(db, rowcall, receiver):
    db.insert("bad1", "bad2", "bad3", "bad4", "a", "b")
    configure(rowcall, receiver, 502)
    rowcall.once(code=1)
    assert sorted(delivered(receiver)) == ["a", "b"]
    assert rowcall.sink_status()["failed"] == 4


def test_a_probe_heeds_retry_after_from_one_run_to_the_next(db, rowcall, receiver):
    db.insert("bad", "a", "b")
    configure(rowcall, receiver, Reply(503, {"Retry-After": 120}))
    for requests in (1, 2, 4):
        rowcall.once(code=1)
        rowcall.once(code=1)
        assert len(receiver.requests) == requests
        rowcall.advance_clock(121)
    rowcall.once(code=1)
    assert delivered(receiver) == ["a", "b"]
    assert rowcall.sink_status()["failed"] == 1


def test_a_probe_is_found_behind_thousands_of_events_of_the_same_entity(db, rowcall, receiver):
    db.insert_many(4000, "bad")
    db.insert("a")
    configure(rowcall, receiver, 503, entity="v", retry=["1h"])
    rowcall.once(code=1)
    assert [request.json for request in receiver.requests] == ["bad", "bad", "a", "bad"]
    assert rowcall.sink_status()["pending"] == 4000


def test_a_sink_that_blocks_makes_no_probe(db, rowcall, receiver):
    db.insert("bad", "a")
    configure(rowcall, receiver, 503, on_failure="block")
    for _ in range(3):
        rowcall.once(code=1)
    assert [request.json for request in receiver.requests] == ["bad"] * 3


def test_a_rejected_batch_is_split_until_only_its_bad_rows_fail(db, rowcall, receiver):
    values = [f"bad{n}" if n in (7, 40) else str(n) for n in range(64)]
    db.insert(*values)
    configure(rowcall, receiver, 422, batch=64, reject_on=[422], retry=["1m"], concurrency=1)
    rowcall.once(code=1)
    assert delivered(receiver) == [value for value in values if not value.startswith("bad")]
    assert [run["tries"] for run in rowcall.runs("--status", "failed")] == [1, 1]
    assert len(receiver.requests) == 23


@pytest.mark.parametrize("status", [429, 503])
def test_a_limit_on_the_rate_costs_no_row_a_try(db, rowcall, receiver, status):
    """Every third request gets through, which is always the probe."""
    db.insert(*"abcd")
    configure(rowcall, receiver, 200)
    receiver.respond = lambda request: 200 if len(receiver.requests) % 3 == 0 else status
    rowcall.start()
    wait_for_value(lambda: sorted(delivered(receiver)), list("abcd"))


def test_a_blamed_row_heeds_retry_after(db, rowcall, receiver):
    db.insert("bad", "a")
    configure(rowcall, receiver, 503, retry=["1m"] * 3)
    rowcall.once(code=1)
    receiver.respond = lambda request: Reply(429, {"Retry-After": 600})
    before = len(receiver.requests)
    for _ in range(3):
        rowcall.advance_clock(70)
        rowcall.once(code=None)
    assert len(receiver.requests) == before + 1
