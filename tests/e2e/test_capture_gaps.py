"""`capture = "trigger"`: a change that the log lacks makes the job unwell, and nothing else does."""

import shutil

import pytest

from support.capture import capture, install, logs
from support.events import changes, watch
from support.postgres import UNHURRIED

PARTITIONS = """
    CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE p1 (v text, id int PRIMARY KEY);
    ALTER TABLE p ATTACH PARTITION p1 FOR VALUES FROM (10) TO (20);
    INSERT INTO p VALUES (1, 'a'), (11, 'b');
"""
NEW_PARTITION = "CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (20) TO (30); INSERT INTO p VALUES (21, 'c');"


def cause_of_stop(rowcall):
    rowcall.run("status", "--check", code=1)
    (problem,) = rowcall.job_status()["problems"]
    assert "rowcall reset" in problem["cure"]
    return problem["cause"]


@pytest.mark.parametrize(
    "statements, cause",
    [
        ("ALTER TABLE p DISABLE TRIGGER ALL; DELETE FROM p; ALTER TABLE p ENABLE ALWAYS TRIGGER {trigger}", "disabled"),
        ("ALTER TABLE p1 DISABLE TRIGGER {trigger}; ALTER TABLE p1 ENABLE ALWAYS TRIGGER {trigger}", "on p1 was"),
        ("DROP TRIGGER {trigger} ON p", "dropped"),
        ("ALTER TABLE p0 DISABLE TRIGGER {trigger}_truncate; TRUNCATE p0", "p0 was truncated"),
        ("ALTER TABLE p RENAME TO old; CREATE TABLE p (LIKE old INCLUDING ALL)", "another table"),
        ("ALTER TABLE p DETACH PARTITION p1", "p1 was detached"),
        ("ALTER TABLE p DETACH PARTITION p1; ALTER TABLE p ATTACH PARTITION p1 DEFAULT", "on p1 was"),
        (NEW_PARTITION + "DROP TABLE p2", "detached or dropped"),
        (NEW_PARTITION + "TRUNCATE p2", "truncated unseen"),
        ("CREATE TABLE p2 (LIKE p); INSERT INTO p2 VALUES (21); ALTER TABLE p ATTACH PARTITION p2 DEFAULT", "with rows"),
        ("DELETE FROM p; DELETE FROM {log}_0", "emptied by hand"),
        ("CREATE OR REPLACE FUNCTION {log}_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'", "altered"),
    ],
)
def test_a_gap_stops_the_job_until_it_is_reset(db, rowcall, statements, cause):
    db.execute(PARTITIONS)
    capture(db, rowcall, table="p")
    (log,) = logs(db)
    db.execute(statements.format(log=log, trigger="rowcall_" + log.partition(".")[2]))
    assert cause in rowcall.run("check", code=None).stdout or "p2" in statements
    changes(rowcall, code=1)
    assert cause in cause_of_stop(rowcall)
    install(db, rowcall)
    db.execute("INSERT INTO p VALUES (2, 'meanwhile')")
    assert changes(rowcall, code=1) == [("insert", None, "meanwhile")]
    rowcall.run("reset", "j", "--to", "now")
    db.execute("INSERT INTO p VALUES (3, 'later')")
    assert changes(rowcall) == [("insert", None, "later")]


def test_a_log_that_was_removed_and_made_again_between_two_polls_is_a_gap(db, rowcall):
    capture(db, rowcall)
    install(db, rowcall, "j", "--remove")
    db.insert("unseen")
    install(db, rowcall)
    db.insert("a")
    assert changes(rowcall, code=1) == [("insert", None, "a")]
    assert "made anew" in cause_of_stop(rowcall)


def test_the_usual_life_of_partitions_is_no_gap(db, rowcall):
    db.execute(PARTITIONS)
    capture(db, rowcall, table="p")
    db.execute(NEW_PARTITION + "SET session_replication_role = replica; UPDATE p SET v = 'd' WHERE id > 10")
    rowcall.once()
    assert '"newData":{"id":11,"v":"d"}' in rowcall.output_file.read_text()
    assert changes(rowcall) == [("insert", None, "c"), ("update", "b", "d"), ("update", "c", "d")]
    assert "new partition p2" in rowcall.run("check").stdout
    db.execute("VACUUM FULL p0")
    db.execute("TRUNCATE p1; ALTER TABLE p DETACH PARTITION p1; INSERT INTO p1 VALUES ('x', 12); TRUNCATE p1")
    assert changes(rowcall) == [("delete", "d", None)]
    db.execute("TRUNCATE p")
    assert sorted(changes(rowcall)) == [("delete", "a", None), ("delete", "d", None)]


