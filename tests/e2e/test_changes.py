"""Updates and deletes: what fires, with which values, and what leaves the copy right."""

import pytest

from support.actions import failures
from support.events import brief, changes, poll, take, watch
from support.waiting import wait_for_value, wait_until


@pytest.fixture(params=[None, "ts"], ids=["no cursor", "cursor"])
def cursor(request):
    return request.param


def begin(db, rowcall, *values, **keys):
    """Takes the first copy of rows with these values, which fires nothing."""
    db.insert(*values)
    watch(rowcall, **keys)
    assert poll(rowcall) == []


def edit(db, old, new):
    db.execute("UPDATE t SET v = %s, ts = now() WHERE v = %s", new, old)


def test_an_event_has_old_new_and_changed_values(db, rowcall, cursor):
    db.execute("ALTER TABLE t ADD who text; INSERT INTO t VALUES (7, '2020-01-01Z', 'DRAFT')")
    begin(db, rowcall, cursor=cursor)
    old = {"id": 7, "ts": "2020-01-01T00:00:00+00:00", "v": "DRAFT", "who": None}
    new = old | {"v": "RELEASED", "who": "kim"}
    db.execute("UPDATE t SET v = 'RELEASED', who = 'kim'")
    (event,) = poll(rowcall)
    assert list(event) == ["id", "job", "event", "time", "config", "data"]
    assert (event["job"], event["event"]) == ("j", "update")
    assert event["config"] == {"tableName": "t", "primaryKeys": ["id"]}
    changed = {"v": {"newVal": "RELEASED", "oldVal": "DRAFT"}, "who": {"newVal": "kim"}}
    assert event["data"] == {"newData": new, "oldData": old, "changed": changed}

    db.execute("DELETE FROM t; INSERT INTO t (id, ts) VALUES (8, NULL)")
    inserted, deleted = poll(rowcall)
    row = {"id": 8, "ts": None, "v": None, "who": None}
    assert inserted["data"] == {"newData": row, "oldData": {}, "changed": {"id": {"newVal": 8}}}
    assert deleted["data"] == {"newData": {}, "oldData": new, "changed": {k: {"oldVal": new[k]} for k in new}}


@pytest.mark.parametrize(
    "keys, statement, fires",
    [
        ({}, "SET v = v", False),
        ({}, "SET ts = now()", True),
        ({"cursor": "ts"}, "SET ts = now()", False),
        ({"cursor": "ts", "ignore": []}, "SET ts = now()", True),
        ({"ignore": ["ts", "n"]}, "SET ts = now(), n = 1", False),
        ({"ignore": ["ts", "n"]}, "SET n = 1, v = 'b'", True),
        ({"changed": "n"}, "SET v = 'b'", False),
        ({"changed": "n"}, "SET n = 1", True),
        ({"columns": "v"}, "SET n = 1", False),
        ({"events": ["insert", "delete"]}, "SET v = 'b'", False),
    ],
)
def test_which_updates_fire(db, rowcall, keys, statement, fires):
    db.execute("ALTER TABLE t ADD n int")
    begin(db, rowcall, "a", **keys)
    db.execute(f"UPDATE t {statement}")
    assert [event["event"] for event in poll(rowcall)] == ["update"] * fires


def test_a_changed_key_is_a_delete_and_an_insert(db, rowcall, cursor):
    begin(db, rowcall, "a", cursor=cursor)
    db.execute("UPDATE t SET id = 5, ts = now()")
    assert changes(rowcall, "id") == [("insert", None, 5), ("delete", 1, None)]


def test_a_value_that_goes_back_and_forth_fires_each_time(db, rowcall, cursor):
    begin(db, rowcall, "A", cursor=cursor)
    events = []
    for old, new in ("AB", "BA", "AB"):
        edit(db, old, new)
        events += poll(rowcall)
    assert brief(events) == [("update", "A", "B"), ("update", "B", "A"), ("update", "A", "B")]
    assert len({event["id"] for event in events}) == 3


