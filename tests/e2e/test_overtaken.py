"""An old event never undoes a newer one: overtaken runs, and the retries of a sink with `latest`."""

import pytest
from support.events import brief
from support.waiting import wait_for_value, wait_until


def sent(receiver):
    """What was delivered since the last call, as (kind, id, value)."""
    events = [request.json for request in receiver.accepted()]
    receiver.requests.clear()
    rows = [event["data"]["newData"] or event["data"]["oldData"] for event in events]
    return [(event["event"], row["id"], row["v"]) for event, row in zip(events, rows)]


def failed(rowcall):
    return [(run["key"], run["overtaken"]) for run in rowcall.runs("--status", "failed")]


@pytest.fixture
def three_failed(db, rowcall, receiver):
    """The updates of three rows have failed. Then row 1 was updated and row 2 deleted, and both arrived."""

    def set_up(job=None, **keys):
        db.insert("a", "a", "a")
        sink = receiver.sink(**{"body": "{{ $Event }}", "retry": []} | keys)
        rowcall.configure_job(sink, **{"cursor": None, "events": "*"} | (job or {}))
        rowcall.once()
        receiver.script = [500] * 3
        db.execute("UPDATE t SET v = 'old'")
        rowcall.once(code=1)
        db.execute("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2")
        rowcall.once()
        assert sorted(sent(receiver)) == [("delete", 2, "old"), ("update", 1, "new")]

    return set_up


@pytest.mark.parametrize("job", [{}, {"entity": "v"}], ids=["by key", "by another entity"])
def test_retry_leaves_overtaken_runs_and_says_so(rowcall, receiver, three_failed, job):
    three_failed(job)
    assert failed(rowcall) == [(1, True), (2, True), (3, False)]
    assert rowcall.run("runs").stdout.count("failed, overtaken") == 2
    said = rowcall.run("retry", "j").stdout
    assert "1 run queued again\n2 overtaken runs left failed, since" in said and "`rowcall retry j --overtaken`" in said
    rowcall.once()
    assert sent(receiver) == [("update", 3, "old")]
    assert failed(rowcall) == [(1, True), (2, True)]
    assert rowcall.sink_status()["overtaken"] == 2
    assert "rowcall discard j --overtaken" in rowcall.run("status", "--check", code=1).stdout

    first = rowcall.runs("--status", "failed")[0]["id"]
    assert "0 runs queued again\n1 overtaken run left" in rowcall.run("retry", "j", "--id", first).stdout
    assert rowcall.run("retry", "j", "--overtaken").stdout == "2 runs queued again\n"
    rowcall.once()
    assert sent(receiver) == [("update", 1, "old"), ("update", 2, "old")]


def test_discard_overtaken_drops_only_those(rowcall, three_failed):
    three_failed()
    last = rowcall.runs("--status", "failed")[-1]["id"]
    assert "has no overtaken run" in rowcall.run("discard", "j", "--overtaken", "--id", last, code=1).stderr
    assert rowcall.run("discard", "j", "--overtaken").stdout == "2 runs discarded\n"
    assert failed(rowcall) == [(3, False)]


def test_only_a_delivery_to_that_sink_overtakes(db, rowcall, receiver):
    db.insert("a", "a")
    hook = receiver.sink(body="{{ $Event }}", retry=[], when="v != 'skipped'")
    sinks = {"hook": hook, "out": rowcall.file_sink(body="{{ $Event }}")}
    rowcall.configure(jobs={"j": rowcall.job(cursor=None, events="*", sinks=list(sinks))}, sinks=sinks)
    rowcall.once()
    receiver.script = [500] * 3
    for change in ("v = 'b'", "v = CASE id WHEN 1 THEN 'c' ELSE 'skipped' END"):
        db.execute(f"UPDATE t SET {change}")
        rowcall.once(code=1)
    assert failed(rowcall) == [(1, False), (2, False), (1, False)]

    rowcall.run("retry", "j", "--id", rowcall.runs("--status", "failed")[-1]["id"])
    rowcall.once()
    assert failed(rowcall) == [(1, True), (2, False)]


def test_a_replay_overtakes_but_not_in_a_job_of_inserts(db, rowcall, receiver):
    db.insert("a")
    sinks = {"out": receiver.sink(body="{{ v }}", retry=[])}
    jobs = {"inserts": rowcall.job(start="beginning"), "changes": rowcall.job(start="beginning", events="*")}
    rowcall.configure(jobs=jobs, sinks=sinks)
    receiver.script = [500] * 2
    rowcall.once(code=1)
    for job in jobs:
        rowcall.run("replay", job, "--where", "true")
    rowcall.once()
    assert {run["job"]: run["overtaken"] for run in rowcall.runs("--status", "failed")} == {
        "inserts": False,
        "changes": True,
    }


