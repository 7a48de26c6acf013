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


@pytest.mark.state_file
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
        (
            "c int UNIQUE DEFAULT nextval('t_id_seq')",
            {},
            'cursor "c" of u may be NULL',
            "ALTER TABLE public.u ALTER c SET NOT NULL;",
        ),
        (
            "c timestamp PRIMARY KEY DEFAULT now()",
            {},
            "has no time zone",
            "ALTER TABLE public.u ALTER c TYPE timestamptz;",
        ),
        (
            "k uuid PRIMARY KEY, c timestamptz NOT NULL DEFAULT now(), UNIQUE (c, k)",
            {},
            'ties in cursor "c" of u have no order',
            "ALTER TABLE public.u ALTER c SET DEFAULT clock_timestamp();",
        ),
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
            '"order" int PRIMARY KEY, c timestamptz NOT NULL DEFAULT now()',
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
        ("CREATE TABLE u (c serial) PARTITION BY RANGE (c)", "CREATE INDEX ON public.u (c);"),
    ],
)
def test_other_tables_outside_the_promise(db, rowcall, ddl, warning):
    db.execute(ddl)
    rowcall.configure_job(table="u", cursor="c", key="c" if "VIEW" in ddl else None)
    (found,) = findings(rowcall)
    assert warning in " ".join(found)


STAMP = """CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.{} := now(); RETURN NEW; END $$;
           CREATE TRIGGER stamp BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION stamp()"""


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE TABLE u (c bigserial PRIMARY KEY); INSERT INTO u SELECT FROM generate_series(1, 3000)",
        "CREATE TABLE u (c bigint GENERATED BY DEFAULT AS IDENTITY (START 5000000) PRIMARY KEY); INSERT INTO u SELECT",
        "CREATE TABLE u (c bigserial PRIMARY KEY); INSERT INTO u SELECT n * 5000 FROM generate_series(1, 50) n",
        "CREATE TABLE u (k serial PRIMARY KEY, c timestamptz NOT NULL DEFAULT now(), UNIQUE (c, k))",
        """CREATE TABLE u (a uuid, step int, c timestamptz NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (a, step));
           CREATE INDEX ON u (c, a, step)""",
        "CREATE DOMAIN made AS timestamptz DEFAULT now(); CREATE TABLE u (c made PRIMARY KEY)",
        "CREATE FUNCTION next_id() RETURNS int8 AS 'SELECT 1' LANGUAGE sql;"
        "CREATE TABLE u (c int8 PRIMARY KEY DEFAULT next_id())",
        "CREATE TABLE u (c timestamptz PRIMARY KEY);" + STAMP.format("c"),
        """CREATE TABLE p (c int GENERATED ALWAYS AS IDENTITY PRIMARY KEY) PARTITION BY RANGE (c);
           CREATE TABLE u PARTITION OF p DEFAULT""",
    ],
)
def test_a_cursor_that_the_database_fills_is_sound(db, rowcall, ddl):
    db.execute(ddl)
    rowcall.configure_job(table="u", cursor="c")
    assert findings(rowcall) == []


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE TABLE u (c bigint PRIMARY KEY)",
        "CREATE TABLE u (c bigint PRIMARY KEY DEFAULT 0)",
        "CREATE TABLE u (c timestamptz(3) PRIMARY KEY DEFAULT '2000-01-01')",
        "CREATE TABLE u (n int, c int PRIMARY KEY GENERATED ALWAYS AS (abs(n)) STORED)",
        "CREATE TABLE u (c timestamptz PRIMARY KEY, cc timestamptz);" + STAMP.format("cc"),
    ],
)
def test_a_cursor_that_the_database_does_not_fill(db, rowcall, ddl):
    db.execute(ddl)
    rowcall.configure_job(table="u", cursor="c")
    ((message, hint),) = findings(rowcall)
    assert message.startswith('warning: the database does not fill cursor "c" of u')
    assert "a sequence or now()" in hint and "or remove cursor" in hint


def test_a_column_that_the_database_fills_is_named_as_the_cure(db, rowcall):
    db.execute("ALTER TABLE t ADD c timestamptz NOT NULL UNIQUE")
    rowcall.configure_job(cursor="c")
    ((_, hint),) = findings(rowcall)
    assert hint.startswith("make id the cursor")


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({}, "arrive late, with the next sweep"),
        ({"sweep_rows": 500}, "arrive late, with the next sweep of the newest 500 rows"),
        ({"sweep_rows": "all"}, "arrive late, with the next sweep"),
        ({"events": "*"}, "arrive late, with the next sweep"),
        ({"sweep": False}, "are lost, since sweep = false"),
    ],
)
def test_a_warning_says_whether_rows_are_late_or_lost(db, rowcall, keys, outcome):
    db.execute("ALTER SEQUENCE t_id_seq CACHE 10")
    watch_changes(rowcall, **{"events": None} | keys)
    ((message, _),) = findings(rowcall)
    assert message.endswith(outcome)


