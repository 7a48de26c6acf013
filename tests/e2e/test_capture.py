"""`capture = "trigger"`: what fires, and what it costs the application."""

import collections
import subprocess

import psycopg2
import pytest

from support.capture import ODD_SETTINGS, capture, install, logged, logs
from support.events import brief, changes, poll, take, watch
from support.postgres import pg_program
from support.waiting import wait_until


def test_every_step_fires_with_its_transaction(db, rowcall):
    db.insert("old")
    capture(db, rowcall)
    writer = db.begin("writer")
    writer.execute("SET LOCAL rowcall.actor = 'ann \"a\"'")
    writer.insert("paid")
    writer.execute("SAVEPOINT s; UPDATE t SET v = 'undone'; ROLLBACK TO s")
    writer.execute("SAVEPOINT s; UPDATE t SET v = 'packed' WHERE id = 2; RELEASE s")
    xid, began = writer.execute("""SELECT pg_current_xact_id(), to_char(now(), 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')""")[0]
    writer.execute("COMMIT")
    writer.execute("UPDATE t SET v = 'shipped' WHERE id = 2")
    db.execute("SET ROLE writer; DELETE FROM t WHERE id = 2; RESET ROLE; TRUNCATE t")
    events = poll(rowcall)
    steps = [None, "paid", "packed", "shipped", None]
    assert brief(events) == [*zip(["insert", "update", "update", "delete"], steps, steps[1:]), ("delete", "old", None)]
    first = {"id": int(xid), "time": began, "user": "writer", "actor": 'ann "a"'}
    assert [event["transaction"] for event in events[:2]] == [first, first]
    assert [(e["transaction"]["user"], e["transaction"]["actor"]) for e in events[2:]] == [("writer", None), ("writer", None), ("admin", None)]
    assert poll(rowcall) == [] and logged(db) == []
    assert rowcall.job_status()["tables"][0]["capture_log_bytes"] > 0
    assert "log of t took" in rowcall.run("status").stdout


@pytest.mark.parametrize("columns", [{}, {"exclude_columns": ["ts"]}])
def test_a_row_has_the_bytes_that_a_poll_gives(db, rowcall, columns):
    db.execute(
        """CREATE TYPE pair AS (at timestamptz, f float4);
           ALTER TABLE t ADD f float8, ADD i interval, ADD b bytea, ADD r tstzrange, ADD p pair, ADD j json,
             ADD m money, ADD "odd $body$ 'name'" date[], ADD r2 int GENERATED ALWAYS AS (id * 2) STORED"""
    )
    jobs = {"j": rowcall.job(capture="trigger", **columns), "polled": rowcall.job(sinks=["other"], **columns)}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink(), "other": rowcall.file_sink(path="polled.jsonl")})
    install(db, rowcall)
    rowcall.once()
    writer = db.session("writer")
    writer.execute(ODD_SETTINGS)
    writer.execute(
        """INSERT INTO t VALUES (1, now(), 'é"', 0.1::float8 + 0.2::float8, '1 mon 2 s', 'ab', tstzrange(now(), NULL),
           (now(), 1.23456789), %s, 12.5, ARRAY[current_date])""",
        ' {"a":\n "\\u0000"} ',
    )
    rowcall.once()
    assert rowcall.output_file.read_text() == (rowcall.folder / "polled.jsonl").read_text() != ""


def test_where_changed_and_when_go_by_each_step(db, rowcall):
    db.execute("ALTER TABLE t ADD state text, ADD n int")
    when = "$Event.transaction.actor != 'importer'"
    capture(db, rowcall, where="t.state = 'open' -- only", columns=["v", "n"], changed=["v"], when=when)
    db.execute("INSERT INTO t (v, state) VALUES ('a', 'draft')")
    for edit in ["state = 'open'", "n = 1", "v = 'b'", "state = 'closed'", "v = 'c'"]:
        db.execute(f"UPDATE t SET {edit}")
    db.execute("BEGIN; SET LOCAL rowcall.actor = importer; UPDATE t SET state = 'open'; COMMIT")
    events = poll(rowcall)
    assert brief(events) == [("insert", None, "a"), ("update", "a", "b"), ("delete", "b", None)]
    assert [event.get("reason") for event in events] == ["filter", None, "filter"]
    assert list(events[0]["data"]["newData"]) == ["id", "v", "n"]


