"""What it costs to look for rows below the cursor."""

import contextlib
import re
import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import latency, report
from benchmarks.arrivals import STDOUT_SINK, Arrivals
from benchmarks.drains import drain
from benchmarks.report import Line, ms
from benchmarks.rig import FILE_SINK, Agent, Database, Rig, expect
from support.waiting import wait_until

# Gaps of 1 to 1,999, in no pattern.
SPARSE = """
    CREATE TABLE sparse AS SELECT id * 1000 + abs(hashint8(id) % 1000) AS id, customer FROM orders ORDER BY 1;
    ALTER TABLE sparse ADD PRIMARY KEY (id);
"""

USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""

# In seconds.
LONGEST_ROUND = 300
PAST_LOOKBACK = 7


class Statement(NamedTuple):
    seconds: float
    text: str


class StatementLog:
    """Has the server log the agent's statements in `db`, from its next connection on."""

    def __init__(self, db: Database) -> None:
        db.execute(f"ALTER ROLE reader IN DATABASE {db.name} SET log_min_duration_statement = 0")
        self._cluster = db.cluster

    def during(self, seconds: float) -> list[Statement]:
        before = len(self._cluster.log())
        time.sleep(seconds)
        parts = re.split(r"LOG:  duration: ([\d.]+) ms", self._cluster.log()[before:])
        return [Statement(float(took) / 1000, text) for took, text in zip(parts[1::2], parts[2::2])]


def on_orders(statements: list[Statement]) -> int:
    """The log has up to three entries for a statement: parse, bind and execute."""
    return sum('"orders"' in each.text and each.text.split()[0] not in ("parse", "bind") for each in statements)


def make_hole(db: Database, table: str, rows: int) -> int:
    """Frees an id in the middle of the table. A row that is put there later shows that sweeps do their work."""
    middle = f"SELECT id FROM {table} ORDER BY id OFFSET {rows // 2} LIMIT 1"
    return int(db.value(f"DELETE FROM {table} WHERE id = ({middle}) RETURNING id"))


def state_bytes(agent: Agent) -> int:
    with contextlib.closing(sqlite3.connect(agent.state_file)) as state:
        return int(state.execute(USED_BYTES).fetchone()[0])


def state_size(rig: Rig) -> Iterator[Line]:
    db = rig.new_orders(rig.rows)
    db.execute(SPARSE)
    for kind, table, most in (("sparse", "sparse", 10), ("dense", "orders", 0.1)):
        hole = make_hole(db, table, rig.rows)
        without = rig.agent(db, FILE_SINK, table=table, sweep=False)
        agent = rig.agent(db, FILE_SINK, table=table, sweep=0, sweep_rows="all")
        without.once()
        agent.once()
        db.execute(f"INSERT INTO {table} (id) VALUES (%s)", hole)
        without.once()
        agent.once()
        expect("rows found by the sweep", agent.values("id"), [hole])
        each = (state_bytes(agent) - state_bytes(without)) / rig.rows
        work = f"The safety sweep's state for {rig.rows:,} rows, {kind} integer cursor"
        yield Line(work, f"{each:.2f} bytes a row", target=f"≤ {most:g}", met=each <= most)


def load_on_the_server(rig: Rig) -> Iterator[Line]:
    rig.pause_autovacuum()
    db = rig.new_orders(rig.rows)
    hole = make_hole(db, "orders", rig.rows)
    log = StatementLog(db)
    agent = rig.agent(db, FILE_SINK, interval=1, sweep="1s")
    agent.once()
    rig.start(agent)
    writer = rig.pgbench(db, "--rate=10", "--time=3600", script="UPDATE orders SET qty = 0 WHERE id = 1")
    time.sleep(PAST_LOOKBACK)

    seconds = rig.scaled(30, least=3)
    statements = log.during(seconds)
    expect("statements on the table were logged", on_orders(statements) > 0, True)
    share = 100 * sum(each.seconds for each in statements) / seconds
    work = f'`sweep = "1s"` on {rig.rows:,} rows, which get 10 updates/s'
    yield Line(work, f"{share:.1f} % of a connection", target="≤ 5 %", met=share <= 5)
    longest = max(each.seconds for each in statements)
    yield Line("… longest statement", ms(longest), target="< 100 ms", met=longest < 0.1)

    writer.terminate()
    writer.wait()
    db.execute("INSERT INTO orders (id) VALUES (%s)", hole)
    wait_until(agent.rows, "the sweep to find a row", LONGEST_ROUND)
    expect("rows found by the sweep", agent.values("id"), [hole])
    time.sleep(PAST_LOOKBACK)
    with contextlib.suppress(AssertionError):  # Sweeps that never end show in the count.
        wait_until(lambda: not on_orders(log.during(3)), timeout=rig.scaled(LONGEST_ROUND, least=15))
    seconds = rig.scaled(15, least=3)
    count = on_orders(log.during(seconds))
    agent.stop()
    work = f"… statements on the table in {seconds} s without commits"
    yield Line(work, str(count), target="none", met=count == 0)


def delay_of_polls(rig: Rig) -> Line:
    db = rig.new_orders(rig.rows)
    db.execute(latency.TRIGGER)
    rows = latency.RATE * rig.scaled(20, least=3)

    def p99(sweep: str | bool) -> float:
        agent = rig.agent(db, STDOUT_SINK, wake_on="orders", interval=1, sweep=sweep)
        agent.once()
        arrivals = Arrivals(rig, agent)
        db.execute(latency.WRITER)
        arrivals.take(1)  # Now it is connected.
        writer = rig.pgbench(db, f"--rate={latency.RATE}", f"--transactions={rows}", script=latency.WRITER)
        expect("pgbench's exit code", writer.wait(), 0)
        events = arrivals.take(rows)
        agent.stop()
        expect("distinct rows", len({row["id"] for _, row in events}), rows)
        return latency.p99([latency.since(row["created_at"], moment) for moment, row in events])

    theirs, ours = p99(False), p99("1s")
    work = f'Commit to sink at {latency.RATE} rows/s, p99, `wake_on`, `sweep = "1s"` on {rig.rows:,} rows'
    reference = f"`sweep = false`: {ms(theirs)}"
    return Line(work, ms(ours), reference, None, "≤ reference + 5 ms", ours <= theirs + 0.005)


def speed_of_a_drain(rig: Rig) -> Line:
    db = rig.orders(rig.rows)
    theirs, ours = drain(rig, db, rig.rows, sweep=False), drain(rig, db, rig.rows)
    work = f"{rig.rows:,} rows to a file, with the safety sweep"
    return report.speed(work, rig.rows / ours.seconds, "`sweep = false`", rig.rows / theirs.seconds, 0.9)


def costs(rig: Rig) -> Iterator[Line]:
    yield from state_size(rig)
    yield from load_on_the_server(rig)
    yield delay_of_polls(rig)
    yield speed_of_a_drain(rig)
