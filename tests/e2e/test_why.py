"""`rowcall why`, /api/why and `test --key`. tests/agent/why_test.cpp has the choice of the answer itself."""

import json
import random
import re

import pytest
from support.browser import READ_TOKEN, TOKEN
from support.capture import install
from support.modes import MODES
from support.waiting import wait_for_value

EVERY_WAY = MODES | {
    "captured-inserts": {"cursor": None, "capture": "trigger"},
    "captured-changes": {"cursor": None, "capture": "trigger", "events": "*"},
}


def why(rowcall, key, *options, code=0):
    return json.loads(rowcall.run("why", "j", "--key", key, "--json", *options, code=code).stdout)


def answers(rowcall, *keys):
    return [why(rowcall, key)["answer"] for key in keys]


def start(db, rowcall, **keys):
    rowcall.configure_job(rowcall.file_sink(body="{{ $Event }}"), **keys)
    if keys.get("capture") == "trigger":
        install(db, rowcall)
    rowcall.once()


@pytest.mark.parametrize("mode", EVERY_WAY)
def test_a_row_is_followed_from_the_table_to_the_sink_in_every_mode(db, rowcall, mode):
    db.insert("old")
    start(db, rowcall, where="v <> 'hidden'", when="v != 'dull'", **EVERY_WAY[mode])
    db.insert("new", "hidden", "dull")
    filtered = ["fails_where", "fails_when", "no_such_row", "no_such_row"]
    assert answers(rowcall, 1, 2, 3, 4, 5, "five") == ["before_job", "waits_for_poll", *filtered]
    rowcall.once()
    assert answers(rowcall, 1, 2, 3, 4) == ["before_job", "delivered", *filtered[:2]]
    assert [(run["event"], run["source"]) for run in why(rowcall, "002")["runs"]] == [("insert", "records")]
    assert len(rowcall.rows()) == 1


@pytest.mark.parametrize(
    "mode, update, delete",
    [
        ("changes-by-id", "waits_for_sweep", "waits_for_sweep"),
        ("changes-by-ts", "waits_for_poll", "waits_for_sweep"),
        ("changes", "waits_for_poll", "waits_for_poll"),
        ("captured-changes", "waits_for_poll", "waits_for_poll"),
    ],
)
def test_a_later_change_goes_before_an_earlier_run(db, rowcall, mode, update, delete):
    db.insert("a", "b", "c", "d")
    start(db, rowcall, when="v != 'dull'", **EVERY_WAY[mode] | ({} if "capture" in mode else {"start": "beginning"}))
    db.execute("UPDATE t SET v = 'A', ts = now() WHERE id = 1; DELETE FROM t WHERE id = 2")
    db.execute("UPDATE t SET v = 'dull', ts = now() WHERE id = 3")
    assert answers(rowcall, 1, 2, 3) == [update, delete, "fails_when"]
    assert why(rowcall, 3)["values"] == {"v": "dull", "old v": "c"}
    rowcall.advance_clock(301)
    rowcall.once()
    assert answers(rowcall, 1, 2, 3) == ["delivered", "delivered", "fails_when"]
    assert [why(rowcall, key)["runs"][-1]["event"] for key in (1, 2)] == ["update", "delete"]


def test_the_text_shows_the_condition_with_its_values_and_no_excluded_one(db, rowcall):
    db.execute("ALTER TABLE t ADD total numeric, ADD pin text")
    start(db, rowcall, where="t.TOTAL > 5 AND pin <> 'v'", exclude_columns="pin", columns="v")
    db.execute("INSERT INTO t (v, total, pin) VALUES ('a', 4.50, 'canary')")
    assert rowcall.run("why", "j", "--key", 1).stdout.splitlines() == [
        "row:   1 of t",
        "why:   the row does not pass the job's `where`",
        "where: t.TOTAL > 5 AND pin <> 'v'",
        "with:  total = 4.50",
        "hint:  widen `where` if such rows should arrive; `rowcall fire j --key 1` sends just this one",
    ]


@pytest.mark.parametrize("mode", ["inserts-by-id", "inserts-by-ts", "inserts"])
def test_an_update_into_where_is_told_from_an_old_row(db, rowcall, mode):
    db.insert("draft")
    start(db, rowcall, where="v = 'final'", **MODES[mode])
    db.insert("draft")
    rowcall.once()
    db.execute("UPDATE t SET v = 'final'")
    assert answers(rowcall, 1, 2) == ["before_job", "fails_where"]
    rowcall.once()
    assert rowcall.rows() == []


def test_rows_that_no_poll_reads(db, rowcall):
    db.insert("old")
    start(db, rowcall, cursor="ts")
    db.execute("INSERT INTO t (ts) VALUES (now() - interval '1 year'), (now() + interval '1 year'), (NULL)")
    assert answers(rowcall, 2, 3, 4) == ["waits_for_sweep", "waits_for_poll", "null_cursor"]
    assert "lies in the future" in why(rowcall, 3)["reason"]


