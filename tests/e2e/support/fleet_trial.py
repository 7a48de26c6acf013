"""Three agents under the mixed writers, through seeded faults. docs/dev/testing.md says what must hold."""

import collections
import contextlib
import random
import subprocess
from typing import NamedTuple

from support.fleet import Fleet, create_state_database
from support.postgres import Cluster, pg_program
from support.receiver import Receiver
from support.waiting import PATIENCE, wait_until
from support.workloads import MIXED_WRITERS, end_mixed_writers, prepare_for_mixed_writers

ROWS = {"table": "t", "cursor": "id", "interval": "200ms", "sinks": "out"}
ROW_JOBS = {
    "by-id": ROWS,
    "by-ts": ROWS | {"cursor": "ts"},
    "no-lookback": ROWS | {"lookback": 0},
    "delayed": ROWS | {"delay": "1s"},
    "tracked": ROWS | {"events": ["insert", "update"]},
}
# Every event is saved, but a Python receiver is slow, so it gets only some.
EVERY = 10


class Counts(NamedTuple):
    rows: int
    events: int
    repeats: int  # Under the same id.
    renewed: int  # Repeats under a new id.
    ticks: int


class FleetTrial:
    def __init__(self, seed, folder, cleanup):
        self.random = random.Random(seed)
        self.faults = collections.Counter()
        self._cleanup = cleanup
        self.db = self._new_cluster().create_database()
        prepare_for_mixed_writers(self.db)
        self.state_db = create_state_database(self._new_cluster())
        # The order stays that of each host's links.
        self._servers = [self.state_db.cluster, self._new_cluster(self.state_db.cluster)]
        self.receiver = cleanup.enter_context(contextlib.closing(Receiver()))
        self.fleet = cleanup.enter_context(contextlib.closing(Fleet(folder, self.db, self.state_db, self._servers[1])))
        self.fleet.configure(
            agent={"history": "200kB"},
            jobs=ROW_JOBS | {"ticks": {"schedule": "* * * * *", "sinks": "ticks"}},
            sinks={
                "out": self.receiver.sink("/{{ $Event.job }}", body="{{ id }}", when=f"id % {EVERY} = 0"),
                "ticks": self.receiver.sink("/ticks", body="{{ tick }}"),
            },
        )
        self.fleet.operator.once()
        self._servers[1].wait_for_replay(self._servers[0])
        self.hosts = self.fleet.start(3)
        command = [pg_program("pgbench"), "-n", "--client=8", "--rate=30", "--time=1000000", *MIXED_WRITERS]
        self._writers = subprocess.Popen([*command, f"--random-seed={seed}"], env=self.db.environment("admin"))
        cleanup.callback(self._kill_writers)

    def _new_cluster(self, primary=None):
        cluster = Cluster(primary)
        self._cleanup.callback(cluster.destroy)
        return cluster

    def _kill_writers(self):
        self._writers.kill()
        self._writers.wait()

    def _let_rows_arrive(self):
        self.receiver.wait_for(len(self.receiver.requests) + self.random.randint(1, 20))

    def _do_without(self, host):
        self.fleet.wait_for_shares(*(other for other in self.hosts if other is not host))
        self._let_rows_arrive()

    def kill(self, host):
        host.kill()
        self._do_without(host)
        host.start()

    def restart(self, host):
        host.stop()
        host.start()

    def freeze(self, host):
        host.service.freeze()
        self._do_without(host)
        host.service.thaw()

    def short_freeze(self, host):
        host.service.freeze()
        self._let_rows_arrive()
        host.service.thaw()

    def cut_network(self, host):
        """What the agent had sent arrives afterwards."""
        host.cut_off()
        self._do_without(host)
        host.reconnect()

    def reset_connections(self, host):
        for link in host.links:
            link.cut()

    def crash_of_the_state(self, _host):
        self.state_db.cluster.restart(crash=True)
        self.state_db.reconnect()

    def failover(self, _host, loses_commits=False):
        old = self._servers.index(self.state_db.cluster)
        primary, standby = self._servers[old], self._servers[1 - old]
        standby.wait_for_replay(primary)
        if loses_commits:
            standby.stop()
            self._let_rows_arrive()
        primary.stop(crash=loses_commits)
        if loses_commits:
            standby.start()
        standby.promote()
        self.state_db.cluster = standby
        self.state_db.reconnect()
        self._servers[old] = self._new_cluster(standby)
        for host in self.fleet.hosts:
            host.links[old].target_port = self._servers[old].port

    def failover_that_loses_commits(self, host):
        self.failover(host, loses_commits=True)

    AGENT_FAULTS = [kill, restart, freeze, short_freeze, cut_network, reset_connections]
    SERVER_FAULTS = [crash_of_the_state, failover]

    def endure(self, faults):
        """Inflicts each once, in a seeded order."""
        for fault in self.random.sample(faults, len(faults)):
            self._let_rows_arrive()
            fault(self, self.random.choice(self.hosts))
            self.faults[fault.__name__.replace("_", " ")] += 1
            self.fleet.wait_for_shares(*self.hosts)

    def _arrivals(self):
        """For each job and each row or tick, the id of every request."""
        ids = collections.defaultdict(lambda: collections.defaultdict(list))
        for request in list(self.receiver.requests):
            ids[request.path[1:]][request.body.decode()].append(request.id)
        return ids

    def judge(self):
        self._kill_writers()
        end_mixed_writers(self.db)
        rows = set(self.db.column(f"SELECT id::text FROM t WHERE id % {EVERY} = 0"))

        def lost():
            arrivals = self._arrivals()
            return {job: sorted(missing) for job in ROW_JOBS if (missing := rows - arrivals[job].keys())}

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not lost(), timeout=2 * PATIENCE)
        assert lost() == {}
        for host in self.hosts:
            host.stop()

        arrivals = self._arrivals()
        assert all(arrivals[job].keys() == rows for job in ROW_JOBS), "a row has fired that was never committed"
        events = [ids for of_job in arrivals.values() for ids in of_job.values()]
        distinct = [set(ids) for ids in events]
        assert max(map(len, distinct)) <= 1 + self.faults["failover that loses commits"], "a repeat has a new id"
        id_count = sum(map(len, distinct))
        assert len(set().union(*distinct)) == id_count, "two events share an id"
        repeats = sum(map(len, events)) - id_count
        written = self.db.value("SELECT count(*) FROM t")
        return Counts(written, len(events), repeats, id_count - len(events), len(arrivals["ticks"]))
