"""`capture = "trigger"`: an entry that does not tell all fires rightly, or makes the job unwell."""

import random

import pytest

from support.capture import capture, install, logged, logs
from support.events import brief, changes, poll, watch


def cause(rowcall):
    (problem,) = rowcall.job_status()["problems"]
    return problem["cause"]


def test_an_entry_from_before_an_edit_of_where_does_not_pass_it(db, rowcall):
    db.execute("ALTER TABLE t ADD tenant int")
    capture(db, rowcall, columns=["v"])
    db.execute("INSERT INTO t (v, tenant) VALUES ('theirs', 2)")
    watch(rowcall, capture="trigger", columns=["v"], where="tenant = 1")
    install(db, rowcall)
    db.execute("INSERT INTO t (v, tenant) VALUES ('ours', 1)")
    assert changes(rowcall, code=1) == [("insert", None, "ours")]
    assert '`where` needs a value that is not in the logged row {"id":1}' in cause(rowcall)


def test_an_entry_that_lacks_a_replaced_column_does_not_pass_where(db, rowcall):
    db.execute("ALTER TABLE t ADD tenant int")
    capture(db, rowcall, columns=["v"], where="tenant = 1")
    db.execute("ALTER TABLE t DROP tenant, ADD tenant int8; INSERT INTO t (v, tenant) VALUES ('theirs', 2)")
    assert changes(rowcall, code=1) == []


@pytest.mark.parametrize("polls_first", [False, True])
@pytest.mark.parametrize("where", ["v::int > 5", "'6 7 8'::tsvector @@ v::tsquery"])
def test_a_row_that_raises_in_where_holds_up_neither_the_others_nor_a_reset(db, rowcall, where, polls_first):
    capture(db, rowcall, where=where)
    db.insert("6", "&x", "1", "&y", "7")
    db.execute("UPDATE t SET v = '&z' WHERE v = '6'")
    if polls_first:
        assert changes(rowcall, code=1) == [("insert", None, "6"), ("insert", None, "7")]
        assert '`where` raised an error for the logged row {"id":2}' in cause(rowcall)
    rowcall.run("reset", "j", "--to", "now")
    db.insert("8")
    assert changes(rowcall) == [("insert", None, "8")]


def test_rows_wait_for_a_where_that_raises_for_all_of_them(db, rowcall):
    db.execute("CREATE TYPE state AS ENUM ('new', 'paid'); ALTER TABLE t ADD s state")
    capture(db, rowcall, where="s = 'paid'")
    db.execute("ALTER TYPE state RENAME VALUE 'paid' TO 'done'; INSERT INTO t (v, s) VALUES ('a', 'done')")
    assert changes(rowcall, code=1) == []
    watch(rowcall, capture="trigger", where="s = 'done'")
    assert changes(rowcall) == [("insert", None, "a")]


@pytest.mark.parametrize(
    "type, where, passing, failing",
    [
        ("jsonb", "x IS NOT NULL", "null", None),
        ("jsonb", "x = '\"s\"'", '"s"', "1"),
        ("hstore", "x -> 'a' = 'b'", "a=>b", "a=>c"),
        ("int[]", "x[0] = 1", "[0:1]={1,2}", "{1,2}"),
        ("pair", "(x).j IS NULL", "(1,)", "(1,null)"),
        ("bool", "x", "t", "f"),
    ],
)
def test_where_sees_the_value_that_the_table_had(db, rowcall, type, where, passing, failing):
    db.execute(f"CREATE EXTENSION hstore; CREATE TYPE pair AS (n int, j jsonb); ALTER TABLE t ADD x {type}")
    capture(db, rowcall, where=where)
    assert "rowcall capture" not in rowcall.run("check").stdout
    db.execute("INSERT INTO t (v, x) VALUES ('a', %s), ('no', %s)", passing, failing)
    db.execute("UPDATE t SET v = 'b' WHERE v = 'a'; TRUNCATE t")
    assert changes(rowcall) == [("insert", None, "a"), ("update", "a", "b"), ("delete", "b", None)]


def test_check_asks_for_the_sql_when_where_comes_to_name_an_array(db, rowcall):
    db.execute("ALTER TABLE t ADD x int[]")
    capture(db, rowcall)
    watch(rowcall, capture="trigger", where="x[0] = 1")
    assert "as `where` needs it" in rowcall.run("check", code=None).stdout
    db.execute("INSERT INTO t (x) VALUES ('[0:0]={1}')")
    assert changes(rowcall, code=1) == []


