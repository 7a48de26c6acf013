"""A state in PostgreSQL, on a server of its own: a drain, takeovers, and the load of idle jobs and of single rows."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.drains import drain_once, expect_orders
from benchmarks.idle import cpu_seconds
from benchmarks.report import Line
from benchmarks.rig import DEFAULTS, FILE_SINK, MIB, Database, Rig, Run, client, in_turns, new_agent, run_once
from support.fleet import Fleet, create_state_database, state_writes
from support.postgres import Cluster
from support.waiting import wait_until

COMMITS = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
SIZE = "SELECT sum(pg_total_relation_size(relid))::int8 FROM pg_stat_user_tables"
WAL = "SELECT (pg_current_wal_insert_lsn() - '0/0')::int8"


def new_state_database(rig: Rig) -> Database:
    cluster = Cluster(**DEFAULTS)
    rig.cleanup.callback(cluster.destroy)
    return create_state_database(cluster)


def new_fleet(rig: Rig, db: Database, state_db: Database) -> Any:
    fleet = Fleet(rig.new_folder(), db, state_db)

    @rig.cleanup.callback
    def close() -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # The harness prints the agents' logs.
            fleet.close()

    return fleet


def drain(rig: Rig) -> Iterator[Line]:
    db, state_db = rig.orders(rig.rows), new_state_database(rig)

    def with_shared_state() -> Run:
        state_db.execute("DROP SCHEMA IF EXISTS rowcall CASCADE")
        state_db.execute("CHECKPOINT")
        agent = rig.agent(db, FILE_SINK, start="beginning")
        agent.keep_state_in(state_db.dsn("writer"))
        agent.configure(agent.config_file.read_text())
        run = run_once(agent)
        expect_orders(agent.output_file, rig.rows)
        return run

    ours, file = in_turns(with_shared_state, lambda: drain_once(rig, db, rig.rows))
    work = f"{rig.rows:,} rows to a file, state in PostgreSQL"
    yield report.speed(work, rig.rows / ours.seconds, "state file", rig.rows / file.seconds, 0.6)
    yield report.memory(ours.memory)


def takeovers(rig: Rig) -> Iterator[Line]:
    db = rig.new_database()
    fleet = new_fleet(rig, db, new_state_database(rig))
    fleet.configure(jobs={"j": fleet.operator.job()}, sinks={"out": fleet.operator.file_sink()})
    fleet.operator.once()
    hosts = fleet.start(2)

    def seconds(inflict: Callable[[Any], object], mend: Callable[[Any], object]) -> float:
        owner = fleet.owner_of("j")
        began = time.monotonic()
        inflict(owner)
        (row,) = db.insert("meanwhile")
        wait_until(lambda: row in fleet.operator.values("id"), "the row")
        taken = time.monotonic() - began
        mend(owner)
        wait_until(lambda: {agent["name"] for agent in owner.status()["agents"]} == {host.name for host in hosts})
        return taken

    faults: dict[str, tuple[Callable[[Any], object], Callable[[Any], object], int]] = {
        "a clean stop": (lambda host: host.stop(), lambda host: host.start(), 2),
        "`kill -9`": (lambda host: host.kill(), lambda host: host.start(), 10),
        "SIGSTOP": (lambda host: host.service.freeze(), lambda host: host.service.thaw(), 10),
        "a cut network": (lambda host: host.cut_off(), lambda host: host.reconnect(), 10),
    }
    for name, (inflict, mend, most) in faults.items():
        slowest = max(seconds(inflict, mend) for _ in range(rig.scaled(3)))
        yield Line(f"Takeover after {name}", f"{slowest:.1f} s", target=f"≤ {most} s", met=slowest <= most)


def idle_load(rig: Rig) -> Iterator[Line]:
    db, state_db = rig.new_database(), new_state_database(rig)
    tables = [f"t{number}" for number in range(rig.scaled(1000))]
    for table in tables:
        db.execute(f"CREATE TABLE {table} (LIKE t INCLUDING ALL); INSERT INTO {table} DEFAULT VALUES")
    fleet = new_fleet(rig, db, state_db)
    jobs = {table: fleet.operator.job(table=table, interval=1) for table in tables}
    fleet.configure(jobs=jobs, sinks={"out": fleet.operator.file_sink()})
    fleet.operator.once(timeout=600)
    fleet.start(3)
    time.sleep(rig.scaled(20))

    def counters() -> list[float]:
        used = cpu_seconds(state_db.cluster.process.pid)
        return [used, state_db.value(COMMITS), state_writes(state_db), state_db.value(WAL)]

    seconds, before = rig.scaled(40), counters()
    time.sleep(seconds)
    cpu, transactions, writes, wal = ((now - earlier) / seconds for now, earlier in zip(counters(), before))
    connections = state_db.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'writer'")
    size = state_db.value(SIZE)
    work = f"{len(tables):,} idle jobs at `interval = 1` on three agents: the state server's CPU"
    yield Line(work, f"{100 * cpu:.1f} % of a core")
    yield Line("… transactions, and those that write", f"{transactions:.0f}/s, {writes:.1f}/s")
    yield Line("… write-ahead log", f"{wal / 1000:.1f} kB/s")
    yield Line("… connections, and the size of the schema", f"{connections}, {size / MIB:.1f} MiB")


def cost_of_a_row(rig: Rig) -> Iterator[Line]:
    """All that the state's server does beyond its idle load counts, from the row's poll until `lookback` has passed."""
    db, state_db = rig.new_database(), new_state_database(rig)
    server = state_db.cluster.process.pid
    tables = [f"t{number}" for number in range(rig.scaled(100))]
    for table in tables:
        db.execute(f"CREATE TABLE {table} (id bigserial PRIMARY KEY, v text)")
    jobs = {table: {"table": table, "cursor": "id", "interval": 1, "sinks": "out"} for table in tables}
    agent = new_agent(rig.new_folder(), db, jobs, {"out": STDOUT_SINK})
    agent.keep_state_in(state_db.dsn("writer"))
    agent.configure(agent.config_file.read_text())
    agent.once(timeout=600)
    arrivals = Arrivals(rig, agent)

    def for_each_row(counter: Callable[[], float], rounds: int, pause: float) -> float:
        before = counter()
        for _ in range(rounds):
            db.execute(";".join(f"INSERT INTO {table} (v) VALUES ('new')" for table in tables))
            arrivals.take(len(tables))
            time.sleep(pause)
        return (counter() - before) / rounds / len(tables)

    # This also lets each job gather the witnesses that it saves with its cursor.
    with contextlib.closing(state_db.session()) as dump:
        dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        growth = for_each_row(lambda: float(state_db.value(SIZE)), rig.scaled(15), 0)
    time.sleep(3)
    before = cpu_seconds(server)
    time.sleep(5)
    idle_share = (cpu_seconds(server) - before) / 5
    ours = for_each_row(lambda: cpu_seconds(server) - idle_share * time.monotonic(), 4, 2)
    agent.stop()

    transactions = rig.scaled(3000, least=1000)
    client(state_db, "pgbench", "-iq")
    before = cpu_seconds(server)
    client(state_db, "pgbench", "-n", f"--transactions={transactions}")
    theirs = max(cpu_seconds(server) - before, 0.01) / transactions
    work = "State in PostgreSQL: its server's CPU for a poll that finds one row, and the delivery"
    yield report.cost(work, 1000 * ours, "a TPC-B transaction", 1000 * theirs, 5, "{:.2f} ms")
    yield report.cost("… the state's growth while a snapshot stays open there", growth / 1000, "the limit", 2, 1, "{:.1f} kB")