def test_changes_between_two_polls_merge(db, rowcall, cursor):
    begin(db, rowcall, "a", "x", cursor=cursor)
    for old, new in ("ab", "bc", "xy", "yx"):
        edit(db, old, new)
    db.execute("INSERT INTO t (v) VALUES ('brief'); DELETE FROM t WHERE v = 'brief'")
    assert changes(rowcall, "v") == [("update", "a", "c")] + [("update", "x", "x")] * (cursor is None)


@pytest.mark.parametrize("cursor", [None, "ts", "id"])
def test_truncate_gives_deletes_and_a_restarted_sequence_does_not_stop_the_job(db, rowcall, cursor):
    begin(db, rowcall, "a", "b", "c", cursor=cursor)
    db.execute("TRUNCATE t RESTART IDENTITY")
    assert changes(rowcall) == [("delete", value, None) for value in "abc"]
    db.insert("d")
    assert changes(rowcall) == [("insert", None, "d")]


@pytest.mark.parametrize(
    "columns, key, values",
    [
        ("a int, b text", "a, b", "n % 3, 'k' || n"),
        pytest.param(
            'a text COLLATE "und-x-icu"',
            "a",
            "CASE n % 2 WHEN 0 THEN upper(md5(n::text)) ELSE md5(n::text) END",
            marks=pytest.mark.icu,
        ),
        ("a uuid", "a", "md5(n::text)::uuid"),
        ("a timestamptz, b bytea", "a, b", "'2020-01-01'::timestamptz + n * interval '1.5 s', int4send(n)"),
    ],
    ids=["composite", "text", "uuid", "time and bytes"],
)
def test_keys_of_any_kind_in_a_table_of_several_buckets(db, rowcall, cursor, columns, key, values):
    db.execute(f"CREATE TABLE k ({columns}, v int, ts timestamptz DEFAULT now(), PRIMARY KEY ({key}))")
    add = f"INSERT INTO k ({key}, v) SELECT {values}, n FROM generate_series(%d, %d) n".replace(" % ", " %% ")
    db.execute(add % (1, 4500))
    begin(db, rowcall, table="k", cursor=cursor)
    db.execute(add % (4501, 4550))
    db.execute("UPDATE k SET v = -v, ts = now() WHERE v % 400 = 1 AND v <= 4500")
    db.execute("UPDATE k SET v = -v WHERE v % 400 = 2 AND v <= 4500")
    db.execute("DELETE FROM k WHERE v % 10 = 3 AND v <= 4500")
    expected = [("insert", None, n) for n in range(4501, 4551)] + [("delete", n, None) for n in range(3, 4500, 10)]
    expected += [("update", n, -n) for n in range(1, 4501) if n % 400 in (1, 2)]
    assert sorted(changes(rowcall), key=str) == sorted(expected, key=str)
    assert poll(rowcall) == []


@pytest.mark.parametrize("events", ["*", "insert"])
@pytest.mark.parametrize("kind, value", [("uuid", "md5(n::text)::uuid"), ("text", "'k' || n"), ("numeric", "n / 2.0")])
def test_an_integer_cursor_beside_a_key_of_another_type(db, rowcall, events, kind, value):
    """A sweep after deletes, `why` and `replay` each read by the key alone."""
    db.execute(f"CREATE TABLE k (a {kind} PRIMARY KEY, v int UNIQUE)")
    db.execute(f"INSERT INTO k SELECT {value}, n FROM generate_series(1, 200) n")
    begin(db, rowcall, table="k", cursor="v", events=events)
    rowcall.advance_clock(301)
    assert poll(rowcall) == []
    db.execute("DELETE FROM k WHERE v = 7")
    rowcall.advance_clock(301)
    assert changes(rowcall) == ([("delete", 7, None)] if events == "*" else [])
    key = db.value("SELECT a::text FROM k WHERE v = 8")
    assert '"before_job"' in rowcall.run("why", "j", "--key", key, "--json").stdout
    rowcall.run("replay", "j", "--where", "v <= 100")
    assert sorted(new for _, _, new in changes(rowcall)) == [n for n in range(1, 101) if n != 7]