def test_a_row_below_all_sweeps_is_not_promised(db, rowcall):
    db.insert("old")
    start(db, rowcall, cursor="ts", sweep=False)
    db.execute("INSERT INTO t (ts) VALUES (now() - interval '1 year')")
    assert answers(rowcall, 1, 2) == ["before_job", "no_run"]
    assert "it came late" in why(rowcall, 2)["reason"]


@pytest.mark.parametrize("cursor", ["id", "ts", None])
def test_a_new_row_is_told_from_an_old_one_in_any_span(db, rowcall, cursor):
    fill = "INSERT INTO t SELECT n, '2020-01-01'::timestamptz + n * interval '1s', '' FROM "
    db.execute(fill + "generate_series(2, 90000, 2) n")
    start(db, rowcall, cursor=cursor)
    new = [2 * n + 1 for n in random.Random(7).sample(range(45000), 3)] + [1]
    db.execute(fill + "unnest(%s) n", new)
    assert set(answers(rowcall, *new)) == {"waits_for_sweep" if cursor else "waits_for_poll"}
    assert set(answers(rowcall, *(key + 1 for key in new))) == {"before_job"}


def test_before_the_first_poll_and_after_a_reset(db, rowcall):
    db.insert("a")
    rowcall.configure_job(start="beginning")
    assert answers(rowcall, 1) == ["waits_for_poll"]
    rowcall.configure_job()
    assert answers(rowcall, 1) == ["before_job"]
    assert not rowcall.state_file.exists()
    rowcall.once()
    rowcall.run("pause", "j")
    db.insert("b")
    paused = why(rowcall, 2)
    assert paused["reason"] == "its insert waits for the next poll, but the job is paused"
    assert "rowcall resume j" in paused["hint"]
    rowcall.run("reset", "j", "--to", "now")
    assert answers(rowcall, 2) == ["before_job"]


def test_a_forgotten_run_is_not_taken_for_an_old_row(db, rowcall):
    rowcall.configure_job(agent={"history": 0})
    rowcall.once()
    db.insert("a")
    rowcall.once()
    assert why(rowcall, 1)["reason"] == "no run is known, since its run is older than the history"


@pytest.mark.parametrize("keys, timer", [({"delay": "1h"}, "delay"), ({"due": {"column": "ts", "offset": "1h"}}, "due")])
def test_timers(db, rowcall, keys, timer):
    start(db, rowcall, **keys)
    db.insert("a")
    rowcall.once()
    answer = why(rowcall, 1)
    assert answer["answer"] == "waits_for_timer"
    assert answer["reason"].startswith(f"its insert waits for the job's `{timer}` until {answer['runs'][0]['next_try']}")


def test_a_debounce(db, rowcall):
    start(db, rowcall, debounce="1h", debounce_max="2h")
    rowcall.start()
    db.insert("a")
    wait_for_value(lambda: "`debounce`" in why(rowcall, 1)["reason"], True)


def test_steps_tries_and_skips(db, rowcall, receiver):
    receiver.respond = lambda request: 500
    sinks = {"out": receiver.sink(retry=["1h"]), "then": rowcall.file_sink(after="out")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks), start="beginning")}, sinks=sinks)
    db.insert("a")
    rowcall.once(code=1)
    answer = why(rowcall, 1)
    assert answer["answer"] == "retrying" and 'sink "then" waits for sink "out"' in answer["notes"]
    rowcall.advance_clock(7200)
    rowcall.once(code=1)
    answer = why(rowcall, 1)
    assert answer["answer"] == "failed" and "HTTP 500" in answer["reason"]
    rowcall.run(*re.findall(r"`rowcall (discard [^`]*)`", answer["hint"])[0].split())
    assert why(rowcall, 1)["reason"] == 'its insert was skipped for sink "out": discarded'
    assert re.search(r"KEY +EVENT .*\n.* 1 +insert ", rowcall.run("runs").stdout)


def test_a_key_of_several_columns_in_every_spelling(db, rowcall):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    db.execute("CREATE TABLE u (a int, b uuid, PRIMARY KEY (a, b))")
    start(db, rowcall, table="u", cursor=None)
    db.execute("INSERT INTO u VALUES (7, %s)", uuid)
    rowcall.once()
    spellings = [f"7,{uuid}", f"7, {uuid.upper()}", json.dumps([7, uuid]), json.dumps({"b": uuid, "a": 7})]
    assert answers(rowcall, *spellings) == ["delivered"] * 4
    db.execute("DELETE FROM u")
    assert answers(rowcall, *spellings) == ["delivered"] * 4
    assert 'the key of u is "a" and "b"' in rowcall.run("why", "j", "--key", 7, code=2).stderr