def test_a_stray_maximum(db, rowcall):
    db.insert("a", "b")
    db.execute("INSERT INTO t (id) VALUES (999999)")
    rowcall.configure_job()
    ((message, hint),) = findings(rowcall)
    assert 'the maximum of cursor "id" of t is 999999, far above its other values, which end at 2;' in message
    db.execute(hint.split(";")[0])
    assert db.insert("c") == [1000000]
    db.execute("GRANT SELECT ON SEQUENCE t_id_seq TO reader")
    assert findings(rowcall) == []


def test_a_readable_sequence_shows_any_maximum_that_is_ahead_of_it(db, rowcall):
    db.insert("a", "b")
    db.execute("INSERT INTO t (id) VALUES (7); GRANT SELECT ON SEQUENCE t_id_seq TO reader")
    rowcall.configure_job()
    ((message, hint),) = findings(rowcall)
    assert "is 7, but sequence public.t_id_seq is at 2;" in message
    db.execute(hint.split(";")[0])
    assert findings(rowcall) == []


@pytest.mark.parametrize(("keys", "warnings"), [({}, 0), ({"entity": "v"}, 1)])
def test_ties_concern_a_job_with_updates_only_if_it_has_an_entity(db, rowcall, keys, warnings):
    db.execute("CREATE TABLE u (k uuid PRIMARY KEY, c timestamptz(3) NOT NULL DEFAULT now(), v text, UNIQUE (c, k))")
    watch_changes(rowcall, table="u", cursor="c", **keys)
    assert [hint for _, hint in findings(rowcall)] == ["add a bigserial column, and make it the cursor"] * warnings


@pytest.mark.parametrize("rows", [0, 1, 20])
@pytest.mark.parametrize("keys", [{}, {"cursor": "ts"}, {"events": "*"}, {"cursor": None}], ids=str)
def test_a_statement_that_only_new_rows_need_is_tried(db, rowcall, keys, rows):
    db.insert_many(rows)
    db.execute("REVOKE EXECUTE ON FUNCTION row_to_json(record) FROM PUBLIC")
    watch_changes(rowcall, **{"events": None} | keys)
    assert [message for message, _ in findings(rowcall, 1) if not message.startswith("warning")] == [
        "a poll of t fails: permission denied for function row_to_json"
    ]


def test_a_server_that_refuses_a_part_of_every_poll(db, rowcall):
    db.execute("REVOKE EXECUTE ON FUNCTION pg_current_snapshot() FROM PUBLIC")
    rowcall.configure_job()
    assert findings(rowcall, 1) == [
        (
            "a poll of t fails: permission denied for function pg_current_snapshot",
            "grant this role the right to use what is named",
        )
    ]


def test_where_is_tried_on_the_newest_rows(db, rowcall):
    db.insert("old", *"123456789")
    rowcall.configure_job(where="v::int > 0", sweep=False)
    assert findings(rowcall) == []
    db.insert("new")
    assert findings(rowcall, 1)[0][0].startswith('a poll of t fails: invalid input syntax for type integer: "new"')


@pytest.mark.parametrize("keys", [{}, {"start": "beginning"}, {"events": "*"}, {"cursor": None}], ids=str)
def test_the_poll_reads_only_a_small_part_of_a_large_table(db, rowcall, keys):
    db.insert_many(60_000)
    db.execute("ANALYZE t")
    # The condition fails for a row in the middle, and lets no row spend the poll's budget.
    watch_changes(rowcall, where="1 / (id - 30000) = 7", **{"events": None} | keys)
    assert findings(rowcall) == []


@pytest.mark.state_file
def test_the_state_of_the_job_is_left_alone(db, rowcall):
    rowcall.configure_job()
    rowcall.once()
    db.insert("a", "b")
    saved = rowcall.state_file.read_bytes()
    rowcall.run("check")
    assert rowcall.state_file.read_bytes() == saved
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


