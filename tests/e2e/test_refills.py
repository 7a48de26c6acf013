"""A sink with `latest` gets the rows that have changed for it with no event, and no other sink hears of them."""

import time

import pytest
from support.events import brief, take
from support.waiting import wait_for_value, wait_until


class Cache:
    """A receiver that holds each row under its id. Job `j` also has the sink `out`, which writes every event."""

    def __init__(self, db, rowcall, receiver):
        self.db, self.rowcall, self.receiver = db, rowcall, receiver
        self.rows = {}
        self.pause = 0
        receiver.respond = self._take

    def _take(self, request):
        time.sleep(self.pause)
        for event in request.json if isinstance(request.json, list) else [request.json]:
            if event["event"] == "delete":
                self.rows.pop(event["data"]["oldData"]["id"], None)
            else:
                self.rows[event["data"]["newData"]["id"]] = event["data"]["newData"]
        return 200

    def configure(self, sink=None, others=None, **keys):
        sinks = {"cache": self.receiver.sink(**{"body": "{{ $Event }}", "latest": True} | (sink or {}))}
        sinks |= others or {"out": self.rowcall.file_sink(body="{{ $Event }}")}
        job = {"cursor": None, "events": "*", "start": "beginning", "sinks": list(sinks)} | keys
        self.rowcall.configure(jobs={"j": self.rowcall.job(**job)}, sinks=sinks)

    def table(self, columns="*", where="true"):
        rows = self.db.column(f"SELECT row_to_json(r) FROM (SELECT {columns} FROM t WHERE {where}) r")
        return {row["id"]: row for row in rows}

    def fill(self, count=3, **keys):
        self.db.execute(f"INSERT INTO t (v) SELECT 'v' || n FROM generate_series(1, {count}) n")
        self.configure(**keys)
        self.rowcall.once()
        take(self.rowcall)
        self.receiver.requests.clear()


@pytest.fixture
def cache(db, rowcall, receiver):
    return Cache(db, rowcall, receiver)


def assert_out_has_heard_nothing(rowcall, runs=3):
    assert take(rowcall) == []
    status = rowcall.sink_status("out")
    assert (status["pending"], status["skipped"], status["delivered"]) == (0, 0, runs)
    assert len(rowcall.runs("--sink", "out")) == runs


def test_a_job_of_inserts_refills_the_rows_from_its_start_on(db, rowcall, cache):
    db.insert("before the start")
    cache.configure(cursor="id", events=None, start="now")
    rowcall.once()
    cache.fill(cursor="id", events=None, start="now")
    db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    rowcall.once()
    assert cache.rows == cache.table(where="id > 1")
    assert_out_has_heard_nothing(rowcall)


def test_an_update_of_the_cursor_alone_reaches_only_the_copy(db, rowcall, cache):
    cache.fill(cursor="ts")
    db.execute("UPDATE t SET ts = now()")
    rowcall.once()
    assert cache.rows == cache.table()
    assert_out_has_heard_nothing(rowcall)

    cache.configure(cursor="ts", ignore=["ts"])
    db.execute("UPDATE t SET ts = now()")
    rowcall.once()
    assert len(cache.receiver.requests) == 3


def test_what_another_sink_writes_back_is_refilled(db, rowcall, cache):
    rowcall.secret("shop-db", db.dsn("writer"))
    stamp = {"type": "sql", "statements": ["UPDATE t SET v = v || '!' WHERE id = {{ id }}"], "database": "shop"}
    cache.fill(others={"stamp": stamp})
    for _ in range(2):
        rowcall.once()
    assert [row["v"] for row in cache.rows.values()] == ["v1!", "v2!", "v3!"]
    assert cache.rows == cache.table()


def test_the_rows_of_an_import_are_refilled(db, rowcall, cache):
    keys = {"events": ["insert", "update", "delete", "import"], "import_threshold": 2}
    cache.fill(sink={"when": "$Event.event != 'import'"}, **keys)
    db.execute("UPDATE t SET v = 'bulk'; DELETE FROM t WHERE id = 1")
    rowcall.once()
    assert cache.rows == cache.table()
    assert [event["event"] for event in take(rowcall)] == ["import"]