@pytest.mark.parametrize("most", [None, 1])
def test_a_rows_steps_are_in_order_when_a_trigger_changes_it_within_the_statement(db, rowcall, most):
    db.execute(
        """CREATE FUNCTION retire() RETURNS trigger LANGUAGE plpgsql AS
           $$BEGIN UPDATE t SET v = v || '+' WHERE id < NEW.id; RETURN NEW; END$$;
           CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION retire()"""
    )
    capture(db, rowcall, max_rows_per_poll=most)
    db.insert("a", "b", "c")
    events = []
    while found := poll(rowcall):
        events += found
    values = [event["data"]["newData"]["v"] for event in events]
    assert sorted(values, key=lambda value: value[0]) == ["a", "a+", "a++", "b", "b+", "c"]


def test_a_new_key_is_a_delete_and_an_insert_also_in_an_exchange(db, rowcall):
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE")
    db.insert("a", "b")
    capture(db, rowcall)
    db.execute("UPDATE t SET id = 3 - id")
    held = {1: "a", 2: "b"}
    for event in poll(rowcall):
        old, new = event["data"]["oldData"], event["data"]["newData"]
        assert held.pop((old or new)["id"], None) == old.get("v")
        held |= {new["id"]: new["v"]} if new else {}
    assert held == {1: "b", 2: "a"}


def test_keys_that_are_shifted_across_pages_all_end_up_with_their_rows(db, rowcall):
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE")
    db.insert(*map(str, range(1, 601)))
    capture(db, rowcall)
    db.execute("UPDATE t SET id = id + 1")
    held = {id: str(id) for id in range(1, 601)}
    for event in poll(rowcall):
        old, new = event["data"]["oldData"], event["data"]["newData"]
        assert held.pop((old or new)["id"], None) == old.get("v")
        held |= {new["id"]: new["v"]} if new else {}
    assert held == dict(db.execute("SELECT id, v FROM t"))


def test_a_table_needs_no_key(db, rowcall):
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    capture(db, rowcall)
    db.execute("INSERT INTO t (v) VALUES ('a'); UPDATE t SET v = 'b'")
    assert changes(rowcall) == [("insert", None, "a"), ("update", "a", "b")]


def test_a_long_transaction_holds_up_neither_the_others_nor_the_emptying(db, rowcall):
    capture(db, rowcall)
    slow = db.begin()
    slow.insert("slow")
    for turn in "abcd":
        db.insert(turn)
        assert changes(rowcall) == [("insert", None, turn)]
    assert len(logged(db)) == 1  # It shares its table with the open transaction's entry.
    slow.execute("COMMIT")
    assert changes(rowcall) == [("insert", None, "slow")]
    assert logged(db) == []


def test_what_was_rolled_back_leaves_the_log_too(db, rowcall):
    capture(db, rowcall)
    db.execute("BEGIN; INSERT INTO t (v) SELECT 'a' FROM generate_series(1, 10000); ROLLBACK")
    assert poll(rowcall) == []
    assert rowcall.job_status()["tables"][0]["capture_log_bytes"] < 200_000


def test_writers_that_fight_over_rows_lose_no_step_to_the_emptying(db, rowcall):
    db.execute("ALTER TABLE t ADD n int DEFAULT 0")
    db.insert_many(5)
    capture(db, rowcall)
    script = rowcall.write("step.sql", "\\set id random(1, 5)\nUPDATE t SET n = n + 1 WHERE id = :id;\n")
    command = [pg_program("pgbench"), "-n", "-c4", "-R1000", "-t500", "-f", script]
    with subprocess.Popen(command, env=db.environment("writer"), stdout=subprocess.DEVNULL) as writers:
        while writers.poll() is None:
            rowcall.once()
    assert writers.returncode == 0
    steps = collections.defaultdict(list)
    for event in poll(rowcall):
        steps[event["data"]["newData"]["id"]].append(event["data"]["newData"]["n"])
    assert steps == {id: list(range(1, n + 1)) for id, n in db.execute("SELECT id, n FROM t")}


def test_the_service_empties_the_log_through_a_pooler_as_a_read_only_role(db, rowcall, pgbouncer):
    db.execute(f"ALTER ROLE reader IN DATABASE {db.name} SET default_transaction_read_only = on")
    rowcall.secret("shop-db", db.dsn(port=pgbouncer))
    capture(db, rowcall)
    rowcall.start()
    db.insert_many(5000)
    wait_until(lambda: len(rowcall.rows()) == 5000 and not logged(db), "an empty log")


