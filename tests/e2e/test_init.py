"""`rowcall init`, whose output must work as it stands, and the cursor that it and `tail` choose."""

import json
import re
import tomllib

import pytest
from support import ROOT
from support.agent import json_lines
from support.waiting import wait_for_value


def init(db, rowcall, table, *options, role="reader"):
    rowcall.environment |= db.environment(role)
    text = rowcall.run("init", table, *options).stdout
    rowcall.write("rowcall.toml", text)
    return text


def statements(text):
    return "\n".join(re.findall(r"(?m)^#   +(.*)", text))


def test_the_printed_file_passes_check_and_delivers_rows(db, rowcall):
    init(db, rowcall, "t")
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.insert("a")
    assert json.loads(rowcall.once().stdout)["v"] == "a"


@pytest.mark.parametrize(
    ("columns", "cursor"),
    [
        ("made timestamptz DEFAULT now(), n int GENERATED ALWAYS AS IDENTITY", "n"),
        ("k uuid PRIMARY KEY, updated_at timestamptz DEFAULT now(), created_at timestamptz DEFAULT now()", "created_at"),
        ("k int PRIMARY KEY, expires timestamptz DEFAULT now() + interval '1 day'", None),
        ("id int UNIQUE, expires timestamptz DEFAULT now() + interval '1 day'", "id"),
        ('"odd name" serial, k text PRIMARY KEY', '"odd name"'),
        ("k uuid PRIMARY KEY DEFAULT gen_random_uuid()", None),
        ("k int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (INCREMENT -1)", None),
        ("k uuid PRIMARY KEY, updated_at timestamptz NOT NULL DEFAULT now()", None),
        ("k uuid PRIMARY KEY, created_at timestamptz NOT NULL, updated_at timestamptz", None),
        ("created_at timestamptz NOT NULL, updated_at timestamptz", "created_at"),
    ],
)
def test_the_cursor_is_the_likeliest_column(db, rowcall, columns, cursor):
    db.execute(f"CREATE TABLE u ({columns})")
    job = tomllib.loads(init(db, rowcall, "u"))["jobs"]["u"]
    assert (job["table"], job.get("cursor"), job.get("events")) == ("public.u", cursor, None)
    rowcall.run("check")


@pytest.mark.parametrize("key", ["k int PRIMARY KEY", "k text PRIMARY KEY", "k int"])
def test_a_column_that_is_null_in_new_rows_is_not_chosen(db, rowcall, key):
    db.execute(f"CREATE TABLE u ({key}, created_at timestamptz DEFAULT now(), seen timestamptz DEFAULT now())")
    db.execute("INSERT INTO u VALUES (1, now(), NULL); INSERT INTO u (k) SELECT generate_series(2, 200)")
    assert tomllib.loads(init(db, rowcall, "u"))["jobs"]["u"]["cursor"] == "created_at"
    db.execute("INSERT INTO u (k, created_at) VALUES (999, NULL)")
    assert tomllib.loads(init(db, rowcall, "u"))["jobs"]["u"]["cursor"] == "seen"


def test_a_time_that_is_null_until_the_first_edit_is_not_chosen(db, rowcall):
    db.execute("CREATE TABLE u (v text, updated_at timestamptz)")
    assert "neither a column that seems to rise" in rowcall.run("init", "u", env=db.environment(), code=1).stderr


def test_a_key_that_the_application_fills_is_offered_with_a_warning(db, rowcall):
    db.execute("CREATE TABLE u (id bigint PRIMARY KEY)")
    text = init(db, rowcall, "u")
    assert "cursor" not in tomllib.loads(text)["jobs"]["u"]
    assert '# Warning: the database does not fill "id"' in text and '\n# cursor = "id"\n' in text


