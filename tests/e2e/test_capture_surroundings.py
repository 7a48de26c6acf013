"""`capture = "trigger"` among other roles, owners and servers, and when its table goes or is migrated."""

import psycopg2
import pytest

from support.capture import capture, install, logged, logs
from support.events import brief, changes, poll, take, watch
from support.mirrors import contents, create_twice, mirror_schema
from support.waiting import wait_for_value, wait_until


def problems(rowcall):
    return [problem["kind"] for problem in rowcall.job_status()["problems"]]


@pytest.mark.parametrize("keys", [{}, {"where": "t2.v <> 'no' AND id > 0", "columns": ["v"], "max_rows_per_poll": 1}])
def test_the_log_of_a_patterns_dropped_table_is_read_to_its_end(db, rowcall, keys):
    db.execute("CREATE TABLE t2 (LIKE t INCLUDING ALL)")
    capture(db, rowcall, table="t2*", **keys)
    db.execute("INSERT INTO t2 (v) VALUES ('a'); UPDATE t2 SET v = 'b'; DELETE FROM t2; DROP TABLE t2")
    events = [event for _ in range(5) for event in poll(rowcall)]
    assert brief(events) == [("insert", None, "a"), ("update", "a", "b"), ("delete", "b", None)]
    assert (logged(db), problems(rowcall), rowcall.job_status()["tables"]) == ([], [], [])
    assert "was dropped" not in rowcall.run("check").stdout


@pytest.mark.concurrent
def test_a_service_reads_a_dropped_tables_log_and_starts_its_namesake_anew(db, rowcall):
    capture(db, rowcall, table="t*")
    rowcall.start()
    for name in "ab":
        db.execute(f"CREATE TABLE t2 (LIKE t INCLUDING ALL); INSERT INTO t2 (v) VALUES ('{name}')")
        install(db, rowcall)
        wait_for_value(lambda: brief(rowcall.rows())[-1:], [("insert", None, name)])
        db.execute("UPDATE t2 SET v = 'last'; DROP TABLE t2")
        wait_for_value(lambda: brief(rowcall.rows())[-1:], [("update", name, "last")])
        wait_until(lambda: len(rowcall.job_status()["tables"]) == 1, "the table to leave the job")
    assert (len(take(rowcall)), problems(rowcall)) == (4, [])


@pytest.mark.parametrize("is_polled", [False, True], ids=["never polled", "its log is gone too"])
def test_a_dropped_table_whose_log_cannot_be_read_leaves_the_job_unwell(db, rowcall, is_polled):
    capture(db, rowcall, table="t*")
    db.execute("CREATE TABLE t2 (LIKE t INCLUDING ALL)")
    before = logs(db)
    install(db, rowcall)
    if is_polled:
        rowcall.once()
    db.execute("INSERT INTO t2 (v) VALUES ('unread'); DROP TABLE t2")
    if is_polled:
        db.execute(f"DROP VIEW {set(logs(db)).difference(before).pop()}")
    for value in "ab":
        db.insert(value)
        assert changes(rowcall) == [("insert", None, value)]
        assert problems(rowcall) == ["rows_in_doubt"]
    assert "may have been missed" in rowcall.run("reset", "j", "--accept").stdout
    assert (changes(rowcall), changes(rowcall), problems(rowcall)) == ([], [], [])


def test_jobs_that_share_a_table_neither_wait_for_each_other_nor_empty_the_others_log(db, rowcall):
    jobs = {name: rowcall.job(capture="trigger", sinks=[name]) for name in "jk"}
    rowcall.configure(jobs=jobs, sinks={name: rowcall.file_sink(path=f"{name}.jsonl") for name in jobs})
    for name in jobs:
        install(db, rowcall, name)
    rowcall.once()
    db.insert("a")
    for name, left in (("j", 1), ("k", 0)):
        rowcall.run("run", "--once", "--job", name)
        assert ((rowcall.folder / f"{name}.jsonl").read_text().count('"a"'), len(logged(db))) == (1, left)


def test_a_gap_is_accepted_without_skipping_a_change(db, rowcall):
    capture(db, rowcall)
    db.execute("ALTER TABLE t DISABLE TRIGGER USER")
    install(db, rowcall)
    rowcall.once(code=1)
    db.insert("kept")
    rowcall.run("reset", "j", "--accept")
    assert (changes(rowcall), problems(rowcall)) == ([("insert", None, "kept")], [])


def test_pg_write_all_data_writes_the_table_but_not_its_log(private_db, offline):
    capture(private_db, offline)
    private_db.execute("GRANT pg_write_all_data, pg_read_all_data TO writer")
    writer = private_db.session("writer")
    writer.insert("real")
    (log,) = logs(private_db)
    statements = [f"UPDATE {log}_state SET emptied = 0"]
    for table in (f"{log}_{n}" for n in range(3)):
        statements += [f"INSERT INTO {table} VALUES (9)", f"UPDATE {table} SET actor = 'x'", f"DELETE FROM {table}"]
    for statement in statements:
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            writer.execute(statement)
    # Such a role must still be able to make a backup.
    private_db.cluster.run("pg_dump", "-f", "/dev/null", private_db.dsn("writer"))
    assert changes(offline) == [("insert", None, "real")]


