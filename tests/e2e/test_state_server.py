"""The state's server, set up in ways that are not the default: standbys, logins, silence, and an older release."""

import contextlib
import sqlite3
from pathlib import Path

import psycopg2
import pytest

from support.fleet import create_state_database
from support.ports import HOST
from support.waiting import wait_for_value, wait_until

pytestmark = pytest.mark.state_file  # These choose the state's place themselves.

FORMAT_5 = (Path(__file__).with_name("state_formats") / "postgres" / "5.sql").read_text()
LEASE_OF_FORMAT_5 = "INSERT INTO rowcall.agents VALUES (1, 'elsewhere:7', '0.2.0', 'rowcall state 1', 0, now(), now() + '1h')"


def hosts(*ports):
    return f" host={','.join([HOST] * len(ports))} port={','.join(map(str, ports))}"


def test_a_standby_that_refuses_a_query_is_not_taken_for_the_primary(offline, new_cluster):
    primary = new_cluster()
    db = create_state_database(primary)
    db.execute(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")
    standby = new_cluster(primary=primary)
    both = hosts(standby.port, primary.port)
    offline.secret("shop-db", db.dsn() + both)
    offline.keep_state_in(db.dsn("writer") + both)
    offline.configure_job(start="beginning")
    db.insert("a")
    offline.once()

    # Now the standby refuses the question itself, and the primary does not.
    db.execute("REVOKE EXECUTE ON FUNCTION pg_is_in_recovery FROM PUBLIC")
    standby.wait_for_replay(primary)
    assert "permission denied for function pg_is_in_recovery" in offline.once(code=1).stderr
    standby.pause_replay()
    db.execute("GRANT EXECUTE ON FUNCTION pg_is_in_recovery TO PUBLIC")
    db.insert("b")
    offline.once()
    assert offline.values() == ["a", "b"]


def test_events_wait_for_a_synchronous_standby_whatever_the_server_does_for_others(db, rowcall, new_cluster):
    server = new_cluster(synchronous_commit="local")
    state_db = create_state_database(server)
    rowcall.configure_job()
    values = []

    def wait_for_standbys(names):
        server.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        server.execute("SELECT pg_reload_conf()")
        wait_for_value(lambda: state_db.value("SHOW synchronous_standby_names"), names)
        server.execute("CHECKPOINT")  # It is the checkpointer that tells the other processes.

    for setting in ("local", "off", "remote_write"):
        rowcall.keep_state_in(state_db.dsn("writer") + f" options='-c synchronous_commit={setting}'")
        rowcall.configure_job()
        rowcall.start()
        rowcall.wait_for_poll()
        wait_for_standbys("away")
        db.insert(setting)
        wait_until(lambda: state_db.column("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"), "the wait")
        assert rowcall.values() == values
        wait_for_standbys("")
        rowcall.wait_for_values(values := [*values, setting])
        rowcall.stop()


@pytest.fixture
def team(state_db):
    """Both `writer` and `reader` are members of the schema's owner."""
    state_db.execute("CREATE ROLE team ROLE writer, reader; CREATE SCHEMA rowcall AUTHORIZATION team")
    state_db.execute("REVOKE ALL ON SCHEMA rowcall FROM writer, reader")
    yield
    state_db.execute("DROP OWNED BY team CASCADE; DROP ROLE team")


def restore_format_5(state_db):
    state_db.session("writer").execute(FORMAT_5.replace("CREATE SCHEMA rowcall;", ""))


@pytest.mark.parametrize("is_older", [False, True], ids=["new", "format 5"])
def test_another_member_of_the_schemas_owner_can_log_in(db, rowcall, state_db, team, is_older):
    rowcall.keep_state_in(state_db.dsn("reader"))
    rowcall.configure_job(start="beginning")
    if is_older:
        restore_format_5(state_db)
        state_db.execute("GRANT SELECT ON ALL TABLES IN SCHEMA rowcall TO reader")
        assert "GRANT writer TO reader;" in rowcall.once(code=1).stderr
    for role in ("writer", "reader"):
        rowcall.secret("state-db", state_db.dsn(role))
        db.insert(role)
        rowcall.run("check")
        rowcall.once()
    assert rowcall.values() == ["writer", "reader"]


def test_no_command_migrates_the_schema_under_an_older_agent_and_none_of_those_comes_back(rowcall, state_db, team):
    restore_format_5(state_db)
    state_db.execute(LEASE_OF_FORMAT_5)
    rowcall.keep_state_in(state_db.dsn("writer"))
    rowcall.configure_job()
    for command in (["status"], ["pause", "j"], ["run"], ["run", "--once"]):
        refusal = rowcall.run(*command, code=1).stderr
        assert "an older rowcall is still running" in refusal and "elsewhere:7 has release 0.2.0" in refusal
    assert state_db.value("SELECT number FROM rowcall.state_format") == 5
    state_db.execute("UPDATE rowcall.agents SET expires = now()")
    rowcall.once()
    with pytest.raises(psycopg2.errors.NotNullViolation):
        state_db.execute(LEASE_OF_FORMAT_5)


def test_an_agent_takes_no_new_lease_on_a_schema_that_was_migrated_meanwhile(rowcall, state_db):
    rowcall.keep_state_in(state_db.dsn("writer"))
    rowcall.configure_job()
    rowcall.start()
    state_db.execute("DELETE FROM rowcall.agents; UPDATE rowcall.state_format SET number = number + 1")
    rowcall.service.wait_for_log("from a newer rowcall")
    assert state_db.value("SELECT count(*) FROM rowcall.agents") == 0


def test_systemd_hears_from_an_agent_that_waits_for_silent_hosts(rowcall, state_db, new_proxy, manager):
    links = [new_proxy(state_db.cluster.port) for _ in range(2)]
    rowcall.keep_state_in(state_db.dsn("writer") + hosts(*(link.port for link in links)) + " connect_timeout=3600")
    rowcall.configure_job()
    for link in links:
        link.silence()
    service = rowcall.spawn("run")
    for _ in range(2):
        manager.expect("WATCHDOG=1")
        manager.expect("EXTEND_TIMEOUT_USEC=")
    assert "ready" not in service.log()
    links[1].restore()
    manager.expect("READY=1")
    links[1].silence()
    manager.expect("EXTEND_TIMEOUT_USEC=")


def test_systemd_is_asked_to_wait_for_a_migration(rowcall, manager):
    rowcall.configure_job()
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        dump = (Path(__file__).with_name("state_formats") / "1.sql").read_text()
        state.executescript(f"{dump}; PRAGMA application_id = {0x726F7763}; PRAGMA journal_mode = WAL;")
        # The migration to format 2 deletes from this table, and now takes days for that.
        state.executescript("""
            CREATE TABLE digits AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000) SELECT i FROM n;
            INSERT INTO memories SELECT sink, 'empty', CAST('[]' || char(10) || 'null' AS BLOB) FROM memories LIMIT 1;
            CREATE TRIGGER slow AFTER DELETE ON memories BEGIN SELECT sum(a.i) FROM digits a, digits b, digits c, digits d; END""")
    service = rowcall.spawn("run")
    for _ in range(2):
        assert int(manager.expect("EXTEND_TIMEOUT_USEC=").split("=")[1]) >= 10_000_000
    assert "ready" not in service.log()