def test_a_retry_while_the_later_event_is_in_flight_undoes_nothing(db, rowcall, receiver):
    db.insert("a")
    rowcall.configure_job(receiver.sink(body="{{ $Event }}", retry=[], concurrency=2), cursor=None, events="*")
    rowcall.once()
    receiver.script = [500]
    db.execute("UPDATE t SET v = 'old'")
    rowcall.once(code=1)
    receiver.respond = lambda request: receiver.hold()
    rowcall.start()
    db.execute("UPDATE t SET v = 'new'")
    receiver.wait_for(2)
    assert rowcall.run("retry", "j").stdout == "1 run queued again\n"
    receiver.release()
    wait_for_value(lambda: failed(rowcall), [(1, True)])
    assert sent(receiver) == [("update", 1, "new")]


def test_runs_that_could_not_be_overtaken_before_are_found_in_the_history(db, rowcall, receiver, three_failed):
    """This is also what happens to the failed runs of an earlier release."""
    three_failed(latest=True)
    assert failed(rowcall) == [(1, False), (2, False), (3, False)]
    rowcall.run("retry", "j")
    rowcall.configure_job(receiver.sink(body="{{ $Event }}", retry=[]), cursor=None, events="*")
    rowcall.once(code=1)
    assert (sent(receiver), failed(rowcall)) == ([("update", 3, "old")], [(1, True), (2, True)])


def test_a_retry_with_latest_sends_the_row_as_it_is(rowcall, receiver, three_failed):
    three_failed(latest=True)
    assert rowcall.run("retry", "j").stdout == "3 runs queued again\n"
    rowcall.once()
    assert sent(receiver) == [("update", 1, "new"), ("update", 3, "old")]
    assert (failed(rowcall), rowcall.sink_status()["pending"]) == ([], 0)


def test_overtaken_runs_are_sent_as_they_are_now_once_the_sink_has_latest(rowcall, receiver, three_failed):
    three_failed()
    rowcall.configure_job(receiver.sink(body="{{ $Event }}", latest=True), cursor=None, events="*")
    rowcall.once()
    assert rowcall.run("retry", "j").stdout == "3 runs queued again\n"
    rowcall.once()
    assert sent(receiver) == [("update", 1, "new"), ("update", 3, "old")]


def test_a_retry_with_latest_reads_the_related_rows_again(db, rowcall, receiver):
    db.execute("CREATE TABLE tags (t int, tag text); INSERT INTO tags VALUES (1, 'old')")
    db.insert("a")
    sink = receiver.sink(body={"v": "{{ v }}", "tag": "{{ $Related.tags[0].tag }}"}, retry=["1h"], latest=True)
    related = {"tags": "SELECT tag FROM tags WHERE t = {{ id }}"}
    rowcall.configure_job(sink, cursor=None, events="*", start="beginning", related=related)
    receiver.script = [500]
    rowcall.once(code=1)
    db.execute("UPDATE tags SET tag = 'new'")
    rowcall.advance_clock(7200)
    rowcall.once()
    assert [request.json for request in receiver.accepted()] == [{"v": "a", "tag": "new"}]


def test_the_rows_of_a_batch_are_read_again_together(db, rowcall, receiver):
    db.execute("CREATE TABLE tags AS SELECT n AS t, 'old' AS tag FROM generate_series(1, 100) n")
    db.insert(*["old"] * 100)
    body = {"id": "{{ id }}", "v": "{{ v }}", "tag": "{{ $Related.tags[0].tag }}"}
    related = {"tags": "SELECT tag, statement_timestamp()::text AS at FROM tags WHERE t = {{ id }}"}
    sink = receiver.sink(body=body | {"at": "{{ $Related.tags[0].at }}"}, retry=["1h", "1h"], latest=True, batch=100)
    rowcall.configure_job(sink, cursor=None, events=["delete", "insert"], start="beginning", related=related)
    receiver.respond = lambda request: 500
    rowcall.once(code=1)
    receiver.respond = lambda request: 200
    db.execute("UPDATE tags SET tag = 'new' || t; UPDATE t SET v = 'new' || id")
    rowcall.advance_clock(7200)
    rowcall.once()
    rows = [row for request in receiver.accepted() for row in request.json]
    assert sorted((row["id"], row["v"], row["tag"]) for row in rows) == [(n, f"new{n}", f"new{n}") for n in range(1, 101)]
    assert len({row["at"] for row in rows}) < 10


