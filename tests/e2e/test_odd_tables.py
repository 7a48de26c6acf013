"""Tables, columns and values that are legal, if unusual."""

import json
from decimal import Decimal

import pytest

from support.events import changes, watch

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


@pytest.mark.parametrize("cursor", [None, "ts"])
@pytest.mark.parametrize(
    "change, expected",
    [
        ("UPDATE t SET d = NULL", [("update", None, 1)]),
        ("DELETE FROM t", [("delete", 1, None)]),
        ("ALTER TABLE t DROP d", []),
    ],
)
def test_an_old_row_that_could_not_be_read_is_never_an_insert(db, rowcall, cursor, change, expected):
    db.execute("ALTER TABLE t ADD d jsonb; INSERT INTO t (d) VALUES (%s)", DEEP)
    watch(rowcall, cursor=cursor)
    rowcall.once()
    db.execute("ALTER TABLE t ADD n int")
    assert changes(rowcall) == []
    db.execute(change)
    assert changes(rowcall, "id") == expected


@pytest.mark.parametrize("threshold", [None, 1, 5])
def test_a_row_that_is_nested_too_deep_can_leave_where(db, rowcall, threshold):
    deep = "[" * 1100 + "]" * 1100
    db.execute("ALTER TABLE t ADD d jsonb; INSERT INTO t (ts, v, d) VALUES ('2020-01-01Z', 'in', %s)", deep)
    db.execute("INSERT INTO t (ts, v) VALUES ('2020-01-02Z', 'in')")
    events = ["insert", "update", "delete"] + ["import"] * bool(threshold)
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink, cursor="ts", where="v = 'in'", events=events, import_threshold=threshold)
    rowcall.once()
    db.execute("UPDATE t SET v = 'out', d = %s, ts = ts + interval '1 year 0.25 seconds'", deep)
    rowcall.once()
    rowcall.once()
    first, last = (f"2021-01-0{day}T00:00:00.25+00:00" for day in (1, 2))
    summary = [{"count": 2, "first_cursor": first, "last_cursor": last}]
    deletes = [{"id": 1}, {"id": 2, "ts": "2020-01-02T00:00:00+00:00", "v": "in", "d": None}]
    assert rowcall.rows() == (summary if threshold == 1 else deletes)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("bigint", ["-4", "9223372036854775807"]),
        ("numeric", ["-0.50", "12345678901234567890.1"]),
        ("text", ["1", 'a "b" c']),
        ("date", ["0044-03-15 BC", "2020-01-01"]),
        ("timestamp", ["0044-03-15 12:00 BC", "2020-01-01 01:02:03.5"]),
        ("timestamptz", ["-infinity", "0044-03-15 12:00Z BC"]),
    ],
)
def test_an_import_gives_its_cursors_as_rows_do(db, rowcall, column, values):
    db.execute(f"CREATE TABLE p (id serial PRIMARY KEY, c {column}); SET timezone = 'UTC'")
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink, table="p", cursor="c", events=["insert", "import"], import_threshold=1)
    rowcall.once()
    db.execute("INSERT INTO p (c) VALUES (%s), (%s)", *values)
    rowcall.once()
    first, last = (json.loads(text, parse_float=Decimal) for text in db.column("SELECT to_json(c)::text FROM p ORDER BY c"))
    assert rowcall.rows() == [{"count": 2, "first_cursor": first, "last_cursor": last}]


@pytest.mark.icu
def test_a_late_row_is_found_by_the_order_of_its_collation(db, rowcall):
    db.execute('CREATE TABLE p (v text COLLATE "und-x-icu" PRIMARY KEY)')
    rowcall.configure_job(table="p", cursor="v", lookback=0)
    rowcall.once()
    db.execute("INSERT INTO p VALUES ('a')")
    rowcall.once()
    slow = db.begin()
    slow.execute("INSERT INTO p VALUES ('B')")
    for value in "cD":
        db.execute("INSERT INTO p VALUES (%s)", value)
        rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    assert rowcall.values() == ["a", "c", "D", "B"]


def test_a_new_primary_key_loses_no_row_tied_with_the_start(db, rowcall):
    db.execute("CREATE TABLE p (id serial, d date DEFAULT '2020-01-01', v text); INSERT INTO p (v) VALUES ('old')")
    rowcall.configure_job(table="p", cursor="d")
    rowcall.once()
    db.execute("INSERT INTO p (v) VALUES ('new'); ALTER TABLE p ADD PRIMARY KEY (id)")
    rowcall.once()
    assert rowcall.values() == ["new"]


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
