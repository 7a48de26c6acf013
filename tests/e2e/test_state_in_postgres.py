"""`state = { database = ... }` with one agent: rights, poolers, outages, and a state beside the watched tables."""

import contextlib
import re

import pytest

from support.fleet import create_state_database, state_writes
from support.postgres import Database
from support.waiting import wait_for_value, wait_until

pytestmark = pytest.mark.state_file  # These choose the state's place themselves.


def deliver_one(db, rowcall, **keys):
    rowcall.configure_job(**keys)
    rowcall.once()
    rowcall.start()
    db.insert("first")
    rowcall.wait_for_values(["first"])
    wait_for_value(lambda: rowcall.job_status()["pending"], 0)


@pytest.fixture
def beside(db, rowcall):
    """The agent, with its state in the database that it watches."""
    db.execute("CREATE SCHEMA rowcall AUTHORIZATION writer")
    rowcall.keep_state_in(db.dsn("writer"))
    return rowcall


@pytest.mark.parametrize("prepared", ["", 'CREATE SCHEMA "My State"'])
def test_check_prints_the_grants_that_are_missing(db, rowcall, prepared):
    if prepared:
        db.execute(prepared)
    rowcall.keep_state_in(db.dsn("writer"), schema='"My State"')
    rowcall.configure_job(start="beginning")
    assert "rowcall check" in rowcall.once(code=1).stderr
    advice = rowcall.run("check", code=1)
    db.execute(" ".join(re.findall(r"(?:CREATE SCHEMA|GRANT) [^\n]*;", advice.stdout + advice.stderr)))
    assert "will be made at the first run" in rowcall.run("check").stdout
    assert rowcall.job_status()["state"] == "new"
    assert db.value("SELECT count(*) FROM pg_tables WHERE schemaname = 'My State'") == 0

    db.insert("a")
    rowcall.once()
    assert rowcall.values() == ["a"]
    assert not rowcall.state_file.exists()


def test_check_refuses_a_role_that_cannot_write_the_state(db, beside):
    db.execute(f"ALTER ROLE writer IN DATABASE {db.name} SET default_transaction_read_only = on")
    beside.configure_job()
    assert "cannot be written: the connection is read-only" in beside.run("check", code=1).stdout


@pytest.mark.parametrize(
    "state, complaint",
    [
        ({"database": "shopp"}, 'did you mean "shop"'),
        ({"schema": "s"}, "database"),
        ({"database": "shop", "shema": "s"}, 'did you mean "schema"'),
        ({"database": "shop", "schema": "public"}, "a schema of its own"),
        ({"database": "shop", "schema": "a.b"}, "schema"),
        ("postgres://db/ops", "state = { database"),
    ],
)
def test_a_wrong_state_is_refused_with_its_place(rowcall, state, complaint):
    rowcall.configure_job(agent={"state": state})
    refusal = rowcall.once(code=78).stderr
    assert "rowcall.toml:3" in refusal and complaint in refusal


def test_a_job_may_not_watch_the_state(rowcall):
    rowcall.configure_job(agent={"state": {"database": "shop"}}, table="rowcall.*")
    assert "own state" in rowcall.once(code=78).stderr


def test_require_state_and_a_newer_format_stop_the_agent(db, beside):
    beside.configure_job(agent={"require_state": True})
    assert "--create-state" in beside.run("check").stdout
    assert "does not exist" in beside.once(code=1).stderr
    beside.once("--create-state")
    db.execute("UPDATE rowcall.state_format SET number = number + 1")
    assert "newer rowcall" in beside.run("run", code=1).stderr


@pytest.mark.parametrize("keys", [{"lookback": 0}, {"cursor": "ts", "lookback": 0}, {"cursor": None}, {"events": "*", "cursor": None}], ids=str)
def test_a_state_in_the_watched_database_comes_to_rest(db, beside, keys):
    deliver_one(db, beside, sink=beside.file_sink(body={"v": "first"}), **keys)
    versions = "SELECT xmin::text FROM rowcall.tables UNION ALL SELECT xmin::text FROM rowcall.jobs"

    # A poll may see the test's own queries as open transactions, and save that.
    def rests():
        before = db.column(versions)
        beside.wait_for_poll()
        return db.column(versions) == before

    wait_until(rests, "polls that save nothing")
    wait_for_value(lambda: beside.job_status()["oldest_transaction"], None)


def test_an_idle_agent_writes_for_its_lease_and_seldom_for_its_jobs(db, rowcall, new_cluster):
    state_db = create_state_database(new_cluster(autovacuum="off"))
    rowcall.keep_state_in(state_db.dsn("writer"))
    jobs = {f"j{number}": rowcall.job(lookback=0) for number in range(200)}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    rowcall.once()
    rowcall.start()

    def writes_in_three_renewals():
        before = state_writes(state_db)
        for _ in range(3):
            lease = state_db.value("SELECT expires FROM rowcall.agents")
            wait_until(lambda: state_db.value("SELECT expires FROM rowcall.agents") != lease, "a renewal")
        return state_writes(state_db) - before

    wait_until(lambda: writes_in_three_renewals() < 20, "few writes")


