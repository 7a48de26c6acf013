"""Columns are added, filled, renamed and dropped between two polls."""

import subprocess

import pytest

from support.actions import DATABASES
from support.events import brief, changes, poll, take, watch
from support.modes import assert_goes_on, deliver_some_rows, inserted, problems, with_unseen_changes
from support.unprivileged import give_to_server
from support.waiting import wait_until

# New columns


@pytest.mark.parametrize(
    "migration, expected",
    [
        ("ADD n int; UPDATE t SET n = id", [(None, n) for n in range(1, 41)]),
        ("ADD n int; UPDATE t SET n = id WHERE id IN (3, 30)", [(None, 3), (None, 30)]),
        ("ADD n int DEFAULT 7; UPDATE t SET n = id WHERE id IN (3, 7, 30)", [(7, 3), (7, 30)]),
        ("ADD n int DEFAULT 7; UPDATE t SET n = NULL WHERE id = 3", [(7, None)]),
        ("ADD n int; UPDATE t SET n = 7 WHERE id = 3; ALTER TABLE t ALTER n SET DEFAULT 7", [(None, 7)]),
        ("ADD n int; UPDATE t SET v = v", []),
        ("ADD n int", []),
        ("ADD n int NOT NULL DEFAULT 7", []),
        ("ADD n int DEFAULT random() * 1000", []),
        ("ADD n int8 GENERATED ALWAYS AS (id * 2) STORED", []),
        ("DROP other, ADD n int DEFAULT 7; UPDATE t SET n = 1 WHERE id = 3", [(7, 1)]),
        ("ADD n int NOT NULL DEFAULT 7; ALTER TABLE t ALTER n DROP DEFAULT, ALTER other TYPE int8", []),
        ("ADD n int DEFAULT 7; ALTER TABLE t ALTER n SET DEFAULT 8; VACUUM FULL t", []),
        ("ADD n int DEFAULT 7; ALTER TABLE t ALTER n SET DEFAULT 8; ALTER TABLE t ALTER other TYPE int8", []),
        ("ADD n int DEFAULT 7; UPDATE t SET n = 8 WHERE id > 1; VACUUM FULL t", [(7, 8)] * 39),
        ("ADD n int; UPDATE t SET n = 7; ALTER TABLE t ALTER n SET NOT NULL, ALTER n TYPE int8", [(None, 7)] * 40),
        ("ADD n int DEFAULT 7; ALTER TABLE t ALTER n DROP DEFAULT; VACUUM FULL t", []),
        ("ADD n int; UPDATE t SET n = 7; ALTER TABLE t ALTER n SET DEFAULT 7; VACUUM FULL t", [(None, 7)] * 40),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_new_column_fires_for_the_rows_in_which_it_was_filled(db, rowcall, migration, expected):
    db.execute("ALTER TABLE t ADD other int DEFAULT 1")
    jobs = deliver_some_rows(db, rowcall)
    for statement in f"ALTER TABLE t {migration}".split(";"):
        db.execute(statement)
    jobs.expect(*(("update", old, new) for old, new in expected), column="n")
    db.execute("ALTER TABLE t ALTER n DROP NOT NULL")
    db.insert("later")
    jobs.expect(*inserted("later"))


def test_a_fill_fires_although_a_dump_hides_it(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("ALTER TABLE t ADD n int; UPDATE t SET n = 7")
    db.restore_own_dump()
    jobs.expect(*[("update", None, 7)] * 40, column="n")


@pytest.mark.parametrize(
    "migration",
    [
        "ADD n int; UPDATE t SET n = 7; ALTER TABLE t ALTER n SET NOT NULL",
        "ADD n int DEFAULT 7; ALTER TABLE t ALTER n SET DEFAULT 8",
        "ADD n int DEFAULT 8; UPDATE t SET n = 7",
    ],
)
def test_a_job_is_unwell_if_a_dump_hides_whether_a_column_was_filled(db, rowcall, migration):
    db.insert("a", "b", "c")
    watch(rowcall)
    rowcall.once()
    db.execute(f"ALTER TABLE t {migration}; UPDATE t SET v = 'edited' WHERE v = 'a'")
    db.restore_own_dump()
    assert changes(rowcall, code=None) == [("update", "a", "edited")]
    assert '"n"' in problems(rowcall) and "replay" in problems(rowcall)
    rowcall.run("reset", "j", "--accept")
    assert changes(rowcall) == [] and problems(rowcall) == ""


def test_a_column_that_is_replaced_by_its_copy_keeps_its_old_values(db, rowcall):
    jobs, unseen = with_unseen_changes(db, rowcall)
    db.execute("ALTER TABLE t ADD w varchar(50); UPDATE t SET w = v; ALTER TABLE t DROP v; ALTER TABLE t RENAME w TO v")
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize(
    "before, value, after",
    [("char(3)", "a", "char(9)"), ("char(3)", "a", "text"), ("timestamptz", "2020-07-01", "timestamp")],
)
def test_a_new_type_that_keeps_the_values_fires_nothing(db, rowcall, before, value, after):
    db.execute(f"ALTER TABLE t ADD n {before} DEFAULT '{value}'")
    jobs, unseen = with_unseen_changes(db, rowcall)
    db.execute(f"ALTER TABLE t ALTER n TYPE {after}")
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize("events", ["insert", "*"])
def test_a_key_may_be_padded_to_a_new_length(db, rowcall, events):
    db.execute("CREATE TABLE p (k char(2) PRIMARY KEY, v text); INSERT INTO p VALUES ('a', 'a'), ('bb', 'b')")
    watch(rowcall, table="p", events=events)
    rowcall.once()
    db.execute("ALTER TABLE p ALTER k TYPE char(4); INSERT INTO p VALUES ('bbb', 'new')")
    assert changes(rowcall) == inserted("new")


@pytest.mark.parametrize("rows", ["true", "id = 2"])
@pytest.mark.parametrize("other", ["CREATE TABLE b PARTITION OF p FOR VALUES IN (3)", "VACUUM FULL p"])
def test_a_fill_fires_although_the_table_has_new_files(db, rowcall, other, rows):
    db.execute("""CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE a PARTITION OF p FOR VALUES IN (1, 2); INSERT INTO p VALUES (1), (2)""")
    watch(rowcall, table="p")
    rowcall.once()
    for statement in (other, "ALTER TABLE p ADD n int", f"UPDATE p SET n = 7 WHERE {rows}"):
        db.execute(statement)
    assert changes(rowcall, "n") == [("update", None, 7)] * db.value(f"SELECT count(*) FROM p WHERE {rows}")


@pytest.mark.parametrize("default", [None, 7])
def test_a_view_fires_for_the_rows_in_which_a_new_column_was_filled(db, rowcall, default):
    db.execute("ALTER TABLE t RENAME TO base; ALTER TABLE base ADD known int; CREATE VIEW t AS SELECT id, ts, v FROM base")
    db.execute("INSERT INTO base (known) VALUES (1), (NULL)")
    watch(rowcall, key="id")
    rowcall.once()
    db.execute("ALTER TABLE base ADD n int DEFAULT %s; CREATE OR REPLACE VIEW t AS TABLE base", default)
    db.execute("UPDATE base SET n = 1 WHERE id = 2")
    assert changes(rowcall, "n") == [("update", default, 1)]


def test_a_column_that_is_dropped_and_added_again_is_a_new_one(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("ALTER TABLE t DROP v; ALTER TABLE t ADD v text")
    db.execute("UPDATE t SET v = 'filled' WHERE id = 3")
    jobs.expect(("update", None, "filled"))


def test_a_dropped_column_that_nothing_names_fires_nothing(db, rowcall):
    db.execute("ALTER TABLE t ADD n int DEFAULT 7")
    jobs = deliver_some_rows(db, rowcall)
    db.execute("ALTER TABLE t DROP n; UPDATE t SET v = 'edited' WHERE v = 'old 3'")
    jobs.expect(("update", "old 3", "edited"))


# Renamed columns


@pytest.mark.parametrize(
    "rename",
    [
        "RENAME v TO w",
        "RENAME v TO x; ALTER TABLE t RENAME x TO w",
        "RENAME v TO w; ALTER TABLE t ADD v text",
        "RENAME v TO x; ALTER TABLE t RENAME other TO v; ALTER TABLE t RENAME x TO w",
    ],
)
def test_a_renamed_column_is_followed(db, rowcall, rename):
    db.execute("ALTER TABLE t ADD other text DEFAULT 'other'")
    jobs = deliver_some_rows(db, rowcall)
    db.execute("UPDATE t SET v = 'edited before' WHERE v = 'old 3'")
    db.execute(f"ALTER TABLE t {rename}")
    db.execute("UPDATE t SET w = 'edited after' WHERE w = 'sent 3'; DELETE FROM t WHERE w = 'old 4'")
    db.execute("INSERT INTO t (w) VALUES ('new')")
    updates = [("update", "old 3", "edited before"), ("update", "sent 3", "edited after")]
    jobs.expect(*updates, ("delete", "old 4", None), *inserted("new"), column="w")


@pytest.mark.parametrize("cursor", [None, "ts"])
@pytest.mark.parametrize("events", ["insert", "*"])
def test_a_renamed_key_that_the_job_does_not_name_is_followed(db, rowcall, cursor, events):
    db.insert("old")
    watch(rowcall, cursor=cursor, events=events)
    rowcall.once()
    db.insert("sent")
    assert changes(rowcall) == inserted("sent")
    db.execute("ALTER TABLE t RENAME id TO number; INSERT INTO t (v) VALUES ('new')")
    rowcall.advance_clock(301)
    assert changes(rowcall) == inserted("new")


@pytest.mark.parametrize("held_by", ["an outage", "a delay"])
def test_waiting_events_find_their_values_under_the_new_name(db, rowcall, receiver, held_by):
    def configure(column):
        delay = "1h" if held_by == "a delay" else None
        rowcall.configure_job(receiver.sink(body={"value": f"{{{{ {column} }}}}"}), delay=delay)

    configure("v")
    rowcall.once()
    db.insert("waiting")
    receiver.respond = lambda request: 503
    rowcall.once(code=None)
    db.execute("ALTER TABLE t RENAME v TO w; INSERT INTO t (w) VALUES ('new')")
    configure("w")
    receiver.respond = lambda request: 200
    for _ in range(2):
        rowcall.advance_clock(3601)
        rowcall.once()
    assert receiver.values("value") == ["waiting", "new"]


def test_changes_from_before_and_after_a_rename_merge(db, rowcall):
    db.insert("a")
    watch(rowcall, debounce="1h", debounce_max="1h")
    rowcall.once()
    rowcall.start()
    db.execute("UPDATE t SET v = 'b'")
    rowcall.wait_for_poll()
    db.execute("ALTER TABLE t RENAME v TO w; UPDATE t SET w = 'c'")
    rowcall.wait_for_poll()
    rowcall.stop()
    rowcall.once()
    (event,) = take(rowcall)
    assert event["data"]["changed"] == {"w": {"oldVal": "a", "newVal": "c"}}


@pytest.mark.parametrize(
    "rename",
    [
        "RENAME password_hash TO digest",
        "RENAME password_hash TO digest; ALTER TABLE t ADD password_hash text DEFAULT 'hash-canary'",
        "RENAME password_hash TO x; ALTER TABLE t RENAME other TO password_hash; ALTER TABLE t RENAME x TO other",
    ],
    ids=["renamed", "replaced", "exchanged"],
)
def test_an_excluded_column_stays_out_under_a_new_name(db, rowcall, rename):
    db.execute("ALTER TABLE t ADD password_hash text DEFAULT 'hash-canary', ADD other text")
    jobs = deliver_some_rows(db, rowcall, exclude_columns=["password_hash"])

    def leaks():
        return [job for job in jobs.jobs if "hash-canary" in str(rowcall.rows(job))]

    db.execute(f"ALTER TABLE t {rename}")
    db.insert("new")
    jobs.poll()
    assert leaks() == []
    jobs.expect(*inserted("new"))

    # Nor does a command read it, or a job that is reset, or one whose table is then swapped.
    shown = rowcall.run("test", "inserts-by-id").stdout
    rowcall.run("fire", "changes", "--key", "1")
    rowcall.run("replay", "changes-pattern", "--where", "true")
    rowcall.run("reset", "inserts", "--to", "beginning")
    jobs.poll()
    db.restore_own_dump()
    db.insert("after a restore")
    jobs.sweep()
    assert leaks() == [] and "hash-canary" not in shown


# Columns that are gone, and still named

WHOLE = {"body": "{{ $Event }}"}

# For each place: the job's keys and the sink's, given the column's name.
PLACES = {
    "changed": lambda name: ({"changed": [name]}, WHOLE),
    "when": lambda name: ({"when": f"{name} > 0"}, WHOLE),
    "when, in changed": lambda name: ({"when": f"$Event.data.changed.{name}.newVal > 0"}, WHOLE),
    "when, by keys": lambda name: ({"when": f"'{name}' in $keys($Event.data.changed)"}, WHOLE),
    "entity": lambda name: ({"entity": [name]}, WHOLE),
    "columns": lambda name: ({"columns": ["v", name]}, WHOLE),
    "where": lambda name: ({"where": f"{name} >= 0"}, WHOLE),
    "related": lambda name: ({"related": {"twice": f"SELECT {{{{ {name} }}}}::int * 2"}}, WHOLE),
    "when, of the sink": lambda name: ({}, WHOLE | {"when": f"{name} > 0"}),
    "body": lambda name: ({}, {"body": {"amount": f"{{{{ {name} }}}}"}}),
    "body, in newData": lambda name: ({}, {"body": {"amount": f"{{{{ $Event.data.newData.{name} }}}}"}}),
}


@pytest.mark.parametrize("table", ["t", "pub*.t"])
@pytest.mark.parametrize("place", PLACES)
def test_rows_wait_while_the_job_names_a_column_that_is_gone(db, rowcall, place, table):
    def configure(name):
        job, sink = PLACES[place](name)
        rowcall.configure_job(rowcall.file_sink(**sink), table=table, cursor=None, events="*", **job)

    db.execute("ALTER TABLE t ADD quantity int DEFAULT 0")
    db.insert("a")
    configure("quantity")
    rowcall.once()
    db.execute("ALTER TABLE t RENAME quantity TO pieces; UPDATE t SET pieces = 5")
    for _ in range(2):
        rowcall.once(code=None)
        said = problems(rowcall)
        assert "quantity" in said and place.split(",")[0] in said
        assert rowcall.rows() == []

    configure("pieces")
    rowcall.once()
    if place.startswith("body"):
        assert rowcall.rows() == [{"amount": 5}]
    else:
        assert brief(rowcall.rows(), "pieces") == [("update", 0, 5)]
    assert problems(rowcall) == ""


@pytest.mark.parametrize("gone", ["RENAME quantity TO pieces", "DROP quantity"])
@pytest.mark.parametrize("place", ["when", "url", "statements"])
def test_an_insert_is_not_judged_or_sent_on_a_missing_value(db, rowcall, receiver, place, gone):
    def configure(name):
        value = f"{{{{ {name} }}}}"
        sink = {"type": "sql", "database": "out", "statements": [f"INSERT INTO got VALUES ({value})"]}
        sink = sink if place == "statements" else receiver.sink("/" + value * (place == "url"))
        when = f"{name} > 0" if place == "when" else None
        rowcall.configure_job(sink, databases=DATABASES, database="shop", when=when)

    def sent():
        return len(receiver.requests) + db.value("SELECT count(*) FROM got")

    db.execute("ALTER TABLE t ADD quantity int DEFAULT 5; CREATE TABLE got (n int)")
    configure("quantity")
    rowcall.once()
    db.execute(f"ALTER TABLE t {gone}")
    db.insert("a")
    rowcall.once(code=None)
    said = problems(rowcall)
    assert "quantity" in said and place.rstrip("s") in said
    assert sent() == 0

    configure("id")
    rowcall.once()
    assert sent() == 1 and problems(rowcall) == ""


def test_a_name_that_was_never_a_column_does_not_hold_a_job_up(db, rowcall):
    rowcall.configure_job(when="$not($exists(archived))")
    rowcall.once()
    db.execute("ALTER TABLE t DROP ts")
    db.insert("a")
    rowcall.once()
    assert rowcall.values() == ["a"] and problems(rowcall) == ""


# Columns that are named, and have yet to come


@pytest.mark.parametrize("table", ["t", "pub*.t"])
@pytest.mark.parametrize("place", ["changed", "when", "when, in changed", "when, by keys", "when, of the sink", "body"])
def test_rows_wait_while_the_job_is_edited_ahead_of_a_rename(db, rowcall, place, table):
    def configure(name):
        job, sink = PLACES[place](name)
        rowcall.configure_job(rowcall.file_sink(**sink), table=table, cursor=None, events="*", **job)

    db.execute("ALTER TABLE t ADD quantity int DEFAULT 0")
    db.insert("a")
    configure("quantity")
    rowcall.once()
    configure("pieces")
    db.execute("UPDATE t SET quantity = 5")
    assert "pieces" in rowcall.run("check", code=1).stdout
    for _ in range(2):
        rowcall.once(code=1)
        assert "pieces" in problems(rowcall) and place.split(",")[0] in problems(rowcall)
        assert rowcall.rows() == []
    db.execute("ALTER TABLE t RENAME quantity TO pieces")
    rowcall.once()
    assert rowcall.rows() == [{"amount": 5}] or brief(rowcall.rows(), "pieces") == [("update", 0, 5)]


@pytest.mark.parametrize(
    "keys",
    [{"when": when} for when in ["$not($exists(later))", "later ?? true", "$not('later' in $keys($TriggerData))"]]
    + [{"ignore": ["later"]}],
    ids=str,
)
def test_an_edit_may_allow_for_a_column_that_the_table_lacks(db, rowcall, keys):
    watch(rowcall)
    rowcall.once()
    watch(rowcall, **keys)
    db.insert("a")
    assert changes(rowcall) == inserted("a")


def test_a_job_may_start_without_a_column_that_its_sink_names(db, rowcall):
    rowcall.configure_job(rowcall.file_sink(body={"v": "{{ v }}", "other": "{{ of_another_job }}"}))
    rowcall.once()
    db.insert("a")
    rowcall.once()
    assert rowcall.rows() == [{"v": "a", "other": None}]


@pytest.mark.parametrize("table", ["tenant_*.o", ["tenant_a.o", "tenant_b.o"]], ids=str)
def test_an_edit_may_name_a_column_that_only_some_tables_have(db, rowcall, table):
    add_tenant(db, "tenant_a", "plain int")
    add_tenant(db, "tenant_b", "urgent bool DEFAULT true")
    rowcall.configure_job(table=table)
    rowcall.once()
    rowcall.configure_job(table=table, when="urgent = true or v = 'a'")
    db.execute("INSERT INTO tenant_a.o (v) VALUES ('a'); INSERT INTO tenant_b.o (v) VALUES ('b')")
    rowcall.once()
    assert sorted(rowcall.values()) == ["a", "b"]


# Tables without a key


@pytest.fixture
def keyless(db, rowcall):
    """The job has sent "a" twice and "b" on the last day, which has an old row too."""
    db.execute("""CREATE TABLE p (day date DEFAULT '2020-01-09', v text, spare numeric(5, 1) DEFAULT 1);
        INSERT INTO p VALUES ('2020-01-01', 'old'), ('2020-01-02', 'older'), ('2020-01-09', 'old')""")
    rowcall.configure_job(table="p", cursor="day")
    rowcall.once()
    db.execute("INSERT INTO p (v) VALUES ('a'), ('a'), ('b')")
    rowcall.once()
    assert len(take(rowcall)) == 3


@pytest.mark.parametrize(
    "writes, expected",
    [
        ("SELECT", []),
        ("INSERT INTO p (v) VALUES ('a'), ('c')", ["a", "c"]),
        ("INSERT INTO p VALUES ('2020-01-01', 'backdated'), ('2020-01-10', 'next')", ["backdated", "next"]),
        ("UPDATE p SET v = 'edited' WHERE v = 'older'", []),
        ("DELETE FROM p WHERE v = 'older'; INSERT INTO p (v) VALUES ('c')", ["c"]),
    ],
)
def test_a_table_without_a_key_may_lose_a_column(db, rowcall, keyless, writes, expected):
    db.execute(writes)
    db.execute("ALTER TABLE p DROP spare")
    rowcall.once()
    db.execute("INSERT INTO p VALUES ('2020-01-10', 'later')")
    rowcall.advance_clock(301)
    rowcall.once()
    assert sorted(rowcall.values()) == sorted([*expected, "later"])


def test_a_row_that_commits_just_before_a_table_without_a_key_loses_a_column_arrives(db, rowcall, keyless):
    slow = db.begin()
    slow.execute("INSERT INTO p (v) VALUES ('late')")
    db.execute("INSERT INTO p (v) VALUES ('early')")
    rowcall.once()
    slow.execute("COMMIT")
    db.execute("ALTER TABLE p DROP spare")
    rowcall.once()
    assert rowcall.values() == ["early", "late"]


@pytest.mark.parametrize("day, arrives", [("2020-01-10", True), ("2020-01-09", False)])
def test_a_rewritten_table_without_a_key_repeats_no_row(db, rowcall, keyless, day, arrives):
    db.execute("INSERT INTO p VALUES (%s, 'new')", day)
    db.execute("ALTER TABLE p ALTER spare TYPE numeric(9, 3)")
    rowcall.once(code=None)
    assert (rowcall.values(), rowcall.job_status()["state"]) == ((["new"], "ok") if arrives else ([], "stopped"))


def test_a_key_may_be_replaced_with_a_poll_after_each_step(db, rowcall):
    db.insert("old")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    steps = ["ADD n serial", "DROP id", "RENAME n TO id", "ADD PRIMARY KEY (id)"]
    for step in steps:
        db.execute("INSERT INTO t (v) VALUES (%s)", step)
        db.execute(f"ALTER TABLE t {step}")
        rowcall.once()
    assert rowcall.values() == steps


def test_a_delete_and_an_insert_do_not_cancel_out_when_the_key_is_dropped(db, rowcall):
    db.execute("INSERT INTO t (ts, v) VALUES ('2020-01-01', 'kept'), ('2020-01-02', 'gone'), ('2020-01-04', 'top')")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.execute("DELETE FROM t WHERE v = 'gone'; INSERT INTO t (ts, v) VALUES ('2020-01-03', 'new')")
    db.execute("ALTER TABLE t DROP id; INSERT INTO t (v) VALUES ('after')")
    rowcall.once(code=None)
    assert rowcall.values() == ["after"]
    (problem,) = rowcall.job_status()["problems"]
    assert "1 of the older rows" in problem["cause"]
    condition = problem["cure"].partition("given ")[2].partition(";")[0]
    assert set(db.column(f"SELECT v FROM t WHERE {condition}")) - {"after"} == {"new"}


# Enums and composite types


@pytest.fixture
def typed(db):
    db.execute("""CREATE TYPE e AS ENUM ('a', 'b'); CREATE TYPE c AS (x int, y e); CREATE DOMAIN d AS c[];
        ALTER TABLE t ADD n e DEFAULT 'a', ADD m c DEFAULT '(1,a)', ADD l d DEFAULT '{"(1,b)",NULL}'""")


@pytest.mark.parametrize(
    "migration",
    [
        "e RENAME VALUE 'a' TO 'q'; ALTER TYPE e RENAME VALUE 'b' TO 'a'; ALTER TYPE e ADD VALUE 'z' BEFORE 'a'",
        "c ADD ATTRIBUTE z int",
        "c RENAME ATTRIBUTE x TO z; ALTER TYPE c DROP ATTRIBUTE y; ALTER TABLE t RENAME m TO k",
    ],
)
def test_alter_type_changes_no_row(db, rowcall, typed, migration):
    jobs, unseen = with_unseen_changes(db, rowcall)
    db.execute(f"ALTER TYPE {migration}")
    assert_goes_on(db, jobs, unseen)


def test_rows_that_are_written_around_alter_type_fire_in_a_service(db, rowcall, typed):
    db.insert_many(3, "old")
    watch(rowcall)
    rowcall.start().wait_for_log("watching t")
    wait_until(lambda: rowcall.job_status()["tables"][0]["last_sweep"], "the first copy")
    db.execute("""UPDATE t SET n = 'b' WHERE id = 1; ALTER TYPE e RENAME VALUE 'a' TO 'q';
        ALTER TYPE c ADD ATTRIBUTE z int; UPDATE t SET m.z = 1 WHERE id = 2""")
    db.insert("after")
    wait_until(lambda: rowcall.advance_clock(301) or len(rowcall.rows()) >= 3, "the events")
    rowcall.stop()
    first, second, last = poll(rowcall)
    assert first["data"]["changed"] == {"n": {"oldVal": "q", "newVal": "b"}}
    before = {"x": 1, "y": "q", "z": None}
    assert second["data"]["changed"] == {"m": {"oldVal": before, "newVal": before | {"z": 1}}}
    assert last["event"] == "insert"


# Settings that change how a value is written


@pytest.mark.parametrize(
    "kind, value, setting",
    [
        ("interval", "1 day 2 hours", "IntervalStyle = iso_8601"),
        ("bytea", "abc", "bytea_output = escape"),
        ("float8", "0.12345678901234567", "extra_float_digits = -3"),
        ("tstzrange", "[2020-01-02,2020-02-03)", "DateStyle = German"),
        ("tstzrange", "[2020-01-02,2020-02-03)", "TimeZone = 'Asia/Tokyo'"),
    ],
)
def test_a_setting_of_the_server_changes_no_row(db, rowcall, kind, value, setting):
    db.execute(f"ALTER TABLE t ADD x {kind} DEFAULT '{value}'")
    jobs = deliver_some_rows(db, rowcall)
    db.execute(f"ALTER DATABASE {db.name} SET {setting}")
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'old 3'")
    jobs.expect(("update", "old 3", "edited"))


def test_another_lc_monetary_changes_no_row(private_db, offline, monkeypatch):
    db = private_db
    locales = db.cluster.folder / "locales"
    locales.mkdir()
    subprocess.run(["localedef", "-i", "de_CH", "-f", "ISO-8859-1", locales / "de_CH"], check=True)
    monkeypatch.setenv("LOCPATH", str(give_to_server(locales)))
    db.cluster.restart()
    db.reconnect()

    db.execute("ALTER TABLE t ADD price money DEFAULT 1234.5, ADD prices money[] DEFAULT '{1.5}'")
    jobs = deliver_some_rows(db, offline)
    db.execute(f"ALTER DATABASE {db.name} SET lc_monetary = 'de_CH'")
    assert db.session().value("SELECT price::text FROM t") != db.value("SELECT price::text FROM t")
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'old 3'")
    jobs.expect(("update", "old 3", "edited"))


# Tenants that are migrated one after another


def add_tenant(db, name, column):
    db.execute(f"CREATE SCHEMA {name}; CREATE TABLE {name}.o (id serial PRIMARY KEY, v text, {column})")


@pytest.mark.parametrize("seen", ["before", "at once", "later"])
def test_a_new_tenant_keeps_an_excluded_column_out_under_its_new_name(db, rowcall, seen):
    rename = "ALTER TABLE tenant_b.o RENAME password_hash TO digest"
    add_tenant(db, "tenant_b", "password_hash text")
    rowcall.configure_job(table="tenant_*.o", exclude_columns=["password_hash"])
    rowcall.once()
    if seen != "later":
        db.execute(rename)
    if seen == "before":
        rowcall.once()
    add_tenant(db, "tenant_a", "digest text")
    db.execute("INSERT INTO tenant_a.o (v, digest) VALUES ('new', 'secret')")
    rowcall.once(code=None)
    if seen == "later":
        assert "digest" in problems(rowcall)
        db.execute(rename)
        rowcall.once(code=None)
    rowcall.once()
    assert rowcall.rows() == [{"id": 1, "v": "new"}]


def test_an_excluded_column_whose_rename_a_restore_hides_holds_the_job_up(db, rowcall):
    db.execute("ALTER TABLE t ADD password_hash text DEFAULT 'secret'")
    rowcall.configure_job(exclude_columns=["password_hash"])
    rowcall.once()
    db.execute("ALTER TABLE t RENAME password_hash TO old_hash; ALTER TABLE t ADD password_hash text")
    db.restore_own_dump()
    db.insert("new")
    assert "old_hash" in rowcall.once(code=1).stderr
    rowcall.configure_job(exclude_columns=["password_hash", "old_hash"])
    rowcall.once()
    assert [list(row) for row in rowcall.rows()] == [["id", "ts", "v"]]


def test_the_rows_of_a_tenant_that_is_not_yet_migrated_wait(db, rowcall):
    for tenant in ("tenant_a", "tenant_b"):
        add_tenant(db, tenant, "quantity int DEFAULT 5")
    rowcall.configure_job(table="tenant_*.o", when="quantity > 0")
    rowcall.once()
    db.execute("ALTER TABLE tenant_b.o RENAME quantity TO pieces")
    rowcall.once(code=1)
    rowcall.configure_job(table="tenant_*.o", when="pieces > 0")
    db.execute("INSERT INTO tenant_a.o (v) VALUES ('a'); INSERT INTO tenant_b.o (v) VALUES ('b')")
    rowcall.once(code=1)
    db.execute("ALTER TABLE tenant_a.o RENAME quantity TO pieces")
    rowcall.once(code=None)
    assert sorted(rowcall.values()) == ["a", "b"]


def test_an_update_has_its_old_value_although_a_restore_hides_the_rename(db, rowcall):
    db.execute("ALTER TABLE t ADD n int")
    db.insert("a", "b")
    watch(rowcall)
    rowcall.once()
    db.execute("ALTER TABLE t RENAME v TO w; UPDATE t SET w = 'edited' WHERE id = 1")
    db.restore_own_dump()
    assert changes(rowcall, "w") == [("update", "a", "edited")]