def test_the_application_gains_no_right_and_survives_migrations(db, rowcall):
    db.execute("ALTER TABLE t ADD secret text DEFAULT 'canary'")
    capture(db, rowcall, exclude_columns=["secret"])
    (log,) = logs(db)
    writer, stale = db.session("writer"), db.session("writer")
    for forbidden in [f"TABLE {log}", f"INSERT INTO {log}_0 VALUES (1)", f"SELECT {log}_columns(0)"]:
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            writer.execute(forbidden)
    rights = "SELECT count(*) FROM pg_class WHERE relnamespace = 'rowcall_capture'::regnamespace AND relacl::text ~ 'writer'"
    assert db.value(rights) == 0
    migrations = ["ADD n int", "RENAME v TO w", "ALTER n TYPE text", "RENAME secret TO s2", "RENAME n TO secret"]
    for migration in [*migrations, "RENAME s2 TO v", "DROP w", "DROP v"]:
        stale.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute(f"ALTER TABLE t {migration}")
        writer.execute("INSERT INTO t DEFAULT VALUES")
        stale.execute("INSERT INTO t DEFAULT VALUES; COMMIT")
    assert len(logged(db)) == 16 and "canary" not in str(logged(db))


def test_an_excluded_column_stays_out_after_a_restore_has_renumbered_it(db, rowcall):
    db.execute("ALTER TABLE t DROP ts, ADD secret text DEFAULT 'canary', ADD n int")
    capture(db, rowcall, exclude_columns=["secret"])
    db.insert("before")
    db.restore_own_dump()
    db.insert("after")
    assert "would not follow a rename" in rowcall.run("check").stdout
    assert changes(rowcall) == [("insert", None, "before"), ("insert", None, "after")]
    db.execute("ALTER TABLE t RENAME secret TO other; INSERT INTO t DEFAULT VALUES; TRUNCATE t")
    assert logged(db) and "canary" not in str(logged(db))


def test_check_asks_for_the_sql_when_an_excluded_column_is_added(db, rowcall):
    capture(db, rowcall, exclude_columns=["ts"])
    db.execute("ALTER TABLE t DROP ts, ADD ts text DEFAULT 'canary'; INSERT INTO t DEFAULT VALUES")
    assert "would not follow a rename" in rowcall.run("check").stdout
    install(db, rowcall)
    assert "rowcall capture" not in rowcall.run("check").stdout
    db.execute("ALTER TABLE t RENAME ts TO other; INSERT INTO t DEFAULT VALUES")
    assert len(logged(db)) == 2 and "canary" not in str(logged(db))


def test_events_follow_a_rename_and_keep_a_dropped_column(db, rowcall):
    capture(db, rowcall)
    db.insert("a")
    db.execute("ALTER TABLE t RENAME id TO number; ALTER TABLE t DROP ts; ALTER TABLE t ADD n int")
    db.execute("UPDATE t SET n = 1")
    rows = [list(event["data"]["newData"]) for event in poll(rowcall)]
    assert rows == [["number", "ts", "v"], ["number", "v", "n"]]


def test_a_value_without_json_fails_its_run_and_not_the_write(db, rowcall):
    db.execute(
        """CREATE TYPE mood AS ENUM ('good', 'bad'); ALTER TABLE t ADD m mood;
           CREATE FUNCTION refuse(mood) RETURNS json LANGUAGE sql AS 'SELECT to_json(1 / (length($1::text) - 3))';
           CREATE CAST (mood AS json) WITH FUNCTION refuse(mood)"""
    )
    capture(db, rowcall)
    db.execute("INSERT INTO t (v, m) VALUES ('a', 'bad'), ('b', 'good'), (repeat('x', 3000000), NULL), ('d', NULL)")
    assert [event["data"]["newData"]["id"] for event in poll(rowcall, code=1)] == [2, 3, 4]
    (run,) = rowcall.runs("--status", "failed")
    assert 'the row {"id":1} of t has' in run["error"]


def test_the_owner_can_run_the_sql_twice_and_remove_it(db, rowcall):
    db.execute(f"ALTER TABLE t OWNER TO writer; GRANT CREATE ON DATABASE {db.name} TO writer")
    jobs = {name: rowcall.job(capture="trigger") for name in ("j", "second")}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    assert "rowcall capture second" in rowcall.run("check", code=None).stdout
    assert "rowcall capture j" in rowcall.once(code=1).stderr
    owner = db.session("writer")
    install(owner, rowcall)
    install(db, rowcall, "second")
    db.insert("a")  # The jobs have been waiting for their SQL, so this fires.
    rowcall.once("--job", "j")
    install(owner, rowcall)
    install(owner, rowcall, "second")
    rowcall.once()
    assert rowcall.values() == ["a", "a"]
    assert "rowcall capture" not in rowcall.run("check").stdout
    assert db.column("SELECT DISTINCT proowner::regrole::text FROM pg_proc WHERE prosecdef") == ["writer"]
    for job in ("j", "second", "second"):
        install(owner, rowcall, job, "--remove")
        db.insert(job)
    assert db.value("SELECT to_regnamespace('rowcall_capture')") is None
    assert db.value("SELECT count(*) FROM pg_trigger") == 0


