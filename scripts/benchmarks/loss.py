"""Rows lost when writers commit out of order: by rowcall, and by the usual query."""

import time
from collections.abc import Iterator

from benchmarks.report import Line
from benchmarks.rig import Database, Rig, expect, new_agent
from support.workloads import MIXED_WRITERS, prepare_for_mixed_writers

CURSORS = {"id": "id cursor", "ts": "timestamp cursor"}


class UsualPoller:
    def __init__(self, db: Database, cursor: str) -> None:
        self.ids: set[int] = set()
        self._db = db
        self._query = f"SELECT id, {cursor}::text FROM t WHERE {cursor} > %s ORDER BY t.{cursor} LIMIT 100"
        self._last = "0" if cursor == "id" else "-infinity"

    def poll(self) -> None:
        while page := self._db.execute(self._query, self._last):
            self.ids.update(row[0] for row in page)
            self._last = page[-1][1]


def mixed_writers(rig: Rig) -> Iterator[Line]:
    db = rig.new_database()
    prepare_for_mixed_writers(db)
    jobs = {each: {"table": "t", "cursor": each, "interval": "50ms", "sinks": each} for each in CURSORS}
    agent = new_agent(rig.new_folder(), db, jobs, {each: {"type": "file", "path": each} for each in CURSORS})
    agent.once()
    rig.start(agent)

    usual = {cursor: UsualPoller(db, cursor) for cursor in CURSORS}
    writers = rig.pgbench(db, "--client=8", f"--time={rig.scaled(20, least=2)}", *MIXED_WRITERS)
    writing = True
    while writing:
        writing = writers.poll() is None
        time.sleep(0.05)
        for poller in usual.values():
            poller.poll()
    expect("pgbench's exit code", writers.returncode, 0)
    agent.stop()
    agent.once()

    written = set(db.column("SELECT id FROM t"))
    for cursor, name in CURSORS.items():
        sent = agent.values("id", cursor)
        lost, repeated = len(written - set(sent)), len(sent) - len(set(sent))
        missed = len(written - usual[cursor].ids)
        yield Line(
            f"{len(written):,} rows from 8 writers that commit out of order, {name}",
            f"{lost:,} lost, {repeated:,} repeated",
            f"`cursor > last LIMIT 100`: {missed:,} lost ({100 * missed / len(written):.1f} %)",
            target="none",
            met=lost == repeated == 0,
        )
        expect("rows lost", lost, 0)
