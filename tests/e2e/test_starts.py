"""No change is lost at a job's start, at an edit of the job, or behind its cursor."""

import itertools
import re

import pytest

from support.events import brief, changes, poll, take, watch
from support.modes import EveryMode, deleted, inserted, numbered, problems
from support.waiting import wait_for_value, wait_until

# A job that starts too early


def test_a_table_that_was_missing_is_read_from_its_first_row(db, rowcall):
    db.execute("DROP TABLE t")
    jobs = EveryMode(rowcall)
    jobs.poll()
    db.execute("CREATE TABLE t (id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text)")
    db.insert(*numbered("new", 5))
    jobs.expect(*inserted(*numbered("new", 5)))


def wait_for_statistics(db):
    inserts = "SELECT pg_stat_get_tuples_inserted('t'::regclass) = count(*) FROM t"
    wait_until(lambda: db.value(inserts), "the statistics")


def await_grant(db, rowcall):
    db.execute("REVOKE SELECT ON t FROM reader")
    wait_for_statistics(db)
    jobs = EveryMode(rowcall)
    jobs.poll()
    return jobs


@pytest.mark.parametrize("old_rows", [0, 3])
def test_a_rewrite_before_a_late_grant_sends_no_old_row(db, rowcall, old_rows):
    db.insert_many(old_rows, "old")
    jobs = await_grant(db, rowcall)
    db.insert("new")
    db.execute("ALTER TABLE t ADD u uuid DEFAULT gen_random_uuid(); GRANT SELECT ON t TO reader")
    jobs.expect_arrived_or_unwell("new")
    # The rewrite hides which of the old rows were updated.
    assert set(jobs.unwell()) == {job for job in jobs.jobs if old_rows and jobs.watches_changes(job)}


@pytest.mark.parametrize("edited", [[1], [3], [1, 2, 3]], ids=["the first", "the newest", "all"])
def test_an_old_row_that_is_updated_before_a_late_grant_is_no_insert(db, rowcall, edited):
    db.insert_many(3, "old")
    jobs = await_grant(db, rowcall)
    db.execute("UPDATE t SET v = 'edited' WHERE id = ANY (%s)", edited)
    db.insert("new")
    db.execute("GRANT SELECT ON t TO reader")
    jobs.expect(*[("update", None, "edited")] * len(edited), *inserted("new"))


def test_the_newest_old_row_is_no_insert_if_its_only_time_rises_before_a_late_grant(db, rowcall):
    db.execute("INSERT INTO t (ts, v) SELECT '2020-01-01', 'old' FROM generate_series(1, 3)")
    await_grant(db, rowcall)
    db.execute("UPDATE t SET v = 'edited', ts = now() WHERE id = 3")
    db.execute("INSERT INTO t (v) VALUES ('new'); GRANT SELECT ON t TO reader")
    assert "cannot be told from the older ones" in rowcall.once("--job", "inserts-by-id", code=1).stderr
    assert rowcall.rows("inserts-by-id") == []


@pytest.mark.parametrize("edited, arrives", [([], True), ([1], True), ([3], False)])
def test_a_late_grant_on_a_table_without_a_time_goes_by_the_statistics(db, rowcall, edited, arrives):
    db.insert_many(3, "old")
    db.execute("ALTER TABLE t DROP ts")
    await_grant(db, rowcall)
    db.execute("UPDATE t SET v = 'edited' WHERE id = ANY (%s::int[])", edited)
    db.execute("INSERT INTO t (v) VALUES ('new'); GRANT SELECT ON t TO reader")
    rowcall.once("--job", "inserts-by-id", code=int(not arrives))
    assert brief(rowcall.rows("inserts-by-id")) == inserted("new") * arrives


@pytest.mark.parametrize("old_rows", [0, 3])
@pytest.mark.parametrize("right", ["SELECT ON t", "USAGE ON SCHEMA public"])
def test_a_late_grant_is_no_silent_gap(db, rowcall, right, old_rows):
    db.insert_many(old_rows, "old")
    db.execute(f"REVOKE {right} FROM reader, PUBLIC")
    jobs = EveryMode(rowcall)
    jobs.poll()
    db.insert(*numbered("before the grant", 2))
    db.execute(f"GRANT {right} TO reader")
    db.insert(*numbered("new", 5))
    jobs.expect(*inserted(*numbered("before the grant", 2), *numbered("new", 5)))