def test_an_event_in_the_log_does_not_undo_what_a_retry_has_read(db, rowcall, receiver):
    db.insert("a")
    rowcall.configure_job(receiver.sink(body="{{ $Event }}", retry=[], latest=True), cursor=None, events="*")
    rowcall.once()
    receiver.script = [500]
    db.execute("UPDATE t SET v = '1'")
    rowcall.once(code=1)
    receiver.stop()
    for value in "23":
        db.execute(f"UPDATE t SET v = '{value}'")
        rowcall.once(code=1)
    receiver.start()
    rowcall.run("retry", "j")
    rowcall.once()
    assert {value for _, _, value in sent(receiver)} == {"3"}


def test_a_version_that_only_a_retry_has_seen_is_replaced(db, rowcall, receiver):
    """No poll sees the row change and change back."""
    db.insert("a")
    sink = receiver.sink(body="{{ $Event }}", retry=["1h"], latest=True)
    rowcall.configure_job(sink, cursor=None, events="*", start="beginning", interval="24h")
    receiver.script = [500]
    receiver.respond = lambda request: receiver.hold()
    rowcall.start()
    wait_until(lambda: [run["tries"] for run in rowcall.runs()] == [1])
    db.execute("UPDATE t SET v = 'for a moment'")
    rowcall.advance_clock(7200)
    receiver.wait_for(2)
    db.execute("UPDATE t SET v = 'a'")
    receiver.release()
    expected = [("insert", None, "for a moment"), ("update", "for a moment", "a")]
    wait_for_value(lambda: brief(request.json for request in receiver.accepted()), expected)


@pytest.mark.parametrize(
    "failing, later",
    [
        ("UPDATE t SET v = 'b'", "DELETE FROM t"),
        ("UPDATE t SET v = 'b'", "UPDATE t SET v = 'c'"),
        ("DELETE FROM t", "INSERT INTO t (id, v) VALUES (1, 'c')"),
    ],
)
def test_a_retry_with_latest_clears_the_place_that_old_values_have_made(db, rowcall, receiver, failing, later):
    places = set()

    def keep(request):
        places.discard("/" + request.json["data"]["oldData"].get("v", ""))
        if request.json["event"] != "delete":
            places.add(request.path)
        return 200

    receiver.respond = keep
    db.insert("a")
    sink = receiver.sink("/{{ v }}", body="{{ $Event }}", retry=[], latest=True)
    rowcall.configure_job(sink, cursor=None, events="*", start="beginning")
    rowcall.once()
    receiver.script = [500]
    db.execute(failing)
    rowcall.once(code=1)
    db.execute(later)
    rowcall.once()
    rowcall.run("retry", "j")
    rowcall.once()
    assert places == set(db.column("SELECT '/' || v FROM t"))


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"type": "sql", "mirror": "copy", "latest": False}, "always holds each row's newest version"),
        ({"type": "file", "path": "x", "after": "a", "body": "{{ $Answer }}", "latest": True}, "cannot go with $Answer"),
    ],
)
def test_latest_is_refused_where_it_cannot_hold(rowcall, keys, complaint):
    rowcall.configure(sinks={"out": keys})
    done = rowcall.run("check", "--offline", code=None)
    assert done.returncode != 0 and complaint in done.stdout + done.stderr


def fail_an_update(db, rowcall, receiver, code=1):
    """Row 1 has been delivered, and its update to 'old' is refused once."""
    db.insert("a")
    rowcall.once()
    receiver.script = [500]
    db.execute("UPDATE t SET v = 'old', ts = now()")
    rowcall.once(code=code)
    sent(receiver)


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize(
    "before, after, table",
    [("t", "public.t", "t"), ("t", "public.t*", "t"), ("t", "t2", "t2"), ("public.t*", "public.t*", "t2")],
)
def test_a_retry_undoes_nothing_after_the_table_has_got_another_name(db, rowcall, receiver, latest, before, after, table):
    sink = receiver.sink(body="{{ $Event }}", retry=[], latest=latest)
    rowcall.configure_job(sink, table=before, cursor=None, events="*", start="beginning")
    fail_an_update(db, rowcall, receiver)
    if table != "t":
        db.execute(f"ALTER TABLE t RENAME TO {table}")
    rowcall.configure_job(sink, table=after, cursor=None, events="*", start="beginning")
    db.execute(f"UPDATE {table} SET v = 'new'")
    rowcall.once()
    rowcall.run("retry", "j")
    rowcall.once()
    assert sent(receiver) == [("update", 1, "new")] * (2 if latest else 1)
    assert failed(rowcall) == ([] if latest else [(1, True)])


