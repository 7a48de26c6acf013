"""What every type of sink promises. A case is made only for the types to which it applies."""

import re
import resource
import time

import pytest

from support.brokers import PASSWORD, TOO_LARGE
from support.targets import TARGETS, WRONG_PASSWORD
from support.waiting import wait_for_value, wait_until

RETRIES = ["50ms"] * 3


def sinks(applies=lambda kind: True):
    names = [name for name, kind in TARGETS.items() if applies(kind)]
    return pytest.mark.parametrize("target", names, indirect=True)


every_sink = sinks()
remote_sinks = sinks(lambda kind: kind.is_remote)
queue_sinks = sinks(lambda kind: kind.is_queue)


@pytest.fixture
def target(request, db):
    db.execute("ALTER TABLE t ADD place text DEFAULT 'good'")
    return TARGETS[request.param](request)


def numbered(count):
    return [f"row {n} {'.' * 100}" for n in range(count)]


def failed_runs(rowcall):
    return rowcall.runs("--status", "failed")


def without_repeats(items):
    return list(dict.fromkeys(items))


@every_sink
def test_all_arrive_in_order_each_with_its_id(db, rowcall, target):
    values = numbered(target.backlog)
    db.insert(*values)
    target.configure()
    rowcall.once()
    arrivals = target.arrivals()
    assert [arrival.v for arrival in arrivals] == values
    ids = {arrival.id for arrival in arrivals}
    assert len(ids) == len(values)
    assert all(re.fullmatch("evt_[0-9a-f]{28}", each) for each in ids)
    finished = {run["id"] for run in rowcall.runs()}
    assert finished and finished <= ids


@every_sink
@pytest.mark.concurrent
def test_an_entity_keeps_its_order_under_concurrency(db, rowcall, target):
    db.execute("ALTER TABLE t ADD owner int GENERATED ALWAYS AS (id % 7) STORED")
    db.insert(*map(str, range(70)))
    target.configure(job={"entity": "owner"}, concurrency=3)
    rowcall.once()
    arrived = [int(value) for value in target.values()]
    for owner in range(7):
        assert [n for n in arrived if n % 7 == owner] == list(range(owner, 70, 7))


@every_sink
def test_a_value_that_looks_like_syntax_arrives_as_text(db, rowcall, target):
    values = ["$(touch x) `id` '\"\\ ../ {{ id }} %s'); --", "a\n*1\nPING\n.\nPUB x 0\n\nb", "Grüße 東京 🙂"]
    db.insert(*values)
    target.configure()
    rowcall.once()
    assert target.values() == values


@every_sink
def test_check_and_test_deliver_nothing(db, rowcall, target):
    db.insert("previewed")
    target.configure()
    checked, tested = rowcall.run("check"), rowcall.run("test", "j")
    assert "previewed" in tested.stdout
    assert "canary" not in checked.stdout + checked.stderr + tested.stdout + tested.stderr
    assert target.arrivals() == []


@sinks(lambda kind: kind.routes)
def test_a_missing_destination_fails_its_event_alone(db, rowcall, target):
    db.execute("INSERT INTO t (v, place) VALUES ('a', 'good'), ('lost', 'missing'), ('b', 'good')")
    target.configure()
    rowcall.once(code=1)
    assert target.values() == ["a", "b"]
    (failed,) = failed_runs(rowcall)

    target.configure(**{key: _rerouted(value) for key, value in target.keys().items()})
    rowcall.run("retry", "j")
    rowcall.once()
    assert target.arrivals()[2:] == [(failed["id"], "lost")]


def _rerouted(value):
    if isinstance(value, list):
        return [_rerouted(item) for item in value]
    if isinstance(value, str):
        return value.replace("{{ place }}", "{{ 'good' }}").replace("row.place", "'good'")
    return value


@sinks(lambda kind: kind.limits_size)
def test_a_message_that_is_too_large_fails_alone(db, rowcall, target):
    db.insert("a", "x" * TOO_LARGE, "b")
    target.configure()
    rowcall.once(code=1)
    assert target.values() == ["a", "b"]
    assert len(failed_runs(rowcall)) == 1


@sinks(lambda kind: not kind.limits_size)
def test_a_large_message_arrives_whole(db, rowcall, target):
    db.insert("x" * TOO_LARGE)
    target.configure()
    rowcall.once()
    assert target.values() == ["x" * TOO_LARGE]


@sinks(lambda kind: kind.has_login)
def test_a_wrong_password_spends_no_try_and_is_not_shown(db, rowcall, target):
    db.insert("a", "b")
    target.password_is_right = False
    target.configure()
    refused, checked = rowcall.once(code=1), rowcall.run("check", code=None)
    assert checked.returncode != 0
    assert failed_runs(rowcall) == []
    shown = refused.stderr + checked.stdout + checked.stderr
    saved = b"".join(path.read_bytes() for path in rowcall.folder.glob("rowcall.db*"))
    assert WRONG_PASSWORD not in shown and WRONG_PASSWORD.encode() not in saved

    target.password_is_right = True
    target.configure()
    assert PASSWORD not in rowcall.once().stderr
    assert target.values() == ["a", "b"]


