"""What the http sink makes of a status and of a body."""

import itertools
import json
import re
import time

import pytest

from support.delivering import assert_nowhere, complaints, deliver, failure_of, failures, outage_of
from support.receiver import Reply
from support.waiting import wait_until


def answer(value, status=200):
    return Reply(status, body=json.dumps(value).encode())


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_receiver_behind_a_proxy_that_is_away_costs_no_try_and_no_order(db, rowcall, receiver, status):
    db.insert_many(50)
    receiver.respond = lambda request: status
    assert f"unreachable: HTTP {status}" in outage_of(rowcall, receiver.sink())
    assert len(receiver.requests) < 5
    receiver.respond = lambda request: 200
    deliver(rowcall, receiver.sink())
    assert receiver.values("id") == list(range(1, 51))


def test_retry_after_on_a_503_outlasts_a_kill(db, rowcall, receiver):
    db.insert(*"abc")
    receiver.script = [Reply(503, {"Retry-After": 120})]
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.start()
    wait_until(lambda: "HTTP 503" in json.dumps(rowcall.sink_status()))
    rowcall.kill()
    assert "asked for a pause" in rowcall.once(code=1).stderr
    assert len(receiver.requests) == 1
    rowcall.advance_clock(121)
    rowcall.once()
    assert sorted(receiver.values()) == list("abc")


def test_unreachable_on_replaces_the_default(db, rowcall, receiver):
    db.insert("a")
    receiver.script = [500, 503]
    assert "HTTP 500" in outage_of(rowcall, receiver.sink(unreachable_on=[500]))
    assert failure_of(rowcall, receiver.sink(unreachable_on=[500])) == "HTTP 503"


def test_delivered_on_adds_statuses_that_expect_leaves_alone(db, rowcall, receiver):
    db.insert(*"abcd")
    receiver.script = [Reply(409, body=b"known"), 303, answer({"ok": True}), 404]
    assert failure_of(rowcall, receiver.sink(delivered_on=[303, 409], expect="ok")) == "HTTP 404"
    assert rowcall.sink_status()["delivered"] == 3


@pytest.mark.parametrize("status", [422, 503, 207])
def test_a_rejected_row_gets_no_further_try(db, rowcall, receiver, status):
    db.insert("bad", "good")
    receiver.script = [Reply(status, body=b"no such customer")]
    sink = receiver.sink(reject_on=[400, status], retry=["1ms"] * 3)
    assert failure_of(rowcall, sink) == f"HTTP {status}: no such customer"
    assert [request.json["v"] for request in receiver.requests] == ["bad", "good"]


CUT_SHORT = "the answer was cut short: "


@pytest.mark.parametrize(
    "reply, reason",
    [
        (answer({"errors": True}), '`expect` does not hold: {"errors": true}'),
        (answer({}), "`expect` does not hold: {}"),
        (Reply(body=b"<p>Hello"), "the answer is not JSON: <p>Hello"),
        (Reply(204), "the answer is empty, and `expect` needs JSON"),
        (
            Reply(headers={"Content-Length": 99}, body=[b'{"errors": false}']),
            CUT_SHORT + ".* 82 bytes .*",  # The words are libcurl's.
        ),
        (
            Reply(body=itertools.chain([b'{"errors": false}'], itertools.repeat(b" " * 65536))),
            CUT_SHORT + "it is longer than 16 MiB",
        ),
    ],
    ids=["false", "missing", "html", "empty", "broken off", "endless"],
)
def test_an_answer_that_is_not_as_expected_fails_the_try(db, rowcall, receiver, reply, reason):
    db.insert("a")
    receiver.script = [reply]
    failure = failure_of(rowcall, receiver.sink(expect="errors = false"))
    assert re.fullmatch(re.escape(f"HTTP {reply.status}, but {reason}").replace(re.escape(".*"), ".*"), failure)


def test_an_error_in_expect_fails_the_try(db, rowcall, receiver):
    db.insert("a")
    receiver.script = [answer({"count": "many"})]
    assert "`expect` failed" in failure_of(rowcall, receiver.sink(expect="count > 0"))


def test_the_answer_to_a_full_batch_is_read_however_slowly_it_comes(db, rowcall, receiver):
    def slowly():
        yield b'{"items": ' + json.dumps([{"index": {"status": 201, "note": "x" * 300}}] * 10_000).encode()
        time.sleep(1.6)  # Longer than a body that nobody reads is waited for.
        yield b', "errors": false}'

    db.insert("a")
    receiver.script = [Reply(body=slowly())]
    deliver(rowcall, receiver.sink(expect="errors = false and $count(items[index.status = 201]) = 10000"))


def test_an_answer_that_never_ends_fails_at_the_timeout(db, rowcall, receiver):
    def stall():
        yield b"true"
        receiver.hold()

    db.insert("a")
    receiver.script = [Reply(body=stall())]
    assert failure_of(rowcall, receiver.sink(expect="$", timeout="1s")).endswith(CUT_SHORT + "timed out after 1s")


def test_an_unexpected_answer_is_shown_without_a_secret_url(db, rowcall, receiver):
    db.insert("a")
    rowcall.secret("url", receiver.url + "/hooks/canary-path?key=canary-key")
    receiver.respond = lambda request: answer({"error": "no room", "path": request.path})
    done = deliver(rowcall, receiver.sink(url={"secret": "url"}, expect="ok"), code=1)
    assert "no room" in failures(rowcall)[0]
    assert_nowhere(rowcall, "canary", done)


def test_test_shows_the_rules_and_check_takes_their_names_for_no_columns(db, rowcall, receiver):
    db.insert("a")
    sink = receiver.sink(delivered_on=[409], reject_on=[400, 422], unreachable_on=[], expect="errors = false")
    assert complaints(rowcall, sink) == []
    assert '"errors"' not in "".join(((done := rowcall.run("check")).stdout, done.stderr))
    shown = [line.strip() for line in rowcall.run("test", "j").stdout.splitlines()]
    assert shown[-4:] == ["delivered_on: [409]", "reject_on: [400,422]", "unreachable_on: []", "expect: errors = false"]


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"reject_on": ["4xx"]}, "reject_on must be a list of HTTP statuses, each from 200 to 599"),
        ({"delivered_on": [4090]}, "delivered_on must be a list of HTTP statuses, each from 200 to 599"),
        ({"delivered_on": [409], "reject_on": [409]}, "reject_on: 409 is also in another list of statuses"),
        ({"expect": "id = $TriggerData.id"}, "expect: there is no $TriggerData here"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(offline, keys, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, {"type": "http", "url": "http://localhost/"} | keys, "--offline") == [complaint]
