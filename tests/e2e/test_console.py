"""The console's API. Its page is in test_console_page.py and test_console_rules.py."""

import contextlib

import pytest

from support.actions import DATABASES, create_missing_tables
from support.browser import READ_TOKEN, TOKEN
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until

BIG = 9007199254740993
RULES = {"job": "j", "sink": "out"}
COPY = 'return { op = "insert", table = "copies", row = { id = row.id } }'
WAITING_FOR_RULES = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'rules'::regclass"


def raw_get(path):
    return f"GET {path} HTTP/1.1\r\nHost: agent\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()


@pytest.fixture
def rules(db, rowcall, web):
    """A job with a rules_table, whose tables are not there yet."""
    db.execute("CREATE TABLE copies (id bigint)")
    sink = {"type": "lua", "database": "out", "rules_table": "rules", "receipts": "receipts"}
    db.execute("INSERT INTO t (id, v) VALUES (%s, 'old')", BIG)
    rowcall.configure_job(sink, web.agent(token=TOKEN), DATABASES, database="shop", columns=["v"])
    rowcall.start()
    rowcall.wait_for_state("ok")


def test_the_console_is_off_without_a_token_and_a_reload_turns_it_on(rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.start()
    for path in ["/", "/main.js", "/api/status"]:
        assert web.get(path, token=TOKEN).refusal == (404, "the console is off")
    rowcall.configure_job(agent=web.agent(token=TOKEN))
    assert rowcall.reload()
    assert web.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert [job["name"] for job in web.get("/api/status", token=TOKEN).json["jobs"]] == ["j"]


def test_the_api_needs_the_token_and_refuses_other_sites(rowcall, web):
    rowcall.configure_job(agent=web.agent(token=TOKEN))
    rowcall.start()

    def pause(token=TOKEN, **headers):
        return web.post("/api/pause", {"job": "j"}, token=token, headers=headers)

    assert pause(None).status == pause("wrong").status == web.get("/api/runs").status == 401
    for foreign in [{"Origin": "http://elsewhere.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]:
        assert pause(**foreign).refusal == (403, "requests from other sites are refused")
    assert web.get("/api/pause", token=TOKEN).status == 405
    assert pause(Origin=f"http://{web.address}").json == {"changed": True}
    assert pause(**{"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}).json == {"changed": False}


def test_the_api_says_what_is_wrong_with_a_request(rowcall, web):
    rowcall.configure_job(agent=web.agent(token=TOKEN), enabled=False)
    rowcall.start()
    unknown = "evt_" + "0" * 27 + "1"
    for path, body, refusal in [
        ("pause", {}, (400, '"job" is missing')),
        ("pause", {"job": 1}, (400, '"job" must be a string')),
        ("resume", {"job": "j"}, (409, 'job "j" stays paused, since it has enabled = false')),
        ("retry", {"job": "x"}, (404, 'this agent runs no job "x"')),
        ("retry", {"job": "j", "sink": "x"}, (404, 'job "j" has no sink "x"')),
        ("discard", {"job": "j", "id": ""}, (400, '"" is no event id')),
        ("discard", {"job": "j", "id": unknown}, (404, f'job "j" has no failed or retrying run of {unknown}')),
        ("discard", {"job": "j", "selection": []}, (400, '"selection" must be what /api/discardable has given')),
        ("discardable?job=x", None, (404, 'this agent runs no job "x"')),
        ("rules/try", RULES, (404, 'job "j" has no sink "out" with a rules_table')),
        ("runs?status=x", None, (400, 'status must be "queued", "running", "ok", "failed" or "skipped"')),
        ("runs?after=x", None, (400, '"x" is no place in the list of runs')),
        ("runs?limit=0", None, (400, "limit must be a whole number from 1 to 1000")),
        ("jobs?offset=-1", None, (400, "offset must be a whole number from 0 to 1000000000")),
        ("jobs?show=x", None, (400, 'show must be "unwell" or "paused"')),
        (f"row?id={unknown}", None, (404, f"{unknown} has no failed or waiting run")),
    ]:
        assert web.request("GET" if body is None else "POST", f"/api/{path}", body, TOKEN).refusal == refusal


def test_the_rules_api_refuses_what_would_break_or_overwrite(db, rowcall, web, rules):
    def post(action, **keys):
        rule = RULES | {"name": "r", "source_table": "t", "script": COPY}
        return web.post(f"/api/rules/{action}", rule | keys, token=TOKEN)

    missing = web.get("/api/rules?job=j&sink=out", token=TOKEN)
    assert missing.refusal == (422, "the rules table rules does not exist")
    db.execute(missing.json["hint"])
    assert post("save", script="return {").status == 422
    assert post("save", on_events="insert").refusal == (400, '"on_events" must be a JSON array')
    assert post("try", row="[]").refusal == (422, "row: it must be a JSON object")
    assert post("try", row="{}", script="while true do end").status == 422
    assert post("save").json == {"version": 1}
    assert post("save").refusal == (422, 'there is a rule "r" already')
    assert post("save", version=1).json == {"version": 2}
    assert post("save", version=1).refusal == (422, 'rule "r" was changed or deleted meanwhile')
    assert post("save", version=2, script="return {", enabled=False).json == {"version": 3}
    assert post("save", version=3, source_table="a b", enabled=False).status == 422
    assert post("delete", name="x").refusal == (404, 'there is no rule "x"')


def test_an_editor_that_waits_for_its_database_does_not_delay_a_stop(db, rowcall, web, rules):
    create_missing_tables(db, rowcall)
    db.begin().execute("LOCK rules")
    with web.connect(raw_get("/api/rules?job=j&sink=out")):
        wait_until(lambda: db.value(WAITING_FOR_RULES), "the editor's query")
        rowcall.service.stop(timeout=10)


@pytest.mark.concurrent
def test_the_editor_takes_four_requests_at_once_and_a_crowd_drops_none_of_them(db, rowcall, web, rules):
    create_missing_tables(db, rowcall)
    lock = db.begin()
    lock.execute("LOCK rules")
    path = "/api/rules?job=j&sink=out"
    with contextlib.ExitStack() as stack:
        editors = [stack.enter_context(web.connect(raw_get(path))) for _ in range(4)]
        wait_for_value(lambda: db.value(WAITING_FOR_RULES), 4)
        for _ in range(200):
            stack.enter_context(web.connect())
        assert web.get(path, token=TOKEN).refusal == (503, "the rules editor is busy")
        lock.execute("COMMIT")
        assert [editor.recv(12) for editor in editors] == [b"HTTP/1.1 200"] * 4


def test_an_answer_that_is_not_taken_is_given_up(db, rowcall, web, rules):
    size = 20 << 20  # This is more than the buffers of both sockets hold.
    rowcall.run("pause", "j")
    db.execute("UPDATE t SET v = repeat('x', %s)", size)
    with web.connect(raw_get("/api/rules/sample?job=j&table=t")) as idle:
        assert idle.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not web.accepted_descriptors(rowcall.service.pid), "the agent to hang up")
        assert len(idle.makefile("rb").read()) < size


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE rules SET script = 'return'",
        "UPDATE rules SET on_events = '[\"insert\"]'",
        "DELETE FROM rules; INSERT INTO rules (name, source_table, script) VALUES ('r', 't', 'return')",
    ],
)
def test_a_rule_that_was_changed_by_sql_is_neither_overwritten_nor_deleted(db, rowcall, web, rules, edit):
    create_missing_tables(db, rowcall)
    db.execute("INSERT INTO rules (name, source_table, script) VALUES ('r', 't', %s)", COPY)
    (seen,) = web.get("/api/rules?job=j&sink=out", token=TOKEN).json
    db.execute(edit)
    edited = db.execute("SELECT * FROM rules")
    for action in ["save", "delete"]:
        answer = web.post(f"/api/rules/{action}", RULES | seen, token=TOKEN)
        assert answer.refusal == (422, 'rule "r" was changed or deleted meanwhile')
    assert db.execute("SELECT * FROM rules") == edited


def test_an_edit_leaves_a_rule_of_the_same_name_for_another_table_alone(db, rowcall, web, rules):
    create_missing_tables(db, rowcall)
    db.execute("ALTER TABLE rules DROP CONSTRAINT rules_pkey")
    db.execute("INSERT INTO rules (name, source_table, script) VALUES ('r', 't', 'return'), ('r', 'u', 'return')")
    seen = {rule["source_table"]: rule for rule in web.get("/api/rules?job=j&sink=out", token=TOKEN).json}
    assert web.post("/api/rules/save", RULES | seen["t"] | {"script": COPY}, token=TOKEN).json == {"version": 2}
    assert web.post("/api/rules/delete", RULES | seen["u"], token=TOKEN).json == {"deleted": "r"}
    assert db.execute("SELECT source_table, script FROM rules") == [("t", COPY)]


def test_the_read_token_changes_nothing_and_shows_no_rows_or_rules(db, rowcall, web, receiver):
    db.execute("INSERT INTO t (id, v) VALUES (4711, 'a private remark')")
    receiver.respond = lambda request: Reply(422, body=b"cannot take " + request.body)
    agent = web.agent(token=TOKEN, read_token=READ_TOKEN)
    rowcall.configure_job(receiver.sink(retry=[]), agent, start="beginning", webhook_token="hook")
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 1)

    (run,) = web.get("/api/runs?key=4711", token=READ_TOKEN).json
    assert (run["status"], run["key"], len(run["attempts"])) == ("failed", 4711, 1)
    for path in ["status", "jobs", "runs", "runs?search=private"]:
        assert ("private" in web.get(f"/api/{path}", token=TOKEN).text) == path.startswith("runs")
        answer = web.get(f"/api/{path}", token=READ_TOKEN)
        assert answer.status == 200 and "private" not in answer.text
    assert web.get("/api/runs?search=private", token=READ_TOKEN).json == []

    for path in [f"row?id={run['id']}", "discardable?job=j", "rules?job=j&sink=out", "rules/sample?job=j&table=t"]:
        assert web.get(f"/api/{path}", token=READ_TOKEN).status == 403
    for path in ["retry", "discard", "pause", "resume", "rules/try", "rules/save", "rules/delete"]:
        assert web.post(f"/api/{path}", RULES, token=READ_TOKEN).status == 403
    assert web.post("/jobs/j/fire", {}, token=READ_TOKEN).status == 401
    assert rowcall.wait_for_state("ok")["failed"] == 1


def test_the_read_token_sees_no_row_value_in_a_polls_error(db, rowcall, web):
    db.insert("a private remark")
    rowcall.configure_job(agent=web.agent(token=TOKEN, read_token=READ_TOKEN), start="beginning", where="v::int > 0")
    rowcall.start()
    rowcall.wait_for_state("failing")
    assert "private" in web.get("/api/status", token=TOKEN).text
    assert "private" not in web.get("/api/status", token=READ_TOKEN).text


def test_the_read_token_works_alone_and_a_reload_replaces_it(rowcall, web):
    rowcall.configure_job(agent=web.agent(read_token=READ_TOKEN))
    rowcall.start()
    assert web.get("/").status == 200
    assert web.get("/api/jobs", token=READ_TOKEN).json["read_only"]
    rowcall.configure_job(agent=web.agent(read_token="another"))
    assert rowcall.reload()
    assert web.get("/api/jobs", token=READ_TOKEN).status == 401


def test_a_read_token_that_cannot_work_is_refused(rowcall, web):
    for agent, message in [
        ({"read_token": READ_TOKEN}, "read_token has no effect without listen"),
        (web.agent(token=TOKEN, read_token=TOKEN), "read_token is the same as token"),
    ]:
        rowcall.configure_job(agent=agent)
        done = rowcall.run("check", code=None)
        assert done.returncode != 0 and message in done.stdout + done.stderr


def test_the_example(db, rowcall, web):
    db.execute("CREATE TABLE orders (id int PRIMARY KEY)")
    rowcall.use_example("console.toml", {"127.0.0.1:9464": web.address})
    rowcall.secret("console-token", TOKEN)
    rowcall.secret("support-token", READ_TOKEN)
    rowcall.once()
    db.execute("INSERT INTO orders VALUES (4711)")
    rowcall.start()
    wait_for_value(lambda: [run["status"] for run in web.get("/api/runs?key=4711", token=READ_TOKEN).json], ["ok"])
    assert web.post("/api/pause", {"job": "new-orders"}, token=TOKEN).json == {"changed": True}
