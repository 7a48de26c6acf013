"""Finding updates and deletes."""

import contextlib
import statistics
import time
from collections.abc import Iterator

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Rig, best, client, expect, run_once, timed
from support.proxy import Proxy

BODY = {"body": "{{ $Event }}"}

TRACKED = """
    CREATE TABLE tracked AS SELECT *, created_at - id * interval '1 second' AS updated_at FROM orders;
    ALTER TABLE tracked ADD PRIMARY KEY (id);
    CREATE INDEX ON tracked (updated_at, id);
"""


def sweep(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(rig.rows)
    agent = rig.agent(db, FILE_SINK | BODY, cursor=None, events="*")
    copying = run_once(agent)
    ours = best(lambda: run_once(agent))
    query = "SELECT sum(hashtextextended(o::text, 0)) FROM orders o"
    theirs = best(lambda: timed(lambda: client(db, "psql", "-Xc", query)))
    work = f"A sweep of {rig.rows:,} unchanged rows"
    yield report.cost(work, ours.seconds, "one `sum(hashtextextended(…))`", theirs.seconds, 2, "{:.2f} s")

    proxy = rig.cleanup.enter_context(contextlib.closing(Proxy(rig.cluster.port)))
    agent.secret("reader", db.dsn(port=proxy.port))
    run_once(agent)
    moved = proxy.bytes_to_client + proxy.bytes_to_server
    yield Line("… bytes moved, both ways", f"{moved / 1000:,.0f} kB", target="< 1 MB", met=moved < 1_000_000)

    db.execute("UPDATE orders SET qty = -1 WHERE id = 7; DELETE FROM orders WHERE id = %s", rig.rows // 2)
    finding = run_once(agent)
    expect("events", sorted(agent.values("event")), ["delete", "update"])
    yield report.memory(max(copying.memory, ours.memory, finding.memory))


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
    yield report.memory(peak)