@pytest.mark.state_file
def test_a_job_without_a_cursor_is_told_what_its_polls_cost(db, rowcall):
    db.execute("CREATE TABLE u (k uuid PRIMARY KEY) WITH (autovacuum_enabled = off)")
    db.execute("INSERT INTO u SELECT gen_random_uuid() FROM generate_series(1, 30)")
    rowcall.configure_job(table="u", cursor=None)
    assert rowcall.run("check").stdout.splitlines()[1:] == [
        'job "j": reads u with no cursor and key k',
        'job "j": at every poll, the server compares all 30 keys of u',
        "0 errors, 0 warnings",
    ]
    db.execute("UPDATE pg_class SET reltuples = 2000000 WHERE relname = 'u'")
    ((message, _),) = findings(rowcall)
    assert message.startswith("warning: u has about 2000000 rows and no cursor")


def test_a_job_without_a_cursor_needs_a_key(db, rowcall):
    db.execute("CREATE TABLE u (v text)")
    rowcall.configure_job(table="u", cursor=None)
    ((message, _),) = findings(rowcall, 1)
    assert "u has neither a cursor nor a primary key" in message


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


@pytest.mark.parametrize(("keys", "notes"), [({}, 1), ({"changed": "v"}, 0), ({"when": "v = 'a'"}, 0)])
def test_an_unconditional_update_job_with_a_command_gets_a_note_on_loops(rowcall, keys, notes):
    rowcall.configure_job(sink={"type": "shell", "command": ["true"]} | EVENT_BODY, events="update", **keys)
    printed = rowcall.run("check").stdout
    assert printed.count("say which updates count, with changed or when") == notes
    assert printed.endswith("0 errors, 0 warnings\n")


@pytest.mark.state_file
def test_the_copy_and_the_sweep_are_sized(db, rowcall):
    db.execute("INSERT INTO t (id, v) SELECT n, repeat('x', 922) FROM generate_series(1001, 2000) n")
    watch_changes(rowcall, columns="v", where="id <= 1500", sweep="1h")
    notes = [line.removeprefix('job "j": ') for line in rowcall.run("check").stdout.splitlines()]
    assert notes[0].startswith("a row of t that enters `where` is an insert, and one that leaves it a delete")
    # 500 rows of 940 bytes, 500 keys of 11, and 60 more for each.
    assert notes[3] == "the copy of t takes about 536kB before compression, for 500 of its 1000 rows"
    assert re.fullmatch(r"every 1h, a sweep has the server compare the versions of the 1000 rows of t \(1(\.\d)?MB\)", notes[4])


def test_a_large_table_is_sized_by_the_planner(db, rowcall):
    db.insert_many(20_000)
    db.execute("ANALYZE t")
    watch_changes(rowcall, cursor=None)
    assert "at every poll, a sweep has the server compare the versions of the 20000 rows of t" in rowcall.run("check").stdout


def test_a_state_file_that_cannot_be_made(rowcall):
    rowcall.configure_job(agent={"state": "rowcall.toml/state.db"})
    assert f"cannot write the state file {rowcall.config_file}/state.db" in rowcall.run("check", code=1).stdout


def test_each_sink_checks_its_destination(rowcall):
    rowcall.configure_job(sink=rowcall.file_sink(path="secrets"))
    assert findings(rowcall, 1) == [(f'sink "out": {rowcall.folder}/secrets is a folder', "")]


def test_errors_come_first_then_warnings_then_notes(db, rowcall):
    rowcall.configure_job(table=[{"name": "t", "cursor": "ts"}, "missing"], cursor=None)
    lines = rowcall.run("check", code=1).stdout.splitlines()
    first = [next(at for at, line in enumerate(lines) if part in line) for part in ("missing", "warning:", "PostgreSQL ")]
    assert first[0] == 0 and first == sorted(first)


@pytest.mark.parametrize(
    ("sink", "database", "warns"),
    [
        ({"mirror": "copies"}, "postgres", False),
        ({"statements": "UPDATE t SET v = 'x'"}, "postgres", False),
        ({"mirror": "copies"}, None, False),
        ({"mirror": "t"}, None, True),
        ({"statements": "UPDATE t SET v = 'x'"}, None, True),
    ],
)
def test_a_view_has_a_warning_of_a_loop_only_if_the_sink_can_reach_it(db, rowcall, sink, database, warns):
    db.execute("CREATE VIEW inner_view AS TABLE t; CREATE VIEW w AS TABLE inner_view; CREATE TABLE copies (LIKE t INCLUDING ALL)")
    rowcall.secret("out-db", db.dsn("admin").replace(db.name, database or db.name))
    databases = {name: {"connection": {"secret": f"{name}-db"}} for name in ("shop", "out")}
    sink = sink | {"type": "sql", "database": "out"}
    rowcall.configure_job(sink, None, databases, database="shop", table="w", key="id", events="*")
    assert ("fires again without end" in rowcall.run("check", code=None).stdout) == warns
