"""Thousands of jobs: what they cost while idle, what a reload and each command take, and whether they are fair."""

import contextlib
import resource
import threading
import time
from collections.abc import Iterator

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.idle import cpu_seconds
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Agent, Database, Keys, Rig, expect, new_agent

SHARE = "{:.1f} % of a core"
ELSEWHERE = "INSERT INTO t (v) VALUES ('elsewhere')"
BATCH = 50


def add_tables(db: Database, tables: list[str]) -> None:
    db.execute("SET synchronous_commit = off")
    for first in range(0, len(tables), BATCH):
        db.execute(";".join(
            f"""CREATE TABLE {table} (id int8 PRIMARY KEY, status int, total int8);
                INSERT INTO {table} SELECT g, 1, g FROM generate_series(1, 10) g"""
            for table in tables[first : first + BATCH]
        ))
    db.execute("RESET synchronous_commit")
    db.execute("CHECKPOINT")


def share_of_a_core(pids: list[int], seconds: int) -> list[float]:
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [100 * (cpu_seconds(pid) - earlier) / seconds for pid, earlier in zip(pids, before)]


def share_of_selecting_maxima(rig: Rig, db: Database, tables: list[str]) -> float:
    """Of the server and of this process, which is the client."""
    statements = [
        "SELECT " + ", ".join(f"(SELECT max(id) FROM {table})" for table in tables[first : first + BATCH])
        for first in range(0, len(tables), BATCH)
    ]
    seconds = 5
    with contextlib.closing(db.session("reader")) as session:
        for statement in statements:
            session.execute(statement)
        before, began = cpu_seconds(rig.cluster.process.pid) + time.process_time(), time.monotonic()
        for second in range(1, seconds + 1):
            for statement in statements:
                session.execute(statement)
            time.sleep(max(0, began + second - time.monotonic()))
        return 100 * (cpu_seconds(rig.cluster.process.pid) + time.process_time() - before) / seconds


def slowest_row(db: Database, arrivals: Arrivals, tables: list[str]) -> float:
    """A row is written to each table, one every 0.3 s."""
    committed = {}
    for table in tables:
        key = time.time_ns()
        db.execute(f"INSERT INTO {table} (id) VALUES ({key})")
        committed[key] = time.time()
        time.sleep(0.3)
    return max(moment - committed[row["id"]] for moment, row in arrivals.take(len(tables)))


def delay_line(work: str, delay: float, reference: str, seconds: float) -> Line:
    return report.cost(work, delay, reference, seconds, 1, "{:.2f} s")


def idle(rig: Rig) -> Iterator[Line]:
    db = rig.new_database()
    rig.pgbench(db, "--rate=10", "--time=3600", script=ELSEWHERE)
    folder = rig.new_folder()
    tables: list[str] = []
    for count in (rig.scaled(2000), rig.scaled(10_000, least=2)):
        more = [f"orders{number}" for number in range(len(tables), count)]
        add_tables(db, more)
        tables += more
        jobs: dict[str, Keys] = {table: {"table": table, "cursor": "id", "interval": 1, "sinks": "out"} for table in tables}
        agent = new_agent(folder, db, jobs, {"out": STDOUT_SINK})
        arrivals = Arrivals(rig, agent)
        for _ in range(900):
            if agent.log().count("first poll") == len(more):
                break
            time.sleep(1)
        expect("first polls", agent.log().count("first poll"), len(more))
        time.sleep(8)  # The jobs that have a cursor log nothing of their first poll.
        ours, server = share_of_a_core([agent.service.pid, rig.cluster.process.pid], 10)
        spread = tables[:: max(1, count // 10)]
        delay = slowest_row(db, arrivals, spread)
        peak = agent.service.memory("VmHWM")

        jobs[tables[-1]]["interval"] = "900ms"
        new_agent(folder, db, jobs, {"out": STDOUT_SINK})
        reload = threading.Thread(target=agent.reload)
        reload.start()
        delay_in_reload = slowest_row(db, arrivals, spread)
        reload.join()
        agent.stop()

        theirs = share_of_selecting_maxima(rig, db, tables)
        work = f"{count:,} idle jobs at `interval = 1` while another table gets commits, agent and server"
        yield report.cost(work, ours + server, "selecting each maximum", max(theirs, 0.1), 2, SHARE)
        yield Line("… of which the agent", SHARE.format(ours))
        yield report.memory(peak, 256)
        yield delay_line("… the slowest of ten new rows", delay, "two intervals", 2)
        yield delay_line("… the same during a reload that edits one job", delay_in_reload, "two intervals", 2)


def fairness(rig: Rig) -> Iterator[Line]:
    """The healthy job polls ten times a second."""
    db = rig.new_orders(rig.scaled(200_000))
    add_tables(db, ["healthy"])

    def delay(others: list[Keys], sinks: dict[str, Keys]) -> float:
        jobs = {f"other{number}": keys for number, keys in enumerate(others)}
        jobs["healthy"] = {"table": "healthy", "cursor": "id", "interval": "100ms", "sinks": "out"}
        folder = rig.new_folder()
        new_agent(folder, db, {"healthy": jobs["healthy"]}, {"out": STDOUT_SINK}).once()
        agent = new_agent(folder, db, jobs, sinks | {"out": STDOUT_SINK})
        arrivals = Arrivals(rig, agent)
        time.sleep(rig.scaled(3))
        slowest = slowest_row(db, arrivals, ["healthy"] * 15)
        agent.kill()
        return slowest

    db.insert_many(100)
    slow: Keys = {"type": "shell", "command": "exec sleep 4"}
    count = rig.scaled(600)
    jobs = [{"table": "t", "cursor": "id", "start": "beginning", "sinks": f"slow{number % 3}"} for number in range(count)]
    work = f"A healthy job's slowest row, beside {count} jobs whose sinks take 4 s"
    yield delay_line(work, delay(jobs, {f"slow{number}": slow for number in range(3)}), "the limit", 1)
    count = rig.scaled(40)
    jobs = [{"table": "orders", "cursor": "id", "start": "beginning", "sinks": "nowhere"}] * count
    nowhere = FILE_SINK | {"path": "/dev/null"}
    yield delay_line(f"… beside {count} backfills", delay(jobs, {"nowhere": nowhere}), "the limit", 1)


COMMANDS = [
    "run --once",
    "check",
    "check --offline",
    "status",
    "status --json",
    "runs",
    "test job0",
    "pause job0",
    "resume job0",
    "reset job0 --to now",
    "backup copy.db",
]


def commands(rig: Rig) -> Iterator[Line]:
    """The CPU time of each command, with a sink for each job. It should grow no faster than the jobs."""
    db = rig.new_database()
    db.insert("row")

    def seconds(agent: Agent, command: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        agent.run(*command.split(), timeout=900)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def times(count: int) -> list[float]:
        names = [f"job{number}" for number in range(count)]
        jobs = {name: {"table": "t", "cursor": "id", "start": "beginning", "sinks": name} for name in names}
        agent = new_agent(rig.new_folder(), db, jobs, dict.fromkeys(names, STDOUT_SINK))
        return [seconds(agent, command) for command in COMMANDS]

    few = rig.scaled(1000)
    for command, theirs, ours in zip(COMMANDS, times(few), times(10 * few)):
        work = f"`rowcall {command}` with {10 * few:,} jobs"
        yield report.cost(work, ours, f"{few:,} jobs", max(theirs, 0.01), 15, "{:.2f} s of CPU")
