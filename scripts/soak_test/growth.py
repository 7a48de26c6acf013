"""Watching the agent's memory, descriptors and state file, and the log of its trigger."""

import contextlib
import os
import sqlite3
import statistics
from collections.abc import Iterator
from typing import TypeAlias

from benchmarks.rig import MIB
from soak_test.losses import Verdict
from soak_test.world import World

Sample: TypeAlias = dict[str, float]

# How far each may rise and still count as flat. The write-ahead log fills to 16 MiB and starts over.
SLACK = {"memory (MiB)": 3, "descriptors": 3, "threads": 3, "state (MiB)": 0.25, "its WAL (MiB)": 17}
# Empty, its tables and indexes take 0.15 MiB. It is emptied every few seconds, so it needs no time to warm up.
LOG, LARGEST_LOG = "capture log (MiB)", 0.35

LOG_SIZE = """
    SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class
    WHERE relnamespace = 'rowcall_capture'::regnamespace AND relkind = 'r'
"""
SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def sample(world: World) -> Sample:
    agent = world.agent
    with contextlib.closing(sqlite3.connect(f"file:{agent.state_file}?mode=ro", uri=True)) as state:
        (size,) = state.execute(SIZE).fetchone()
    return {
        "memory (MiB)": agent.service.memory() / MIB,
        "descriptors": len(os.listdir(f"/proc/{agent.service.pid}/fd")),
        "threads": len(os.listdir(f"/proc/{agent.service.pid}/task")),
        "state (MiB)": size / MIB,
        "its WAL (MiB)": os.path.getsize(f"{agent.state_file}-wal") / MIB,
        LOG: world.db.value(LOG_SIZE) / MIB,
    }


def describe(taken: Sample) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in taken.items())


def judge(samples: list[Sample]) -> Iterator[Verdict]:
    """Compares the second quarter of one process's samples with the last; in the first it warms up."""
    quarter = len(samples) // 4
    for name, slack in SLACK.items():
        early = statistics.median(each[name] for each in samples[quarter : 2 * quarter])
        late = statistics.median(each[name] for each in samples[-quarter:])
        yield Verdict(name, f"{early:.3g}, later {late:.3g}", late <= early + slack)


def judge_log(samples: list[Sample]) -> Verdict:
    late = statistics.median(each[LOG] for each in samples[-(len(samples) // 4) :])
    return Verdict(LOG, f"{late:.3g} in the last quarter, at most {max(each[LOG] for each in samples):.3g}", late <= LARGEST_LOG)
