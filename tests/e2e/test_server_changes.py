"""The server is upgraded, replaced or spread over several. Jobs go on, and only what was written fires."""

import contextlib
import itertools
import re

import pytest

from support.events import brief
from support.modes import EveryMode, assert_goes_on, deliver_some_rows, emptied, inserted, numbered, problems
from support.modes import with_the_newest_row_edited, with_unseen_changes
from support.pooler import start_pgbouncer
from support.postgres import Cluster, Session
from support.proxy import Proxy


@pytest.fixture
def db(private_db):
    return private_db


@pytest.mark.parametrize(
    "move, contents",
    [
        (Cluster.upgrade, with_unseen_changes),
        (Cluster.upgrade, with_the_newest_row_edited),
        (Cluster.upgrade, emptied),
        (Cluster.move_by_dump, with_unseen_changes),
        (Cluster.move_by_dump, emptied),
        (Cluster.switch_over, with_unseen_changes),
    ],
)
def test_jobs_go_on_on_the_next_server(db, offline, move, contents):
    jobs, unseen = contents(db, offline)
    move(db.cluster)
    db.reconnect()
    assert_goes_on(db, jobs, unseen)


def reset_statistics(cluster):
    cluster.execute("SELECT pg_stat_reset_shared('archiver')")


def crash(cluster):
    cluster.restart(crash=True)


@pytest.mark.parametrize("event", [Cluster.switch_over, reset_statistics, crash])
def test_updated_rows_are_not_taken_for_lost_ones(db, offline, event):
    """The restart wipes out what the server had to tell of the event before it."""
    jobs = deliver_some_rows(db, offline)
    values = db.column("SELECT v FROM t")
    db.execute("UPDATE t SET v = v || '!'")
    event(db.cluster)
    db.cluster.restart()
    db.reconnect()
    assert_goes_on(db, jobs, [("update", value, value + "!") for value in values])


@pytest.mark.parametrize("event", [Cluster.switch_over, reset_statistics, crash])
def test_updated_rows_without_a_precise_time_raise_no_doubt(db, offline, event):
    db.execute("ALTER TABLE t ALTER ts SET DEFAULT '2020-01-01', ADD n serial")
    jobs = deliver_some_rows(db, offline, events="insert")
    db.execute("UPDATE t SET v = '!'")
    event(db.cluster)
    db.cluster.restart()
    db.reconnect()
    db.insert("after")
    jobs.expect(*inserted("after"))


@pytest.mark.parametrize("count", [150, 100, 20])
def test_an_unlogged_table_keeps_nothing_through_a_crash(db, offline, count):
    db.execute("""DROP TABLE t;
        CREATE UNLOGGED TABLE t (id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text)""")
    jobs = EveryMode.started(offline)
    db.insert_many(100, "lost")
    jobs.expect(*inserted("lost") * 100)
    db.cluster.restart(crash=True)
    db.reconnect()
    db.insert(*numbered("new", count))
    jobs.expect_arrived_or_unwell(*numbered("new", count))
    assert jobs.unwell() == {}


def test_the_first_choice_in_the_hint_of_a_stopped_job_loses_nothing(db, offline):
    offline.configure_job()
    offline.once()
    db.insert_many(20, "sent")
    offline.once()
    other = db.cluster.create_database()
    other.insert("waiting")
    offline.secret("shop-db", other.dsn())
    offline.once(code=None)
    if said := problems(offline):
        offline.run("reset", "j", "--to", re.search(r"--to (\w+)", said)[1])
        offline.once()
    assert offline.values()[20:] == ["waiting"]


class Balancer(Proxy):
    """Sends each connection to the next of several ports."""

    def __init__(self, ports):
        self._ports = itertools.cycle(ports)
        super().__init__(None)

    target_port = property(lambda self: next(self._ports), lambda self, _: None)


@contextlib.contextmanager
def pool_over(db, rowcall, *servers):
    """Points the agent at a PgBouncer that has connections to all the servers, and hands them out in turn."""
    balancer = Balancer([server.port for server in servers])
    with start_pgbouncer(balancer) as port:
        sessions = [Session(db.dsn(port=port)) for _ in range(5)]
        ports = {session.value("BEGIN; SELECT inet_server_port()") for session in sessions}
        assert ports == {server.port for server in servers}
        for session in sessions:
            session.execute("COMMIT")
            session.close()
        rowcall.secret("shop-db", db.dsn(port=port))
        yield
    balancer.close()


def test_a_pooler_over_two_standbys_causes_no_false_event(db, offline, new_cluster):
    db.insert(*numbered("old", 60))
    ahead, behind = new_cluster(primary=db.cluster), new_cluster(primary=db.cluster)
    with pool_over(db, offline, ahead, behind):
        jobs = EveryMode.started(offline)

        behind.pause_replay()
        db.insert(*numbered("new", 300))
        db.execute("UPDATE t SET v = v || '!' WHERE id <= 60")
        expected = inserted(*numbered("new", 300)) + [("update", v, v + "!") for v in numbered("old", 60)]
        ahead.wait_for_replay(db.cluster)
        for _ in range(5):
            jobs.sweep()
            false = {job: [each for each in brief(jobs.events(job)) if each not in expected][:3] for job in jobs.jobs}
            assert false == dict.fromkeys(jobs.jobs, [])
        behind.resume_replay()
        behind.wait_for_replay(db.cluster)
        jobs.expect(*expected)


def test_a_row_is_not_rechecked_on_a_standby_that_lacks_it(db, offline, new_cluster):
    behind = new_cluster(primary=db.cluster)
    offline.secret("shop-db", db.dsn())
    offline.configure_job(delay="1h", recheck=True)
    offline.once()
    behind.pause_replay()
    db.insert("new")
    offline.once()

    offline.secret("shop-db", db.dsn(port=behind.port))
    offline.advance_clock(3601)
    offline.once(code=None)
    assert offline.values() == []
    behind.resume_replay()
    behind.wait_for_replay(db.cluster)
    offline.advance_clock(3601)
    offline.once()
    assert offline.values() == ["new"]


def test_a_job_goes_on_in_a_copy_of_its_database_under_another_name(db, offline):
    offline.secret("shop-db", db.dsn())
    jobs, unseen = with_unseen_changes(db, offline)
    db.connection.close()
    db.cluster.execute(f"CREATE DATABASE {db.name}_next TEMPLATE {db.name}")
    db.reconnect()
    offline.secret("shop-db", db.dsn().replace(db.name, f"{db.name}_next"))
    jobs.expect(*unseen)


def test_related_rows_are_not_read_from_a_standby_that_lacks_them(db, offline, new_cluster):
    ahead, behind = new_cluster(primary=db.cluster), new_cluster(primary=db.cluster)
    related = {"same": "SELECT v FROM t WHERE id = {{ id }}"}
    offline.configure_job(offline.file_sink(body={"v": "{{ $Related.same[0].v }}"}), related=related)
    with pool_over(db, offline, ahead, behind):
        offline.once()
        behind.pause_replay()
        for value in numbered("new", 4):
            db.insert(value)
            ahead.wait_for_replay(db.cluster)
            offline.once(code=None)
        behind.resume_replay()
        behind.wait_for_replay(db.cluster)
        offline.once()
    assert offline.values() == numbered("new", 4)
