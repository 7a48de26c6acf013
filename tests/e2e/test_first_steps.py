"""What a newcomer pastes, and the advice that comes back."""

import json
import re
import tomllib

import pytest

from support.agent import json_lines
from support.postgres import PASSWORDS
from support.waiting import wait_for_value


@pytest.mark.parametrize(
    "form",
    [
        "jdbc:postgresql://{address}?user=reader&password={password}&currentSchema=shop&prepareThreshold=0",
        "postgresql+psycopg2://reader:{password}@{address}?options=-csearch_path=shop",
        "postgresql://reader:{password}@{address}?schema=shop&connection_limit=5&pgbouncer=true",
        "Host={host};Database={name};Username=reader;Password={password};Target Session Attributes=prefer-primary;Search Path=shop",
    ],
)
def test_the_strings_of_other_drivers_connect(db, offline, form):
    db.execute("CREATE SCHEMA shop; CREATE TABLE shop.orders (id serial PRIMARY KEY)")
    host = f"127.0.0.1:{db.cluster.port}"
    connection = form.format(host=host, name=db.name, address=f"{host}/{db.name}", password=PASSWORDS["reader"])
    assert 'table = "shop.orders"' in offline.run("init", "orders", "--connection", connection).stdout


def test_a_lone_word_is_the_name_of_a_database(db, offline):
    login = db.environment() | {"PGDATABASE": "postgres"}
    assert 'table = "public.t"' in offline.run("init", "t", "--connection", db.name, env=login).stdout


@pytest.mark.parametrize(
    "columns, cursor", [("updated_at timestamptz NOT NULL DEFAULT now()", "updated_at"), ("updated_at timestamptz", None)]
)
def test_init_prints_a_job_for_changes_that_is_healthy_and_works(db, rowcall, columns, cursor):
    db.execute(f"CREATE TABLE orders (id serial PRIMARY KEY, status text, {columns}); CREATE INDEX ON orders (updated_at, id)")
    db.execute("INSERT INTO orders (status) VALUES ('new'), ('new')")
    rowcall.environment |= db.environment()
    text = rowcall.run("init", "orders", "--changes", "--trigger").stdout
    assert tomllib.loads(text)["jobs"]["orders"].get("cursor") == cursor
    assert "AFTER INSERT OR UPDATE OR DELETE" in text
    rowcall.configure(text)
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.execute("UPDATE orders SET status = 'paid' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    assert [json.loads(line)["event"] for line in rowcall.once().stdout.splitlines()] == ["update", "delete"]


def test_init_for_changes_needs_a_key(db, rowcall):
    db.execute("CREATE TABLE log (at timestamptz DEFAULT now())")
    assert "no primary key" in rowcall.run("init", "log", "--changes", env=db.environment(), code=1).stderr


def test_a_role_that_may_read_only_some_columns_is_never_advised_to_read_all(db, rowcall):
    db.execute("CREATE TABLE users (id serial PRIMARY KEY, hash text, email text, created_at timestamptz)")
    db.execute("REVOKE SELECT ON users FROM reader; GRANT SELECT (id, email) ON users TO reader")
    rowcall.configure_job(table="users")
    advice = rowcall.run("check", code=1).stdout
    assert 'write columns = ["id", "email"]' in advice and "GRANT" not in advice
    rowcall.configure_job(table="users", columns=["email", "created_at"])
    assert "GRANT SELECT (id, email, created_at) ON" in rowcall.run("check", code=1).stdout

    rowcall.environment |= db.environment()
    text = rowcall.run("init", "users").stdout
    assert "GRANT" not in text
    rowcall.configure(text)
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    db.execute("INSERT INTO users (hash, email) VALUES ('x', 'a@example.com')")
    tail = rowcall.spawn("tail", "users", "--start", "beginning")
    wait_for_value(lambda: json_lines(tail.stdout_file), [{"id": 1, "email": "a@example.com"}])


@pytest.mark.parametrize("others", [["tenant_51"], ["acme"], ["acme", "tenant_51"]])
def test_a_table_that_was_dropped_is_not_taken_for_another_schemas(db, rowcall, others):
    for schema in ["tenant_3", *others]:
        db.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.orders (id serial PRIMARY KEY)")
    rowcall.configure_job(table="tenant_3.orders")
    rowcall.once()
    db.execute("DROP TABLE tenant_3.orders")
    log = rowcall.once(code=1).stderr
    assert "it was dropped or renamed" in log and "did you mean" not in log
    # `check` reads no state, so it offers a lone namesake that is no numbered sibling.
    assert ("did you mean" in rowcall.run("check", code=1).stdout) == (others == ["acme"])


@pytest.mark.parametrize("password", ["secret", "connection", "NAME"])
def test_a_password_that_is_a_word_of_a_hint_leaves_the_hint_whole(offline, password):
    offline.configure_job(databases={"shop": {"connection": f"Host=/nonexistent;Password={password}"}})
    assert re.search(r'hint: .* connection = \{ secret = "NAME" \}', offline.run("check", "--offline").stdout)
