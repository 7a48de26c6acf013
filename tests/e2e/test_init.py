"""`rowcall init`: what it prints must work as it stands."""

import json
import re
import tomllib

import pytest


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
        ("k int PRIMARY KEY, expires timestamptz DEFAULT now() + interval '1 day'", "k"),
        ('"odd name" serial, k text PRIMARY KEY', '"odd name"'),
        ("n int, k text PRIMARY KEY", None),
    ],
)
def test_the_cursor_is_the_likeliest_column(db, rowcall, columns, cursor):
    db.execute(f"CREATE TABLE u ({columns})")
    job = tomllib.loads(init(db, rowcall, "u"))["jobs"]["u"]
    assert (job["table"], job.get("cursor"), job.get("events")) == ("public.u", cursor, None if cursor else "*")
    rowcall.run("check")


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