def test_a_new_owner_makes_partitions_and_nobody_logs_a_table_of_their_own(db, rowcall):
    db.execute("CREATE TABLE p (id int, v text) PARTITION BY RANGE (id); GRANT CREATE ON SCHEMA public TO writer")
    capture(db, rowcall, table="p", key="id")
    db.execute("ALTER TABLE p OWNER TO writer; GRANT USAGE ON SCHEMA rowcall_capture TO writer")
    owner = db.session("writer")
    owner.execute(
        f"""CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'real');
            CREATE TABLE own (LIKE p);
            CREATE TRIGGER other AFTER INSERT ON own FOR EACH ROW EXECUTE FUNCTION {logs(db)[0]}_row();
            INSERT INTO own VALUES (2, 'not of p')"""
    )
    assert changes(rowcall) == [("insert", None, "real")]
    db.restore_own_dump()
    db.execute("UPDATE p SET v = 'restored'; INSERT INTO own VALUES (3, 'not of p')")
    assert changes(rowcall) == [("update", "real", "restored")]


def test_no_subscriber_of_all_tables_is_halted(new_cluster, offline):
    db, subscriber = new_cluster(wal_level="logical").create_database(), new_cluster().create_database()
    offline.secret("shop-db", db.dsn("reader"))
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.execute(f"CREATE SUBSCRIPTION s CONNECTION '{db.dsn('admin')}' PUBLICATION everything")
    watch(offline, capture="trigger")
    with pytest.raises(psycopg2.Error, match="--subscriber"):
        install(db, offline)
    db.execute("ROLLBACK")
    install(subscriber, offline, "j", "--subscriber")
    install(db, offline, "j", "--published")
    offline.once()
    for count in (1, 2):
        db.insert("a")
        assert changes(offline) == [("insert", None, "a")]
        wait_for_value(lambda: subscriber.value("SELECT count(*) FROM t"), count)
        subscriber.execute("ALTER SUBSCRIPTION s REFRESH PUBLICATION")
    install(db, offline)
    db.insert("last")
    wait_for_value(lambda: subscriber.value("SELECT count(*) FROM t"), 3)


@pytest.mark.parametrize(
    "where",
    [
        "public.t.v = 'yes'",
        "\"public\" . t.v = 'yes' AND 'public.t.v' <> $$t$$ -- t",
        "is_wanted(t)",
        "t.is_wanted",
        "to_jsonb(public.t.*) ->> 'v' = 'yes'",
        "EXISTS (SELECT FROM public.t AS other WHERE false) OR t IS NOT NULL AND (t).v = 'yes'",
    ],
)
def test_where_may_qualify_its_columns_or_take_the_whole_row(db, rowcall, where):
    db.execute("ALTER TABLE t ADD n int[] DEFAULT '{1}'; CREATE FUNCTION is_wanted(t) RETURNS bool RETURN $1.v = 'yes'")
    capture(db, rowcall, where=where)
    assert "rowcall capture" not in rowcall.run("check").stdout
    db.execute("INSERT INTO t (v) VALUES ('yes'), ('no'); DELETE FROM t")
    assert changes(rowcall) == [("insert", None, "yes"), ("delete", "yes", None)]


LOOKUP = """
    CREATE TABLE open (); CREATE TABLE closed (); REVOKE ALL ON closed FROM reader, PUBLIC;
    CREATE FUNCTION can_read(name text) RETURNS bool LANGUAGE plpgsql AS
      $$ BEGIN EXECUTE format('TABLE %I', name); RETURN true; END $$"""


@pytest.mark.parametrize("bad", ["closed", "missing"])
def test_a_row_for_which_where_lacks_a_table_or_a_right_holds_up_no_other(db, rowcall, bad):
    db.execute(LOOKUP)
    capture(db, rowcall, where="can_read(v)")
    db.insert("open", bad)
    assert changes(rowcall, code=1) == [("insert", None, "open")]
    db.insert(bad)
    rowcall.once(code=1)
    db.insert("open")
    assert changes(rowcall, code=1) == [("insert", None, "open")]


def test_rows_wait_while_where_lacks_a_right_for_all_of_them(db, rowcall):
    db.execute(LOOKUP)
    capture(db, rowcall, where="can_read(v)")
    db.insert("closed", "closed")
    assert changes(rowcall, code=1) == []
    db.execute("GRANT SELECT ON closed TO reader")
    assert changes(rowcall) == [("insert", None, "closed")] * 2


@pytest.mark.parametrize("columns", [None, ["v"]])
def test_a_regclass_is_spelt_as_a_poll_spells_it(db, rowcall, columns):
    db.execute("ALTER TABLE t ALTER v TYPE regclass USING NULL")
    capture(db, rowcall, columns=columns)
    db.execute("SET search_path = ''; INSERT INTO public.t (v) VALUES ('public.t'); TRUNCATE public.t")
    assert changes(rowcall) == [("insert", None, "t"), ("delete", "t", None)]


@pytest.mark.parametrize(
    "migration",
    ["DROP w, ADD w text DEFAULT 'again'", "ALTER w TYPE text USING upper(w)", "ALTER w TYPE varchar USING w || '!'"],
)
def test_a_mirror_gets_the_values_that_a_migration_has_changed(db, rowcall, migration):
    create_twice(db, "CREATE TABLE o (id int PRIMARY KEY, w text)")
    db.execute("INSERT INTO shop.o VALUES (1, 'a')")
    mirror_schema(rowcall, capture="trigger")
    install(db, rowcall)
    rowcall.once()
    db.execute(f"ALTER TABLE shop.o {migration}")
    rowcall.once()
    assert contents(db, "copy") == contents(db, "shop")