@pytest.mark.parametrize(
    "later, values",
    [
        ("UPDATE t SET v = 'new', ts = now()", ["new", "new"]),
        ("DELETE FROM t", ["old"]),
        ("UPDATE t SET v = 'done'", ["old"]),
    ],
    ids=["changed", "deleted", "no longer fires"],
)
def test_a_retry_with_latest_in_a_job_of_inserts(db, rowcall, receiver, later, values):
    sink = receiver.sink(body="{{ $Event }}", retry=[], latest=True)
    rowcall.configure_job(sink, cursor="ts", start="beginning", when="v != 'done'")
    fail_an_update(db, rowcall, receiver)
    db.execute(later)
    rowcall.once()
    rowcall.run("retry", "j")
    rowcall.once()
    assert sent(receiver) == [("insert", 1, value) for value in values]


def test_an_automatic_retry_yields_to_the_rows_event_in_another_entity(db, rowcall, receiver):
    sink = receiver.sink(body="{{ $Event }}", retry=["1m"])
    rowcall.configure_job(sink, cursor=None, events="*", start="beginning", entity="v")
    fail_an_update(db, rowcall, receiver)
    db.execute("UPDATE t SET v = 'new'")
    rowcall.once()
    rowcall.advance_clock(600)
    rowcall.once(code=1)
    assert (sent(receiver), failed(rowcall)) == ([("update", 1, "new")], [(1, True)])


@pytest.mark.parametrize("latest", [False, True])
def test_a_later_step_gets_an_old_event_only_when_asked_to(db, rowcall, receiver, latest):
    sinks = {
        "first": receiver.sink(body="{{ $Event }}", retry=[], latest=latest),
        "out": rowcall.file_sink(body={"v": "{{ v }}"}, after="first"),
    }
    job = rowcall.job(cursor=None, events="*", start="beginning", sinks=list(sinks))
    rowcall.configure(jobs={"j": job}, sinks=sinks)
    fail_an_update(db, rowcall, receiver)
    db.execute("UPDATE t SET v = 'new'")
    rowcall.once()
    if latest:
        rowcall.run("retry", "j")
        rowcall.once(code=1)
    assert ([row["v"] for row in rowcall.rows()], failed(rowcall)) == (["a", "new"], [(1, True)])
    rowcall.run("retry", "j", "--overtaken")
    rowcall.once()
    assert [row["v"] for row in rowcall.rows()] == ["a", "new", "old"]


def test_another_jobs_delete_overtakes_at_a_shared_sink(db, rowcall, receiver):
    jobs = {
        "j": rowcall.job(cursor=None, events=["insert", "update"], start="beginning"),
        "deletes": rowcall.job(cursor=None, events=["delete"]),
    }
    rowcall.configure(jobs=jobs, sinks={"out": receiver.sink(body="{{ $Event }}", retry=[])})
    db.insert("a", "a")
    rowcall.once()
    receiver.script = [500] * 2
    db.execute("UPDATE t SET v = 'old'")
    rowcall.once(code=1)
    sent(receiver)
    db.execute("DELETE FROM t WHERE id = 1")
    rowcall.once()
    rowcall.run("retry", "j")
    rowcall.once()
    assert (sent(receiver), failed(rowcall)) == ([("delete", 1, "old"), ("update", 2, "old")], [(1, True)])


@pytest.mark.parametrize("is_reset", [False, True], ids=["renamed", "renamed and reset"])
def test_a_retry_with_latest_in_a_job_of_inserts_follows_a_renamed_table(db, rowcall, receiver, is_reset):
    sink = receiver.sink(body="{{ $Event }}", retry=[], latest=True)
    rowcall.configure_job(sink, cursor="ts", start="beginning")
    fail_an_update(db, rowcall, receiver)
    db.execute("ALTER TABLE t RENAME TO t2; UPDATE t2 SET v = 'new'")
    rowcall.configure_job(sink, table="t2", cursor="ts")
    if is_reset:
        rowcall.run("reset", "j", "--to", "now")
    rowcall.run("retry", "j")
    rowcall.once()
    assert set(sent(receiver)) == {("insert", 1, "new")}