def test_a_pattern_is_searched_in_all_its_tables(db, rowcall):
    db.execute("CREATE TABLE o_a (id int PRIMARY KEY); CREATE TABLE o_b (id int PRIMARY KEY)")
    start(db, rowcall, table="o_*", cursor=None)
    db.execute("INSERT INTO o_a VALUES (1); INSERT INTO o_b VALUES (1), (2)")
    rowcall.once()
    db.execute("CREATE TABLE o_c (id int PRIMARY KEY); INSERT INTO o_c VALUES (3)")
    found = [why(rowcall, key) for key in (1, 2, 3, 4)]
    assert [(each["answer"], each["table"]) for each in found] == [
        ("several_tables", None),
        ("delivered", "o_b"),
        ("waits_for_poll", "o_c"),
        ("no_such_row", None),
    ]
    assert found[0]["tables"] == ["o_a", "o_b"]
    assert [run["table"] for run in why(rowcall, 1, "--table", "o_b")["runs"]] == ["o_b"]


def test_a_table_that_cannot_be_read_leaves_the_runs(db, rowcall):
    db.insert("a")
    start(db, rowcall, start="beginning")
    db.execute("REVOKE SELECT ON t FROM reader")
    assert why(rowcall, 1)["answer"] == "delivered"
    assert "permission denied" in why(rowcall, 2, code=1)["reason"]


def test_the_api_shows_values_only_to_the_full_token(db, rowcall, web):
    rowcall.configure_job(agent=web.agent(token=TOKEN, read_token=READ_TOKEN), where="v <> 'private'", when="v = 'x'")
    rowcall.once()
    db.insert("private", "personal", "x")
    rowcall.start()
    rowcall.wait_for_values(["x"])
    for key, value in [(1, "private"), (2, "personal")]:
        full, limited = (web.get(f"/api/why?job=j&key={key}", token=token) for token in (TOKEN, READ_TOKEN))
        assert full.json == why(rowcall, key) | {"values_text": f'v = "{value}"'}
        assert limited.json["answer"] == full.json["answer"] and value not in limited.text
    assert web.get("/api/why?job=j&key=3", token=READ_TOKEN).json["runs"][0]["key_text"] == "3"
    for query, status in [("job=j", 400), ("job=j&key={}", 400), ("job=k&key=1", 404), ("job=j&key=1&table=u", 404)]:
        assert web.get(f"/api/why?{query}", token=TOKEN).status == status
    assert web.get("/api/why?job=j&key=1").status == 401


def test_test_takes_a_key(db, rowcall):
    db.insert("a", "hidden", "c")
    rowcall.configure_job(where="v <> 'hidden'")
    tried = [json.loads(rowcall.run("test", "j", "--key", key, "--json").stdout) for key in (1, 2)]
    assert [(each["row"]["v"], each["fires"]) for each in tried] == [("a", True), ("hidden", False)]
    assert "t has no row with the key 9" in rowcall.run("test", "j", "--key", 9, code=1).stderr
    assert "takes no --row" in rowcall.run("test", "j", "--key", 1, "--row", "{}", code=2).stderr


def test_a_sinks_when_is_shown_like_the_jobs(db, rowcall):
    sinks = {"out": rowcall.file_sink(when="v = 'b'"), "after": rowcall.file_sink(after="out")}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks), start="beginning")}, sinks=sinks)
    db.insert("a")
    rowcall.once()
    answer = why(rowcall, 1)
    assert (answer["answer"], answer["condition"], answer["values"]) == ("skipped", "v = 'b'", {"v": "a"})


@pytest.mark.parametrize("mode", ["inserts-by-id", "changes-by-ts", "changes"])
def test_a_row_that_an_earlier_where_has_dropped_is_not_taken_for_an_old_one(db, rowcall, mode):
    db.insert("a")
    start(db, rowcall, where="v <> 'a'", **MODES[mode])
    db.insert("a")
    rowcall.once()
    start(db, rowcall, **MODES[mode])
    assert answers(rowcall, 1, 2) == ["before_job", "no_run"]


@pytest.mark.parametrize("ways", [("poll", "trigger"), ("trigger", "poll")], ids="-".join)
def test_a_change_of_capture_is_no_new_start(db, rowcall, ways):
    db.insert("old")
    start(db, rowcall, capture=ways[0])
    before = why(rowcall, 1)
    start(db, rowcall, capture=ways[1])
    rowcall.once()
    assert before["answer"] == "before_job" and why(rowcall, 1) == before


def test_a_table_without_a_key_cannot_be_asked_and_hides_no_other(db, rowcall):
    db.execute("CREATE TABLE u (id serial)")
    start(db, rowcall, table=["u", "t"])
    assert answers(rowcall, 1) == ["no_such_row"]
    assert 'key = ["id"]' in rowcall.run("why", "j", "--key", 1, "--table", "u", code=2).stderr
