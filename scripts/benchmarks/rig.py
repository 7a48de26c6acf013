"""The server, the tables and the agents that the benchmarks use."""

import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from support.agent import Rowcall
from support.postgres import Cluster, pg_program
from support.waiting import wait_until
from support.workloads import WORKLOADS

Keys: TypeAlias = dict[str, Any]
Agent: TypeAlias = Any  # support.agent.Rowcall
Database: TypeAlias = Any  # support.postgres.Database

MIB = 1024 * 1024
FILE_SINK: Keys = {"type": "file", "path": "out.jsonl"}

# The harness trades durability for speed; these are PostgreSQL's own defaults.
DEFAULTS = {"fsync": "on", "full_page_writes": "on", "shared_buffers": "128MB", "autovacuum": "on", "wal_buffers": "-1", "bgwriter_lru_maxpages": "100"}


class Run(NamedTuple):
    seconds: float
    memory: int = 0
    server_seconds: float = 0


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!s:.200}, found {found!s:.200}")


def output_of(*command: object, **options: Any) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stderr}")
    return str(done.stdout)


def client(db: Database, program: str, *arguments: object) -> str:
    """Runs one of PostgreSQL's programs on that database."""
    return output_of(pg_program(program), *arguments, env=db.environment("admin"))


def timed(work: Callable[[], object]) -> Run:
    began = time.perf_counter()
    work()
    return Run(time.perf_counter() - began)


def in_turns(*measures: Callable[[], Run]) -> list[Run]:
    """For each, the median times and the most memory of five runs; of three or one, once each has taken about
    fifteen seconds. They take turns, so that a change in the machine's speed falls on all alike."""
    rounds: list[list[Run]] = []
    while len(rounds) < 5 and (len(rounds) % 2 == 0 or sum(run.seconds for each in rounds for run in each) < 15 * len(measures)):
        rounds.append([measure() for measure in measures])
    medians = []
    for runs in zip(*rounds):
        seconds, memory, server_seconds = zip(*runs)
        medians.append(Run(statistics.median(seconds), max(memory), statistics.median(server_seconds)))
    return medians


def median_of(measure: Callable[[], Run]) -> Run:
    return in_turns(measure)[0]


def new_agent(folder: Path, db: Database, jobs: dict[str, Keys], sinks: dict[str, Keys]) -> Agent:
    """On the real clock. Jobs read as a role with only SELECT; sinks may name the database `writer`."""
    agent = Rowcall(folder)
    del agent.environment["ROWCALL_CLOCK_FILE"]
    roles = ["reader"] + ["writer"] * any("database" in sink for sink in sinks.values())
    for role in roles:
        agent.secret(role, db.dsn(role))
    agent.configure(
        databases={role: {"connection": {"secret": role}} for role in roles},
        jobs={name: {"database": "reader"} | keys for name, keys in jobs.items()},
        sinks=sinks,
    )
    return agent


def end(agent: Agent) -> None:
    if agent.service:
        agent.kill()


def run_once(agent: Agent) -> Run:
    """A whole `run --once`. GNU time reads the peak: a child of Python would start with Python's."""
    peak = agent.folder / "peak"
    command = ["time", "--format=%M", f"--output={peak}", *agent.command, "run", "--once"]
    run = timed(lambda: output_of(*command, cwd=agent.folder, env=agent.environment))
    return Run(run.seconds, int(peak.read_text()) * 1024)


class Rig:
    """What is put on `cleanup` ends with the benchmark that is running."""

    def __init__(self, scale: float) -> None:
        self.scale = scale
        self.rows = self.scaled(1_000_000)
        self.cleanup = contextlib.ExitStack()
        self.cluster = Cluster(wal_level="logical", **DEFAULTS)
        self.folder = Path(tempfile.mkdtemp(prefix="rowcall-bench-"))
        self._orders: dict[int, Database] = {}

    def close(self) -> None:
        self.cluster.destroy()
        shutil.rmtree(self.folder)

    def with_server_time(self, db: Database, work: Callable[[], Run]) -> Run:
        """Adds the CPU time of the backends that the work starts and ends."""
        postmaster = self.cluster.process.pid

        def of_ended_children() -> float:
            fields = Path(f"/proc/{postmaster}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

        def backends() -> set[int]:
            return set(db.column("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"))

        others, before = backends(), of_ended_children()
        run = work()
        wait_until(lambda: backends() <= others and of_ended_children() > before, "the end of the backends")
        return run._replace(server_seconds=of_ended_children() - before)

    def pause_autovacuum(self) -> None:
        """An ANALYZE in any database commits, so the server would not be idle."""

        def set_to(value: str) -> None:
            self.cluster.execute(f"ALTER SYSTEM SET autovacuum = {value}")
            self.cluster.execute("SELECT pg_reload_conf()")

        set_to("off")
        self.cleanup.callback(set_to, "DEFAULT")

    def scaled(self, amount: int, least: int = 1) -> int:
        return max(least, round(amount * self.scale))

    def new_folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))

    def new_database(self) -> Database:
        db = self.cluster.create_database()
        self.cleanup.callback(db.drop)
        return db

    def load_orders(self, db: Database, rows: int) -> Database:
        client(db, "psql", "-Xq", "-vON_ERROR_STOP=1", f"-vrows={rows}", "-f", WORKLOADS / "orders.sql")
        db.execute("CHECKPOINT")  # Or the load would be written out during a measurement.
        return db

    def visits(self) -> Database:
        """The shared database, with the second table."""
        db = self.orders(self.rows)
        if db.value("SELECT to_regclass('visits')") is None:
            client(db, "psql", "-Xq", "-vON_ERROR_STOP=1", f"-vrows={self.rows}", "-f", WORKLOADS / "visits.sql")
            db.execute("CHECKPOINT")
        return db

    def new_orders(self, rows: int) -> Database:
        """A database whose orders the benchmark may change."""
        return self.load_orders(self.new_database(), rows)

    def orders(self, rows: int) -> Database:
        """A database that benchmarks share, so its orders must stay as they are."""
        if rows not in self._orders:
            self._orders[rows] = self.load_orders(self.cluster.create_database(), rows)
        return self._orders[rows]

    def agent(self, db: Database, sink: Keys, **job: Any) -> Agent:
        """With one job, by default on `orders` by `id`. A key that is None is left out."""
        keys = {"table": "orders", "cursor": "id", "sinks": "out"} | job
        return new_agent(self.new_folder(), db, {"bench": keys}, {"out": sink})

    def start(self, agent: Agent, **options: Any) -> None:
        """Starts the service; `options` go to Popen."""
        self.cleanup.callback(end, agent)
        agent.start(**options)

    def spawn(self, *command: object, **options: Any) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def pgbench(self, db: Database, *arguments: object, script: str = "") -> "subprocess.Popen[bytes]":
        """Starts writers in the background."""
        if script:
            file = self.new_folder() / "script.sql"
            file.write_text(script)
            arguments += (f"--file={file}",)
        return self.spawn(pg_program("pgbench"), "-n", *arguments, env=db.environment("admin"))
