"""`rowcall check` against a database."""

import re

import pytest

EVENT_BODY = {"body": "{{ $Event }}"}


def findings(rowcall, code=0):
    """Each problem's message and hint, without its place and job."""
    output = rowcall.run("check", code=code).stdout
    found = re.findall(r"(?m)^\S+:\d+: (.*)(?:\nhint: (.*))?", output)
    return [(message.replace('job "j": ', ""), hint) for message, hint in found]


def watch_changes(rowcall, **keys):
    rowcall.configure_job(sink=rowcall.file_sink(**EVENT_BODY), **{"events": "*"} | keys)


def test_a_sound_job_has_nothing_to_report_and_leaves_nothing_behind(db, rowcall):
    rowcall.configure_job(where="v <> '' -- a comment", start=5, when="v = 'a'")
    version = db.value("SHOW server_version").split()[0]
    assert rowcall.run("check").stdout.splitlines() == [
        f'database "shop": PostgreSQL {version}, database {db.name}, role reader',
        'job "j": reads t with cursor id and key id',
        "0 errors, 0 warnings",
    ]
    assert not rowcall.state_file.exists() and not rowcall.output_file.exists()


def test_an_unreachable_database_is_an_error_only_online(rowcall):
    rowcall.secret("shop-db", "host=/nonexistent")
    rowcall.configure_job()
    ((message, _),) = findings(rowcall, 1)
    assert message.startswith('cannot connect to database "shop": ')
    rowcall.run("check", "--offline")


def test_a_missing_column_is_reported_at_its_line(rowcall):
    rowcall.configure_job(cursor="idd")
    line = rowcall.config_file.read_text().splitlines().index('cursor = "idd"') + 1
    expected = f'{rowcall.config_file}:{line}: job "j": t has no column "idd"\nhint: did you mean "id"?\n'
    assert expected in rowcall.run("check", code=1).stdout


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"table": "nothing"}, "there is no table nothing"),
        ({"table": ["t", "public.t"]}, "table public.t is listed twice, under two names"),
        ({"where": "w = 1"}, 'where does not fit t: column "w" does not exist'),
        ({"start": "Now"}, 'start does not fit t: invalid input syntax for type bigint: "Now"'),
        ({"changed": "w"}, 'changed: "w" is no column of t'),
        ({"ignore": "w"}, 'ignore: "w" is no column of t'),
        ({"entity": "w"}, 'entity: "w" is no column of t'),
        ({"due": {"column": "w"}}, 'due: "w" is no column of t'),
        ({"due": {"column": "id"}}, 'due: column "id" is of type int8'),
    ],
)
def test_a_job_that_does_not_fit_its_table(rowcall, keys, message):
    watch_changes(rowcall, **keys)
    assert [found.split(" at character")[0] for found, _ in findings(rowcall, 1)] == [message]


@pytest.mark.parametrize("revoked", ['SELECT ON "S".u', 'USAGE ON SCHEMA "S"'])
def test_the_printed_grants_mend_missing_rights(db, rowcall, revoked):
    db.execute(f'CREATE SCHEMA "S"; CREATE TABLE "S".u (id serial PRIMARY KEY); REVOKE {revoked} FROM reader')
    rowcall.configure_job(table="S.u")
    ((_, hint),) = findings(rowcall, 1)
    assert hint == 'GRANT USAGE ON SCHEMA "S" TO reader; GRANT SELECT ON "S".u TO reader;'
    db.execute(hint)
    assert findings(rowcall) == []


def test_row_security_is_an_error_unless_allowed(db, rowcall):
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    rowcall.configure_job()
    assert [message for message, _ in findings(rowcall, 1)] == ["row-level security may hide rows of t from this role"]
    watch_changes(rowcall, allow_row_security=True)
    assert findings(rowcall) == []


@pytest.mark.parametrize(
    ("columns", "keys", "warning", "fix"),
    [
        ("c int UNIQUE", {}, 'cursor "c" of u may be NULL', "ALTER TABLE public.u ALTER c SET NOT NULL;"),
        ("c timestamp PRIMARY KEY", {}, "has no time zone", "ALTER TABLE public.u ALTER c TYPE timestamptz;"),
        (
            "c timestamptz PRIMARY KEY DEFAULT statement_timestamp()",
            {},
            "defaults to statement_timestamp()",
            "ALTER TABLE public.u ALTER c SET DEFAULT now();",
        ),
        (
            "c int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (CACHE 20)",
            {},
            "has CACHE 20",
            "ALTER SEQUENCE public.u_c_seq CACHE 1;",
        ),
        (
            "c int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (INCREMENT 50)",
            {},
            "has INCREMENT 50",
            "ALTER SEQUENCE public.u_c_seq INCREMENT 1;",
        ),
        (
            "c int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (CYCLE)",
            {},
            "has CYCLE",
            "ALTER SEQUENCE public.u_c_seq NO CYCLE;",
        ),
        (
            '"order" int PRIMARY KEY, c timestamptz NOT NULL',
            {},
            'u has no index on (c, "order")',
            'CREATE INDEX CONCURRENTLY ON public.u (c, "order");',
        ),
        (
            "c serial UNIQUE, k int NOT NULL",
            {"key": "k"},
            "nothing keeps the key of u unique",
            "CREATE UNIQUE INDEX CONCURRENTLY ON public.u (k);",
        ),
        ("c serial UNIQUE, k int UNIQUE", {"key": "k"}, 'key column "k"', "ALTER TABLE public.u ALTER k SET NOT NULL;"),
    ],
)
def test_the_printed_statement_mends_the_warning(db, rowcall, columns, keys, warning, fix):
    db.execute(f"CREATE TABLE u ({columns})")
    rowcall.configure_job(table="u", cursor="c", **keys)
    ((message, hint),) = findings(rowcall)
    assert message.startswith("warning: ") and warning in message
    assert fix in hint
    db.execute(fix)
    assert findings(rowcall) == []