def test_a_dropped_partition_is_no_gap_to_a_job_without_deletes(db, rowcall):
    db.execute(PARTITIONS)
    capture(db, rowcall, table="p", events="insert")
    db.execute("INSERT INTO p VALUES (2, 'c'); DROP TABLE p0")
    assert changes(rowcall) == [("insert", None, "c")]


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_truncate_under_an_older_snapshot_is_a_gap_if_that_hides_a_row(db, rowcall, is_hidden):
    capture(db, rowcall)
    db.insert("a")
    old = db.session()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.insert(*["b"] * is_hidden)
    old.execute("TRUNCATE t; COMMIT")
    assert changes(rowcall, code=int(is_hidden))[-1] == ("delete", "a", None)


def test_a_truncate_under_a_snapshot_from_before_the_triggers_fires(db, rowcall):
    db.insert("a")
    old = db.session()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    capture(db, rowcall)
    old.execute("TRUNCATE t; COMMIT")
    assert changes(rowcall) == [("delete", "a", None)]


@pytest.mark.state_file
def test_an_older_state_notices_that_the_log_has_moved_on(db, rowcall):
    capture(db, rowcall)
    rowcall.run("backup", "older.db")
    db.insert("a")
    rowcall.once()
    for file in rowcall.folder.glob("rowcall.db*"):
        file.unlink()
    shutil.copy(rowcall.folder / "older.db", rowcall.state_file)
    rowcall.once(code=1)
    assert "another state" in cause_of_stop(rowcall)


def test_a_failover_loses_nothing_and_a_standby_is_waited_out(new_cluster, private_db, offline):
    capture(private_db, offline)
    private_db.insert("before")
    standby = new_cluster(primary=private_db.cluster)
    standby.wait_for_replay(private_db.cluster)
    offline.secret("shop-db", standby.dsn("reader", private_db.name))
    assert "standby" in offline.once(code=None).stderr
    standby.promote()
    private_db.cluster = standby
    private_db.reconnect()
    private_db.insert("after")
    assert changes(offline) == [("insert", None, "before"), ("insert", None, "after")]


def test_transaction_ids_that_are_used_again_hide_no_change(new_cluster, offline):
    db = new_cluster(**UNHURRIED).create_database()
    offline.secret("shop-db", db.dsn())
    watch(offline, capture="trigger")
    install(db, offline)
    backup = db.cluster.base_backup()
    for _ in range(20):
        db.execute("SELECT pg_current_xact_id()")
    offline.once()
    db.cluster.restore(backup)
    db.reconnect()
    db.insert("a")
    assert changes(offline) == [("insert", None, "a")]
    assert changes(offline) == []


@pytest.mark.parametrize(
    "statements, is_gap",
    [
        ("TRUNCATE p2; TRUNCATE p", True),
        ("TRUNCATE p2; TRUNCATE p; DROP TABLE p2", True),
        ("TRUNCATE p; INSERT INTO p VALUES (22); TRUNCATE p2", True),
        ("TRUNCATE p; INSERT INTO p VALUES (22); TRUNCATE p; INSERT INTO p VALUES (23)", False),
        ("TRUNCATE p; DROP TABLE p2", False),
    ],
)
def test_a_truncate_of_the_parent_hides_none_of_a_new_partition(db, rowcall, statements, is_gap):
    db.execute(PARTITIONS)
    capture(db, rowcall, table="p")
    db.execute(NEW_PARTITION)
    rowcall.once()
    db.execute(statements)
    rowcall.once(code=int(is_gap))
    assert not is_gap or "was truncated" in cause_of_stop(rowcall)


@pytest.mark.parametrize("mending", ["sql", "by hand"])
def test_a_trigger_that_is_enabled_again_before_the_next_poll_is_a_gap(db, rowcall, mending):
    db.execute(PARTITIONS)
    capture(db, rowcall, table="p")
    db.execute(NEW_PARTITION + "ALTER TABLE p2 DISABLE TRIGGER ALL; UPDATE p2 SET v = 'unseen'")
    if mending == "by hand":
        db.execute("ALTER TABLE p2 ENABLE ALWAYS TRIGGER rowcall_" + logs(db)[0].partition(".")[2])
    else:
        install(db, rowcall)
    rowcall.once(code=1)
    assert "disabled" in cause_of_stop(rowcall)


def test_a_restore_hides_no_trigger_that_was_disabled(db, rowcall):
    capture(db, rowcall)
    db.execute("ALTER TABLE t DISABLE TRIGGER ALL; INSERT INTO t (v) VALUES ('unseen')")
    install(db, rowcall)
    db.restore_own_dump()
    rowcall.once(code=1)
    assert "disabled" in cause_of_stop(rowcall)