@sinks(lambda kind: kind.has_login)
def test_a_password_whose_file_is_rewritten_is_taken_with_no_signal(db, rowcall, target):
    def write_secrets():
        keys = target.keys()
        for table in (keys, keys.get("properties", {}), keys.get("aws", {})):
            for key in table.keys() & {"url", "password", "sasl.password", "secret_access_key"}:
                rowcall.secret(key, table[key])
                table[key] = {"secret": key}
        target.databases()
        return keys

    db.insert("a", "b")
    target.password_is_right = False
    target.configure(**write_secrets())
    rowcall.start().wait_for_log("unreachable")
    target.password_is_right = True
    write_secrets()
    wait_for_value(target.values, ["a", "b"])
    assert failed_runs(rowcall) == []


@remote_sinks
def test_a_receiver_that_is_down_at_the_start_spends_no_try(db, rowcall, target):
    db.insert("a", "b", "c")
    target.configure()
    target.proxy.refuse()
    rowcall.once(code=1)
    assert failed_runs(rowcall) == []
    target.proxy.restore()
    rowcall.once()
    assert target.values() == ["a", "b", "c"]


@remote_sinks
def test_a_receiver_that_goes_away_in_mid_stream_loses_nothing(db, rowcall, target):
    values = numbered(target.backlog)
    db.insert(*values)
    # A queue sends again within the try. The others cannot tell this from a receiver that chokes on the row.
    target.configure(retry=[] if target.is_queue else RETRIES)
    target.proxy.fuse = len("".join(values))
    rowcall.start()
    wait_until(lambda: target.proxy.blown)
    assert len(target.arrivals()) < len(values)
    target.proxy.restore()
    wait_for_value(lambda: sorted(set(target.values())), sorted(values))
    rowcall.stop()
    arrivals = without_repeats(target.arrivals())
    assert len(arrivals) == len(values), "a repeat has the id of the first time"
    if target.is_queue:
        assert [arrival.v for arrival in arrivals] == values
    assert failed_runs(rowcall) == []


# Takes every descriptor that select() can watch, and becomes the agent.
CROWDED = ["bash", "-c", 'ulimit -Sn 2048; for n in {3..1100}; do eval "exec $n</dev/null"; done; exec "$@"', "-"]


@pytest.mark.footprint  # UBSan takes every object for invalid when it cannot open a pipe.
@every_sink
def test_a_shortage_of_descriptors_is_named_and_spends_no_try(db, rowcall, target):
    target.configure()
    rowcall.command[:0] = CROWDED
    service = rowcall.start()
    rowcall.command = rowcall.command[len(CROWDED) :]
    rowcall.wait_for_poll()
    limits = resource.prlimit(service.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(service.pid, resource.RLIMIT_NOFILE, (1024, limits[1]))
    db.insert("a")
    service.wait_for_log("the agent has run out of file descriptors, at its limit of 1024")
    resource.prlimit(service.pid, resource.RLIMIT_NOFILE, limits)
    wait_for_value(target.values, ["a"])
    assert failed_runs(rowcall) == []


def start_and_deliver(db, rowcall, target, value):
    db.insert(value)
    rowcall.start()
    wait_until(lambda: rowcall.runs("--status", "ok"))


@remote_sinks
def test_a_connection_dropped_while_idle_spends_no_try(db, rowcall, target):
    target.configure()
    start_and_deliver(db, rowcall, target, "a")
    target.proxy.cut()
    db.insert("b")
    wait_for_value(target.values, ["a", "b"])
    assert failed_runs(rowcall) == []


@queue_sinks
def test_a_connection_that_went_silent_while_idle_spends_no_try(db, rowcall, target):
    target.configure(timeout="4s")
    start_and_deliver(db, rowcall, target, "a")
    target.proxy.silence()
    time.sleep(1.1)  # A connection is trusted for a second after its last use.
    connections = target.proxy.connections
    db.insert("b")
    wait_until(lambda: target.proxy.connections > connections)
    target.proxy.restore()
    wait_for_value(target.values, ["a", "b"])
    assert failed_runs(rowcall) == []


@remote_sinks
def test_a_try_ends_in_time_when_the_receiver_never_answers(db, rowcall, target):
    db.insert("a")
    target.configure(timeout="300ms")
    target.proxy.silence()
    rowcall.once(code=1, timeout=10)


@queue_sinks
def test_a_message_is_not_delivered_until_it_is_acknowledged(db, rowcall, target):
    db.insert("x" * 900_000)
    target.configure(timeout="3s" if target.keys()["type"] == "kafka" else "1500ms")
    target.proxy.fuse, target.proxy.on_blow = 100_000, target.proxy.silence
    rowcall.once(code=1, timeout=10)
    (failed,) = failed_runs(rowcall)
    assert re.fullmatch(r"no acknowledgement within \S+", failed["error"])


@queue_sinks
def test_a_broker_that_is_killed_and_comes_back_loses_nothing(db, rowcall, target):
    target.configure()
    start_and_deliver(db, rowcall, target, "first")
    values = numbered(target.backlog)
    db.insert(*values[:1500])
    target.broker.kill()
    try:
        db.insert(*values[1500:])
        rowcall.service.wait_for_log("cannot connect")
        rowcall.kill()
    finally:
        target.broker.start()
    rowcall.once()
    assert [arrival.v for arrival in without_repeats(target.arrivals())] == ["first", *values]
    assert failed_runs(rowcall) == []
