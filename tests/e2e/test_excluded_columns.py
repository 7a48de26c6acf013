"""`exclude_columns`"""

import json
import re

import pytest
from support.actions import configure_action
from support.events import brief, poll, watch
from support.receiver import Reply

HIDE = {"exclude_columns": ["hash"]}


@pytest.fixture(autouse=True)
def hash_column(db):
    db.execute("ALTER TABLE t ADD hash text DEFAULT 'hidden-' || md5(random()::text)")


def grant_the_rest(db):
    """The server then refuses any statement that reads the column."""
    db.execute("REVOKE SELECT ON t FROM reader; GRANT SELECT (id, ts, v) ON t TO reader")


@pytest.mark.parametrize("events", ["insert", "*"])
@pytest.mark.parametrize("cursor", ["id", "ts", None])
def test_no_statement_reads_it(db, rowcall, cursor, events):
    grant_the_rest(db)
    db.insert_many(100)
    watch(rowcall, cursor=cursor, events=events, start="beginning", recheck=True, sweep=cursor and 0, **HIDE)
    rowcall.run("check")
    assert '"hash"' not in rowcall.run("test", "j").stdout
    rowcall.run("fire", "j", "--key", 1)
    rowcall.run("replay", "j", "--where", "id = 2")
    events = poll(rowcall)
    db.insert("later")
    events += poll(rowcall)
    assert [list(event["data"]["newData"]) for event in events] == [["id", "ts", "v"]] * 103


def test_a_new_column_is_taken_up(db, rowcall):
    grant_the_rest(db)
    rowcall.configure_job(**HIDE)
    rowcall.once()
    db.execute("ALTER TABLE t ADD note text DEFAULT 'n'")
    db.insert("a")
    assert poll(rowcall, code=1) == []
    grant = re.search(r"hint: (GRANT .*)", rowcall.run("check", code=1).stdout)[1]
    assert "GRANT SELECT (id, ts, v, note) ON public.t TO reader;" in grant
    db.execute(grant)
    assert [list(row) for row in poll(rowcall)] == [["id", "ts", "v", "note"]]


@pytest.mark.parametrize("cursor", ["id", None])
def test_adding_it_to_a_job_with_a_copy(db, rowcall, cursor):
    db.insert("same", "edited", "deleted", "left", "new hash")
    db.execute("INSERT INTO t (v, hash) VALUES ('null hash', NULL)")
    keys = {"cursor": cursor, "where": "v <> 'out'"}
    watch(rowcall, **keys)
    rowcall.once()
    db.execute("""UPDATE t SET v = 'edit' WHERE v = 'edited'; DELETE FROM t WHERE v = 'deleted';
        UPDATE t SET v = 'out' WHERE v = 'left'; UPDATE t SET hash = 'hidden' WHERE v = 'new hash'""")
    watch(rowcall, **keys, **HIDE)
    events = poll(rowcall)
    assert sorted(brief(events)) == [("delete", "deleted", None), ("delete", "left", None), ("update", "edited", "edit")]
    assert "hidden" not in json.dumps(events) and '"hash"' not in json.dumps(events)

    # A delete is made of what the copy holds, and without the exclusion nothing is taken out of that.
    db.execute("DELETE FROM t")
    watch(rowcall, **keys)
    assert [list(event["data"]["oldData"]) for event in poll(rowcall)] == [["id", "ts", "v"]] * 4


def test_an_event_that_was_waiting_is_sent_without_it(db, rowcall):
    db.insert("a")
    rowcall.configure_job(start="beginning", delay="1h")
    rowcall.once()
    rowcall.configure_job(delay="1h", **HIDE)
    rowcall.advance_clock(3601)
    assert [list(row) for row in poll(rowcall)] == [["id", "ts", "v"]]


def test_the_loop_guard_works_beside_it(db, rowcall):
    db.insert("row")
    sink = {"type": "sql", "statements": ["UPDATE t SET v = v || '+' WHERE id = {{ id }}"]}
    configure_action(rowcall, sink, cursor=None, events="*", **HIDE)
    for _ in range(3):
        rowcall.once()
    assert db.column("SELECT v FROM t") == ["row+"]


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"cursor": "hash"}, 'exclude_columns names "hash", which is the cursor of t'),
        ({"table": [{"name": "t*", "key": ["v", "hash"]}]}, 'names "hash", which is part of the key of t*'),
        ({"columns": ["v", "hash"]}, '"hash" is both in columns and in exclude_columns'),
        ({"entity": "hash"}, 'entity names "hash", which is in exclude_columns'),
        ({"exclude_columns": "a, b"}, "is not one name"),
        ({"table": None, "cursor": None, "interval": None, "schedule": "@daily"}, "has no effect without a table"),
    ],
)
def test_a_contradiction_is_refused(rowcall, keys, message):
    rowcall.configure_job(**HIDE | keys)
    assert message in rowcall.once(code=78).stderr


def test_the_primary_key_cannot_be_excluded(rowcall):
    rowcall.configure_job(cursor="ts", exclude_columns="id")
    message = 'exclude_columns names "id", which is part of the key of t'
    assert message in rowcall.run("check", code=1).stdout and message in rowcall.once(code=1).stderr


def test_a_name_that_is_no_column_is_reported(rowcall):
    rowcall.configure_job(exclude_columns="hsah")
    assert 'did you mean "hash"?' in rowcall.run("check", code=1).stdout
    assert 'exclude_columns names "hsah", which is no column' in rowcall.once().stderr
    rowcall.configure_job(exclude_columns=["hash", "credit_card"], when="hash = 'x'")
    output = rowcall.run("check").stdout
    assert '"credit_card" is no column of t' in output and '"hash" is in exclude_columns' in output


def test_what_a_receiver_has_quoted_of_a_column_that_is_excluded_later_is_dropped(db, rowcall, receiver):
    db.insert("a")
    receiver.respond = lambda request: Reply(422, body=b"cannot take " + request.body)
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.once(code=1)
    receiver.respond = lambda request: 200
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning", exclude_columns=["hash"])
    rowcall.run("retry", "j")
    rowcall.once()
    (run,) = rowcall.runs()
    assert run["attempts"][0]["detail"] == "HTTP 422" and "hidden-" not in json.dumps(run)
