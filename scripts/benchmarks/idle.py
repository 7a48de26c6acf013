"""What the agent costs while it has nothing to send."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.latency import since
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Agent, Database, Rig, expect, new_agent, run_once
from support.waiting import wait_until

BUFFERS = """
    SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit
    FROM pg_statio_user_tables WHERE relname = 'orders'
"""

# The job's offset is one hour, so these fall due two to three seconds from now.
SOON_DUE = """
    INSERT INTO orders (created_at)
    SELECT now() - interval '1 hour' + (2 + g / 100.0) * interval '1 second' FROM generate_series(1, 100) g
"""


def connections(db: Database) -> int:
    query = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader' AND datname = current_database()"
    return int(db.value(query))


def cpu_share(rig: Rig, agent: Agent) -> float:
    """The percentage of one core that the service uses, once its start is over."""

    def used() -> float:
        fields = Path(f"/proc/{agent.service.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    time.sleep(rig.scaled(2))
    seconds = rig.scaled(8)
    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds


def many_jobs(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(1000)
    tables = [f"orders{number}" for number in range(rig.scaled(500))]
    for table in tables:
        db.execute(f"CREATE TABLE {table} (LIKE orders INCLUDING ALL)")
        db.execute(f"INSERT INTO {table} TABLE orders LIMIT 10")
    jobs = {table: {"table": table, "cursor": "id", "interval": 1, "sinks": "out"} for table in tables}
    agent = new_agent(rig.new_folder(), db, jobs, {"out": STDOUT_SINK})
    agent.once()
    arrivals = Arrivals(rig, agent)
    time.sleep(rig.scaled(4))  # Until `lookback` has passed.

    share = cpu_share(rig, agent)
    yield Line(f"{len(tables)} idle jobs at `interval = 1`", f"{share:.1f} % of a core", target="< 10 %", met=share < 10)
    yield report.memory(agent.service.memory("VmHWM"))
    count = connections(db)
    yield Line("… connections", str(count), target="< 8", met=count < 8)
    db.execute(";".join(f"INSERT INTO {table} DEFAULT VALUES" for table in tables))
    arrivals.take(len(tables))


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


def with_alerts(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(1000)
    names = [f"job{number}" for number in range(rig.scaled(2000))]
    agent = new_agent(rig.new_folder(), db, {}, {})

    def configure(alerts: list[str], table: str) -> None:
        jobs = {name: {"table": table, "cursor": "id", "interval": 60, "sinks": "out"} for name in names}
        agent.configure(
            agent={"alerts": alerts},
            databases={"reader": {"connection": {"secret": "reader"}}},
            jobs=jobs,
            sinks={"out": STDOUT_SINK, "chat": agent.file_sink()},
        )

    def share(alerts: list[str]) -> float:
        configure(alerts, "orders")
        rig.start(agent)
        time.sleep(rig.scaled(15))
        before, seconds = cpu_seconds(agent.service.pid), rig.scaled(40)
        time.sleep(seconds)
        used = 100 * (cpu_seconds(agent.service.pid) - before) / seconds
        agent.stop()
        return used

    configure([], "orders")
    agent.once(timeout=600)
    theirs, ours = share([]), share(["chat"])
    work = f"{len(names):,} idle jobs with `alerts`"
    reference = f"without: {theirs:.1f} %"
    yield Line(work, f"{ours:.1f} % of a core", reference, None, "≤ reference + 1", ours <= theirs + 1)

    db.execute("CREATE VIEW another AS TABLE orders; GRANT SELECT ON another TO PUBLIC")
    configure(["chat"], "another")  # Another table stops every job.
    rig.start(agent)

    def jobs_told() -> int:
        return sum(len(alert.get("jobs", [alert["job"]])) for alert in agent.rows())

    wait_until(lambda: jobs_told() == len(names), "an alert about every job", 300)
    count = len(agent.rows())
    yield Line("… alerts when all of them stop", str(count), target="≤ 6", met=count <= 6)


def waiting_timers(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(rig.rows)
    job = {"interval": 1, "due": {"column": "created_at", "offset": "1h"}}

    without = rig.agent(db, STDOUT_SINK, **job)
    rig.start(without)
    theirs = cpu_share(rig, without)
    without.stop()

    agent = rig.agent(db, STDOUT_SINK, start="beginning", **job)
    planning = run_once(agent)
    arrivals = Arrivals(rig, agent)
    ours = cpu_share(rig, agent)
    work = f"{rig.rows:,} waiting timers, idle"
    reference = f"no timers: {theirs:.1f} %"
    yield Line(work, f"{ours:.1f} % of a core", reference, None, "≤ reference + 0.5", ours <= theirs + 0.5)

    db.execute(SOON_DUE)
    delays = [since(row["created_at"], moment) - 3600 for moment, row in arrivals.take(100)]
    expect("timers that ran early", [delay for delay in delays if delay < -0.001], [])
    expect("timers still waiting", agent.job_status()["timers"], rig.rows)
    yield report.memory(max(planning.memory, agent.service.memory("VmHWM")))
    latest = max(delays)
    yield Line("… latest start of 100 that fall due", report.ms(latest), target="< 1 s", met=latest < 1)


def buffers_of_a_poll(rig: Rig) -> Iterator[Line]:
    def buffers(rows: int) -> int:
        db = rig.orders(rows)
        agent = rig.agent(db, FILE_SINK)

        def total_after_a_poll() -> int:
            db.insert("a commit elsewhere, so that the poll cannot be skipped")
            agent.once()
            wait_until(lambda: connections(db) == 0, "the agent's backends to report and exit")
            return int(db.value(BUFFERS))

        totals = [total_after_a_poll() for _ in range(4)]
        expect("events", agent.rows(), [])
        return sorted(after - before for before, after in zip(totals, totals[1:]))[1]

    rows = 10 * rig.rows
    work = f"An idle poll of {rows:,} rows"
    yield report.cost(work, buffers(rows), "1,000 rows", buffers(1000), 2, "{} buffers")