def test_a_table_that_shrinks_and_grows_again(db, rowcall):
    db.insert_many(6000)
    begin(db, rowcall, events=["insert", "update"])
    db.execute("DELETE FROM t WHERE id % 100 <> 0")
    assert poll(rowcall) + poll(rowcall) == []  # The second sweep joins the small buckets.
    db.execute("UPDATE t SET v = 'x'; INSERT INTO t (id) SELECT generate_series(1, 6000, 2)")
    found = changes(rowcall, "id")
    assert found == [("insert", None, n) if n % 2 else ("update", n, n) for n in range(1, 6001) if n % 2 or not n % 100]


def test_a_view_with_a_key_and_a_partitioned_table(db, rowcall):
    db.execute("""
        CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY HASH (id);
        CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE VIEW w AS SELECT id, upper(v) v FROM p; INSERT INTO p VALUES (1, 'a'), (3, 'b')""")
    begin(db, rowcall, table=["p", {"name": "w", "key": "id"}])
    db.execute("UPDATE p SET v = 'c' WHERE id = 1; DELETE FROM p WHERE id = 3")
    found = changes(rowcall)
    assert found == [("update", "a", "c"), ("delete", "b", None), ("update", "A", "C"), ("delete", "B", None)]


def test_a_table_with_no_key_is_refused(db, rowcall):
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    watch(rowcall)
    log = rowcall.once(code=1).stderr
    assert "t has no primary key, so its updates and deletes cannot be told apart" in log
    assert 'hint: name the columns that identify a row, as in key = ["id"]' in log


def test_the_cursor_finds_updates_at_once_and_the_sweep_the_rest(db, rowcall):
    begin(db, rowcall, "a", "x", "gone", cursor="ts", sweep="1h")
    db.execute("UPDATE t SET v = 'y', ts = '2000-01-01' WHERE v = 'x'; DELETE FROM t WHERE v = 'gone'")
    edit(db, "a", "b")
    rowcall.start()
    rowcall.wait_for_values(["update"], "event")
    rowcall.wait_for_poll()
    assert brief(rowcall.rows()) == [("update", "a", "b")]
    rowcall.advance_clock(3600)
    rowcall.wait_for_values(["update", "update", "delete"], "event")
    assert brief(rowcall.rows())[1:] == [("update", "x", "y"), ("delete", "gone", None)]


def test_an_update_that_commits_late_needs_no_sweep(db, rowcall):
    begin(db, rowcall, "a", "x", cursor="ts", sweep="1h", lookback=0)
    rowcall.start()
    slow = db.begin()
    edit(slow, "a", "b")
    edit(db, "x", "y")
    rowcall.wait_for_values(["update"], "event")
    rowcall.wait_for_poll()
    slow.execute("COMMIT")
    rowcall.wait_for_values(["update"] * 2, "event")
    assert brief(rowcall.rows()) == [("update", "x", "y"), ("update", "a", "b")]


# Failed reads and large rows


