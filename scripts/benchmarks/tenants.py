"""One job whose pattern matches a table in each of 1,000 schemas."""

import statistics
import time
from collections.abc import Iterator

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.idle import cpu_seconds
from benchmarks.report import Line
from benchmarks.rig import Agent, Database, Rig, client, expect, in_turns, run_once, timed


def add_tenant(db: Database, name: str) -> None:
    db.execute(f"""CREATE SCHEMA {name}; CREATE TABLE {name}.orders (LIKE public.orders INCLUDING ALL);
        INSERT INTO {name}.orders TABLE public.orders LIMIT 10""")


def cpu_share_with_server(rig: Rig, agent: Agent) -> float:
    """The percentage of one core that the agent and the server use together."""
    pids, seconds = [agent.service.pid, rig.cluster.process.pid], rig.scaled(10)
    before = sum(map(cpu_seconds, pids))
    time.sleep(seconds)
    return 100 * (sum(map(cpu_seconds, pids)) - before) / seconds


def run_once_on_idle_schemas(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(1000)
    schemas = [f"tenant_{number}" for number in range(rig.scaled(1000))]
    for schema in schemas:
        add_tenant(db, schema)
    db.execute("CHECKPOINT")
    agent = rig.agent(db, STDOUT_SINK, table="tenant_*.orders")
    run_once(agent)
    script = agent.write("maxima.sql", "".join(f"SELECT max(id) FROM {schema}.orders;\n" for schema in schemas))
    ours, theirs = in_turns(lambda: run_once(agent), lambda: timed(lambda: client(db, "psql", "-Xq", "-f", script)))
    work = f"`run --once` on {len(schemas):,} idle schemas"
    yield report.cost(work, ours.seconds, "`psql` selecting each maximum", theirs.seconds, 5, "{:.2f} s")


def many_schemas(rig: Rig) -> Iterator[Line]:
    """The reference is a job that lists the same tables by name, and so never looks for any."""
    db = rig.new_orders(1000)
    schemas = [f"tenant_{number}" for number in range(rig.scaled(1000))]
    for schema in schemas:
        add_tenant(db, schema)
    db.execute("CHECKPOINT")
    named = rig.agent(db, STDOUT_SINK, table=[f"{schema}.orders" for schema in schemas], interval=1)
    matching = rig.agent(db, STDOUT_SINK, table="tenant_*.orders", interval=1)
    reference = "the same tables by name"

    theirs, ours = (run_once(agent).seconds for agent in (named, matching))
    yield report.cost(f"The first poll of a pattern in {len(schemas):,} schemas", ours, reference, theirs, 1.25, "{:.1f} s")
    expect("tables", len(matching.job_status()["tables"]), len(schemas))
    time.sleep(rig.scaled(5))  # Until `lookback` has passed.
    theirs, ours = (run_once(agent).seconds for agent in (named, matching))
    yield report.cost("… a later `run --once`", ours, reference, theirs, 1.25, "{:.1f} s")

    def shares(agent: Agent) -> tuple[float, float, Arrivals]:
        arrivals = Arrivals(rig, agent)
        agent.wait_for_poll()
        time.sleep(rig.scaled(3))
        at_rest = cpu_share_with_server(rig, agent)
        writer = rig.pgbench(db, "--rate=10", "--time=3600", script="INSERT INTO t (v) VALUES ('elsewhere')")
        time.sleep(rig.scaled(5))
        beside_commits = cpu_share_with_server(rig, agent)
        writer.terminate()
        return at_rest, beside_commits, arrivals

    _, theirs, _ = shares(named)
    named.stop()
    at_rest, ours, arrivals = shares(matching)
    work = "… agent and server at `interval = 1`, idle"
    yield Line(work, f"{at_rest:.1f} % of a core", target="< 5 %", met=at_rest < 5)
    work = "… while another table gets 10 commits/s"
    yield report.cost(work, ours, reference, max(theirs, 0.1), 1, "{:.1f} % of a core")

    delays = []
    for number in range(5):
        add_tenant(db, f"tenant_new_{number}")
        committed = time.time()
        delays.append(arrivals.take(10)[-1][0] - committed)
    delay = statistics.median(delays)
    yield Line("… from a new schema to its rows, median", report.ms(delay), target="< 2 s", met=delay < 2)
    yield report.memory(matching.service.memory("VmHWM"))
