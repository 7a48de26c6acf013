"""Many writers, many rows, large rows, and sudden deaths."""

import contextlib
import json
import random
import subprocess
import time

import pytest

from support.postgres import pg_program
from support.waiting import wait_until
from support.workloads import MIXED_WRITERS, WORKLOADS, prepare_for_mixed_writers

MIB = 1024 * 1024

JOBS = {
    "by-id": {"cursor": "id"},
    "by-ts": {"cursor": "ts"},
    # Without lookback, every late row depends on the watch of open transactions.
    "by-id-no-lookback": {"cursor": "id", "lookback": 0},
}


def register_jobs(db, rowcall):
    prepare_for_mixed_writers(db)
    body = ["{{ $Event.id }}", "{{ id }}"]
    rowcall.configure(
        jobs={name: rowcall.job(sinks=name, **keys) for name, keys in JOBS.items()},
        sinks={name: rowcall.file_sink(path=f"{name}.jsonl", body=body) for name in JOBS},
    )
    rowcall.once()


@contextlib.contextmanager
def mixed_writers(db, seconds):
    command = [pg_program("pgbench"), "-n", "-c", "8", "-T", str(seconds), "--random-seed", "1", *MIXED_WRITERS]
    with subprocess.Popen(command, env=db.environment("writer")) as writers:
        yield writers
    assert writers.returncode == 0


@pytest.mark.concurrent
def test_mixed_writers_lose_and_repeat_nothing(db, rowcall):
    register_jobs(db, rowcall)
    rowcall.start()
    with mixed_writers(db, seconds=8):
        pass
    ids = db.column("SELECT id FROM t ORDER BY id")
    for job in JOBS:
        wait_until(lambda: len(rowcall.rows(f"{job}.jsonl")) >= len(ids), f"every row of {job}")
    rowcall.stop()
    rowcall.once()
    for job in JOBS:
        assert sorted(rowcall.values(1, f"{job}.jsonl")) == ids, job
        assert rowcall.job_status(job)["tables"][0]["late_rows"] > 0


def whole_lines(path):
    for line in path.read_text().splitlines():
        with contextlib.suppress(json.JSONDecodeError):
            yield tuple(json.loads(line))


@pytest.mark.concurrent
def test_kills_at_random_moments_lose_nothing_and_repeats_keep_their_id(db, rowcall):
    register_jobs(db, rowcall)
    moments = random.Random(1)
    with mixed_writers(db, seconds=6) as writers:
        while writers.poll() is None:
            agent = rowcall.spawn("run")
            time.sleep(moments.uniform(0.02, 0.6))
            assert agent.running(), agent.log()
            agent.kill()
    rowcall.once()
    ids = db.column("SELECT id FROM t ORDER BY id")
    for job in JOBS:
        events = set(whole_lines(rowcall.folder / f"{job}.jsonl"))
        assert sorted(row for _, row in events) == ids, job
        assert len({event for event, _ in events}) == len(ids), job


@pytest.mark.footprint
def test_a_million_rows_drain_in_64_mib(db, rowcall):
    load = [pg_program("psql"), "-Xq", "-v", "rows=1000000", "-f", WORKLOADS / "orders.sql"]
    subprocess.run(load, env=db.environment("admin"), check=True)
    rowcall.configure_job(table="orders", start="beginning")
    assert rowcall.spawn("run", "--once").peak_memory() < 64 * MIB
    with open(rowcall.output_file, "rb") as lines:
        count = sum(line.startswith(b'{"id":%d,' % number) for number, line in enumerate(lines, 1))
    rowcall.output_file.unlink()
    assert count == 1_000_000


@pytest.mark.footprint
@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_memory_stays_flat_while_a_transaction_idles(db, rowcall, cursor):
    db.execute("CREATE INDEX ON t (ts, id)")
    rowcall.configure_job(rowcall.file_sink(body="{{ id }}"), cursor=cursor)
    rowcall.once()
    idle = db.begin()
    service = rowcall.start()
    sizes = []
    for batch in range(1, 5):
        db.insert_many(50_000)
        rowcall.advance_clock(3600)
        wait_until(lambda: rowcall.sink_status()["delivered"] == batch * 50_000, "the batch")
        sizes.append(service.memory())
    assert sizes[-1] - sizes[0] < 12 * MIB
    assert rowcall.job_status()["oldest_transaction"]["pid"] == idle.pid


@pytest.mark.footprint
def test_rows_of_20_mb_are_delivered_in_bounded_memory(db, rowcall):
    db.execute("CREATE VIEW large AS SELECT id, repeat(repeat('x', 1000), 20000) AS v FROM t")
    db.insert_many(30)
    sink = {"type": "shell", "command": "wc -c >> sizes", "directory": rowcall.folder}
    rowcall.configure_job(sink, table="large", key="id", start="beginning")
    assert rowcall.spawn("run", "--once").peak_memory() < 300 * MIB
    assert [size // 1_000_000 for size in rowcall.rows("sizes")] == [20] * 30


def test_a_row_past_the_limit_fails_alone_and_by_name(db, rowcall):
    db.execute("CREATE VIEW large AS SELECT id, repeat(repeat('x', 1024), v::int * 1024) AS v FROM t")
    db.execute("INSERT INTO t (id, v) VALUES (1, 0), (4711, 65), (5000, 0)")
    rowcall.configure_job(rowcall.file_sink(retry=[]), table="large", key="id", start="beginning")
    rowcall.once(code=1)
    assert rowcall.values("id") == [1, 5000]
    (run,) = rowcall.runs("--status", "failed")
    assert "4711" in run["error"] and "64 MiB" in run["error"]
