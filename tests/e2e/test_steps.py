"""`after` and `$Answer`."""

import collections
import json

import pytest

from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


def answer(request):
    return Reply(body=json.dumps({"number": f"N{request.json['id']}"}).encode())


def refuse(receiver, value):
    receiver.respond = lambda request: 500 if request.json["v"] == value else answer(request)


def configure(rowcall, receiver, first=None, second=None, more=None, **job):
    """The sink "erp" answers with a number, which "out" writes down. None removes a key."""
    sinks = {
        "out": rowcall.file_sink(**{"after": "erp", "body": "{{ v & ' ' & $Answer.number }}"} | (second or {})),
        "erp": receiver.sink(**{"retry": []} | (first or {})),
    } | (more or {})
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks), **job)}, sinks=sinks)


def assert_nothing_is_left(rowcall):
    assert [rowcall.job_status()[key] for key in ("pending", "failed", "backlog_bytes")] == [0, 0, 0]


def test_a_chain_and_two_sinks_after_one_each_get_their_answer(db, rowcall, receiver):
    db.insert("a", "skip", "b")
    refuse(receiver, None)
    more = {
        "shout": {"type": "shell", "after": "erp", "command": ["echo", "{{ $Answer.number }}!"]},
        "last": rowcall.file_sink(path="last", after="shout", body="{{ $Answer }}"),
    }
    configure(rowcall, receiver, first={"when": "v != 'skip'"}, more=more)
    rowcall.once()
    assert rowcall.rows() == ["a N1", "b N3"]
    assert rowcall.rows("last") == ["N1!", "N3!"]
    skipped = {run["sink"]: run["error"] for run in rowcall.runs("--status", "skipped")}
    assert skipped["last"] == 'sink "shout" has skipped it' and len(skipped) == 4
    assert_nothing_is_left(rowcall)
    assert not any(b"N3!" in path.read_bytes() for path in rowcall.folder.glob("rowcall.db*"))


@pytest.mark.parametrize("command, expected", [("retry", ["b N2", "bad N1"]), ("discard", ["b N2"])])
def test_the_second_step_waits_for_a_failed_first_and_shares_its_fate(db, rowcall, receiver, command, expected):
    db.insert("bad", "b")
    refuse(receiver, "bad")
    configure(rowcall, receiver, more={"last": rowcall.file_sink(path="last", after="out")})
    rowcall.once(code=1)
    rowcall.once()
    assert rowcall.rows() == ["b N2"]
    assert [rowcall.sink_status("out")[key] for key in ("state", "pending", "failed")] == ["ok", 1, 0]
    waiting = {run["sink"]: run["error"] for run in rowcall.runs("--status", "queued")}
    assert waiting == {"out": 'waits for sink "erp"', "last": 'waits for sink "out"'}
    refuse(receiver, None)
    assert rowcall.run(command, "j").stdout.startswith("1 run ")
    rowcall.once()
    assert rowcall.rows() == expected and len(rowcall.rows("last")) == len(expected)
    assert_nothing_is_left(rowcall)


def test_the_second_step_keeps_an_entitys_order_behind_a_retry_of_the_first(db, rowcall, receiver):
    db.insert("x", "y", "x")
    refuse(receiver, None)
    receiver.script = [500]
    configure(rowcall, receiver, first={"retry": ["1m"]}, entity="v")
    rowcall.once(code=1)
    db.insert("x")
    rowcall.advance_clock(120)
    rowcall.once()
    assert rowcall.rows() == ["y N2", "x N1", "x N3", "x N4"]


@pytest.mark.concurrent
def test_a_first_step_that_hangs_holds_up_no_other_entity(db, rowcall, receiver):
    db.insert("slow", "b")
    receiver.respond = lambda request: receiver.hold(answer(request)) if request.json["id"] == 1 else answer(request)
    configure(rowcall, receiver, first={"concurrency": 2})
    rowcall.start()
    wait_for_value(rowcall.rows, ["b N2"])
    receiver.release()
    wait_for_value(rowcall.rows, ["b N2", "slow N1"])


def test_a_kill_between_the_steps_does_not_repeat_the_first(db, rowcall, receiver):
    db.insert("a")
    refuse(receiver, None)
    configure(rowcall, receiver, second={"path": "later/out"})
    rowcall.start()
    wait_for_value(lambda: rowcall.sink_status("out")["state"], "unreachable")
    rowcall.kill()
    (rowcall.folder / "later").mkdir()
    rowcall.once()
    assert rowcall.rows("later/out") == ["a N1"] and len(receiver.requests) == 1


def test_answers_that_wait_stay_within_max_backlog(db, rowcall, receiver):
    db.insert_many(40)
    receiver.respond = lambda request: Reply(body=json.dumps({"number": "N", "more": "x" * 50_000}).encode())
    configure(rowcall, receiver, second={"path": "later/out"}, max_backlog="200KB")
    rowcall.once(code=1)
    assert len(receiver.requests) < 10
    (rowcall.folder / "later").mkdir()
    rowcall.once()
    assert len(rowcall.rows("later/out")) == len(receiver.requests) == 40


