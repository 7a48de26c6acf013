"""`rowcall replay`."""

import pytest

from support.waiting import wait_for_value

BODY = {"id": "{{ id }}", "v": "{{ v }}", "source": "{{ trigger.source }}"}


def replay(rowcall, where, *options, **keys):
    return rowcall.run("replay", "j", "--where", where, *options, **keys)


def test_matching_rows_go_again_as_they_are_now_under_new_ids(db, rowcall, receiver):
    db.insert("a", "b", "c")
    rowcall.configure_job(receiver.sink(body=BODY), start="beginning")
    rowcall.once()
    db.execute("UPDATE t SET v = 'edited' WHERE id = 3")
    db.insert("new")
    assert replay(rowcall, "id IN (1, 3) -- two of them").stdout == "2 rows queued\n"
    rowcall.once()
    assert sorted((each.json["v"], each.json["source"]) for each in receiver.requests[3:]) == [
        ("a", "replay"),
        ("edited", "replay"),
        ("new", "records"),
    ]
    assert len({request.id for request in receiver.requests}) == 6


def test_the_jobs_conditions_apply_and_its_timers_do_not(db, rowcall):
    db.insert("a", "not where", "not when", "b")
    keys = {"where": "v <> 'not where'", "when": "v != 'not when'", "events": "update", "debounce": "1h", "delay": "1h"}
    rowcall.configure_job(rowcall.file_sink(body=BODY), cursor=None, **keys)
    assert replay(rowcall, "true OR false", "--dry-run").stdout == "2 rows would be sent\n"
    assert not rowcall.state_file.exists()
    replay(rowcall, "true OR false")
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


def test_one_sink_gets_it_with_its_later_steps_and_related_rows(db, rowcall):
    db.insert("a", "b")
    sinks = {
        "first": rowcall.file_sink(path="first", body={"v": "{{ $Related.twice[0].n }}"}),
        "second": rowcall.file_sink(path="second", after="first"),
        "other": rowcall.file_sink(path="other"),
    }
    job = rowcall.job(sinks=list(sinks), related={"twice": "SELECT 2 * {{ id }}::int AS n"})
    rowcall.configure(jobs={"j": job}, sinks=sinks)
    rowcall.once()
    assert 'runs only after sink "first"' in replay(rowcall, "true", "--sink", "second", code=2).stderr
    replay(rowcall, "true", "--sink", "first")
    rowcall.once()
    assert [rowcall.values(path=name) for name in sinks] == [[2, 4], ["a", "b"], []]


@pytest.mark.parametrize(
    "table, keys",
    [
        ("(id int PRIMARY KEY, at int, v int)", {"cursor": "at"}),
        ("(id int PRIMARY KEY, at int NOT NULL, v int)", {"cursor": "at"}),
        ("(id int, at int, v int)", {"cursor": "at"}),
        ("(id text PRIMARY KEY, at int, v int)", {"cursor": None}),
    ],
)
def test_it_pages_through_any_table(db, rowcall, table, keys):
    db.execute(f"CREATE TABLE u {table}; INSERT INTO u SELECT n, n / 3000, n FROM generate_series(1, 7000) n")
    rowcall.configure_job(table="u", **keys)
    rowcall.once()
    replay(rowcall, "v % 7 <> 0")
    rowcall.once()
    assert sorted(rowcall.values()) == [n for n in range(1, 7001) if n % 7]


def test_all_tables_are_replayed_unless_one_is_named(db, rowcall):
    db.execute("CREATE TABLE u (id int PRIMARY KEY, v text); INSERT INTO u VALUES (1, 'of u')")
    db.insert("of t")
    rowcall.configure_job(table=["t", "u"])
    rowcall.once()
    replay(rowcall, "id = 1")
    replay(rowcall, "id = 1", "--table", "u")
    rowcall.once()
    assert rowcall.values() == ["of t", "of u", "of u"]


def test_a_condition_uses_its_index(db, rowcall):
    db.insert_many(20_000)
    db.execute("UPDATE t SET v = 'rare' WHERE id = 15000; CREATE INDEX ON t (v); ANALYZE t")
    db.execute("CREATE FUNCTION only_this(id bigint) RETURNS bool LANGUAGE plpgsql COST 0.01 AS 'BEGIN RETURN 1 / (id = 15000)::int = 1; END'")
    rowcall.configure_job()
    assert replay(rowcall, "only_this(id) AND v = 'rare'", "--dry-run").stdout == "1 row would be sent\n"


def test_it_waits_at_max_backlog_until_the_service_makes_room(db, rowcall):
    db.insert_many(10_000)
    rowcall.configure_job(max_backlog="40kB")
    rowcall.once()
    command = rowcall.spawn("replay", "j", "--where", "true")
    command.wait_for_log("the replay waits after")
    assert 0 < rowcall.sink_status()["pending"] <= 6000
    rowcall.start()
    assert command.process.wait() == 0
    wait_for_value(lambda: rowcall.values("id"), list(range(1, 10_001)))


def test_it_never_undoes_a_change_that_a_poll_finds_meanwhile(db, rowcall):
    db.insert("old", "old", "old")
    rowcall.configure_job(rowcall.file_sink(body=BODY), cursor=None, events="*")
    rowcall.once()
    gate = db.session()
    gate.execute("SELECT pg_advisory_lock(1)")
    command = rowcall.spawn("replay", "j", "--where", "pg_advisory_xact_lock_shared(1)::text = ''")
    wait_for_value(lambda: db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), 1)
    db.execute("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2")
    rowcall.once()
    gate.execute("SELECT pg_advisory_unlock(1)")
    assert command.process.wait() == 0
    rowcall.once()
    assert [(row["id"], row["v"]) for row in rowcall.rows() if row["source"] == "replay"] == [(1, "new"), (3, "old")]


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        ([], 2, "needs --where"),
        (["--where", " "], 2, "needs --where"),
        (["--where", "true", "--sink", "nope"], 2, 'has no sink "nope"'),
        (["--where", "nope = 1"], 1, 'column "nope" does not exist'),
        (["--where", "true); DELETE FROM t; SELECT (1"], 1, "cannot replay t"),
    ],
)
def test_bad_arguments_queue_nothing(db, rowcall, arguments, code, message):
    db.insert("a")
    rowcall.configure_job()
    rowcall.once()
    assert message in rowcall.run("replay", "j", *arguments, code=code).stderr
    assert (rowcall.sink_status()["pending"], db.value("SELECT count(*) FROM t")) == (0, 1)