@pytest.mark.parametrize(
    ("ddl", "warning"),
    [
        ("CREATE TABLE u (id bigint NOT NULL)", 'the database does not fill cursor "id"'),
        ("CREATE TABLE u (id serial PRIMARY KEY); INSERT INTO u VALUES (1), (2), (999999)", "the maximum of cursor"),
        ("CREATE TABLE u (k uuid PRIMARY KEY, at timestamptz DEFAULT now())", 'ties in cursor "at"'),
    ],
)
def test_the_warnings_of_check_are_comments(db, rowcall, ddl, warning):
    db.execute(ddl)
    assert f"# Warning: {warning}" in init(db, rowcall, "u")
    assert f"warning: {warning}" in rowcall.run("check").stdout.replace('job "u": ', "")


def test_a_table_with_only_a_random_key_gets_a_job_without_a_cursor(db, rowcall):
    db.execute("CREATE TABLE u (k uuid PRIMARY KEY DEFAULT gen_random_uuid(), v text)")
    db.execute("INSERT INTO u (v) VALUES ('old')")
    init(db, rowcall, "u")
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.execute("UPDATE u SET v = 'edited'; INSERT INTO u (v) VALUES ('new')")
    assert json.loads(rowcall.once().stdout)["v"] == "new"


def test_a_job_without_a_cursor_can_be_tested(db, rowcall):
    db.execute("CREATE TABLE u (k uuid PRIMARY KEY DEFAULT gen_random_uuid(), v text); INSERT INTO u (v) VALUES ('a')")
    init(db, rowcall, "u")
    shown = rowcall.run("test", "u").stdout
    assert '"v":"a"' in shown and "fires: yes" in shown and "the one with the highest key" in shown


def test_tail_compares_the_keys_of_a_table_without_a_cursor(db, offline):
    db.execute("CREATE TABLE u (id bigint PRIMARY KEY); INSERT INTO u VALUES (50)")
    tail = offline.spawn("tail", "u", "--interval", "50ms", env=db.environment())
    tail.wait_for_log("watching u by comparing all its keys")
    db.execute("INSERT INTO u VALUES (3)")
    wait_for_value(lambda: json_lines(tail.stdout_file), [{"id": 3}])
    tail.stop()


def test_tail_takes_the_likeliest_cursor_to_start_after_a_value(db, offline):
    db.execute("CREATE TABLE u (id bigint PRIMARY KEY); INSERT INTO u VALUES (1), (2)")
    tail = offline.spawn("tail", "u", "--start", "1", env=db.environment())
    wait_for_value(lambda: json_lines(tail.stdout_file), [{"id": 2}])
    tail.stop()


def test_tail_needs_a_cursor_or_a_key(db, offline):
    db.execute("CREATE TABLE u (v text)")
    assert "it has no primary key" in offline.run("tail", "u", env=db.environment(), code=2).stderr


@pytest.mark.parametrize("table", ['"acme-corp"."Order Details"', '"acme-corp"."it\'s \\ ""ü"""'])
def test_quoted_names_are_written_so_that_they_are_read_back(db, rowcall, table):
    db.execute(f'CREATE SCHEMA "acme-corp"; CREATE TABLE {table} ("Nr." serial PRIMARY KEY)')
    (job,) = tomllib.loads(init(db, rowcall, table))["jobs"].values()
    assert (job["table"], job["cursor"]) == (table, '"Nr."')
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")


def test_the_printed_statements_give_the_rights_and_mend_the_warnings(db, rowcall):
    db.execute('CREATE TABLE "Log" (at timestamptz DEFAULT now()); REVOKE SELECT ON "Log" FROM reader')
    for statement in statements(init(db, rowcall, "Log")).splitlines():
        db.execute(statement)
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")


def test_an_owner_is_told_to_make_a_reading_role(db, rowcall):
    assert statements(init(db, rowcall, "t", role="admin")).splitlines() == [
        "CREATE ROLE rowcall LOGIN PASSWORD '...';",
        f"GRANT CONNECT ON DATABASE {db.name} TO rowcall;",
        "GRANT USAGE ON SCHEMA public TO rowcall;",
        "GRANT SELECT ON public.t TO rowcall;",
    ]