def test_single_rows_leave_little_under_an_open_snapshot_and_the_cursor_stays_whole(db, beside):
    def size():
        """Of the rows themselves, since pages are too coarse for so few."""
        return db.value("SELECT sum(tuple_len + dead_tuple_len) FROM pg_stat_user_tables, pgstattuple(relid) WHERE schemaname = 'rowcall'")

    db.execute("CREATE EXTENSION pgstattuple")
    deliver_one(db, beside, interval="50ms")
    values = ["first"]
    with contextlib.closing(db.session()) as dump:
        dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        before = size()
        for number in range(30):
            values.append(str(number))
            db.insert(values[-1])
            beside.wait_for_values(values)
        assert (size() - before) / 30 < 2000
    beside.stop()
    assert beside.job_status()["tables"][0]["cursor"] == "31"
    db.insert("last")
    beside.once()
    assert beside.values() == [*values, "last"]

    db.execute("UPDATE rowcall.progress_bases SET base = overlay(base PLACING 'x' FROM 100)")
    assert "the saved cursor is damaged" in beside.once(code=1).stderr
    beside.run("reset", "j", "--to", "now")
    db.insert("after")
    beside.once()
    assert beside.values() == [*values, "last", "after"]


def test_everything_goes_through_pgbouncer(db, beside, pgbouncer):
    beside.keep_state_in(db.dsn("writer", pgbouncer))
    deliver_one(db, beside, events="*", delay="1ms", sink=beside.file_sink(body="{{ data.newData }}"))
    db.execute("UPDATE t SET v = 'second'")
    beside.wait_for_values(["first", "second"])
    beside.run("pause", "j")
    beside.service.wait_for_log("paused")
    beside.stop()
    assert [run["status"] for run in beside.runs("--key", 1)] == ["ok", "ok"]
    assert not re.search("error|warn", beside.log(), re.I)


@pytest.mark.parametrize("crash", [False, True])
def test_the_agent_waits_for_its_state_and_says_so(db, rowcall, new_cluster, crash):
    server = new_cluster()
    rowcall.keep_state_in(create_state_database(server).dsn("writer"))
    deliver_one(db, rowcall)
    server.execute("CHECKPOINT")
    server.stop(crash)
    db.insert("second")
    rowcall.service.wait_for_log("waiting: cannot use the state")
    assert "cannot use the state" in rowcall.run("status", code=1).stderr
    server.start()
    rowcall.wait_for_values(["first", "second"])
    rowcall.stop()

    server.stop()
    rowcall.once(code=1)
    service = rowcall.spawn("run")
    service.wait_for_log("waiting to start")
    db.insert("third")
    server.start()
    rowcall.wait_for_values(["first", "second", "third"])


def test_systemd_is_told_that_the_agent_waits_for_its_state(rowcall, new_cluster, manager):
    server = new_cluster()
    rowcall.keep_state_in(create_state_database(server).dsn("writer"))
    rowcall.configure_job()
    server.stop()
    service = rowcall.spawn("run")
    manager.expect("READY=1")
    assert "cannot use the state" in manager.expect("STATUS=waiting to start")
    service.stop()


def test_a_commit_that_outlasts_the_wait_for_it_is_delivered_once(db, rowcall, new_cluster):
    server = new_cluster()
    state_db = create_state_database(server)
    rowcall.secret("slow-db", state_db.dsn("writer"))
    databases = {"shop": {"connection": {"secret": "shop-db"}}, "slow": {"connection": {"secret": "slow-db"}, "timeout": "1s"}}
    rowcall.configure(
        agent={"state": {"database": "slow"}},
        databases=databases,
        jobs={"j": rowcall.job()},
        sinks={"out": rowcall.file_sink()},
    )
    rowcall.once()
    rowcall.start()

    def wait_for_standbys(names):
        server.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        server.execute("SELECT pg_reload_conf()")
        wait_for_value(lambda: state_db.value("SHOW synchronous_standby_names"), names)

    wait_for_standbys("away")
    db.insert("a")
    rowcall.service.wait_for_log("waiting: cannot use the state")
    assert rowcall.values() == []
    wait_for_standbys("")
    rowcall.wait_for_values(["a"])
    assert rowcall.job_status()["events"] == 1


def test_a_publication_of_all_tables_and_another_encoding_do_no_harm(cluster, db, rowcall):
    cluster.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' OWNER writer")
    latin = Database(cluster, "latin")
    try:
        latin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        rowcall.keep_state_in(latin.dsn("writer"))
        rowcall.configure_job(events="*", cursor=None, key=["v"], sink=rowcall.file_sink(body="{{ data.oldData }}"))
        db.insert("雪")
        rowcall.once()
        db.execute("DELETE FROM t")
        rowcall.once()
        assert rowcall.values() == ["雪"]
    finally:
        latin.drop()


def test_the_example_of_two_hosts(db, fleet, receiver):
    db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, total numeric)")
    hosts = [fleet.add_host(), fleet.add_host()]
    for host in fleet.hosts:
        changes = {"https://erp.example.com": receiver.url, '"5s"': '"50ms"', '"ops-db"': '"state-db"'}
        host.use_example("two-hosts.toml", changes)
    fleet.operator.run("check")
    fleet.operator.once("--create-state")
    for host in hosts:
        host.start()
    fleet.wait_for_shares(*hosts)
    fleet.owner_of("new-orders").stop()
    db.execute("INSERT INTO orders (total) VALUES (7)")
    wait_for_value(lambda: receiver.values("total"), [7])