def test_a_change_does_not_wait_behind_a_refill_which_survives_a_crash(db, rowcall, cache):
    keys = {"cursor": "id", "events": None}
    cache.fill(400, sink={"batch": 400}, **keys)
    cache.configure(**keys)
    cache.pause = 0.05
    db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    rowcall.start()
    cache.receiver.wait_for(20)
    db.insert("live")
    wait_until(lambda: 401 in cache.rows)
    assert len(cache.receiver.requests) < 200
    assert rowcall.sink_status("cache")["refills"] == 1
    rowcall.kill()
    cache.configure(sink={"batch": 50}, **keys)
    rowcall.once()
    assert cache.rows == cache.table()
    assert sum(len(each.json) if isinstance(each.json, list) else 1 for each in cache.receiver.requests) < 410
    assert rowcall.sink_status("cache")["pending"] == 0


def test_a_sink_that_is_away_has_no_pending_runs_of_a_refill(db, rowcall, cache, new_receiver):
    away = new_receiver()
    keys = {"cursor": "id", "events": None, "others": {"out": away.sink()}}
    cache.fill(**keys)
    away.stop()
    db.insert("a")
    rowcall.once(code=1)
    db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    rowcall.once(code=1)
    db.insert("b")
    rowcall.once(code=1)
    assert cache.rows == cache.table()
    assert rowcall.sink_status("out")["pending"] == len(rowcall.runs("--status", "queued")) == 2
    away.start()
    rowcall.once()
    assert away.values() == ["v1", "v2", "v3", "a", "b"]


def test_an_idle_sink_and_a_later_step_go_on_after_a_refill(db, rowcall, cache):
    others = {"out": rowcall.file_sink(), "step": rowcall.file_sink(path="step", after="cache")}
    cache.fill(cursor="id", events=None, others=others)
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    wait_for_value(lambda: cache.rows, cache.table())
    wait_for_value(lambda: rowcall.job_status()["backlog_bytes"], 0)
    db.insert("live")
    rowcall.wait_for_values(["live"])
    rowcall.wait_for_values(["v1", "v2", "v3", "live"], path="step")


def test_a_refill_waits_for_an_older_version_in_a_timer(db, rowcall, cache):
    cache.fill(1, cursor="id", events=None, delay="1h")
    db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    rowcall.once()
    assert cache.rows == {}
    rowcall.advance_clock(7200)
    for _ in range(2):
        rowcall.once()
    assert cache.rows == cache.table()


CAUSES = {
    "a new column": ("ALTER TABLE t ADD w int DEFAULT 7", {}, {}),
    "a renamed column": ("ALTER TABLE t RENAME v TO w", {}, {}),
    "a dropped column": ("ALTER TABLE t DROP v", {}, {}),
    "more columns": ("", {"columns": ["ts"]}, {"columns": ["ts", "v"]}),
    "fewer columns": ("", {}, {"columns": ["ts"]}),
    "a narrower where": ("", {}, {"where": "id > 1"}),
    "a wider where": ("", {"where": "id > 1"}, {}),
    "another where": ("", {"where": "id <> 1"}, {"where": "id <> 2"}),
}


@pytest.mark.parametrize("cursor", [None, "ts"])
@pytest.mark.parametrize("cause", CAUSES)
def test_the_copy_follows(db, rowcall, cache, cause, cursor):
    statement, before, after = CAUSES[cause]
    cache.fill(cursor=cursor, **before)
    runs = rowcall.sink_status("out")["delivered"]
    db.execute(statement or "SELECT")
    cache.configure(cursor=cursor, **after)
    rowcall.once()
    assert cache.rows == cache.table(", ".join(["id", *after.get("columns", ["*"])]).replace("id, *", "*"), after.get("where", "true"))
    assert len(cache.receiver.requests) <= 3
    assert rowcall.sink_status("cache")["pending"] == 0
    assert_out_has_heard_nothing(rowcall, runs)


@pytest.mark.parametrize("commands", [["reset j --to now"], ["reset j --to beginning"], ["pause j", "resume j --skip"]], ids=str)
def test_the_copy_follows_the_changes_that_a_reset_drops(db, rowcall, cache, commands):
    cache.fill()
    db.execute("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2; INSERT INTO t DEFAULT VALUES")
    for command in commands:
        rowcall.run(*command.split())
    rowcall.once()
    assert cache.rows == cache.table()
    assert "delete" not in [event["event"] for event in take(rowcall)]


