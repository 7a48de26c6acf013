"""Several hosts whose agents share a state in PostgreSQL."""

import collections
import contextlib
import socket

from support.agent import Rowcall
from support.proxy import Proxy
from support.waiting import wait_until


def create_state_database(cluster):
    database = cluster.create_database()
    database.execute(f"GRANT CREATE ON DATABASE {database.name} TO writer")
    return database


def state_writes(db):
    """A number that rises with every transaction that writes on that server."""
    return db.value("SELECT txid_snapshot_xmax(txid_current_snapshot())")


class Host(Rowcall):
    """It reaches each of the state's servers through a proxy of its own, which is in `links`."""

    def __init__(self, folder, db, state_db, clusters):
        folder.mkdir()
        super().__init__(folder)
        self.secret("shop-db", db.dsn("reader"))
        self.links = [Proxy(cluster.port) for cluster in clusters]
        addresses = ",".join(link.host for link in self.links)
        ports = ",".join(str(link.port) for link in self.links)
        self.keep_state_in(f"{state_db.dsn('writer')} host={addresses} port={ports}")

    @property
    def name(self):
        """As `status` knows its latest service."""
        return f"{socket.gethostname()}:{self.service.pid}"

    def cut_off(self):
        for link in self.links:
            link.silence()

    def reconnect(self):
        for link in self.links:
            link.restore()

    def close(self):
        try:
            super().close()
        finally:
            for link in self.links:
                link.close()


class Fleet:
    """`operator` is a host without a service, which no fault touches. `standby` is one of the state's server."""

    def __init__(self, folder, db, state_db, standby=None):
        self.hosts = []
        self._cleanup = contextlib.ExitStack()
        self._folder = folder
        self._places = (db, state_db, [state_db.cluster] + [standby] * bool(standby))
        self._config = None
        self.operator = self.add_host()

    def add_host(self):
        host = Host(self._folder / f"host{len(self.hosts)}", *self._places)
        self.hosts.append(self._cleanup.enter_context(contextlib.closing(host)))
        if self._config:
            host.configure(**self._config)
        return host

    def configure(self, **config):
        """For every host, also those that come later."""
        self._config = config
        for host in self.hosts:
            host.configure(**config)

    def start(self, count):
        """Starts the service on that many new hosts, and returns them once they share the jobs evenly."""
        hosts = [self.add_host() for _ in range(count)]
        for host in hosts:
            host.start()
        self.wait_for_shares(*hosts)
        return hosts

    def advance_clock(self, seconds):
        for host in self.hosts:
            host.advance_clock(seconds)

    def owners(self):
        return {job["name"]: job["owner"] for job in self.operator.status()["jobs"]}

    def owner_of(self, job):
        owner = self.owners()[job]
        (host,) = (host for host in self.hosts if host.service and host.name == owner)
        return host

    def wait_for_shares(self, *hosts):
        """Waits until these hosts have all jobs, and none has two more than another."""

        def are_even():
            counts = collections.Counter(self.owners().values())
            shares = [counts[host.name] for host in hosts]
            return sum(shares) == counts.total() and max(shares) - min(shares) <= 1

        wait_until(are_even, f"even shares among {[host.folder.name for host in hosts]}")

    def close(self):
        self._cleanup.close()