@pytest.mark.parametrize(
    "fault, cure",
    [
        ("REVOKE SELECT ON t FROM reader", "GRANT SELECT ON t TO reader"),
        ("ALTER TABLE t RENAME TO u", "ALTER TABLE u RENAME TO t"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
        ("UPDATE t SET v = '0' WHERE id = 2900", "UPDATE t SET v = '1' WHERE id = 2900"),
    ],
    ids=["rights", "name", "policy", "partway"],
)
def test_a_failed_read_never_looks_like_deletes(db, rowcall, fault, cure):
    db.insert_many(3000, "1")
    begin(db, rowcall, where="1 / v::int = 1")
    db.execute(fault)
    assert poll(rowcall, code=1) == []
    db.execute(cure)
    assert poll(rowcall) == []


def test_large_rows_keep_their_old_values(db, rowcall, cursor):
    large = [letter * 3_000_000 for letter in "abcd"]
    begin(db, rowcall, *large, cursor=cursor)
    db.execute("UPDATE t SET v = 'small' WHERE id < 4; DELETE FROM t WHERE id = 4")
    assert changes(rowcall) == [("update", old, "small") for old in large[:3]] + [("delete", large[3], None)]


def test_a_row_past_the_size_limit_fails_alone_and_fires_once_it_fits(db, rowcall):
    begin(db, rowcall, "a", "b", columns="v")
    db.execute("UPDATE t SET v = CASE id WHEN 1 THEN repeat('x', 68000000) ELSE 'c' END")
    db.execute("INSERT INTO t (v) SELECT v FROM t WHERE id = 1")
    assert changes(rowcall, code=1) == [("update", "b", "c")]
    assert [error.split(" has ")[0] for error in failures(rowcall)] == [f'the row {{"id":{n}}} of t' for n in (1, 3)]
    db.execute("UPDATE t SET v = 'fits' WHERE id <> 2")
    assert changes(rowcall) == [("update", "a", "fits"), ("insert", None, "fits")]


# `where`, and edits of the job or the table


def test_a_row_that_enters_or_leaves_where_says_so(db, rowcall, cursor):
    begin(db, rowcall, "in 1", "out 2", "out 3", "in 4", cursor=cursor, where="v LIKE 'in%'")
    edit(db, "in 1", "out 1")
    edit(db, "out 2", "in 2")
    db.execute("DELETE FROM t WHERE id > 2")
    db.insert("in 5", "out 6")
    events = poll(rowcall)
    assert list(zip(brief(events), (event.get("reason") for event in events))) == [
        (("delete", "in 1", None), "filter"),
        (("insert", None, "in 2"), "filter"),
        (("insert", None, "in 5"), None),
        (("delete", "in 4", None), None),
    ]


def test_editing_where_fires_only_for_real_changes(db, rowcall, cursor):
    begin(db, rowcall, "a", "b1", "b2", "b3", "c", "z", cursor=cursor, where="v < 'c'")
    watch(rowcall, cursor=cursor, where="v BETWEEN 'b' AND 'd'")
    for old, new in (("b1", "b9"), ("b2", "y"), ("z", "b8")):
        edit(db, old, new)
    assert changes(rowcall) == [("update", "b1", "b9"), ("delete", "b2", None), ("insert", None, "b8")]
    edit(db, "a", "a2")
    edit(db, "c", "c2")
    assert changes(rowcall) == [("update", "c", "c2")]


@pytest.mark.parametrize("fault", ["UPDATE t SET n = 0 WHERE v = 'b'", "ALTER TABLE t DROP n"])
def test_a_where_that_fails_can_be_replaced(db, rowcall, fault):
    db.execute("ALTER TABLE t ADD n int DEFAULT 1")
    begin(db, rowcall, "a", "b", where="1 / n = 1", columns="v")
    db.execute(fault)
    assert poll(rowcall, code=1) == []
    edit(db, "a", "c")
    watch(rowcall, where="v <> 'b'", columns="v")
    assert changes(rowcall) == [("update", "a", "c")]


def test_an_edit_of_where_can_be_undone_halfway(db, rowcall):
    db.insert_many(3000)
    begin(db, rowcall, where="id % 2 = 0")
    watch(rowcall, where="1 / (id - 2900) < 5")
    assert poll(rowcall, code=1) == []
    watch(rowcall, where="id % 2 = 0")
    assert poll(rowcall) == []


def test_added_and_dropped_columns_fire_only_for_real_changes(db, rowcall, cursor):
    begin(db, rowcall, "a", "x", cursor=cursor, ignore="ts")
    db.execute("ALTER TABLE t ADD n int DEFAULT 1")
    edit(db, "a", "b")
    (event,) = poll(rowcall)
    assert (sorted(event["data"]["changed"]), event["data"]["newData"]["n"]) == (["ts", "v"], 1)
    db.execute("UPDATE t SET n = 2 WHERE v = 'x'")
    assert changes(rowcall, "n") == [("update", 1, 2)]
    db.execute("ALTER TABLE t DROP n")
    edit(db, "x", "y")
    assert changes(rowcall) == [("update", "x", "y")]


def test_a_renamed_column_is_still_watched(db, rowcall, cursor):
    begin(db, rowcall, "a", cursor=cursor)
    db.execute("ALTER TABLE t RENAME v TO w")
    assert poll(rowcall) == []
    db.execute("UPDATE t SET w = 'b'")
    assert changes(rowcall, "w") == [("update", "a", "b")]


def test_editing_columns_fires_only_for_real_changes(db, rowcall, cursor):
    db.execute("ALTER TABLE t ADD m int, ADD n int")
    begin(db, rowcall, "a", "x", cursor=cursor, columns=["v", "m"])
    watch(rowcall, cursor=cursor, columns=["v", "n"])
    edit(db, "a", "b")
    assert changes(rowcall) == [("update", "a", "b")]
    db.execute("UPDATE t SET n = 1 WHERE v = 'x'")
    assert changes(rowcall, "n") == [("update", None, 1)]


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_a_job_can_come_to_want_updates(db, rowcall, cursor):
    begin(db, rowcall, "a", cursor=cursor, events="insert")
    db.insert("b")
    watch(rowcall, cursor=cursor)
    assert changes(rowcall) == [("insert", None, "b")]
    edit(db, "a", "c")
    assert changes(rowcall) == [("update", "a", "c")]


def while_copying(db, rowcall, action, **keys):
    """Makes the job want updates, and acts while the first sweep is held up at the old row that GATED stops."""
    watch(rowcall, **keys)
    db.execute("SELECT pg_advisory_lock(7)")
    running = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "the copy")
    action()
    db.execute("SELECT pg_advisory_unlock(7)")
    assert running.wait() == 0
    return brief(take(rowcall))