def test_a_password_becomes_a_secret(db, rowcall):
    text = rowcall.run("init", "t", "--connection", db.dsn()).stdout
    assert "canary" not in text
    assert tomllib.loads(text)["databases"][db.name] == {"connection": {"secret": f"{db.name}-db"}}


def test_the_printed_trigger_notifies_the_jobs_channel(db, rowcall):
    text = init(db, rowcall, "t", "--trigger")
    db.execute(statements(text))
    db.execute(f"LISTEN {tomllib.loads(text)['jobs']['t']['wake_on']}")
    db.insert("a", "b")
    assert [note.channel for note in db.connection.notifies] == ["rowcall_t"]


def test_a_table_with_nothing_to_go_by_is_refused(db, rowcall):
    db.execute("CREATE TABLE u (v text)")
    done = rowcall.run("init", "u", env=db.environment(), code=1)
    assert done.stdout == ""
    assert done.stderr.startswith("rowcall: public.u has neither a column that seems to rise nor a primary key\n")


@pytest.mark.parametrize("granted", ["", "(token, name, pass_crypt)"])
def test_columns_that_look_like_credentials_are_left_out_unless_they_are_the_key(db, rowcall, granted):
    db.execute(f"""
        CREATE TABLE users (token serial PRIMARY KEY, name text, pass_crypt text, "passSalt" text);
        REVOKE ALL ON users FROM reader;
        GRANT SELECT {granted} ON users TO reader
    """)
    job = tomllib.loads(init(db, rowcall, "users"))["jobs"]["users"]
    assert len(job.get("exclude_columns", [])) == (0 if granted else 2)
    rowcall.run("check")
    rowcall.once()
    db.execute("INSERT INTO users VALUES (DEFAULT, 'Ada', 'hash', 'salt')")
    assert json.loads(rowcall.once().stdout) == {"token": 1, "name": "Ada"}


def job_of(text):
    (job,) = tomllib.loads(text)["jobs"].values()
    return job


@pytest.mark.parametrize("options", [[], ["--changes"]])
@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE TABLE u (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX ON u (a, b)",
        "CREATE TABLE u (a int, b int, UNIQUE (a, b))",
        """CREATE TABLE u (a int NOT NULL, b int NOT NULL, c int UNIQUE); CREATE UNIQUE INDEX ON u (a) WHERE b = 9;
           CREATE UNIQUE INDEX ON u (a, (b + 1)); CREATE UNIQUE INDEX ON u (a, b) INCLUDE (c)""",
    ],
    ids=["not null", "nullable", "among unfit ones"],
)
def test_a_unique_index_stands_in_for_the_primary_key(db, rowcall, ddl, options):
    db.execute(ddl)
    assert job_of(init(db, rowcall, "u", *options))["key"] == ["a", "b"]
    rowcall.run("check")
    rowcall.once()
    db.execute("INSERT INTO u VALUES (1, 2)")
    assert '"a":1,"b":2' in rowcall.once().stdout


def test_tail_goes_by_a_unique_index_too(db, offline):
    db.execute("CREATE TABLE u (a int, b int, UNIQUE (a, b)); INSERT INTO u VALUES (1, 2)")
    tail = offline.spawn("tail", "u", "--start", "beginning", env=db.environment())
    wait_for_value(lambda: json_lines(tail.stdout_file), [{"a": 1, "b": 2}])
    tail.stop()


