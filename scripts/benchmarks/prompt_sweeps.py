"""How soon a service finds what its cursor cannot, and what that costs the server."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.changes import BODY
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Agent, Database, Rig, expect, run_once
from benchmarks.safety_sweep import state_bytes
from support.waiting import wait_until

ELSEWHERE = "INSERT INTO t (v) VALUES ('elsewhere')"
BY_TIME = """
    CREATE TABLE timed AS SELECT id, now() - (%s - id) * interval '1 second' AS ts, qty FROM orders;
    ALTER TABLE timed ADD PRIMARY KEY (id), ALTER ts SET NOT NULL;
    CREATE INDEX ON timed (ts, id);
"""
PATIENCE = 600


def share_of_a_connection(db: Database, seconds: float) -> float:
    """The CPU time of the agent's backends, in percent."""

    def used() -> dict[int, float]:
        pids = db.column("SELECT pid FROM pg_stat_activity WHERE usename = 'reader'")
        return {pid: int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 for pid in pids}

    before = used()
    time.sleep(seconds)
    return 100 * sum(spent - before.get(pid, 0) for pid, spent in used().items()) / seconds


def share_line(work: str, share: float, most: float) -> Line:
    return Line(work, f"{share:.1f} % of a connection", target=f"≤ {most:g} %", met=share <= most)


def delay(db: Database, agent: Agent, statement: str) -> float:
    """Seconds from the statement to its one event."""
    count = len(agent.rows())
    db.execute(statement)
    began = time.perf_counter()
    wait_until(lambda: len(agent.rows()) > count, statement, PATIENCE)
    expect("events", len(agent.rows()), count + 1)
    return time.perf_counter() - began


def delay_line(work: str, seconds: float, most: float) -> Line:
    return Line(work, f"{seconds:.1f} s", target=f"≤ {most:g} s", met=seconds <= most)


def with_a_copy(rig: Rig, db: Database, rows: int, most_seconds: float) -> Iterator[Line]:
    agent = rig.agent(db, FILE_SINK | BODY, interval=1, events="*")
    run_once(agent)
    rig.start(agent)
    statements = [
        f"DELETE FROM orders WHERE id = {rows // 2}",
        "INSERT INTO orders (id) VALUES (0)",
        f"UPDATE orders SET qty = -1 WHERE id = {rows - 1}",
    ]
    longest = max(delay(db, agent, statement) for statement in statements)
    expect("events", agent.values("event"), ["delete", "insert", "update"])
    work = f"The slowest of a delete, a row below the cursor and an update in {rows:,} rows, one after the other"
    yield delay_line(work, longest, most_seconds)

    seconds = rig.scaled(6 * int(most_seconds), least=3)
    writer = rig.pgbench(db, "--rate=10", "--time=3600", script="UPDATE orders SET qty = qty WHERE id = 1")
    if rows <= rig.rows:
        yield share_line("… the server's CPU, while the table is written", share_of_a_connection(db, seconds), 5)
    writer.terminate()
    if rows <= rig.rows:
        time.sleep(rig.scaled(20))
        yield share_line("… while only another one is", share_of_a_connection(db, seconds), 1)
    agent.stop()


def only_inserts(rig: Rig, db: Database, rows: int, most_seconds: float) -> Iterator[Line]:
    db.execute(BY_TIME, rows)
    db.execute("VACUUM ANALYZE timed")
    agent = rig.agent(db, FILE_SINK, table="timed", cursor="ts", interval=1)
    run_once(agent)
    rig.start(agent)
    wait_until(lambda: agent.job_status()["tables"][0]["swept_from"] is None, "the old rows to be listed", PATIENCE)
    backdated = "INSERT INTO timed VALUES ({0}, now() - {1} * interval '1 second')"
    longest = max(delay(db, agent, backdated.format(-age, age)) for age in (rows, rows // 2))
    agent.stop()
    yield delay_line(f"The slower of two backdated rows in {rows:,}, for a job that watches only inserts", longest, most_seconds)
    older = rows - 1_000_000
    if older > 0:
        each = (state_bytes(agent) - 8.3 * 1_000_000) / older
        yield Line("… its state for a row below the newest million", f"{each:.2f} bytes", target="≤ 0.2", met=each <= 0.2)


def a_view(rig: Rig, db: Database) -> Line:
    rows = rig.rows // 10
    db.execute(f"CREATE VIEW some_orders AS SELECT * FROM orders WHERE id <= {rows}")
    agent = rig.agent(db, FILE_SINK | BODY, table="some_orders", cursor=None, key="id", interval=1, events="*")
    rig.start(agent)
    wait_until(lambda: agent.job_status()["last_poll"], "the first copy", PATIENCE)
    share = share_of_a_connection(db, rig.scaled(30, least=3))
    delay(db, agent, "DELETE FROM orders WHERE id = 2")
    agent.stop()
    return share_line(f"A view of {rows:,} rows without a cursor, while only another table is written", share, 2)


def of_rows(rig: Rig, rows: int, most_seconds: float) -> Iterator[Line]:
    rig.pause_autovacuum()
    db = rig.new_orders(rows)
    rig.pgbench(db, "--rate=10", "--time=3600", script=ELSEWHERE)
    yield from only_inserts(rig, db, rows, most_seconds)
    yield from with_a_copy(rig, db, rows, most_seconds)
    if rows <= rig.rows:
        yield a_view(rig, db)


def a_million_rows(rig: Rig) -> Iterator[Line]:
    return of_rows(rig, rig.rows, 10)


def ten_times_the_rows(rig: Rig) -> Iterator[Line]:
    return of_rows(rig, 10 * rig.rows, 60)
