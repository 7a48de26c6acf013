"""Running many seeds of the yardstick, which docs/testing.md describes."""

import collections
import contextlib
import io
import shutil
import tempfile
from pathlib import Path

from support.yardstick.trial import run_trial


def run(seeds: range) -> bool:
    """Prints a line for each seed and then the sums. Returns whether all passed."""
    passed = []
    failed = []
    for seed in seeds:
        folder = Path(tempfile.mkdtemp(prefix=f"rowcall-yardstick-{seed}-"))
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # The harness prints the agent's logs.
                covered = run_trial(seed, folder)
        except AssertionError as error:
            print(f"FAILED {error}\nThe agent's logs, state and output are in {folder}.\n", flush=True)
            failed.append(seed)
            continue
        shutil.rmtree(folder)
        passed.append(covered)
        ending = f"stopped: {covered.stopped}" if covered.stopped else f"{covered.checked:,} rows arrived"
        print(f"ok     seed {seed}: {covered.table}; {covered.faults.total()} faults; {ending}", flush=True)

    faults = sum((each.faults for each in passed), collections.Counter[str]())
    stopped = sum(bool(each.stopped) for each in passed)
    resets = sum(each.resets for each in passed)
    print(f"\n{len(passed)} of {len(seeds)} seeds passed.")
    print(f"Stops: {resets} were reset on the way, and {stopped} stood at the end.")
    print(
        f"Rows: {sum(each.written for each in passed):,} written;",
        f"{sum(each.checked for each in passed):,} had to arrive and did;",
        f"{sum(each.below_cursor for each in passed):,} were found below the cursor.",
    )
    print(f"Faults: {faults.total()};", ", ".join(f"{count} × {name}" for name, count in faults.most_common()))
    if failed:
        print("Failed seeds:", *failed)
    return not failed
