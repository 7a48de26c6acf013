"""Running one seed: writes, polls and faults in a drawn order, and then the verdict."""

import collections
import contextlib
import random
import time
from typing import NamedTuple

from support.agent import Rowcall
from support.postgres import UNHURRIED, Cluster
from support.waiting import wait_until
from support.yardstick.oracle import Oracle
from support.yardstick.table import Table
from support.yardstick.writers import Writers

STEPS = 60
LAST_POLLS = 3  # One may be needed to notice that the server went back.


class Coverage(NamedTuple):
    table: str
    written: int
    checked: int  # The rows that had to arrive at the end, and did. None had to if the job was stopped.
    below_cursor: int
    faults: collections.Counter
    resets: int
    stopped: str | None  # The reason of a job that was stopped at the end.


class Trial:
    """Each fault is a method, which notes its own line of the history before it can fail."""

    def __init__(self, seed, cluster, agent, history):
        self.random = random.Random(seed)
        self.cluster, self.agent, self.note = cluster, agent, history.append
        self.db = cluster.create_database()
        self.db.execute(f"ALTER DATABASE {self.db.name} SET lock_timeout = '20s'")
        self.db.reconnect()
        icu = self.db.execute("SELECT 1 FROM pg_collation WHERE collname = 'sv-x-icu'")
        self.table = Table(self.random, bool(icu))
        self.writers = Writers(self.random, self.db, self.table)
        self.as_service = self.random.random() < 0.5
        self.faults = collections.Counter()
        self.copy = None
        self.oracle = None
        self.was_stopped = False
        self.resets = 0

    def run(self):
        self.set_up()
        harmless = [self.kill_agent, self.kill_agent, self.restart, self.crash, self.promotion]
        lossy = [self.lossy_crash, self.restore, self.lossy_failover]
        faults = harmless + lossy * 2 * (self.random.random() < 0.6)
        moments = self.random.sample(range(5, STEPS), self.random.randint(2, 5))
        for step in range(STEPS):
            if step in moments:
                fault = self.random.choice(faults)
                fault()
                self.faults[fault.__name__.replace("_", " ")] += 1
            elif self.random.random() < 0.25:
                stopped_before = self.was_stopped
                self.poll()
                if stopped_before:
                    self.reset()
            else:
                self.write()
        return self.finish()

    def set_up(self):
        self.note(f"table: {self.table}")
        self.db.execute(self.table.create())
        if self.random.random() < 0.8:
            self.note(self.writers.insert(self.random.choice([1, 30, 30, 2500])))
        if self.random.random() < 0.1:
            self.take_copy()
            self.note(self.writers.insert())
        if self.table.counted and self.random.random() < 0.2:
            self.note(self.writers.stray())
        if self.random.random() < 0.3:
            self.note(self.writers.begin())
            self.note(self.writers.insert())

        job = {"table": "y", "cursor": None}
        if self.table.cursor:
            sweep = "100ms" if self.as_service else self.random.choice([0, None])
            job |= {"cursor": "c", "sweep": sweep, "lookback": self.random.choice([0, 0, None])}
        self.note(f"start the job, {'as a service' if self.as_service else 'with run --once'}: {job}")
        self.agent.secret("shop-db", self.db.dsn())
        self.agent.configure_job(self.agent.file_sink(body=["{{ $Event.id }}", "{{ $TriggerData }}"]), **job)
        self.start_job()

    def start_job(self):
        self.agent.once()
        self.oracle = Oracle(self.db, self.agent.output_file)
        if self.as_service:
            self.agent.start()

    def reset(self):
        """Judges the stopped job and starts it anew, so that the remaining steps test something."""
        self.note("reset the stopped job to now")
        if self.as_service:
            self.agent.stop()
        self.agent.once(code=1)  # Sends what still waits.
        self.judge()
        self.agent.output_file.unlink(missing_ok=True)
        self.agent.run("reset", "j", "--to", "now")
        self.resets += 1
        self.was_stopped = False
        self.copy = None  # It may hold rows that were deleted since, which would be neither old nor new.
        self.start_job()

    def write(self):
        self.note(self.random.choice(self.writers.mix)())

    def status(self):
        status = self.agent.job_status()
        if self.was_stopped and status["state"] != "stopped":
            raise AssertionError(f"a stopped job became {status['state']} without a reset: {status['error']}")
        self.was_stopped = status["state"] == "stopped"
        return status

    def poll(self, sweep=None):
        """Lets the agent see the table as it is now. A service also polls at moments that no seed decides."""
        sweep = self.random.random() < 0.3 if sweep is None else sweep
        self.note("poll" + ", five minutes later" * sweep)
        if sweep:
            self.agent.advance_clock(301)
        if self.as_service:
            polls = set()

            def has_polled():
                assert self.agent.service.running(), self.agent.log()
                status = self.status()
                polls.add(status["last_poll"])
                return len(polls) > 2 or status["state"] in ("stopped", "waiting")

            wait_until(has_polled, "a poll")
        else:
            done = self.agent.once(code=None)
            assert done.returncode == 0 or self.status()["state"] in ("stopped", "waiting"), done.stderr
            if self.was_stopped:
                assert self.status() and done.returncode == 1, "run --once succeeded with a stopped job"

    # Faults that lose nothing

    def kill_agent(self):
        self.write()
        pause = self.random.uniform(0, 0.1)
        self.note(f"kill the agent after {pause * 1000:.0f} ms")
        process = self.agent.service if self.as_service else self.agent.spawn("run", "--once")
        time.sleep(pause)  # Not to wait for anything, but to meet the agent at any point of its work.
        process.kill()
        self.oracle.kills += 1
        if self.as_service:
            self.write()
            self.note("start the agent")
            self.agent.start()

    def restart(self):
        self.note("restart the server")
        self.cluster.restart()
        self.writers.reconnect()

    def crash(self):
        self.note("crash the server, losing nothing")
        self.cluster.restart(crash=True)
        self.writers.reconnect()

    def promotion(self):
        self.note("the server comes back as a standby that has everything")
        self.cluster.stop()
        self.cluster.add_file("data/standby.signal", "")
        self.cluster.start()
        self.promote()

    def promote(self):
        if self.random.random() < 0.5:
            self.poll()
        self.note("promote it")
        self.cluster.promote()
        self.writers.reconnect()

    # Faults that lose commits

    def take_copy(self):
        if self.random.random() < 0.3:
            self.note("restart the server, and copy its folder meanwhile")
            self.copy = self.cluster.cold_copy()
            self.writers.reconnect()
        else:
            self.note("take a base backup")
            self.copy = self.cluster.base_backup()

    def get_ahead_of_a_copy(self):
        if not self.copy or self.random.random() < 0.6:
            self.take_copy()
        for _ in range(self.random.randint(1, 5)):
            self.write()
        self.poll()

    def went_back(self):
        self.oracle.rewinds.append(self.writers.next_tag)

    def restore(self):
        self.get_ahead_of_a_copy()
        self.note("restore the last copy")
        with self.oracle.watching_for_revivals():
            self.cluster.restore(self.copy)
            self.went_back()
            self.writers.reconnect()

    def lossy_failover(self):
        self.get_ahead_of_a_copy()
        self.note("crash the server; a standby that has only the last copy takes its address")
        with self.oracle.watching_for_revivals():
            self.cluster.restore(self.copy, standby=True)
            self.went_back()
            self.promote()

    def lossy_crash(self):
        self.note("hold up the WAL writer, with synchronous_commit = off")
        with self.cluster.losing_commits():
            self.db.execute("SET synchronous_commit = off")
            for _ in range(self.random.randint(1, 4)):
                self.note(self.writers.insert(self.random.choice([1, 40, 100])))
            self.poll()
            self.note("kill the WAL writer")
        self.went_back()
        self.writers.reconnect()

    # The verdict

    def judge(self):
        """Returns the job's status, if the oracle has no complaint."""
        status = self.status()
        if complaints := list(self.oracle.complaints(status, self.writers.rolled_back)):
            raise AssertionError("\n".join(complaints))
        return status

    def finish(self):
        for line in self.writers.finish():
            self.note(line)

        def is_done():
            return self.status()["state"] == "stopped" or not self.oracle.missing()

        if self.as_service:
            self.note("wait for the service to catch up, and stop it")
            with contextlib.suppress(AssertionError):  # The oracle says more.
                wait_until(is_done)
            left_undone = not is_done()
            self.agent.stop()
            self.as_service = False
        else:
            left_undone = not any(self.poll(sweep=True) or is_done() for _ in range(LAST_POLLS))
        self.poll(sweep=True)  # It must add nothing.

        status = self.judge()
        assert not left_undone, "rows were still missing before the very last poll"
        checked = 0 if self.was_stopped else len(self.oracle.due())
        below_cursor = sum(table["rows_below_cursor"] for table in status["tables"])
        reason = status["error"] if self.was_stopped else None
        written = self.writers.next_tag - 1
        return Coverage(str(self.table), written, checked, below_cursor, self.faults, self.resets, reason)


def run_trial(seed, folder):
    """Returns the Coverage, or fails with the seed and its history. The agent's files stay in `folder`."""
    history = []
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(**UNHURRIED)
        cleanup.callback(cluster.destroy)
        agent = cleanup.enter_context(contextlib.closing(Rowcall(folder)))
        try:
            trial = Trial(seed, cluster, agent, history)
            cleanup.callback(trial.db.close)
            return trial.run()
        except Exception as error:
            steps = "\n".join(f"{number:4} {line}" for number, line in enumerate(history, 1))
            heading = f"Its history, which `scripts/soak --yardstick 1 --seed {seed}` repeats"
            raise AssertionError(f"seed {seed}: {error}\n\n{heading}:\n{steps}") from error