def test_a_refill_sends_no_delete_for_a_job_that_wants_none(rowcall, cache):
    cache.fill(events=["insert", "update"])
    cache.configure(events=["insert", "update"], where="id > 1")
    rowcall.once()
    assert cache.rows == cache.table()


def test_a_row_that_only_a_refill_has_seen_gone_comes_back(db, rowcall, cache):
    """No poll sees the row go, and come back as it was."""
    cache.fill(interval="24h")
    db.execute("ALTER TABLE t ADD w int DEFAULT 7; CREATE TABLE kept AS TABLE t")
    take_request = cache.receiver.respond
    cache.receiver.respond = lambda request: cache.receiver.hold(take_request(request))
    rowcall.start()
    cache.receiver.wait_for(1)
    db.execute("DELETE FROM t WHERE id = 3")
    cache.receiver.release()
    wait_for_value(lambda: cache.rows, cache.table())
    rowcall.stop()
    db.execute("INSERT INTO t SELECT * FROM kept WHERE id = 3")
    rowcall.once()
    assert cache.rows == cache.table()
    assert brief(take(rowcall)) == [("delete", "v3", None), ("insert", None, "v3")]


@pytest.mark.parametrize("key", ["uuid", "text", "numeric", "timestamptz", "int[]", "bytea"])
def test_a_refill_finds_rows_by_any_key(db, rowcall, receiver, key):
    value = {"uuid": "md5(n::text)", "timestamptz": "to_timestamp(n / 7.0)", "int[]": "ARRAY[n, 1]", "bytea": "n::text"}
    db.execute(f"""CREATE TABLE u (a {key}, "B b" int, PRIMARY KEY (a, "B b"));
                   INSERT INTO u SELECT ({value.get(key, "n / 4.0")})::{key}, n % 2 FROM generate_series(1, 30) n""")
    sink = receiver.sink(body="{{ $TriggerData }}", latest=True)
    rowcall.configure_job(sink, table="u", cursor=None, events="*")
    rowcall.once()
    db.execute("ALTER TABLE u ADD w int DEFAULT 7")
    rowcall.once()
    assert receiver.values("w") == [7] * 30


@pytest.mark.parametrize("meanwhile", ["", "ALTER TABLE t ADD w int"], ids=["alone", "after a migration"])
@pytest.mark.parametrize("cursor", [None, "ts"])
def test_a_replayed_row_goes_through_the_copy(db, rowcall, cache, cursor, meanwhile):
    """Both changes are undone before the next poll."""
    cache.fill(cursor=cursor, sink={"latest": False})
    db.execute(f"INSERT INTO t (v) VALUES ('new'); UPDATE t SET v = 'for a moment' WHERE id = 1; {meanwhile}")
    assert rowcall.run("replay", "j", "--where", "id IN (1, 4)", "--sink", "cache").stdout == "2 rows queued\n"
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["pending"], 0)
    rowcall.stop()
    db.execute("DELETE FROM t WHERE id = 4; UPDATE t SET v = 'v1' WHERE id = 1")
    rowcall.once()
    assert {key: row["v"] for key, row in cache.rows.items()} == {1: "v1", 2: "v2", 3: "v3"}
    assert sorted(brief(take(rowcall)), key=str) == [
        ("delete", "new", None),
        ("insert", None, "new"),
        ("update", "for a moment", "v1"),
        ("update", "v1", "for a moment"),
    ]