def test_the_sql_grants_the_jobs_role_just_the_columns_that_it_reads(db, rowcall):
    db.execute("REVOKE SELECT ON t FROM reader")
    db.insert("a")
    capture(db, rowcall, exclude_columns=["ts"], start="beginning")
    rowcall.run("check")
    assert brief(take(rowcall)) == [("insert", None, "a")]
    assert not db.value("SELECT has_column_privilege('reader', 't', 'ts', 'SELECT')")


def test_a_service_with_a_gap_goes_on_delivering_and_is_reset_as_it_runs(db, rowcall):
    capture(db, rowcall)
    rowcall.start()
    db.execute("ALTER TABLE t DISABLE TRIGGER ALL")
    rowcall.wait_for_state("stopped")
    install(db, rowcall)
    db.insert("a")
    wait_until(rowcall.rows, "the event")
    rowcall.run("reset", "j", "--to", "now")
    rowcall.wait_for_state("ok")
    assert brief(rowcall.rows()) == [("insert", None, "a")]


def test_an_edit_of_the_columns_asks_for_the_sql_and_is_no_gap(db, rowcall):
    capture(db, rowcall)
    watch(rowcall, capture="trigger", exclude_columns=["ts"])
    assert 'logs the column "ts"' in rowcall.run("check", code=None).stdout
    db.insert("a")
    assert [event["data"]["newData"] for event in poll(rowcall, code=1)] == [{"id": 1, "v": "a"}]
    install(db, rowcall)
    assert poll(rowcall) == []


def test_a_renamed_job_keeps_its_log(db, rowcall):
    capture(db, rowcall)
    db.insert("a")
    rowcall.configure(jobs={"new": rowcall.job(capture="trigger")}, sinks={"out": rowcall.file_sink()})
    rowcall.run("rename", "j", "new")
    install(db, rowcall, "new")
    rowcall.once()
    assert rowcall.values() == ["a"] and len(logs(db)) == 1
    install(db, rowcall, "new", "--remove")
    assert logs(db) == []


def test_a_patterns_new_table_waits_for_its_sql_and_starts_at_its_beginning(db, rowcall):
    capture(db, rowcall, table="t*")
    db.execute("CREATE TABLE t2 (LIKE t INCLUDING ALL); INSERT INTO t2 (v) VALUES ('early'); INSERT INTO t (v) VALUES ('a')")
    assert changes(rowcall, code=1) == [("insert", None, "a")]
    install(db, rowcall)
    db.execute("INSERT INTO t2 (v) VALUES ('late')")
    assert changes(rowcall) == [("insert", None, "early"), ("insert", None, "late")]


def test_the_beginning_is_the_table_at_one_moment_and_then_every_step(db, rowcall):
    db.insert(*"abcd")
    capture(db, rowcall, start="beginning", max_rows_per_poll=2)
    db.execute("UPDATE t SET v = v || '1'; UPDATE t SET v = v || '2' WHERE id = 3; DELETE FROM t WHERE id = 4")
    db.insert("e")
    events = take(rowcall)
    while found := poll(rowcall):
        events += found
    steps = {}
    for _, old, new in brief(events):
        steps.setdefault((old or new)[0], []).append(new)
    assert steps == {"a": ["a", "a1"], "b": ["b", "b1"], "c": ["c", "c1", "c12"], "d": ["d", "d1", None], "e": ["e"]}


def test_reset_and_replay(db, rowcall):
    capture(db, rowcall)
    db.insert("a", "b")
    assert "drops 2 changes" in rowcall.run("reset", "j", "--to", "now").stdout
    db.insert("c")
    rowcall.run("replay", "j", "--where", "v = 'a'")
    assert sorted(changes(rowcall)) == [("insert", None, "a"), ("insert", None, "c")]
    assert "no cursor" in rowcall.run("reset", "j", "--to", "5", code=1).stderr