# The first copy

GATED = "CASE WHEN id = 15000 THEN pg_advisory_xact_lock_shared(7)::text = '' ELSE true END"


def copy_up_to_the_gate(db, rowcall, cursor):
    """Leaves a service in the middle of its first copy."""
    db.execute("INSERT INTO t (ts, v) SELECT clock_timestamp(), 'old' FROM generate_series(1, 20000)")
    watch(rowcall, cursor=cursor, where=GATED)
    db.execute("SELECT pg_advisory_lock(7)")
    rowcall.start().wait_for_log("watching t")
    wait_until(lambda: db.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "the gate")


@pytest.mark.parametrize("cursor", [None, "ts"])
def test_what_is_written_while_a_first_copy_is_interrupted_fires(db, rowcall, cursor):
    copy_up_to_the_gate(db, rowcall, cursor)
    db.insert("during")
    rowcall.kill()
    db.execute("SELECT pg_advisory_unlock(7); UPDATE t SET v = 'edited' WHERE id = 19000")
    db.insert("while stopped")
    assert sorted(changes(rowcall)) == [*inserted("during", "while stopped"), ("update", None, "edited")]
    assert poll(rowcall) == []


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_first_copy_goes_on_after_a_rewrite_unless_that_hides_an_update(db, rowcall, is_updated):
    db.insert_many(20000, "old")
    wait_for_statistics(db)
    watch(rowcall, where=GATED)
    db.execute("SELECT pg_advisory_lock(7)")
    rowcall.start().wait_for_log("watching t")
    rowcall.kill()
    db.execute("SELECT pg_advisory_unlock(7); UPDATE t SET v = 'edited' WHERE id = 19000 AND %s", is_updated)
    db.insert("before")
    db.execute("ALTER TABLE t ADD spare float8 DEFAULT random()")
    db.insert("after")
    assert changes(rowcall, code=int(is_updated)) == inserted("before", "after") * (not is_updated)


def test_an_old_row_that_is_updated_during_a_first_copy_is_no_insert(db, rowcall):
    db.execute("INSERT INTO t (ts, v) SELECT '2020-01-01', 'old' FROM generate_series(1, 20000)")
    watch(rowcall, events=["insert", "delete"], where=GATED)
    db.execute("SELECT pg_advisory_lock(7)")
    rowcall.start().wait_for_log("watching t")
    rowcall.kill()
    db.execute("SELECT pg_advisory_unlock(7); UPDATE t SET v = 'edited' WHERE id = 19000")
    db.insert("new")
    assert changes(rowcall) == inserted("new")


@pytest.mark.parametrize("cursor", [None, "ts"])
def test_status_says_that_a_job_is_copying_and_how_far_it_has_come(db, rowcall, cursor):
    def said():
        return re.findall(r"copying.*", rowcall.run("status").stdout)

    copy_up_to_the_gate(db, rowcall, cursor)
    wait_until(lambda: any(re.search(r"[1-9]", line) for line in said()), '"copying" and a number', timeout=10)
    db.execute("SELECT pg_advisory_unlock(7)")
    wait_for_value(said, [])
    db.execute("DELETE FROM t WHERE id = 19000")
    rowcall.advance_clock(301)
    wait_for_value(lambda: brief(rowcall.rows()), deleted("old"))


# Behind the cursor


@pytest.mark.parametrize("gone", ["id = 6", "id > 4", "id > 2", "true"], ids=["one", "two", "old ones too", "all"])
def test_an_id_that_is_used_again_after_a_poll_saw_it_free_arrives(db, rowcall, gone):
    def add(*values):
        for value in values:
            db.execute("INSERT INTO t (id, v) SELECT coalesce(max(id), 0) + 1, %s FROM t", value)

    db.execute("ALTER TABLE t ALTER id DROP DEFAULT; DROP SEQUENCE t_id_seq")
    add(*numbered("old", 3))
    jobs = EveryMode.started(rowcall)
    add(*numbered("sent", 3))
    jobs.expect(*inserted(*numbered("sent", 3)))
    values = db.column(f"DELETE FROM t WHERE {gone} RETURNING v")
    jobs.poll()
    add("again")
    jobs.expect(*deleted(*values), *inserted("again"))


