"""A connection string with several hosts: the primary is preferred, left when it is away, and returned to."""

import contextlib

import pytest
from support.actions import DATABASES
from support.ports import HOST, free_port
from support.postgres import PASSWORDS, Cluster, Session
from support.waiting import wait_for_value, wait_until

# With this, a test that had to wait for a dead host would fail.
PATIENT = {"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}}
FALLING_BACK = "reading from a standby"


@pytest.fixture(scope="module")
def servers():
    """A database on a primary, and the standby of that. The tests cut them off through proxies."""
    with contextlib.ExitStack() as stack:
        primary = Cluster()
        stack.callback(primary.destroy)
        database = stack.enter_context(contextlib.closing(primary.create_database()))
        standby = Cluster(primary=primary)
        stack.callback(standby.destroy)
        yield database, standby


class Pair:
    """One database on two servers, each behind a proxy. Its view `seen` tells which of them was read."""

    def __init__(self, database, standby, new_proxy):
        self.db = database
        self.db.execute("""
            DROP VIEW IF EXISTS seen;
            DROP TABLE IF EXISTS copy;
            DELETE FROM t;
            CREATE VIEW seen AS SELECT id, CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE 'primary' END v FROM t;
            CREATE TABLE copy (v text)""")
        self.standby_server = standby
        self.primary, self.standby = new_proxy(database.cluster.port), new_proxy(standby.port)
        self.wait_for_replay()

    def wait_for_replay(self):
        position = self.db.value("SELECT pg_current_wal_lsn()")
        query = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_until(lambda: self.standby_server.execute(query) == [(True,)], "the standby to catch up")

    def dsn(self, *ports, role="reader"):
        hosts = f"host={','.join([HOST] * len(ports))} port={','.join(map(str, ports))}"
        return f"{hosts} dbname={self.db.name} user={role} password={PASSWORDS[role]}"

    def agents(self, server):
        query = f"SELECT pid FROM pg_stat_activity WHERE datname = '{self.db.name}' AND application_name = 'rowcall'"
        return server.execute(query)


@pytest.fixture
def pair(servers, new_proxy):
    return Pair(*servers, new_proxy)


def server_of_next_row(pair, agent):
    count = len(agent.values())
    pair.db.insert("row")
    return wait_until(lambda: agent.values()[count:], "the row")[0]


def watch_seen(agent, **keys):
    agent.configure_job(table="seen", key="id", start="beginning", databases=PATIENT, **keys)


STANDBY_FIRST = "host={host},{host} port={standby},{primary}"
LOGIN = " dbname={name} user=reader password={password}"
NPGSQL = "Host={host}:{standby},{host}:{primary};Database={name};Username=reader;Password={password}"


@pytest.mark.parametrize(
    ("form", "variables", "server"),
    [
        (STANDBY_FIRST + LOGIN, {}, "primary"),
        ("hostaddr={host},{host} port={standby},{primary}" + LOGIN, {}, "primary"),
        ("postgresql://reader:{password}@{host}:{standby},{host}:{primary}/{name}", {}, "primary"),
        (NPGSQL, {}, "primary"),
        (NPGSQL + ";Target Session Attributes=PreferPrimary", {}, "primary"),
        (LOGIN, {"PGHOST": "{host},{host}", "PGPORT": "{standby},{primary}"}, "primary"),
        ("service=pair" + LOGIN, {}, "primary"),
        (STANDBY_FIRST + LOGIN + " target_session_attrs=any", {}, "standby"),
        (NPGSQL + ";Target Session Attributes=any", {}, "standby"),
        (STANDBY_FIRST + LOGIN, {"PGTARGETSESSIONATTRS": "any"}, "standby"),
    ],
)
def test_the_primary_is_preferred_unless_the_string_says_otherwise(pair, offline, form, variables, server):
    values = {"host": HOST, "primary": pair.primary.port, "standby": pair.standby.port}
    values |= {"name": pair.db.name, "password": PASSWORDS["reader"]}
    offline.secret("shop-db", form.format(**values))
    service = "\n".join(["[pair]", *STANDBY_FIRST.format(**values).split(), ""])
    offline.environment["PGSERVICEFILE"] = str(offline.write("services", service))
    pair.db.insert("row")
    pair.wait_for_replay()
    watch_seen(offline)
    offline.once(env={name: value.format(**values) for name, value in variables.items()})
    assert offline.values() == [server]


@pytest.mark.concurrent
def test_polls_fall_back_to_the_standby_and_return(pair, offline):
    offline.secret("shop-db", pair.dsn(pair.standby.port, pair.primary.port))
    watch_seen(offline)
    service = offline.start()
    assert server_of_next_row(pair, offline) == "primary"
    pair.primary.refuse()
    service.wait_for_log(FALLING_BACK)
    assert server_of_next_row(pair, offline) == "standby"
    pair.primary.restore()
    service.wait_for_log("has a primary again")
    offline.wait_for_poll()
    assert server_of_next_row(pair, offline) == "primary"
    wait_for_value(lambda: pair.agents(pair.standby_server), [])


@pytest.mark.concurrent
def test_a_silent_host_holds_up_neither_polls_nor_the_return_nor_a_stop(pair, offline, new_proxy):
    dead = new_proxy(pair.db.cluster.port)
    dead.silence()
    pair.primary.silence()
    offline.secret("shop-db", pair.dsn(dead.port, pair.primary.port, pair.standby.port))
    watch_seen(offline)
    service = offline.start()
    assert [server_of_next_row(pair, offline) for _ in range(3)] == ["standby"] * 3
    pair.primary.restore()
    service.wait_for_log("has a primary again")
    offline.wait_for_poll()
    assert server_of_next_row(pair, offline) == "primary"
    service.stop()


def test_a_primary_that_returns_is_used_while_the_other_host_is_still_silent(pair, offline):
    pair.primary.refuse()
    pair.standby.silence()
    offline.secret("shop-db", pair.dsn(pair.primary.port, pair.standby.port))
    watch_seen(offline)
    offline.start()
    wait_until(lambda: pair.standby.connections, "an attempt on the second host")
    pair.primary.restore()
    assert server_of_next_row(pair, offline) == "primary"


def test_the_error_names_every_host(offline):
    ports = [free_port(), free_port()]
    offline.secret("shop-db", f"host={HOST},{HOST} port={ports[0]},{ports[1]} password={PASSWORDS['reader']}")
    offline.configure_job()
    (line,) = (line for line in offline.once(code=1).stderr.splitlines() if "cannot connect" in line)
    assert line.count("cannot connect") == 1
    assert all(f"port {port} failed: Connection refused" in line for port in ports)


@pytest.mark.concurrent
def test_wake_on_listens_to_the_primary_and_again_after_its_return(pair, offline):
    offline.secret("shop-db", pair.dsn(pair.standby.port, pair.primary.port))
    watch_seen(offline, interval="1h", wake_on="news")
    service = offline.start()

    def notify_until_delivered(count):
        pair.db.insert("row")
        wait_until(lambda: pair.db.execute("NOTIFY news") or len(offline.values()) == count, "a woken poll")

    wait_until(lambda: offline.job_status()["last_poll"], "the first poll")
    notify_until_delivered(1)
    pair.primary.refuse()
    service.wait_for_log("cannot listen for wake_on: .*none of its hosts answers as a primary")
    pair.primary.restore()
    service.wait_for_log("wake_on works again")
    notify_until_delivered(2)
    assert offline.values() == ["primary", "primary"]


def copy_to(agent, dsn):
    agent.secret("shop-db-writer", dsn)
    sink = {"type": "sql", "database": "out", "statements": "INSERT INTO copy VALUES ({{ v }})", "retry": []}
    agent.configure_job(sink=sink, databases=DATABASES, database="shop", start="beginning")


@pytest.mark.concurrent
def test_a_sink_waits_for_the_primary_and_spends_no_try(pair, offline):
    offline.secret("shop-db", pair.db.dsn())
    copy_to(offline, pair.dsn(pair.standby.port, pair.primary.port, role="writer"))
    service = offline.start()
    pair.db.insert("a")
    wait_until(lambda: offline.sink_status()["delivered"] == 1, "the first write")
    pair.primary.refuse()
    pair.db.insert("b")
    service.wait_for_log("none of its hosts answers as a primary")
    pair.primary.restore()
    wait_for_value(lambda: pair.db.column("SELECT v FROM copy ORDER BY v"), ["a", "b"])
    assert offline.runs("--status", "failed") == []


def test_a_sink_writes_to_the_standby_once_that_is_promoted(db, rowcall, new_cluster, new_proxy):
    primary = new_cluster()
    pair = Pair(primary.create_database(), new_cluster(primary=primary), new_proxy)
    pair.db.close()
    pair.primary.refuse()
    copy_to(rowcall, pair.dsn(pair.primary.port, pair.standby.port, role="writer"))
    db.insert("a")
    rowcall.start().wait_for_log("none of its hosts answers as a primary")
    pair.standby_server.promote()
    with contextlib.closing(Session(pair.standby_server.dsn(database=pair.db.name))) as promoted:
        wait_for_value(lambda: promoted.column("SELECT v FROM copy"), ["a"])