def test_taking_after_out_lets_the_waiting_runs_go(db, rowcall, receiver):
    db.insert("bad")
    refuse(receiver, "bad")
    configure(rowcall, receiver)
    rowcall.once(code=1)
    configure(rowcall, receiver, second={"after": None, "body": "{{ v }}"})
    rowcall.once()
    assert rowcall.rows() == ["bad"]


def test_a_backlog_from_before_after_fails_for_want_of_an_answer(db, rowcall, receiver):
    db.insert("old")
    refuse(receiver, None)
    configure(rowcall, receiver, second={"after": None, "path": "missing/out"})
    rowcall.once(code=1)
    db.insert("new")
    configure(rowcall, receiver)
    rowcall.once(code=1)
    assert rowcall.rows() == ["new N2"]
    (run,) = rowcall.runs("--status", "failed")
    assert "there is no $Answer" in run["error"]


def test_a_renamed_first_sink_does_not_count_as_having_delivered(db, rowcall, receiver):
    def configure_with(name):
        sinks = {name: receiver.sink(), "out": rowcall.file_sink(after=name)}
        rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)

    db.insert("a", "b")
    receiver.stop()
    configure_with("erp")
    rowcall.once(code=1)
    receiver.start()
    configure_with("renamed")
    assert "never had this event" in rowcall.once(code=1).stderr
    assert rowcall.values() == []
    configure_with("erp")
    rowcall.run("retry", "j")
    rowcall.once()
    assert rowcall.values() == receiver.values() == ["a", "b"]


def test_an_answer_may_begin_with_a_byte_order_mark(db, rowcall, receiver):
    db.insert("a")
    receiver.respond = lambda request: Reply(body=b'\xef\xbb\xbf{"number": "N1"}')
    configure(rowcall, receiver, first={"expect": "number = 'N1'"})
    rowcall.once()
    assert rowcall.rows() == ["a N1"]


def test_the_test_command_takes_an_answer(db, rowcall, receiver):
    db.insert("a")
    configure(rowcall, receiver)
    for given in ('{"number": "N7"}', 'erp={"number": "N7"}'):
        shown = rowcall.run("test", "j", "--answer", given).stdout
        assert shown.index('sink "erp" (http)') < shown.index('once sink "erp" has delivered it') < shown.index('"a N7"')
    assert "--answer 'erp=" in rowcall.run("test", "j").stdout
    assert "no effect" in rowcall.run("test", "j", "--answer", "out=1", code=2).stderr
    configure(rowcall, receiver, first={"when": "false"})
    assert 'nothing, since sink "erp" skips it' in rowcall.run("test", "j").stdout


@pytest.mark.parametrize(
    "first, second, sinks, words",
    [
        ({"after": "b"}, {"after": "a"}, "ab", 'cycle: "a" after "b" after "a"'),
        ({"after": "a"}, {}, "ab", 'cycle: "a" after "a"'),
        ({}, {"after": "c"}, "ab", 'there is no sink "c"'),
        ({}, {"after": "a"}, "b", 'sink "b" runs after "a", which this job lacks'),
        ({}, {"after": "a", "when": "$Answer.ok"}, "ab", 'the file sink "a" gives none'),
    ],
)
def test_an_after_that_cannot_work_is_a_configuration_error(rowcall, first, second, sinks, words):
    both = {"a": rowcall.file_sink(**first), "b": rowcall.file_sink(**second)}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=both)
    assert words in rowcall.once(code=78).stderr


@pytest.mark.concurrent
def test_the_outbox_example_keeps_each_aggregates_order_through_failures_and_a_kill(db, rowcall, receiver):
    db.execute(
        "CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text NOT NULL, aggregate_id text NOT NULL,"
        " type text NOT NULL, payload jsonb NOT NULL); GRANT ALL ON outbox TO reader;"
        "INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)"
        " SELECT 'order', n % 5, 'changed', jsonb_build_object('n', n) FROM generate_series(1, 100) n"
    )
    failed = set()

    def respond(request):
        number = request.json["data"]["n"]
        fails = number in (11, 42, 43) and number not in failed
        failed.add(number)
        return 500 if fails else 200

    receiver.respond = respond
    rowcall.use_example("outbox.toml", {"https://events.example.com": receiver.url})
    rowcall.run("check")
    rowcall.start()
    receiver.wait_for(30)
    rowcall.kill()
    rowcall.start()
    wait_until(lambda: db.value("SELECT count(*) FROM outbox") == 0, "an empty outbox")
    by_aggregate = collections.defaultdict(list)
    for request in receiver.accepted():
        by_aggregate[request.path, request.json["key"]].append(request.json["data"]["n"])
    assert all(numbers == sorted(numbers) for numbers in by_aggregate.values())
    assert {n for numbers in by_aggregate.values() for n in numbers} == set(range(1, 101))
    assert set(by_aggregate) == {("/order", str(key)) for key in range(5)}
