"""Runs every kind of job through kills and restarts, then checks that nothing was lost and nothing grew."""

import argparse
import collections
import contextlib
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from soak_test import agents, growth, losses, yardstick
from soak_test.world import World
from support.waiting import wait_until


class Soak:
    def __init__(self, world: World) -> None:
        self.world = world
        self.faults: collections.Counter[str] = collections.Counter()
        self._began = self._reported = time.monotonic()

    def endure(self, seconds: float, faults: list[Callable[[], None]], pause: float) -> list[growth.Sample]:
        """Inflicts the faults in turn, about `pause` seconds apart, and takes about a sample a second."""
        samples: list[growth.Sample] = []
        turns = itertools.cycle(faults)
        end = time.monotonic() + seconds
        next_fault = time.monotonic() + pause / 2
        while time.monotonic() < end or len(samples) < 4:
            time.sleep(random.uniform(0.5, 1.5))
            self.world.check_alive()
            samples.append(growth.sample(self.world))
            if time.monotonic() >= self._reported + 30:
                self._reported = time.monotonic()
                print(f"{self._reported - self._began:4.0f} s: {growth.describe(samples[-1])}", flush=True)
            if time.monotonic() >= next_fault:
                fault = next(turns)
                fault()
                self.faults[fault.__name__.replace("_", " ")] += 1
                next_fault = time.monotonic() + pause
        return samples

    def run(self, seconds: float) -> list[growth.Sample]:
        """Returns the samples of the long middle part, which one process lives through."""
        world = self.world
        around: list[Callable[[], None]] = [world.crash_postgres, world.restart_redis, world.restart_postgres]
        others = [*around, world.reload, world.restart_agent]
        rough = [each for fault in others for each in (world.kill_agent, fault)]
        calm = [each for fault in around for each in (world.reload, fault)]
        self.endure(0.2 * seconds, rough, pause=min(4, seconds / 100))
        samples = self.endure(0.65 * seconds, calm, pause=min(15, seconds / 15))
        self.endure(0.15 * seconds, rough, pause=min(4, seconds / 100))
        return samples

    def finish(self) -> None:
        """The service itself must catch up; what it leaves undone shows in the verdicts."""
        agent = self.world.agent
        self.world.stop_writers()
        time.sleep(7)  # For the slowest sweep.

        def is_done() -> bool:
            return not any(job["pending"] or job["timers"] for job in agent.status()["jobs"])

        with contextlib.suppress(AssertionError):
            wait_until(is_done, timeout=90)
        agent.stop()


def minute() -> int:
    return int(time.time() // 60)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--minutes", type=float, default=15, help="how long the writers write (default: 15)")
    part.add_argument("--yardstick", type=int, metavar="N", help="instead, run N seeds of the yardstick")
    parser.add_argument("--trial", choices=yardstick.TRIAL_NAMES, help="only this one of each seed's two trials")
    parser.add_argument("--shared", action="store_true", help="with three agents, and their state in PostgreSQL")
    parser.add_argument("--seed", type=int, help="the seed of --shared, or the first of --yardstick (default: 1)")
    arguments = parser.parse_args()
    if not arguments.minutes >= 1:
        parser.error("--minutes must be 1 or more")
    if arguments.yardstick is None and not arguments.shared and arguments.seed is not None:
        parser.error("--seed has no effect without --yardstick or --shared")
    if arguments.yardstick is None and arguments.trial:
        parser.error("--trial has no effect without --yardstick")
    if arguments.yardstick is not None and arguments.shared:
        parser.error("choose --yardstick or --shared")
    if arguments.yardstick is not None and arguments.yardstick < 1:
        parser.error("--yardstick must be 1 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    seed = 1 if arguments.seed is None else arguments.seed
    if arguments.yardstick:
        trials = [arguments.trial] if arguments.trial else yardstick.TRIAL_NAMES
        return 0 if yardstick.run(range(seed, seed + arguments.yardstick), trials) else 1
    if arguments.shared:
        return 0 if agents.run(arguments.minutes, seed) else 1

    minutes = arguments.minutes
    folder = Path(tempfile.mkdtemp(prefix="rowcall-soak-"))
    print(f"The agent's logs, state and output are in {folder}, which stays if the soak fails.", flush=True)
    with contextlib.ExitStack() as cleanup:
        before_start = minute()
        soak = Soak(World(folder, cleanup))
        after_start = minute()
        samples = soak.run(60 * minutes)
        before_stop = minute()
        soak.finish()
        ticks = range(before_stop - after_start, minute() - before_start + 1)
        verdicts = [*losses.judge(soak.world, ticks), growth.judge_log(samples)]

    print("\nFaults:", ", ".join(f"{count} × {name}" for name, count in soak.faults.items()))
    if minutes >= 5:
        verdicts += growth.judge(samples)
    else:
        print("Under five minutes growth is not judged, since the agent is still warming up:")
        print("; ".join(f"{each.subject} {each.finding}" for each in growth.judge(samples)))
    for verdict in verdicts:
        print(f"{'ok' if verdict.good else 'FAILED':7}{verdict.subject}: {verdict.finding}")
    if not all(verdict.good for verdict in verdicts):
        return 1
    shutil.rmtree(folder)
    return 0


sys.exit(main())