GATED = "CASE WHEN v = 'gate' THEN pg_advisory_xact_lock_shared(7)::text = '' ELSE true END"


@pytest.mark.parametrize("cursor", ["id", "ts"])
@pytest.mark.parametrize("unsettled", [1, 3000])
def test_a_late_insert_fires_though_a_new_copy_is_first_to_see_it(db, rowcall, cursor, unsettled):
    db.execute("INSERT INTO t (v, ts) VALUES ('gate', '2000-01-01')")
    db.insert_many(3000, "old")
    db.insert("newest")
    keys = {"cursor": cursor, "where": GATED, "lookback": 0}
    begin(db, rowcall, events="insert", **keys)
    slow = db.begin()
    slow.insert("late")
    db.insert_many(unsettled, "early")
    assert changes(rowcall) == [("insert", None, "early")] * unsettled
    assert while_copying(db, rowcall, lambda: slow.execute("COMMIT"), **keys) == [("insert", None, "late")]
    edit(db, "late", "edited")
    assert changes(rowcall) == [("update", "late", "edited")]


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_a_late_insert_fires_though_it_commits_before_the_delivered_rows_are_copied(db, rowcall, cursor):
    # The cursor's own reads need no row's JSON by now, so only the copy meets the failure.
    db.execute("""
        CREATE TYPE mood AS ENUM ('fine', 'odd'); ALTER TABLE t ADD m mood DEFAULT 'fine';
        CREATE FUNCTION shown(m mood) RETURNS json LANGUAGE plpgsql AS $$
            BEGIN IF m = 'odd' THEN RAISE disk_full; END IF; RETURN '1'; END $$;
        CREATE CAST (mood AS json) WITH FUNCTION shown""")
    begin(db, rowcall, "old", cursor=cursor, events="insert")
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    assert changes(rowcall) == [("insert", None, "early")]
    db.execute("UPDATE t SET m = 'odd'")
    watch(rowcall, cursor=cursor)
    assert poll(rowcall, code=1) == []
    slow.execute("COMMIT")
    db.execute("UPDATE t SET m = 'fine'")
    assert changes(rowcall) == [("update", None, "old"), ("insert", None, "late"), ("update", None, "early")]


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_the_cursor_finds_a_row_that_commits_after_a_new_copy(db, rowcall, cursor):
    begin(db, rowcall, "old", cursor=cursor, events="insert", lookback=0)
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    assert changes(rowcall) == [("insert", None, "early")]
    watch(rowcall, cursor=cursor, lookback=0, sweep="1h")
    rowcall.start()
    rowcall.wait_for_poll()
    slow.execute("COMMIT")
    wait_for_value(lambda: brief(rowcall.rows()), [("insert", None, "late")])


def test_going_back_to_inserts_loses_none_that_an_unfinished_copy_was_to_fire(db, rowcall):
    db.insert("a", "b", "c")
    watch(rowcall, cursor="id", start="beginning", max_rows_per_poll=1)
    assert changes(rowcall) == [("insert", None, "a")]
    watch(rowcall, cursor="id", start="beginning", events="insert")
    assert changes(rowcall)[-2:] == [("insert", None, "b"), ("insert", None, "c")]


