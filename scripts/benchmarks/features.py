"""What templates, timers and lookups cost a drain to a file, and a drain of the second table."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.drains import copy_of_orders
from benchmarks.report import Line
from benchmarks.rig import FILE_SINK, Keys, Rig, Run, client, expect, in_turns, median_of, run_once, timed

EVENT: Keys = {"body": "{{ $Event }}"}


def expect_numbered(file: Path, rows: int, mark: bytes) -> None:
    """Each line has `mark` with its own number. Removes the file."""
    number = 0
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if mark % number not in line:
                raise AssertionError(f"line {number} of {file.name} is {line!r}")
    expect("rows in the file", number, rows)
    file.unlink()


def of_visits(rig: Rig) -> Iterator[Line]:
    db = rig.visits()

    def checked(file: Path, work: Callable[[], Run]) -> Run:
        run = rig.with_server_time(db, work)
        expect_numbered(file, rig.rows, b'"number":%d,')
        return run

    def copy() -> Run:
        file = rig.new_folder() / "copy.jsonl"
        command = f"\\copy (SELECT row_to_json(v) FROM visits v ORDER BY seen_at, id) TO '{file}'"
        return checked(file, lambda: timed(lambda: client(db, "psql", "-Xc", command)))

    def drain() -> Run:
        agent = rig.agent(db, FILE_SINK, table="visits", cursor="seen_at", start="beginning")
        return checked(agent.output_file, lambda: run_once(agent))

    theirs, ours = in_turns(copy, drain)
    work = f"{rig.rows:,} rows of `visits` to a file, timestamp cursor"
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy`", rig.rows / theirs.seconds, 1.5)
    yield report.memory(ours.memory, 48)
    yield report.cost("… the server's CPU time", ours.server_seconds, "`psql \\copy`", theirs.server_seconds, 0.7, "{:.2f} s")


def against_copy(rig: Rig, feature: str, least: float, sink: Keys, mark: bytes = b'{"id":%d,', **job: Any) -> Line:
    def drain() -> Run:
        agent = rig.agent(rig.orders(rig.rows), FILE_SINK | sink, start="beginning", **job)
        run = run_once(agent)
        expect_numbered(agent.output_file, rig.rows, mark)
        return run

    reference = rig.rows / copy_of_orders(rig).seconds
    work = f"{rig.rows:,} rows to a file, with {feature}"
    return report.speed(work, rig.rows / median_of(drain).seconds, "`psql \\copy`", reference, least)


def with_templates(rig: Rig) -> Iterator[Line]:
    yield against_copy(rig, '`body = "{{ $Event }}"`', 1, EVENT)
    yield against_copy(rig, 'that and `events = "*"`', 0.7, EVENT, events="*")


def with_debounce(rig: Rig) -> Iterator[Line]:
    yield against_copy(rig, "`debounce`", 0.4, {}, debounce="1s")


def with_recheck(rig: Rig) -> Iterator[Line]:
    yield against_copy(rig, "`recheck`", 0.25, {}, recheck=True)


def with_related(rig: Rig) -> Iterator[Line]:
    related = {"same": "SELECT email FROM orders WHERE id = {{ id }}"}
    sink = {"body": {"order": "{{ $TriggerData }}", "related": "{{ $Related }}"}}
    yield against_copy(rig, "a `related` lookup by key", 0.25, sink, b'[{"email":"c%d@example.com"}]', related=related)
