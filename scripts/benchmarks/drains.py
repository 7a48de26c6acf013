"""Reading a whole table into a file."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.far_link import far_link
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, MIB, Database, Rig, Run, median_of, client, expect, in_turns, run_once, timed


def expect_orders(file: Path, rows: int) -> None:
    """Every order is there, once and in order. Removes the file, which may be large."""
    number = 0
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.startswith(b'{"id":%d,' % number):
                raise AssertionError(f"line {number} of {file.name} is {line!r}")
    expect("rows in the file", number, rows)
    file.unlink()


def drain_once(rig: Rig, db: Database, rows: int, port: int | None = None, **job: Any) -> Run:
    agent = rig.agent(db, FILE_SINK, start="beginning", **job)
    agent.secret("reader", db.dsn(port=port))
    run = rig.with_server_time(db, lambda: run_once(agent))
    expect_orders(agent.output_file, rows)
    return run


def drain(rig: Rig, db: Database, rows: int, **job: Any) -> Run:
    return median_of(lambda: drain_once(rig, db, rows, **job))


def copy_once(rig: Rig, port: int | None) -> Run:
    db = rig.orders(rig.rows)
    file = rig.new_folder() / "copy.jsonl"
    command = f"\\copy (SELECT row_to_json(o) FROM orders o ORDER BY id) TO '{file}'"
    options = ["-Xc", command, f"--port={port or db.cluster.port}"]
    run = rig.with_server_time(db, lambda: timed(lambda: client(db, "psql", *options)))
    expect_orders(file, rig.rows)
    return run


@functools.cache
def copy_and_drain(rig: Rig, port: int | None = None) -> list[Run]:
    return in_turns(lambda: copy_once(rig, port), lambda: drain_once(rig, rig.orders(rig.rows), rig.rows, port))


def plain_drain(rig: Rig) -> Run:
    return copy_and_drain(rig)[1]


def plain_rate(rig: Rig) -> float:
    """Rows a second to a file by the id cursor: the reference of many lines."""
    return rig.rows / plain_drain(rig).seconds


def copy_of_orders(rig: Rig) -> Run:
    return copy_and_drain(rig)[0]


def to_file(rig: Rig) -> Iterator[Line]:
    copy, ours = copy_of_orders(rig), plain_drain(rig)
    work = f"{rig.rows:,} rows to a file, id cursor"
    yield report.speed(work, plain_rate(rig), "`psql \\copy`", rig.rows / copy.seconds, 1.5)
    yield report.memory(ours.memory, 48)
    yield report.cost("… the server's CPU time", ours.server_seconds, "`psql \\copy`", copy.server_seconds, 0.7, "{:.2f} s")


def over_a_far_link(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)
    with far_link(db.cluster.port, 0.030) as port:
        copy, ours = copy_and_drain(rig, port)
    work = f"{rig.rows:,} rows to a file, over a link with a 30 ms round trip"
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy`", rig.rows / copy.seconds, 0.7)
    yield report.memory(ours.memory)


def without_an_index(rig: Rig) -> Iterator[Line]:
    def seconds(rows: int) -> float:
        db = rig.new_orders(rows)
        db.execute("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
        return drain(rig, db, rows, key=["id"]).seconds

    small = rig.rows // 10
    work = f"{10 * small:,} rows to a file, no index on the cursor"
    yield report.cost(work, seconds(10 * small), f"{small:,} rows", seconds(small), 12, "{:.2f} s")


def against_wal2json(rig: Rig) -> Iterator[Line]:
    db = rig.new_database()  # Dropping it drops its slots.
    db.execute("SELECT pg_create_logical_replication_slot('before_load', 'wal2json')")
    rig.load_orders(db, rig.rows)
    end = db.value("SELECT pg_current_wal_lsn()")
    file = rig.new_folder() / "changes.jsonl"
    numbers = itertools.count()

    def decode() -> Run:
        slot = f"copy{next(numbers)}"
        db.execute("SELECT pg_copy_logical_replication_slot('before_load', %s)", slot)
        options = ["--start", "--no-loop", f"--slot={slot}", f"--endpos={end}", "--option=format-version=2"]
        run = timed(lambda: client(db, "pg_recvlogical", "-d", db.name, "-f", file, *options))
        with file.open("rb") as lines:
            expect("decoded inserts", sum(line.startswith(b'{"action":"I"') for line in lines), rig.rows)
        file.unlink()
        return run

    reference = rig.rows / median_of(decode).seconds
    work = f"{rig.rows:,} rows to a file, id cursor"
    yield report.speed(work, plain_rate(rig), "`pg_recvlogical` with wal2json", reference, 7)


def by_timestamp(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)
    db.execute("CREATE INDEX by_time ON orders (created_at, id); CHECKPOINT")
    rig.cleanup.callback(db.execute, "DROP INDEX by_time")
    run = drain(rig, db, rig.rows, cursor="created_at")
    work = f"{rig.rows:,} rows to a file, timestamp cursor, all rows tied"
    yield report.speed(work, rig.rows / run.seconds, "id cursor", plain_rate(rig), 0.5)


def with_condition(rig: Rig) -> Iterator[Line]:
    run = drain(rig, rig.orders(rig.rows), rig.rows, when="status != 'cancelled'")
    work = f"{rig.rows:,} rows to a file, with a `when` that all pass"
    yield report.speed(work, rig.rows / run.seconds, "no `when`", plain_rate(rig), 0.5)


def ten_times_the_rows(rig: Rig) -> Iterator[Line]:
    small = plain_drain(rig)
    rows = 10 * rig.rows
    db = rig.orders(rows)

    def compare(work: str) -> Iterator[Line]:
        large = drain(rig, db, rows)
        reference = f"{rig.rows:,} rows"
        yield report.cost(work, large.seconds, reference, small.seconds, 11, "{:.2f} s")
        ours, theirs = large.memory / MIB, small.memory / MIB
        yield report.cost("… peak memory", ours, reference, theirs, 1.25, "{:.1f} MiB")

    yield from compare(f"{rows:,} rows to a file")
    writer = db.begin()
    rig.cleanup.callback(writer.close)
    writer.insert("never committed")
    yield from compare(f"{rows:,} rows to a file, a transaction open throughout")
