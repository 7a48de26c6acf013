"""Tables, columns and values that are legal, if unusual."""

import pytest

DEEP = "[" * 2000 + "]" * 2000


@pytest.mark.parametrize("recheck", [False, True])
@pytest.mark.parametrize(
    ("types", "column", "values"),
    [
        ("CREATE TYPE e AS ENUM ('z', 'a'); CREATE DOMAIN d AS e;", "d", ["z", "a"]),
        ("CREATE TYPE c AS (a int, b int);", "c", ["(1,2)", "(1,3)"]),
        ("", "int[]", ["{1}", "{2}"]),
        ("", "char(5)", ["a", "b"]),
        ("", "bytea", ["\\x00", "\\xff"]),
        ("", "bool", ["f", "t"]),
    ],
)
def test_a_key_of_any_type_and_name(db, rowcall, types, column, values, recheck):
    db.execute(types + f'CREATE TABLE p ("k k" {column} PRIMARY KEY, s timestamptz DEFAULT now(), r int, v text)')
    rowcall.configure_job(table="p", cursor="s", recheck=recheck, where="public.p.v <> '$1' -- a comment")
    rowcall.once()
    for value in values:
        db.execute('INSERT INTO p ("k k", v) VALUES (%s, %s)', value, value)
        rowcall.once()
    assert rowcall.values() == values


@pytest.mark.parametrize(
    ("types", "column", "values"),
    [
        ("CREATE DOMAIN a AS int; CREATE DOMAIN b AS a;", "b", ["-5", "-4", "0"]),
        ("", "bigint", ["-9223372036854775808", "-4", "9223372036854775807"]),
        ("", "numeric", ["1.0", "1.00", "2"]),
        ("", "char(5)", ["a", "a", "b"]),
        ("", "date", ["-infinity", "0044-03-15 BC", "2020-01-01"]),
    ],
)
def test_a_cursor_at_the_edges_of_its_type(db, rowcall, types, column, values):
    db.execute(types + f"CREATE TABLE p (id serial PRIMARY KEY, c {column}, v text); INSERT INTO p DEFAULT VALUES")
    rowcall.configure_job(table="p", cursor="c", lookback=0)
    rowcall.once()
    for value in values:
        db.execute("INSERT INTO p (c, v) VALUES (%s, %s)", value, value)
        rowcall.once()
    assert rowcall.values() == values


@pytest.mark.parametrize("keys", [{}, {"entity": "v"}, {"events": "*"}])
def test_a_row_that_is_nested_too_deep_fails_alone(db, rowcall, keys):
    db.execute("ALTER TABLE t ADD d jsonb")
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), **keys)
    rowcall.once()
    db.execute("INSERT INTO t (v, d) VALUES ('deep', %s), ('brackets', to_jsonb(%s::text))", DEEP, '"' + DEEP)
    assert 'the row {"id":1} of t has JSON that is nested more than 1000 deep' in rowcall.once(code=1).stderr
    db.execute("UPDATE t SET d = NULL WHERE v = 'deep'")
    rowcall.once()
    assert rowcall.values() == (["brackets", "deep"] if "events" in keys else ["brackets"])


def test_a_new_primary_key_loses_no_row_tied_with_the_start(db, rowcall):
    db.execute("CREATE TABLE p (id serial, d date DEFAULT '2020-01-01', v text); INSERT INTO p (v) VALUES ('old')")
    rowcall.configure_job(table="p", cursor="d")
    rowcall.once()
    db.execute("INSERT INTO p (v) VALUES ('new'); ALTER TABLE p ADD PRIMARY KEY (id)")
    assert "its newest rows may fire again" in rowcall.once().stderr
    assert rowcall.values() == ["old", "new"]


def test_recheck_needs_a_key(db, rowcall):
    db.execute("CREATE TABLE p (id serial)")
    rowcall.configure_job(table="p", recheck=True)
    assert "p has no primary key, so `recheck` cannot read a row again" in rowcall.once(code=1).stderr


def test_check_warns_of_a_materialized_view_and_of_no_key(db, rowcall):
    db.execute("CREATE MATERIALIZED VIEW m AS SELECT * FROM t")
    rowcall.configure_job(table="m")
    report = rowcall.run("check").stdout
    assert "m is a materialized view: a row that commits late appears at a later refresh" in report
    assert "m has no key, so its rows are known by their content" in report
