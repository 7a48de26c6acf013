"""Running many seeds of the yardstick, which docs/dev/testing.md describes."""

import collections
import contextlib
import functools
import io
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from support.yardstick.seeds import TRIALS, run_trial
from support.yardstick.servers import BlankServers

Counts = collections.Counter[str]

TRIAL_NAMES: list[str] = list(TRIALS)


def run_one(blanks: Any, task: tuple[int, str]) -> tuple[Counts, Counts] | str:
    """Returns what the trial counted and its operations, or why it failed."""
    seed, trial = task
    folder = Path(tempfile.mkdtemp(prefix=f"rowcall-yardstick-{trial}-{seed}-"))
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # The harness prints the agent's logs.
            counted: tuple[Counts, Counts] = run_trial(trial, seed, blanks, folder)
    except AssertionError as error:
        return f"{error}\nThe agent's logs, state and output are in {folder}.\n"
    shutil.rmtree(folder)
    return counted


def run(seeds: range, trials: list[str]) -> bool:
    """Prints a line for each trial of each seed, and then the sums. Returns whether all passed."""
    tasks = [(seed, trial) for seed in seeds for trial in trials]
    failed: dict[str, list[int]] = {trial: [] for trial in trials}
    counts = {trial: Counts() for trial in trials}
    operations = {trial: Counts() for trial in trials}
    workers = min(len(tasks), len(os.sched_getaffinity(0)) + 1)  # A trial spends some of its time waiting.
    with contextlib.closing(BlankServers()) as blanks, ProcessPoolExecutor(workers) as pool:
        for (seed, trial), result in zip(tasks, pool.map(functools.partial(run_one, blanks), tasks)):
            if isinstance(result, str):
                print(f"FAILED {result}", flush=True)
                failed[trial].append(seed)
                continue
            counts[trial] += result[0]
            operations[trial] += result[1]
            print(f"ok     {trial}, seed {seed}: {', '.join(sorted(result[1].keys() - {'write'}))}", flush=True)

    for trial in trials:
        print(f"\n{trial}: {len(seeds) - len(failed[trial])} of {len(seeds)} seeds passed.")
        print("  In those:", ", ".join(f"{count:,} {name}" for name, count in counts[trial].most_common()))
        print("  Operations:", ", ".join(f"{count:,} × {name}" for name, count in operations[trial].most_common()))
        if failed[trial]:
            print("  Failed seeds:", *failed[trial])
    return not any(failed.values())
