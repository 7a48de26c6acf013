"""What a sink that runs after an `sql` sink gets as $Answer."""

from decimal import Decimal

import pytest
from support.actions import DATABASES, create_missing_tables, failures, kill_between_commit_and_record

INSERT = "INSERT INTO copy (v) VALUES ({{ v }}) RETURNING n, v"


@pytest.fixture
def configure(db, rowcall):
    db.execute("CREATE TABLE copy (n serial, v text)")

    def write(statements, **keys):
        first = {"type": "sql", "database": "out", "statements": statements, "retry": []} | keys
        sinks = {"first": first, "second": rowcall.file_sink(after="first", body={"v": "{{ $Answer }}"})}
        job = rowcall.job(database="shop", start="beginning", sinks=list(sinks))
        rowcall.configure(databases=DATABASES, jobs={"j": job}, sinks=sinks)

    return write


def test_each_event_gets_the_rows_of_its_last_statement_with_a_result(db, rowcall, configure):
    db.insert("a", "none", "c")
    configure(["SELECT 'earlier'", {"sql": INSERT, "when": "v != 'none'"}, "SELECT pg_sleep(0)", "UPDATE copy SET n = n"])
    rowcall.once()
    assert rowcall.values() == [[{"n": 1, "v": "a"}], [{"?column?": "earlier"}], [{"n": 2, "v": "c"}]]


@pytest.mark.parametrize("statement", ["SELECT 1 WHERE false", "DELETE FROM copy", {"sql": INSERT, "when": "false"}])
def test_no_rows_are_an_empty_array(db, rowcall, configure, statement):
    db.insert("a")
    configure([statement])
    rowcall.once()
    assert rowcall.values() == [[]]


def test_values_are_spelled_as_in_a_row(db, rowcall, configure):
    db.insert("a")
    configure("""
        WITH added AS (INSERT INTO copy (v) VALUES ('x') RETURNING n)
        SELECT g, 12345678901234567890.10 AS "Big ""One"" ", true AS b, NULL::int AS nothing, '{"a": [1]}'::jsonb AS j,
               ARRAY['x,y', NULL] AS list, '2020-01-02 03:04+01'::timestamptz AS at, 'ab'::char(3) AS c, (1, 'a') AS pair
        FROM generate_series(1, 2) g ORDER BY g DESC""")
    rowcall.once()
    row = {'Big "One" ': Decimal("12345678901234567890.10"), "b": True, "nothing": None, "j": {"a": [1]}}
    row |= {"list": ["x,y", None], "at": "2020-01-02T02:04:00+00:00", "c": "ab ", "pair": "(1,a)"}
    assert rowcall.values() == [[{"g": 2} | row, {"g": 1} | row]]


def test_an_answer_that_is_too_long_fails_its_try_and_writes_nothing(db, rowcall, configure):
    db.insert("x" * 1_100_000, '"' * 600_000, "a")
    configure(INSERT)
    rowcall.once(code=1)
    assert db.column("SELECT v FROM copy") == ["a"]
    assert [error.startswith("the statement returned more than") for error in failures(rowcall)] == [True, True]


def test_a_repeat_that_its_receipt_skips_gives_the_same_answer(db, rowcall, configure):
    db.insert("a")
    configure(INSERT, receipts="receipts")
    create_missing_tables(db, rowcall)
    kill_between_commit_and_record(db, rowcall, "copy")
    rowcall.once()
    assert db.execute("SELECT n, v FROM copy") == [(1, "a")]
    assert rowcall.values() == [[{"n": 1, "v": "a"}]]


def test_receipts_without_room_for_answers_spend_no_try(db, rowcall, configure):
    db.insert("a")
    configure(INSERT, receipts="receipts")
    create_missing_tables(db, rowcall)
    db.execute("ALTER TABLE receipts DROP answer")
    assert "answer" in rowcall.run("check", code=1).stdout
    log = rowcall.once(code=1).stderr
    db.execute(log.split("; run: ")[1].splitlines()[0])
    rowcall.once()
    assert [[row["v"] for row in answer] for answer in rowcall.values()] == [["a"]]
