"""What both trials of a seed share: the order of steps, the polls, and what befalls the agent and the server."""

import collections
import contextlib
import itertools
import signal
import threading
import time

from support.proxy import Proxy
from support.waiting import wait_until


class Trial:
    """An *operation* is a method without arguments. It notes its line of the history before it can fail.

    A subclass has `db`, and gives set_up(), write(), reconnect(), before_migration(), observe() and finish().
    """

    STEPS = 0
    POLLS = 0.25  # The share of the steps between operations that are polls. The others are writes.
    REQUESTS = 0  # About as many as one `run --once` sends to the server.

    def __init__(self, random, cluster, agent, history):
        self.random, self.cluster, self.agent, self.history = random, cluster, agent, history
        self.as_service = random.random() < 0.3
        self.counts = collections.Counter()
        self.operations = collections.Counter()
        self.interrupted = False  # Whether the last poll may have been cut short.
        self.kills = 0

    def note(self, line):
        self.history.append(line)

    def did(self, line):
        """After each commit, so that the judge knows every version of a row that a poll can have seen."""
        self.note(line)
        self.observe()

    def draw_operations(self, anytime, between_polls):
        """Each argument is a list of families of operations. Leaving some out lets the others meet more often."""
        self._anytime = [each for family in anytime for each in family] + [self.write]
        families = [family for family in anytime + between_polls if family]
        chosen = self.random.sample(families, self.random.randint(2, 4))
        drawn = [self.random.choice(self.random.choice(chosen)) for _ in range(self.random.randint(3, 7))]
        if self.random.random() < 0.2:  # These are costly.
            drawn.append(self.random.choice([self.pg_upgrade, self.move_by_dump]))
        self.random.shuffle(drawn)
        return drawn

    def run(self):
        operations = self.set_up()
        moments = self.random.sample(range(2, self.STEPS), len(operations))
        for step in range(self.STEPS):
            if step in moments:
                self.perform(operations.pop())
            elif self.random.random() < self.POLLS:
                self.poll()
            else:
                self.perform(self.write)
        self.finish()

    def count(self, operation):
        self.operations[operation.__name__.replace("_", " ")] += 1

    def perform(self, operation):
        """A service polls all the time. A `run --once` is sometimes started, and held up, for the operation."""
        self.count(operation)
        chance = 0.06 if operation == self.write else 0.3
        if operation in self._anytime and not self.as_service and self.random.random() < chance:
            with self.in_mid_poll(self.random.randint(3, self.REQUESTS)):
                operation()
        else:
            operation()

    @contextlib.contextmanager
    def in_mid_poll(self, request, after_log=""):
        """The block runs while a `run --once` waits to send its nth request since it logged that text, or has ended."""
        reached, released, numbers = threading.Event(), threading.Event(), itertools.count(1)
        started = []

        def hold():
            if started and after_log in started[0].log() and next(numbers) == request:
                reached.set()
                released.wait()

        with contextlib.closing(Proxy(self.cluster.port)) as proxy:
            proxy.before_request = hold
            self.agent.secret("shop-db", self.db.dsn(port=proxy.port))
            started.append(process := self.agent.spawn("run", "--once"))
            wait_until(lambda: reached.is_set() or not process.running(), "the poll")
            self.agent.secret("shop-db", self.db.dsn())
            self.note(f"begin a poll, and hold it at request {request}" if reached.is_set() else "poll")
            self.counts["steps in mid-poll"] += reached.is_set()
            timer = threading.Timer(0.3, released.set)  # The block may wait for a lock that the poll holds.
            timer.start()
            try:
                yield process
            finally:
                timer.cancel()
                released.set()
            code = process.wait()
        assert code in (0, 1, -signal.SIGKILL), f"the poll has exited with {code}:\n{process.log()}"
        if reached.is_set():
            self.note("let it end")
            self.interrupted = True

    def once(self):
        """Returns whether all went well."""
        done = self.agent.once(code=None)
        assert done.returncode in (0, 1), f"the poll has exited with {done.returncode}:\n{done.stderr}"
        if done.returncode:
            self.note(f"it fails: {done.stderr.strip()}")
        return done.returncode == 0

    def check_service(self):
        service = self.agent.service
        assert service.running(), f"the service has exited with {service.process.returncode}:\n{service.log()}"

    def let_service_poll(self):
        polls = collections.defaultdict(set)

        def has_polled(job):
            polls[job["name"]].add(job["last_poll"])
            return len(polls[job["name"]]) > 1 or job["state"] != "ok"

        def all_have_polled():
            self.check_service()
            return all([has_polled(job) for job in self.agent.status()["jobs"]])

        wait_until(all_have_polled, "a poll")

    def load_config(self):
        if self.as_service:
            assert self.agent.reload(), self.agent.log()

    # The agent

    def kill_agent(self):
        self.write()
        self.kills += 1
        self.interrupted = True
        if self.as_service:
            self.note("kill the agent")
            time.sleep(self.random.uniform(0, 0.1))  # Not to wait for anything, but to meet it at any point.
            self.agent.kill()
            self.write()
            self.note("start the agent")
            self.agent.start()
        else:
            with self.in_mid_poll(self.random.randint(3, self.REQUESTS)) as process:
                self.note("kill the agent")
                process.kill()

    # The server, losing nothing

    def with_server(self, line, action):
        self.note(line)
        action()
        self.reconnect()

    def restart(self):
        self.with_server("restart the server", self.cluster.restart)

    def crash(self):
        self.with_server("crash the server, losing nothing", lambda: self.cluster.restart(crash=True))

    def switchover(self):
        self.with_server("switch over to a standby that has everything", self.cluster.switch_over)

    def reset_statistics(self):
        self.note("reset the server's statistics")
        self.db.execute("SELECT pg_stat_reset(), pg_stat_reset_shared('archiver'), pg_stat_reset_shared('bgwriter')")

    def pg_upgrade(self):
        self.before_migration()
        self.with_server("pg_upgrade", self.cluster.upgrade)

    def move_by_dump(self):
        self.before_migration()
        self.with_server("load a dump into a new server, which takes the address", self.cluster.move_by_dump)

    def dump_and_restore(self):
        self.before_migration()
        self.note("pg_dump --clean into the same database")
        self.db.restore_own_dump()

    def server_operations(self):
        return [self.restart, self.crash, self.switchover, self.reset_statistics]
