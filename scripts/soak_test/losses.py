"""Comparing what the sinks got with what the writers committed."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from soak_test.world import EVERY, World


class Verdict(NamedTuple):
    subject: str
    finding: str
    good: bool


def bodies(world: World, sink: str) -> Iterator[Any]:
    """A kill may leave half a line, whose event is sent again."""
    file = world.agent.folder / f"{sink}.jsonl"
    for line in file.read_text().splitlines() if file.exists() else []:
        with contextlib.suppress(json.JSONDecodeError):
            yield json.loads(line)


def at_least_once(sink: str, wanted: set[int], received: Iterable[Any]) -> Verdict:
    """`received` holds pairs of an event's id and a row's. A repeat must keep its id."""
    pairs = [tuple(pair) for pair in received]
    rows = {row for _, row in pairs}
    lost = sorted(wanted - rows)
    events = {event for event, _ in pairs}
    good = bool(wanted) and rows == wanted and len(set(pairs)) == len(events) == len(rows)
    finding = f"{len(wanted)} rows, {len(lost)} lost, {len(pairs) - len(set(pairs))} repeated"
    if not good:
        finding += f", {len(rows - wanted)} unasked, {len(events)} event ids; first lost: {lost[:10]}"
    return Verdict(sink, finding, good)


def exactly_once(sink: str, wanted: set[int], rows: list[int]) -> Verdict:
    finding = f"{len(wanted)} rows, {len(wanted - set(rows))} lost, {len(rows) - len(set(rows))} repeated"
    return Verdict(sink, finding, bool(wanted) and sorted(rows) == sorted(wanted))


def replayed(world: World, sink: str) -> Verdict:
    """The events must rebuild the table, each starting from the row as the one before left it."""
    events = {event["id"]: event["data"] for event in bodies(world, sink)}
    copy: dict[int, Any] = {}
    gaps = 0
    for data in events.values():
        old, new = data["oldData"], data["newData"]
        gaps += copy.pop((new or old)["id"], {}) != old
        if new:
            copy[new["id"]] = new
    table = {row["id"]: row for row in world.db.column("SELECT to_json(items) FROM items")}
    wrong = sum(copy.get(key) != table.get(key) for key in copy.keys() | table.keys())
    finding = f"{len(events)} events, {gaps} with other old values, {wrong} rows rebuilt wrongly"
    return Verdict(sink, finding, bool(events) and gaps == wrong == 0)


def judge(world: World, minutes_begun: range) -> Iterator[Verdict]:
    written = world.db.column("SELECT id FROM written")

    def wanted(sink: str) -> set[int]:
        return {row for row in written if row % EVERY.get(sink, 1) == 0}

    received = {sink: list(bodies(world, sink)) for sink in ("by-id", "by-ts", "delayed", "shell")}
    received["http"] = [request.json for request in world.receiver.accepted()]
    received["redis"] = [json.loads(record.body) for record in world.redis.stream("rows")]
    for sink, pairs in received.items():
        yield at_least_once(sink, wanted(sink), pairs)
    for sink in ("sql", "lua"):
        yield exactly_once(sink, wanted(sink), world.db.column(f"SELECT id FROM by_{sink}"))
    for sink in ("tracked", "swept", "debounced", "captured"):
        yield replayed(world, sink)
    steps = len({event["id"] for event in bodies(world, "captured")})
    made = world.db.value("SELECT count(*) FROM item_steps")
    yield Verdict("captured steps", f"{steps} of {made}", steps == made)

    ticks = len({event["id"] for event in bodies(world, "ticks")})
    yield Verdict("ticks", f"{ticks} events", ticks in minutes_begun)
    for job in world.agent.status()["jobs"]:
        if job["pending"] or job["failed"] or job["timers"]:
            yield Verdict(job["name"], f"runs are left: {json.dumps(job)}", False)