REINSERT = """
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS
      $$BEGIN INSERT INTO t (id, v) VALUES (OLD.id, 'a'); RETURN NULL; END$$;
    CREATE TRIGGER earlier AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION f();
"""
DEFERRED = "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED"
SECOND = "INSERT INTO t (id, v) VALUES (1, 'b');"


@pytest.mark.parametrize("most", [None, 1])
@pytest.mark.parametrize(
    "setup, statements",
    [
        (REINSERT, "DELETE FROM t"),
        (REINSERT, "UPDATE t SET v = 'b'; DELETE FROM t; DELETE FROM t"),
        (DEFERRED, SECOND + "DELETE FROM t WHERE v = 'a'"),
        (DEFERRED, SECOND + "DELETE FROM t WHERE v = 'b'"),
        (DEFERRED, SECOND + "UPDATE t SET id = 2 WHERE v = 'a'"),
        (DEFERRED, SECOND + "UPDATE t SET v = 'c' WHERE v = 'a'; DELETE FROM t WHERE v = 'c'"),
        (DEFERRED, "UPDATE t SET id = 2; SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE t"),
        ("SELECT", "INSERT INTO t (v) VALUES ('b'); ALTER TABLE t ADD n int; DELETE FROM t"),
    ],
    ids=range(8),
)
def test_a_key_that_two_rows_had_in_a_transaction_ends_up_with_the_right_one(db, rowcall, setup, statements, most):
    db.execute(setup)
    db.insert("a")
    capture(db, rowcall, max_rows_per_poll=most)
    db.execute(statements)
    held = {1: "a"}
    while events := poll(rowcall):
        for event in events:
            old, new = event["data"]["oldData"], event["data"]["newData"]
            held[(old or new)["id"]] = new.get("v")
    assert {id: v for id, v in held.items() if v} == dict(db.execute("SELECT id, v FROM t"))


@pytest.mark.parametrize("most", [None, 1])
@pytest.mark.parametrize(
    "setup, statements, steps",
    [
        (REINSERT, "DELETE FROM t WHERE id = 1", "-a +a"),
        (DEFERRED, SECOND + "DELETE FROM t WHERE v = 'a'", "-a +b"),
        (DEFERRED, SECOND + "UPDATE t SET id = 3 WHERE v = 'a'", "-a +b +a"),
        (DEFERRED, "UPDATE t SET id = 3 - id", "-z -a +a +z"),
        (DEFERRED, "UPDATE t SET id = id + 1; UPDATE t SET id = id + 1", "-z -a +a +z -z -a +a +z"),
        (DEFERRED, SECOND + "UPDATE t SET v = 'c' WHERE v = 'b'; DELETE FROM t WHERE v = 'a'", "-a +b c"),
        (REINSERT, "UPDATE t SET v = 'b' WHERE id = 1;" + "DELETE FROM t WHERE id = 1;" * 2, "b -b +a -a +a"),
        ("SELECT", "INSERT INTO t (id, v) VALUES (3, 'b'); DELETE FROM t WHERE id = 3;" * 2, "+b -b +b -b"),
    ],
    ids=range(8),
)
def test_a_key_is_freed_before_it_is_given_and_no_insert_repeats(db, rowcall, setup, statements, steps, most):
    db.execute(setup)
    db.insert("a", "z")
    capture(db, rowcall, max_rows_per_poll=most)
    db.execute(statements)
    fired = []
    while events := poll(rowcall):
        fired += [new if old and new else f"-{old}" if old else f"+{new}" for _, old, new in brief(events)]
    assert fired == steps.split()


@pytest.mark.parametrize("most", [None, 7])
def test_rows_that_trade_keys_at_random_fire_every_change(db, rowcall, most):
    db.execute(DEFERRED)
    db.insert(*"abcdef")
    capture(db, rowcall, max_rows_per_poll=most)
    held = dict(db.execute("SELECT id, v FROM t"))
    draw = random.Random(1)
    for turn in range(4):
        moves = [f"UPDATE t SET id = (id + {draw.randrange(1, 6)}) % 7" for _ in range(3)]
        moves.insert(draw.randrange(3), f"UPDATE t SET v = v || {turn}")
        db.execute(";".join(moves))
    count = 0
    while events := poll(rowcall):
        for event in events:
            old, new = event["data"]["oldData"], event["data"]["newData"]
            assert held.pop((old or new)["id"], None) == old.get("v")
            held |= {new["id"]: new["v"]} if new else {}
            count += 1
    assert (held, count) == (dict(db.execute("SELECT id, v FROM t")), 4 * 6 * (3 * 2 + 1))


