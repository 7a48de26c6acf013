"""Keeping a copy of a table with the `sql` sink's `mirror`."""

from collections.abc import Callable, Iterator

from benchmarks import report
from benchmarks.drains import copy_of_orders
from benchmarks.report import Line
from benchmarks.rig import Rig, Run, median_of, client, expect, timed
from benchmarks.sinks import deliver

DIGEST = "SELECT count(*), sum(hashtext(o::text)) FROM {} o"


def to_table(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)
    rig.cleanup.callback(db.execute, "DROP TABLE IF EXISTS mirrored")
    wanted = db.execute(DIGEST.format("orders"))
    file = rig.new_folder() / "orders.tsv"
    client(db, "psql", "-Xc", f"\\copy orders TO '{file}'")

    def fill(write: Callable[[], Run]) -> Run:
        def measure() -> Run:
            db.execute("DROP TABLE IF EXISTS mirrored; CREATE TABLE mirrored (LIKE orders INCLUDING INDEXES)")
            db.execute("CHECKPOINT")
            run = write()
            expect("rows in the copy", db.execute(DIGEST.format("mirrored")), wanted)
            return run

        return median_of(measure)

    ours = fill(lambda: deliver(rig, {"type": "sql", "database": "writer", "mirror": "mirrored"}, rig.rows))
    theirs = fill(lambda: timed(lambda: client(db, "psql", "-Xc", f"\\copy mirrored FROM '{file}'")))
    work = f"{rig.rows:,} rows to a `mirror` table with a primary key"
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy`", rig.rows / copy_of_orders(rig).seconds, 0.2)
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy` into it", rig.rows / theirs.seconds, 0.2)
    yield report.memory(ours.memory)
