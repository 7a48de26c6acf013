"""The time from a commit to the sink."""

import contextlib
import select
import statistics
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.report import Line, ms
from benchmarks.rig import Rig, expect
from support.round_trips import CountingProxy
from support.waiting import wait_until

RATE = 200

TRIGGER = """
    CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_notify('orders', to_json(NEW.created_at) #>> '{}'); RETURN NULL; END $$;
    CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
"""

WRITER = "INSERT INTO orders (created_at, customer, status) VALUES (clock_timestamp(), 'customer', 'new')"


def since(timestamp: str, moment: float) -> float:
    return moment - datetime.fromisoformat(timestamp).timestamp()


def p99(delays: list[float]) -> float:
    return statistics.quantiles(delays, n=100, method="inclusive")[98]


def listen(connection: Any, count: int) -> list[float]:
    """The delays of that many notifications."""
    delays: list[float] = []
    while len(delays) < count:
        if not select.select([connection], [], [], 30)[0]:
            raise TimeoutError("the notifications stopped")
        connection.poll()
        moment = time.time()
        delays += [since(each.payload, moment) for each in connection.notifies]
        connection.notifies.clear()
    return delays


def compare(rig: Rig, name: str, allowance: float, **job: Any) -> Line:
    """The agent and the listener see the same commits."""
    rows = RATE * rig.scaled(10)
    db = rig.new_orders(1000)
    db.execute(TRIGGER)
    agent = rig.agent(db, STDOUT_SINK, **job)
    agent.once()
    arrivals = Arrivals(rig, agent)
    db.execute(WRITER)
    arrivals.take(1)  # Now it is connected.

    db.execute("LISTEN orders")
    writer = rig.pgbench(db, f"--rate={RATE}", f"--transactions={rows}", script=WRITER)
    theirs = p99(listen(db.connection, rows))
    expect("pgbench's exit code", writer.wait(), 0)
    events = arrivals.take(rows)
    agent.stop()
    expect("distinct rows", len({row["id"] for _, row in events}), rows)
    ours = p99([since(row["created_at"], moment) for moment, row in events])
    work = f"Commit to sink at {RATE} rows/s, p99, {name}"
    target = f"≤ reference + {allowance * 1000:.0f} ms"
    return Line(work, ms(ours), f"bare LISTEN: {ms(theirs)}", ours / theirs, target, ours <= theirs + allowance)


def commit_to_sink(rig: Rig) -> Iterator[Line]:
    yield compare(rig, "`wake_on`", 0.003, wake_on="orders")
    yield compare(rig, '`interval = "100ms"`', 0.120, interval="100ms")


def round_trips(rig: Rig) -> Iterator[Line]:
    """Of polls by `interval`, each of which begins with the one reading of the open transactions."""
    for cursor in ("id", "created_at"):
        db = rig.new_orders(1000)
        proxy = rig.cleanup.enter_context(contextlib.closing(CountingProxy(db.cluster.port)))
        agent = rig.agent(db, STDOUT_SINK, cursor=cursor, interval="200ms", lookback=0)
        agent.secret("reader", db.dsn(port=proxy.port))
        agent.once()
        arrivals = Arrivals(rig, agent)
        counts = []
        for _ in range(5):
            agent.wait_for_poll()
            before = len(proxy.requests)
            db.execute(WRITER)
            arrivals.take(1)
            wait_until(lambda: len(whole_polls(proxy.requests[before:])) >= 2, "two polls")
            counts.append(max(whole_polls(proxy.requests[before:])))
        agent.stop()
        count = statistics.median_high(counts)
        work = f"Round trips in a poll that finds one row, by `{cursor}`"
        yield Line(work, str(count), target="≤ 6", met=count <= 6)


def whole_polls(requests: list[bytes]) -> list[int]:
    """The number of requests from each reading of the open transactions to the next."""
    starts = [place for place, request in enumerate(requests) if b"pg_lock_status" in request]
    return [end - start for start, end in zip(starts, starts[1:])]