def test_a_retry_with_latest_reads_nothing_from_a_table_that_was_named_by_mistake(db, rowcall, receiver):
    sink = receiver.sink(body="{{ $Event }}", retry=[], latest=True)
    rowcall.configure_job(sink, cursor="ts", start="beginning")
    fail_an_update(db, rowcall, receiver)
    db.execute("CREATE TABLE u (id int PRIMARY KEY, ts timestamptz, v text); INSERT INTO u VALUES (1, '2001-01-01', 'of u')")
    rowcall.configure_job(sink, table="u", cursor="ts")
    rowcall.run("retry", "j")
    rowcall.once(code=1)
    assert sent(receiver) == [("insert", 1, "old")]


def queue_moves(db, rowcall, receiver, *values, **keys):
    """Row 1 goes through these entities while the receiver is down. Then row 2 moves to another."""
    rowcall.configure_job(receiver.sink(body="{{ $Event }}", **keys), cursor=None, events="*", entity="v")
    db.insert("a", "a")
    rowcall.once()
    receiver.stop()
    for key, value in [*((1, value) for value in values), (2, "z")]:
        db.execute(f"UPDATE t SET v = '{value}' WHERE id = {key}")
        rowcall.once(code=1)
    receiver.start()


def test_concurrency_keeps_the_order_of_a_row_that_changes_its_entity(db, rowcall, receiver):
    queue_moves(db, rowcall, receiver, "b", "c", "d", concurrency=4)
    receiver.respond = lambda request: receiver.hold() if request.json["data"]["newData"]["v"] == "b" else 200
    rowcall.start()
    wait_until(receiver.accepted)
    assert {request.json["data"]["newData"]["v"] for request in receiver.requests} <= {"b", "z"}
    receiver.release()
    wait_until(lambda: len(receiver.accepted()) == 4)
    assert [value for _, key, value in sent(receiver) if key == 1] == ["b", "c", "d"]


def test_no_probe_is_a_later_event_of_the_refused_row(db, rowcall, receiver):
    queue_moves(db, rowcall, receiver, "b", "c")
    receiver.respond = lambda request: 200 if receiver.accepted() or request.json["data"]["newData"]["v"] != "b" else 503
    rowcall.start()
    wait_until(lambda: len(receiver.accepted()) == 3)
    assert [value for _, _, value in sent(receiver)] == ["z", "b", "c"]


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("wait", [500, 429], ids=["for a retry", "in the log"])
def test_another_jobs_delete_is_not_undone_by_a_run_that_waits(db, rowcall, receiver, wait, latest):
    jobs = {
        "j": rowcall.job(cursor=None, events=["insert", "update"]),
        "deletes": rowcall.job(table="public.t", cursor=None, events=["delete"]),
    }
    rowcall.configure(jobs=jobs, sinks={"out": receiver.sink(body="{{ $Event }}", retry=["1m"], latest=latest)})
    db.insert("a", "a")
    rowcall.once()
    receiver.respond = lambda request: wait
    db.execute("UPDATE t SET v = 'old'")
    rowcall.once(code=1)
    receiver.respond = lambda request: 200
    db.execute("DELETE FROM t WHERE id = 1")
    rowcall.once("--job", "deletes")
    rowcall.advance_clock(600)
    rowcall.once(code=0 if latest else 1)
    assert (sent(receiver), failed(rowcall)) == ([("delete", 1, "old"), ("update", 2, "old")], [] if latest else [(1, True)])
    if not latest:
        rowcall.run("retry", "j", "--overtaken")
        rowcall.once()
        assert sent(receiver) == [("update", 1, "old")]


def test_another_jobs_delete_waits_for_a_try_that_is_in_flight(db, rowcall, receiver):
    jobs = {
        "j": rowcall.job(cursor=None, events=["insert", "update"]),
        "deletes": rowcall.job(cursor=None, events=["delete"]),
    }
    rowcall.configure(jobs=jobs, sinks={"out": receiver.sink(body="{{ $Event }}", latest=True)})
    db.insert("a")
    rowcall.once()
    receiver.respond = lambda request: receiver.hold() if request.json["event"] == "update" else 200
    rowcall.start()
    db.execute("UPDATE t SET v = 'old'")
    wait_until(lambda: receiver.requests)
    db.execute("DELETE FROM t")
    wait_until(lambda: rowcall.job_status("deletes")["pending"] or len(receiver.requests) > 1)
    assert [request.json["event"] for request in receiver.requests] == ["update"]
    receiver.release()
    wait_until(lambda: len(receiver.accepted()) == 2)
    assert [kind for kind, _, _ in sent(receiver)] == ["update", "delete"]