def test_replays_beside_a_busy_service_fire_each_change_once(db, rowcall, cache):
    cache.fill(50, sink={"latest": False, "batch": 100}, interval="10ms")
    rowcall.start()
    for turn in range(5):
        replay = rowcall.spawn("replay", "j", "--where", "true", "--sink", "cache")
        db.execute(f"UPDATE t SET v = '{turn}'")
        assert replay.wait() == 0
        wait_for_value(lambda: len(rowcall.rows()), 50 * (turn + 1))
    wait_for_value(lambda: rowcall.job_status()["pending"], 0)
    assert cache.rows == cache.table()
    assert len(rowcall.rows()) == 250


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("is_found", [False, True], ids=["found by the replay", "in its timer"])
def test_debounce_cancels_nothing_that_a_replay_has_sent(db, rowcall, cache, latest, is_found):
    cache.fill(sink={"latest": latest})
    cache.configure(sink={"latest": latest}, debounce="1h", debounce_max="2h")
    db.execute("UPDATE t SET v = 'brief' WHERE id = 1; INSERT INTO t (v) VALUES ('brief')")
    if is_found:
        rowcall.once()
    rowcall.run("replay", "j", "--where", "true")
    db.execute("UPDATE t SET v = 'v1' WHERE id = 1; DELETE FROM t WHERE id = 4")
    rowcall.once()
    rowcall.advance_clock(9000)
    rowcall.once()
    assert cache.rows == cache.table()


def test_debounce_cancels_nothing_that_a_retry_has_read(db, rowcall, receiver, cache):
    cache.fill(sink={"retry": []})
    receiver.script = [500]
    db.execute("UPDATE t SET v = 'b' WHERE id = 1")
    rowcall.once(code=1)
    cache.configure(sink={"retry": []}, debounce="1h", debounce_max="2h")
    db.execute("UPDATE t SET v = 'brief' WHERE id = 1")
    rowcall.start()
    rowcall.wait_for_poll()
    rowcall.run("retry", "j")
    wait_for_value(lambda: cache.rows[1]["v"], "brief")
    rowcall.wait_for_poll()
    db.execute("UPDATE t SET v = 'b' WHERE id = 1")
    rowcall.wait_for_poll()
    for _ in range(2):
        rowcall.advance_clock(9000)
        rowcall.wait_for_poll()
    wait_for_value(lambda: cache.rows, cache.table())


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("has_run", [False, True], ids=["before the first run", "paused after a migration"])
def test_a_replay_that_cannot_go_through_the_copy_leaves_no_deleted_row(db, rowcall, cache, latest, has_run):
    cache.configure(sink={"latest": latest})
    if has_run:
        cache.fill(sink={"latest": latest})
        rowcall.run("pause", "j")
        db.execute("ALTER TABLE t ADD w int DEFAULT 7")
    db.insert("lasting", "brief")
    rowcall.run("replay", "j", "--where", "true")
    db.execute("DELETE FROM t WHERE v = 'brief'")
    if has_run:
        rowcall.run("resume", "j")
    rowcall.once()
    assert cache.rows == cache.table()


def test_a_sink_that_is_put_back_gets_what_has_changed_with_no_event(db, rowcall, cache):
    cache.fill()
    cache.configure(sinks=["out"], where="id > 1")
    db.execute("ALTER TABLE t ADD w int DEFAULT 7; DELETE FROM t WHERE id = 3")
    rowcall.once()
    cache.configure(where="id > 1")
    rowcall.once()
    assert cache.rows == cache.table(where="id > 1")


@pytest.mark.parametrize("to", ["now", "beginning"])
def test_a_reset_that_drops_the_copy_still_deletes_what_is_gone(db, rowcall, cache, to):
    cache.fill()
    db.execute("DELETE FROM t WHERE id = 2; UPDATE t SET v = v || ' again'")
    cache.configure(table="u", key="v")
    db.execute("CREATE TABLE u AS TABLE t")
    rowcall.run("reset", "j", "--to", to)
    rowcall.once()
    deleted = [request.json["data"]["oldData"]["v"] for request in cache.receiver.requests if request.json["event"] == "delete"]
    assert sorted(deleted) == ["v1", "v2", "v3"]


@pytest.mark.parametrize("change", ["e RENAME VALUE 'a' TO 'q'", "c RENAME ATTRIBUTE x TO y"])
def test_an_altered_type_reaches_only_the_copy(db, rowcall, cache, change):
    db.execute("CREATE TYPE e AS ENUM ('a'); CREATE TYPE c AS (x e); ALTER TABLE t ADD n c DEFAULT '(a)'")
    cache.fill()
    db.execute(f"ALTER TYPE {change}")
    rowcall.once()
    assert cache.rows == cache.table()
    assert_out_has_heard_nothing(rowcall)