def test_a_table_without_a_cursor_is_compared_at_every_poll_whatever_its_sweep(db, rowcall):
    db.insert("a", "b")
    watch(rowcall, sweep="1h")
    assert "sweep has no effect" in rowcall.run("check").stdout
    rowcall.once()
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'a'; DELETE FROM t WHERE v = 'b'; INSERT INTO t (v) VALUES ('c')")
    expected = [*deleted("b"), *inserted("c"), ("update", "a", "edited")]
    wait_for_value(lambda: sorted(brief(rowcall.rows())), expected, timeout=10)


@pytest.mark.parametrize("events", ["insert", "*"])
@pytest.mark.parametrize("cursor, column", [("ts", "ts"), ("id", "id"), (None, "id"), ("ts", "id")])
def test_a_not_null_that_was_never_validated_changes_nothing(db, rowcall, cursor, column, events):
    """Before PostgreSQL 18 only a CHECK can be NOT VALID. From 18 on, the column itself is marked as NOT NULL."""
    rule = f"NOT NULL {column}" if db.connection.server_version >= 180000 else f"CHECK ({column} IS NOT NULL)"
    tables = ["free", "bound"]
    for table in tables:
        db.execute(f"""CREATE TABLE {table} (id int8 UNIQUE, ts timestamptz, v text);
            INSERT INTO {table} SELECT n, '2020-01-01'::date + n * interval '1 s', n FROM generate_series(1, 10) n;
            UPDATE {table} SET {column} = NULL WHERE id % 2 = 0""")
    db.execute(f"ALTER TABLE bound ADD CONSTRAINT filled {rule} NOT VALID")
    keys = {"cursor": cursor, "key": "id", "events": events, "start": "beginning"}
    rowcall.configure(
        jobs={table: rowcall.job(table=table, sinks=table, **keys) for table in tables},
        sinks={table: rowcall.file_sink(path=table, body="{{ $TriggerData }}") for table in tables},
    )
    rowcall.once(code=None)

    def outcome(table):
        status = rowcall.job_status(table)
        counts = [each["null_cursor_rows"] for each in status["tables"]]
        return sorted(rowcall.values(path=table)), status["state"], counts, "NULL" in problems(rowcall, table)

    assert outcome("bound") == outcome("free")


@pytest.mark.parametrize("error", ["internal_error", "feature_not_supported", "raise_exception", "undefined_function"])
def test_a_value_that_cannot_become_json_fails_alone(db, rowcall, error):
    db.execute(f"""CREATE TYPE shape AS ENUM ('point', 'curve');
        CREATE FUNCTION shape_json(s shape) RETURNS json IMMUTABLE STRICT LANGUAGE plpgsql
            AS $$ BEGIN IF s = 'curve' THEN RAISE {error}; END IF; RETURN to_json(s::text); END $$;
        CREATE CAST (shape AS json) WITH FUNCTION shape_json;
        ALTER TABLE t ADD s shape""")
    jobs = EveryMode.started(rowcall)
    db.execute("INSERT INTO t (id, v, s) VALUES (1, 'a', 'point'), (4711, 'bad', 'curve'), (5000, 'c', 'point')")
    jobs.sweep()
    db.execute("INSERT INTO t (id, v, s) VALUES (6000, 'd', 'point')")
    jobs.sweep()
    assert {job: brief(jobs.events(job)) for job in jobs.jobs} == dict.fromkeys(jobs.jobs, inserted("a", "c", "d"))
    failed = rowcall.runs("--status", "failed")
    assert sorted(run["job"] for run in failed) == sorted(jobs.jobs)
    assert all("4711" in str(run) for run in failed)


# Edits of the job


def check_output(rowcall):
    done = rowcall.run("check", code=None)
    return done.stdout + done.stderr


def foretells_a_stop(rowcall):
    return bool(re.search(r"(?m)^.*\b(stops?|stopped)\b", check_output(rowcall)))