def test_a_delete_does_not_pass_another_transactions_update_of_its_row(db, rowcall):
    db.execute(DEFERRED)
    db.insert("a")
    capture(db, rowcall)
    other, giver = db.begin(), db.begin()
    other.execute("SELECT pg_current_xact_id()")
    giver.execute(SECOND)
    other.execute("UPDATE t SET v = 'c' WHERE v = 'a'; COMMIT")
    giver.execute("DELETE FROM t WHERE v = 'c'; COMMIT")
    assert changes(rowcall)[-3:] == [("update", "a", "c"), ("delete", "c", None), ("insert", None, "b")]


@pytest.mark.parametrize("most", [None, 1])
@pytest.mark.parametrize("value", ["1", "10", "max_value"])
def test_a_sequence_that_is_set_back_or_used_up_fails_no_write_and_loses_no_change(db, rowcall, value, most):
    capture(db, rowcall, max_rows_per_poll=most)
    (log,) = logs(db)
    db.execute(f"SELECT setval('{log}_position', 10)")
    db.insert("a", "b")
    db.execute(
        f"""SELECT setval('{log}_position', {value}), setval('{log}_slot', 9223372036854775807)
            FROM pg_sequences WHERE schemaname || '.' || sequencename = '{log}_position'"""
    )
    db.insert("c", "d")
    fired = [new for _ in range(5 if most else 1) for _, _, new in changes(rowcall, code=None)]
    assert sorted(fired) == list("abcd") and "was set back" in cause(rowcall)
    rowcall.run("reset", "j", "--accept")
    db.insert("e")
    assert changes(rowcall) == [("insert", None, "e")]


@pytest.mark.parametrize("polls_first", [False, True])
@pytest.mark.parametrize("keys", [{"columns": ["v"]}, {"exclude_columns": ["ts"]}])
def test_a_write_while_a_column_is_not_logged_is_a_gap(db, rowcall, keys, polls_first):
    db.insert("a")
    capture(db, rowcall, **keys)
    if "columns" in keys:
        db.execute("ALTER TABLE t DROP v, ADD v text; UPDATE t SET v = 'b'")
    else:
        db.restore_own_dump()
        db.execute("ALTER TABLE t ADD n int; UPDATE t SET n = 1")
    if polls_first:
        rowcall.once(code=1)
    install(db, rowcall)
    rowcall.once(code=1)
    assert "while the trigger did not log the column" in cause(rowcall)


def test_a_column_that_is_logged_before_the_next_write_is_no_gap(db, rowcall):
    capture(db, rowcall, columns=["v"])
    db.execute("ALTER TABLE t DROP v, ADD v text")
    install(db, rowcall)
    db.insert("a")
    assert changes(rowcall) == [("insert", None, "a")]


@pytest.mark.parametrize("loss", ["DROP secret", "RENAME secret TO former"])
def test_a_column_that_has_had_an_excluded_name_stays_out_of_the_log(db, rowcall, loss):
    db.execute("ALTER TABLE t ADD secret text")
    capture(db, rowcall, exclude_columns=["secret"])
    db.execute(f"ALTER TABLE t {loss}; ALTER TABLE t ADD secret text DEFAULT 'canary'")
    rowcall.once()
    db.execute("ALTER TABLE t RENAME secret TO other; INSERT INTO t (v) VALUES ('a'); TRUNCATE t")
    assert logged(db) and "canary" not in str(logged(db))
    assert changes(rowcall) == [("insert", None, "a"), ("delete", "a", None)]


@pytest.mark.parametrize("met_by", ["a write", "a poll"])
def test_an_excluded_column_that_is_newer_than_the_sql_stays_out_after_a_rename(db, rowcall, met_by):
    capture(db, rowcall, exclude_columns=["secret", "pin"])
    db.execute("ALTER TABLE t ADD secret text DEFAULT 'canary', ADD n text DEFAULT 'wanted'")
    db.execute("ALTER TABLE t ADD pin text DEFAULT 'canary'")
    if met_by == "a write":
        db.session("writer").insert("a")
    else:
        rowcall.once()
    db.execute("ALTER TABLE t RENAME secret TO other; ALTER TABLE t RENAME pin TO more")
    db.execute("INSERT INTO t (v) VALUES ('b'); TRUNCATE t")
    assert "wanted" in logged(db)[0] and "canary" not in str(logged(db))
    if met_by == "a poll":
        assert changes(rowcall) == [("insert", None, "b"), ("delete", "b", None)]
        install(db, rowcall)
        db.insert("c")
        assert "canary" not in str(logged(db)) and changes(rowcall) == [("insert", None, "c")]
