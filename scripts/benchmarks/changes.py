"""Finding updates and deletes."""

import contextlib
import itertools
import json
import statistics
import time
from collections.abc import Iterator

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.drains import copy_of_orders
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, MIB, Agent, Database, Rig, Run, median_of, client, expect, in_turns, run_once, timed
from support.proxy import Proxy

BODY = {"body": "{{ $Event }}"}

TRACKED = """
    CREATE TABLE tracked AS SELECT *, created_at - id * interval '1 second' AS updated_at FROM orders;
    ALTER TABLE tracked ADD PRIMARY KEY (id);
    CREATE INDEX ON tracked (updated_at, id);
"""


def watcher(rig: Rig, db: Database) -> Agent:
    return rig.agent(db, FILE_SINK | BODY, cursor=None, events="*")


def expect_raised_quantities(agent: Agent, rows: int, times: int) -> None:
    """Every order has one update, in order, from its old `qty` to the next. Removes the file."""
    number = 0
    with agent.output_file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            data = json.loads(line)["data"]
            old, new = data["oldData"], data["newData"]
            expect("an update", (new["id"], new["qty"]), (number, number % 7 + times))
            expect("its old values", old, new | {"qty": new["qty"] - 1})
    expect("updates in the file", number, rows)
    agent.output_file.unlink()


def whole_table(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(rig.rows)
    reference = rig.rows / copy_of_orders(rig).seconds
    agents = []

    def copy() -> Run:
        agents.append(watcher(rig, db))
        return run_once(agents[-1])

    copying = median_of(copy)
    work = f"The first copy of {rig.rows:,} rows"
    yield report.speed(work, rig.rows / copying.seconds, "`psql \\copy`", reference, 0.5)
    yield report.memory(copying.memory, 48)
    agent = agents[-1]
    size = sum(file.stat().st_size for file in agent.folder.glob("rowcall.db*"))
    heap = db.value("SELECT pg_relation_size('orders')")
    yield report.cost("… its state file", size / MIB, "the table's heap", heap / MIB, 1, "{:.1f} MiB")

    turns = itertools.count(1)

    def update() -> Run:
        db.execute("UPDATE orders SET qty = qty + 1")
        db.execute("VACUUM ANALYZE orders")
        db.execute("CHECKPOINT")
        run = run_once(agent)
        expect_raised_quantities(agent, rig.rows, next(turns))
        return run

    updating = median_of(update)
    work = f"{rig.rows:,} rows updated, found and delivered with old and new values"
    yield report.speed(work, rig.rows / updating.seconds, "`psql \\copy`", reference, 0.5)
    yield report.memory(updating.memory, 48)


def ten_times_the_copy(rig: Rig) -> Iterator[Line]:
    def copy(rows: int) -> Run:
        db = rig.orders(rows)
        return median_of(lambda: run_once(watcher(rig, db)))

    small, large = copy(rig.rows), copy(10 * rig.rows)
    work, reference = f"The first copy of {10 * rig.rows:,} rows", f"{rig.rows:,} rows"
    yield report.cost(work, large.seconds, reference, small.seconds, 12, "{:.2f} s")
    yield report.cost("… peak memory", large.memory / MIB, reference, small.memory / MIB, 1.25, "{:.1f} MiB")


def sweep(rig: Rig) -> Iterator[Line]:
    rig.pause_autovacuum()
    db = rig.new_orders(rig.rows)
    agent = watcher(rig, db)
    copying = run_once(agent)
    turns = itertools.count(1)

    def find_ten_changes() -> Run:
        turn = next(turns)
        ids = [turn + tenth * (rig.rows // 10) for tenth in range(10)]
        db.execute("UPDATE orders SET qty = -1 WHERE id = ANY (%s)", ids[::2])
        db.execute("DELETE FROM orders WHERE id = ANY (%s)", ids[1::2])
        run = rig.with_server_time(db, lambda: run_once(agent))
        expect("events", sorted(agent.values("event")), ["delete"] * 5 + ["update"] * 5)
        agent.output_file.unlink()
        return run

    query = "SET max_parallel_workers_per_gather = 0; SELECT sum(hashtextextended(o::text, 0)) FROM orders o"
    ours, theirs = in_turns(
        find_ten_changes, lambda: rig.with_server_time(db, lambda: timed(lambda: client(db, "psql", "-Xc", query)))
    )
    work, reference = f"The server's CPU for a sweep of {rig.rows:,} rows that finds ten changes", "one `sum(hashtextextended(…))`"
    yield report.cost(work, ours.server_seconds, reference, theirs.server_seconds, 0.2, "{:.2f} s")

    proxy = rig.cleanup.enter_context(contextlib.closing(Proxy(rig.cluster.port)))
    agent.secret("reader", db.dsn(port=proxy.port))
    run_once(agent)
    moved = proxy.bytes_to_client + proxy.bytes_to_server
    yield Line("… bytes moved without changes, both ways", f"{moved / 1000:,.0f} kB", target="< 1 MB", met=moved < 1_000_000)

    yield report.memory(max(copying.memory, ours.memory), 48)


def updates_by_cursor(rig: Rig) -> Iterator[Line]:
    def measure(rows: int) -> tuple[float, int]:
        """Milliseconds from a wake-up to the last of 100 events, and the peak memory."""
        db = rig.orders(rows)
        db.execute(TRACKED)
        db.execute("VACUUM ANALYZE tracked")
        db.execute("CHECKPOINT")
        job = {"table": "tracked", "cursor": "updated_at", "events": "update", "wake_on": "tracked"}
        agent = rig.agent(db, STDOUT_SINK | BODY, **job)
        copying = run_once(agent)
        arrivals = Arrivals(rig, agent)
        times = []
        for turn in range(10):
            ids = [1 + turn + step * (rows // 100) for step in range(100)]
            db.execute("UPDATE tracked SET qty = qty + 1, updated_at = now() WHERE id = ANY (%s)", ids)
            began = time.time()
            db.execute("NOTIFY tracked")
            events = arrivals.take(100)
            expect("updated rows", sorted(event["data"]["newData"]["id"] for _, event in events), ids)
            times.append(events[-1][0] - began)
        peak = max(copying.memory, agent.service.memory("VmHWM"))
        agent.stop()
        db.execute("DROP TABLE tracked")
        return 1000 * statistics.median(times[1:]), peak  # The first turn waits for the start.

    (large, peak), (small, _) = measure(rig.rows), measure(1000)
    work = f"100 updates found by cursor in {rig.rows:,} rows"
    yield report.cost(work, large, "1,000 rows", small, 1.5, "{:.1f} ms")
    yield report.memory(peak, 48)
