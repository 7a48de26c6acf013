"""What `capture = "trigger"` costs the writers, and how fast its log is delivered."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator

from benchmarks import report
from benchmarks.changes import BODY, expect_raised_quantities
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, MIB, Agent, Database, Rig, Run, client, expect, in_turns, run_once, timed
from support.capture import install
from support.waiting import wait_until

# With `backup`, PgQ logs the old row too.
PGQ_TRIGGER = """
    CREATE EXTENSION pgq;
    SELECT pgq.create_queue('orders');
    CREATE TRIGGER logged AFTER INSERT OR UPDATE OR DELETE ON orders
    FOR EACH ROW EXECUTE FUNCTION pgq.jsontriga('orders', 'backup');
"""
LOG_SIZE = """
    SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class
    WHERE relnamespace = 'rowcall_capture'::regnamespace AND relkind = 'r'
"""
CLIENTS = 4


def capturing_agent(rig: Rig, db: Database) -> Agent:
    agent = rig.agent(db, FILE_SINK | BODY, cursor=None, events="*", capture="trigger", interval="1s")
    install(db, agent, "bench")
    run_once(agent)
    return agent


def lines_of(agent: Agent) -> int:
    with agent.output_file.open("rb") as lines:
        return sum(1 for _ in lines)


def with_all_cpu_time(rig: Rig, db: Database, work: Callable[[], Run]) -> Run:
    """Adds the client's CPU time to the server's."""
    before = os.times()
    run = rig.with_server_time(db, work)
    after = os.times()
    of_client = after.children_user + after.children_system - before.children_user - before.children_system
    return run._replace(server_seconds=run.server_seconds + of_client)


def cost_to_writers(rig: Rig) -> Iterator[Line]:
    rows, updates = rig.scaled(100_000), rig.scaled(10_000) * CLIENTS
    plain, queued, captured = (rig.new_orders(rows) for _ in range(3))
    queued.execute(PGQ_TRIGGER)
    agent = capturing_agent(rig, captured)
    rig.start(agent)
    script = rig.new_folder() / "update.sql"
    script.write_text(f"\\set id random(1, {rows})\nUPDATE orders SET qty = qty + 1 WHERE id = :id;\n")
    turns = itertools.count(1)
    sizes: list[int] = []

    def write(db: Database) -> Run:
        def pgbench() -> Run:
            said = client(db, "pgbench", "-n", f"-c{CLIENTS}", f"-t{updates // CLIENTS}", "-f", script)
            return Run(updates / float(re.findall(r"tps = ([\d.]+)", said)[0]))

        run = rig.with_server_time(db, pgbench)
        if db is captured:
            wanted = next(turns) * updates
            wait_until(lambda: agent.output_file.exists() and lines_of(agent) == wanted, "every update")
            sizes.append(db.value(LOG_SIZE))
        return run

    none, theirs, ours = in_turns(lambda: write(plain), lambda: write(queued), lambda: write(captured))
    work = f"Single-row updates by `pgbench -c{CLIENTS}`, with the trigger and a running agent"
    yield report.speed(work, updates / ours.seconds, "PgQ's `jsontriga`", updates / theirs.seconds, 0.9)
    rate, bare = updates / ours.seconds, updates / none.seconds
    yield Line("… the same", f"{rate:,.0f} rows/s", f"no trigger: {bare:,.0f}/s", rate / bare)
    each = [f"{1e6 * run.server_seconds / updates:.0f} µs" for run in (ours, theirs, none)]
    references = f"PgQ: {each[1]}; no trigger: {each[2]}"
    yield Line("… the writer's CPU time for one", each[0], references, ours.server_seconds / theirs.server_seconds)
    wait_until(lambda: captured.value(LOG_SIZE) < MIB, "an empty log")
    left = f"{captured.value(LOG_SIZE) / 1000:.0f} kB"
    yield Line("… the log afterwards", left, f"at the end of a turn, at most: {report.mib(max(sizes))}")


def against_wal2json(rig: Rig) -> Iterator[Line]:
    captured, decoded = rig.new_orders(rig.rows), rig.new_orders(rig.rows)
    decoded.execute("ALTER TABLE orders REPLICA IDENTITY FULL")
    agent = capturing_agent(rig, captured)
    file = rig.new_folder() / "changes.jsonl"
    turns = itertools.count(1)

    def update(db: Database) -> None:
        """In the order of the key, and in transactions of 1,000 rows."""
        db.execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
        for first in range(1, rig.rows + 1, 1000):
            db.execute(f"UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {first} AND {first + 999}")
        db.execute("VACUUM orders")
        db.execute("CHECKPOINT")

    def deliver() -> Run:
        update(captured)
        run = with_all_cpu_time(rig, captured, lambda: run_once(agent))
        expect_raised_quantities(agent, rig.rows, next(turns))
        return run

    def decode() -> Run:
        decoded.execute("SELECT pg_create_logical_replication_slot('updates', 'wal2json')")
        update(decoded)
        end = decoded.value("SELECT pg_current_wal_lsn()")
        options = ["--start", "--no-loop", "--slot=updates", f"--endpos={end}", "--option=format-version=2"]
        command = functools.partial(client, decoded, "pg_recvlogical", "-d", decoded.name, "-f", file, *options)
        run = with_all_cpu_time(rig, decoded, lambda: timed(command))
        with file.open("rb") as lines:
            expect("decoded updates", sum(line.startswith(b'{"action":"U"') for line in lines), rig.rows)
        file.unlink()
        wait_until(lambda: not decoded.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'updates'"))
        decoded.execute("SELECT pg_drop_replication_slot('updates')")
        return run

    ours, theirs = in_turns(deliver, decode)
    reference = "wal2json with `REPLICA IDENTITY FULL`"
    work = f"{rig.rows:,} captured updates to a file, with old and new values"
    yield report.speed(work, rig.rows / ours.seconds, reference, rig.rows / theirs.seconds, 2)
    cpu = [f"{run.server_seconds:.2f} s" for run in (ours, theirs)]
    yield Line("… the CPU time of server and client", cpu[0], f"wal2json: {cpu[1]}", ours.server_seconds / theirs.server_seconds)
    yield report.memory(ours.memory)