def test_a_job_can_go_back_to_inserts(db, rowcall):
    begin(db, rowcall, "a", cursor="id", lookback=0)
    db.insert("b")
    assert changes(rowcall) + changes(rowcall) == [("insert", None, "b")]
    watch(rowcall, cursor="id", events="insert", lookback=0)
    edit(db, "a", "x")
    db.insert("c")
    assert changes(rowcall) == [("insert", None, "c")]


def test_another_key_stops_the_job_until_a_reset(db, rowcall):
    begin(db, rowcall, "a")
    watch(rowcall, key="v")
    assert "the key of t has changed" in rowcall.once(code=1).stderr
    rowcall.run("reset", "j", "--to", "now")
    db.execute("DELETE FROM t")
    assert changes(rowcall) == [("delete", "a", None)]


# Where a job starts, and its pace


@pytest.mark.parametrize(
    "cursor, start, fired", [(None, "beginning", "abc"), ("ts", "beginning", "abc"), ("id", 2, "c")]
)
def test_older_rows_can_fire_as_inserts(db, rowcall, cursor, start, fired):
    db.insert("a", "b", "c")
    watch(rowcall, cursor=cursor, start=start)
    assert changes(rowcall) == [("insert", None, value) for value in fired]
    edit(db, "a", "x")
    assert changes(rowcall) == [("update", "a", "x")]


@pytest.mark.parametrize("to, fired", [("now", ""), ("beginning", "xbc"), ("2", "c")])
def test_a_reset_takes_a_new_copy(db, rowcall, to, fired):
    begin(db, rowcall, "a", "b", "c", "d", cursor="id")
    db.execute("UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 4")
    rowcall.run("reset", "j", "--to", to)
    assert changes(rowcall) == [("insert", None, value) for value in fired]
    edit(db, "x", "y")
    assert changes(rowcall) == [("update", "x", "y")]


@pytest.mark.parametrize("skip, first", [([], "a"), (["--skip"], "b")])
def test_resume_catches_up_or_skips(db, rowcall, cursor, skip, first):
    begin(db, rowcall, "a", cursor=cursor)
    rowcall.run("pause", "j")
    edit(db, "a", "b")
    rowcall.run("resume", "j", *skip)
    edit(db, "b", "c")
    assert changes(rowcall) == [("update", first, "c")]


@pytest.mark.parametrize("cursor, start", [(None, "now"), ("id", "now"), ("ts", "now"), (None, "beginning")])
def test_an_interrupted_first_copy_goes_on(db, rowcall, cursor, start):
    db.insert_many(3000, "1")
    db.execute("UPDATE t SET v = '0', ts = '2000-01-01' WHERE id = 2900")
    watch(rowcall, cursor=cursor, start=start, where="1 / v::int >= 0")
    events = poll(rowcall, code=1)
    db.execute("UPDATE t SET v = '2' WHERE id IN (1, 2900); DELETE FROM t WHERE id = 2")
    db.insert("3")
    events += poll(rowcall)
    first = [("update", None, 2900), ("insert", None, 3001)]
    if start == "beginning":
        first = [("insert", None, n) for n in range(1, 3002)]
    assert brief(events, "id") == first + [("update", 1, 1), ("delete", 2, None)]


def test_paced_polls_take_every_change_once(db, rowcall, cursor):
    db.insert_many(2500)
    begin(db, rowcall, cursor=cursor, max_rows_per_poll=4)
    db.execute("UPDATE t SET v = 'x', ts = now() WHERE id % 500 = 1; UPDATE t SET v = 'y' WHERE id % 1000 = 2")
    db.execute("DELETE FROM t WHERE id % 400 = 3")
    polls = [changes(rowcall, "id") for _ in range(5)]
    assert [len(found) for found in polls] == [4, 4, 4, 3, 0]
    expected = [("update", n, n) for n in (1, 501, 1001, 1501, 2001, 2, 1002, 2002)]
    assert sorted(sum(polls, [])) == sorted(expected + [("delete", n, None) for n in range(3, 2500, 400)])