@pytest.mark.parametrize("events", ["insert", "*"])
@pytest.mark.parametrize("before, after", itertools.permutations([None, "id", "ts"], 2))
def test_a_job_goes_on_with_another_cursor(db, rowcall, before, after, events):
    db.insert("old", "to edit", "to delete")
    watch(rowcall, cursor=before, events=events)
    rowcall.once()
    db.insert("sent")
    assert changes(rowcall) == inserted("sent")
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'to edit'; DELETE FROM t WHERE v = 'to delete'")
    db.execute("INSERT INTO t (ts, v) VALUES ('2000-01-01', 'backdated'), (now(), 'meanwhile')")
    watch(rowcall, cursor=after, events=events)
    assert not foretells_a_stop(rowcall)
    rowcall.once()
    db.insert("later")
    rowcall.advance_clock(301)
    others = [*deleted("to delete"), ("update", "to edit", "edited")] * (events == "*")
    assert sorted(changes(rowcall)) == sorted(inserted("backdated", "meanwhile", "later") + others)
    assert problems(rowcall) == ""


def test_a_service_takes_a_new_cursor_at_a_reload(db, rowcall):
    db.insert("a")
    watch(rowcall)
    rowcall.once()
    rowcall.start()
    rowcall.run("pause", "j")
    db.execute("UPDATE t SET v = 'b'")
    watch(rowcall, cursor="ts")
    assert rowcall.reload()
    rowcall.run("resume", "j")
    wait_for_value(lambda: brief(rowcall.rows()), [("update", "a", "b")], timeout=10)
    assert problems(rowcall) == ""


@pytest.mark.parametrize(
    "keys, edit",
    [
        ({}, {"table": "u"}),
        ({}, {"key": "v"}),
        ({"events": "insert"}, {"key": "v"}),
        ({"events": "insert", "cursor": "id"}, {"table": "u"}),
        ({"events": "insert", "cursor": "id", "sweep": False}, {"cursor": "ts"}),
        ({"events": "insert", "cursor": "id", "sweep": False}, {"cursor": None, "sweep": None}),
        ({}, {"where": "id > 0"}),
    ],
    ids=str,
)
def test_check_says_beforehand_whether_an_edit_stops_the_job(db, rowcall, keys, edit):
    db.execute("ALTER TABLE t ALTER v SET NOT NULL, ADD UNIQUE (v); CREATE TABLE u (LIKE t INCLUDING ALL)")
    db.insert("a", "b")
    watch(rowcall, **keys)
    rowcall.once()
    assert not foretells_a_stop(rowcall)
    watch(rowcall, **keys | edit)
    foretold = foretells_a_stop(rowcall)
    rowcall.once(code=None)
    assert foretold == (rowcall.job_status()["state"] == "stopped")


@pytest.mark.parametrize("cursor, events", [(None, "*"), ("ts", "*"), ("id", "insert"), (None, "insert")])
def test_reset_says_how_many_changes_it_drops(db, rowcall, cursor, events):
    db.insert_many(100, "old")
    watch(rowcall, cursor=cursor, events=events)
    rowcall.once()
    db.insert_many(37, "dropped")
    db.execute("UPDATE t SET v = 'edited' WHERE id <= 20; DELETE FROM t WHERE id BETWEEN 21 AND 24")
    done = rowcall.run("reset", "j", "--to", "now")
    count = 37 if events == "insert" else 61
    assert re.search(rf"(?<![\d:.-]){count}(?![\d:.-]\d)", done.stdout + done.stderr)
    rowcall.once()
    assert take(rowcall) == []


@pytest.mark.parametrize("cursor, to", [(None, "beginning"), ("ts", "beginning"), ("id", 3), ("id", "now")])
@pytest.mark.parametrize("way", ["DELETE FROM t", "UPDATE t SET v = 'out'"])
def test_a_row_that_goes_after_a_reset_fires_and_one_that_went_before_does_not(db, rowcall, cursor, to, way):
    db.insert("before", "after", "stays", "stays too")
    watch(rowcall, cursor=cursor, where="v <> 'out'")
    rowcall.once()
    db.execute(f"{way} WHERE v = 'before'")
    rowcall.run("reset", "j", "--to", to)
    db.execute(f"{way} WHERE v = 'after'")
    assert [each for each in changes(rowcall) if each[0] != "insert"] == [("delete", "after", None)]


@pytest.mark.parametrize("cursor", [None, "id", "ts"])
def test_a_reset_to_a_bad_value_drops_no_change(db, rowcall, cursor):
    watch(rowcall, cursor=cursor)
    rowcall.once()
    db.insert("waiting")
    assert rowcall.run("reset", "j", "--to", "begining", code=None).returncode != 0
    assert changes(rowcall) == inserted("waiting")