@pytest.mark.parametrize("polled", [{}, {"cursor": "id"}, {"cursor": "id", "events": "insert"}])
def test_a_job_moves_to_its_trigger_and_back_without_a_gap(db, rowcall, polled):
    def expect(*events):
        assert sorted(changes(rowcall)) == [each for each in events if polled.get("events", each[0]) == each[0]]

    db.insert("old", "gone")
    watch(rowcall, **polled)
    rowcall.once()
    db.execute("DELETE FROM t WHERE v = 'gone'; INSERT INTO t (v) VALUES ('a')")
    watch(rowcall, capture="trigger", **polled)
    rowcall.once(code=1)
    install(db, rowcall)
    db.insert("b")
    expect(("delete", "gone", None), ("insert", None, "a"), ("insert", None, "b"))
    db.execute("UPDATE t SET v = 'c' WHERE v = 'b'; DELETE FROM t WHERE v = 'c'; INSERT INTO t (v) VALUES ('d')")
    slow = db.begin()
    slow.insert("slow")
    watch(rowcall, **polled)
    expect(("delete", "c", None), ("insert", None, "d"), ("update", "b", "c"))
    slow.execute("COMMIT")
    install(db, rowcall, "j", "--remove")
    db.execute("DELETE FROM t WHERE v = 'old'")
    expect(("delete", "old", None), ("insert", None, "slow"))


def test_a_move_to_the_trigger_in_the_middle_of_a_sweep_loses_no_delete(db, rowcall):
    db.insert_many(5000)
    watch(rowcall)
    rowcall.once()
    db.execute("DELETE FROM t WHERE id IN (2, 2500, 5000)")
    watch(rowcall, max_rows_per_poll=1)
    events = poll(rowcall)
    db.execute("DELETE FROM t WHERE id = 1")
    watch(rowcall, capture="trigger")
    install(db, rowcall)
    events += poll(rowcall)
    assert sorted(event["data"]["oldData"]["id"] for event in events) == [1, 2, 2500, 5000]


def test_a_sinks_own_write_does_not_fire_its_job(db, rowcall):
    statement = "UPDATE t SET v = v || '!' WHERE id = {{ id }}"
    databases = {"shop": {"connection": {"secret": "shop-db"}}, "rw": {"connection": {"secret": "shop-db-writer"}}}
    sink = {"type": "sql", "database": "rw", "statements": statement}
    rowcall.configure_job(sink, databases=databases, database="shop", capture="trigger", events=["insert", "update"])
    install(db, rowcall)
    rowcall.once()
    db.insert("a")
    rowcall.once()
    db.execute("UPDATE t SET v = v || 'b'")
    for _ in range(3):
        rowcall.once()
    assert db.column("SELECT v FROM t") == ["a!b!"]


def test_a_mirror_gets_exact_values_and_what_a_reset_skips(db, rowcall):
    db.execute("ALTER TABLE t ADD j jsonb, ADD a int[]; CREATE TABLE m (LIKE t INCLUDING INDEXES)")
    databases = {"shop": {"connection": {"secret": "shop-db"}}, "rw": {"connection": {"secret": "shop-db-writer"}}}
    sink = {"type": "sql", "database": "rw", "mirror": "m"}
    db.insert("a", "b")
    rowcall.configure_job(sink, databases=databases, database="shop", capture="trigger", events="*", start="beginning")
    install(db, rowcall)
    rowcall.once()
    db.execute("UPDATE t SET id = 7, j = 'null', a = '[0:1]={1,2}' WHERE v = 'a'")
    rowcall.once()
    rowcall.run("verify", "j")
    db.execute("DELETE FROM t WHERE v = 'b'; UPDATE t SET v = 'c'")
    rowcall.run("reset", "j", "--to", "now")
    rowcall.once()
    assert db.column("SELECT m::text FROM m") == db.column("SELECT t::text FROM t")


@pytest.mark.parametrize(
    "keys, statement, complaint",
    [
        ({"sweep": "1m"}, "", "sweep has no effect"),
        ({"start": 5}, "", 'start is "now" or "beginning"'),
        ({"table": "w"}, "CREATE VIEW w AS TABLE t", "it is not a table"),
        ({}, "ALTER TABLE t SET UNLOGGED", "a crash empties"),
        ({}, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", "a policy hides"),
        ({"where": "v = 'a'", "exclude_columns": ["v"]}, "", "no excluded column"),
        ({"where": "t IS NOT NULL", "exclude_columns": ["v"]}, "", "takes the whole row"),
    ],
)
def test_check_refuses_what_a_trigger_cannot_do(db, rowcall, keys, statement, complaint):
    db.execute(statement or "SELECT")
    watch(rowcall, capture="trigger", **keys)
    done = rowcall.run("check", code=None)
    assert done.returncode != 0 and complaint in done.stdout + done.stderr


def test_no_pattern_matches_the_logs(db, rowcall):
    capture(db, rowcall, table="*.*")
    install(db, rowcall)
    db.insert("a")
    assert changes(rowcall) == [("insert", None, "a")] and len(logs(db)) == 1