@pytest.mark.parametrize(
    ("ddl", "warning"),
    [
        ("CREATE TABLE u (c uuid PRIMARY KEY DEFAULT gen_random_uuid())", 'cursor "c" of u is a uuid'),
        ("CREATE TABLE u (c int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (INCREMENT -1))", "counts down"),
        ("CREATE VIEW u AS SELECT ts AS c FROM t", "u has no index on (c)"),
        ("CREATE TABLE u (c int NOT NULL) PARTITION BY RANGE (c)", "CREATE INDEX ON public.u (c);"),
    ],
)
def test_other_tables_outside_the_promise(db, rowcall, ddl, warning):
    db.execute(ddl)
    rowcall.configure_job(table="u", cursor="c", key="c" if "VIEW" in ddl else None)
    (found,) = findings(rowcall)
    assert warning in " ".join(found)


def test_a_view_over_an_indexed_column_is_sound(db, rowcall):
    db.execute("CREATE VIEW u AS SELECT * FROM t")
    watch_changes(rowcall, table="u", key="id")
    assert findings(rowcall) == []


def test_a_foreign_table(db, rowcall):
    db.execute("""CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
                  CREATE FOREIGN TABLE u (id int) SERVER files OPTIONS (filename '/dev/null')""")
    rowcall.configure_job(table="u")
    ((message, _),) = findings(rowcall)
    assert message.startswith("warning: u is a foreign table: ")


def test_a_target_of_logical_replication(new_cluster, offline):
    cluster = new_cluster()
    source, target = cluster.create_database(), cluster.create_database()
    source.execute("CREATE PUBLICATION p FOR TABLE t")
    options = "create_slot = false, enabled = false, slot_name = NONE"
    target.execute(f"CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH ({options})", source.dsn("admin"))
    offline.secret("shop-db", target.dsn())
    offline.configure_job()
    ((message, _),) = findings(offline)
    assert message.startswith("warning: t is filled by logical replication: ")


def test_a_standby(new_cluster, offline):
    primary = new_cluster()
    name = primary.create_database().name
    offline.secret("shop-db", new_cluster(primary=primary).dsn("reader", name))
    offline.configure_job(wake_on="news")
    assert [message.split(",")[0] for message, _ in findings(offline)] == [
        "warning: its database is a standby",
        "warning: wake_on has no effect",
    ]


def test_bare_names_are_compared_with_the_columns(db, rowcall):
    db.execute("ALTER TABLE t ADD data jsonb, ADD status text")
    sink = rowcall.file_sink(body={"a": "{{ data.x }}", "b": "{{ v }}", "c": "{{ trigger.event }}"})
    rowcall.configure_job(sink=sink, columns=["data", "status"], when="staus = PAID")
    assert sorted(findings(rowcall)) == [
        ('warning: "PAID" is no column of t, so it has no value', "if it is meant as text, write 'PAID'"),
        (
            'warning: "data" is that part of the event here, and not the column of the same name',
            "for the column, write $TriggerData.data",
        ),
        ('warning: "staus" is no column of t, so it has no value', 'did you mean "status"?'),
        ('warning: "v" is not among columns, so it has no value', "add it to columns"),
    ]


@pytest.mark.parametrize(("keys", "warnings"), [({}, 1), ({"changed": "v"}, 0), ({"when": "v = 'a'"}, 0)])
def test_an_unconditional_update_job_with_a_command_may_loop(rowcall, keys, warnings):
    rowcall.configure_job(sink={"type": "shell", "command": ["true"]} | EVENT_BODY, events="update", **keys)
    assert [hint for _, hint in findings(rowcall)] == ["say which updates count, with changed or when"] * warnings


def test_the_copy_and_the_sweep_are_sized(db, rowcall):
    db.execute("INSERT INTO t (id, v) SELECT n, repeat('x', 922) FROM generate_series(1001, 2000) n")
    watch_changes(rowcall, columns="v", where="id <= 1500", sweep="1h")
    notes = [line.removeprefix('job "j": ') for line in rowcall.run("check").stdout.splitlines()]
    assert notes[0].startswith("a row of t that enters `where` is an insert, and one that leaves it a delete")
    # 500 rows of 940 bytes, 500 keys of 11, and 60 more for each.
    assert notes[3] == "the copy of t takes about 536kB in the state file, for 500 of its 1000 rows"
    assert re.fullmatch(r"every 1h, a sweep has the server hash all 1000 rows of t \(1(\.\d)?MB\)", notes[4])


def test_a_large_table_is_sized_by_the_planner(db, rowcall):
    db.insert_many(20_000)
    db.execute("ANALYZE t")
    watch_changes(rowcall, cursor=None)
    assert "at every poll, a sweep has the server hash all 20000 rows of t" in rowcall.run("check").stdout


def test_a_state_file_that_cannot_be_made(rowcall):
    rowcall.configure_job(agent={"state": "rowcall.toml/state.db"})
    assert f"cannot write the state file {rowcall.config_file}/state.db" in rowcall.run("check", code=1).stdout


def test_each_sink_checks_its_destination(rowcall):
    rowcall.configure_job(sink=rowcall.file_sink(path="secrets"))
    assert findings(rowcall, 1) == [(f'sink "out": {rowcall.folder}/secrets is a folder', "")]