@pytest.mark.parametrize(
    ("columns", "indexed", "cursor", "offered"),
    [
        ("updated_at timestamptz NOT NULL", "updated_at", "updated_at", False),
        ('"lastModified" timestamp NOT NULL', '"lastModified"', "lastModified", False),
        ("password_changed_at timestamptz DEFAULT now(), write_date timestamp NOT NULL", "write_date", "write_date", False),
        ("password_changed_at timestamptz NOT NULL", "password_changed_at", None, False),
        ("updated_at timestamptz NOT NULL", "id", None, True),
        ("updated_at timestamptz", "updated_at", None, True),
    ],
)
def test_a_change_time_that_the_application_fills(db, rowcall, columns, indexed, cursor, offered):
    db.execute(f"CREATE TABLE u (id serial PRIMARY KEY, {columns}); CREATE INDEX ON u ({indexed})")
    text = init(db, rowcall, "u", "--changes")
    assert (job_of(text).get("cursor"), '# cursor = "updated_at"' in text) == (cursor, offered)


SCHEMA = """
    CREATE TABLE users (id uuid PRIMARY KEY, password_hash text, created_at timestamptz NOT NULL DEFAULT now());
    CREATE TABLE tags (a int NOT NULL, b int NOT NULL, UNIQUE (a, b));
    CREATE TABLE schema_migrations (version text)
"""


@pytest.mark.parametrize("options", [[], ["--changes"], ["--trigger"]])
@pytest.mark.parametrize("tables", [["public.*"], ["*", "t"], ["t", "tags", "users", "schema_migrations", "public.t"]])
def test_several_tables_make_one_job_that_works(db, rowcall, tables, options):
    db.execute(SCHEMA)
    text = init(db, rowcall, *tables, *options)
    job = job_of(text)
    assert "# Left out: public.schema_migrations has no key.\n" in text
    assert job.get("exclude_tables") == (["public.schema_migrations"] if "*" in tables[0] else None)
    if not options:
        entries = {each.pop("name"): each for each in job["table"] if isinstance(each, dict)}
        expected = {"t": {"cursor": "id"}, "tags": {"key": ["a", "b"]}, "users": {"cursor": "created_at"}}
        assert entries == {f"public.{name}": own for name, own in expected.items()}
    db.execute(statements(text).replace("CONCURRENTLY", ""))
    rowcall.run("check")
    rowcall.once()
    db.execute("INSERT INTO t (v) VALUES ('a'); INSERT INTO tags VALUES (1, 2); INSERT INTO users VALUES (gen_random_uuid(), 'hash')")
    sent = rowcall.once().stdout
    assert len(sent.splitlines()) == 3 and "hash" not in sent


def test_a_pattern_takes_what_most_of_its_tables_have(db, rowcall):
    for name, key in [("a", "serial"), ("b", "uuid"), ("c", "serial")]:
        db.execute(f"CREATE SCHEMA tenant_{name}; CREATE TABLE tenant_{name}.orders (id {key} PRIMARY KEY)")
    jobs = tomllib.loads(init(db, rowcall, "tenant_*.orders", role="admin"))["jobs"]
    assert jobs["orders"]["table"] == [{"name": "tenant_*.orders", "cursor": "id"}, "tenant_b.orders"]


def test_no_table_of_several_lets_out_anothers_credential(db, rowcall):
    db.execute("CREATE TABLE sessions (token text PRIMARY KEY); ALTER TABLE t ADD token text")
    job = job_of(init(db, rowcall, "public.*"))
    assert (job["exclude_columns"], job["exclude_tables"]) == (["token"], ["public.sessions"])
    rowcall.run("check")


def test_a_pattern_without_a_table_to_watch_is_refused(db, rowcall):
    db.execute("CREATE TABLE u (v text)")
    for pattern, message in [("x*", "no table matches x*"), ("u*", "public.u has no key")]:
        assert message in rowcall.run("init", pattern, env=db.environment(), code=1).stderr


def test_the_first_jobs_that_a_user_meets_are_prompt(db, rowcall):
    readme = tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", (ROOT / "README.md").read_text())[1])
    assert [job["interval"] for job in (*readme["jobs"].values(), job_of(init(db, rowcall, "t")))] == ["1s", "1s"]
