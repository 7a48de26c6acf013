"""What a receiver, a command, a broker, a script or the server says about a row stays with its run.

A marker is planted in rows, answers, related rows and secrets, and everything that can fail echoes it.
"""

import base64
import contextlib
import json
import random
import re
import sqlite3
from urllib.parse import quote

import pytest

from support.browser import READ_TOKEN, TOKEN
from support.receiver import Reply
from support.targets import TARGETS
from support.waiting import wait_for_value, wait_until

SEED = 22
MARKER = "".join(random.Random(SEED).choices("bcdfghjkmnpqrstvwxz", k=12))
ENCODINGS = [
    lambda text: text,
    str.upper,
    lambda text: text[::-1],
    lambda text: text.encode().hex(),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: "".join(f"\\u{ord(letter):04x}" for letter in text),
    lambda text: "".join(f"%{ord(letter):02X}" for letter in text),
]
SPELLINGS = [encode(MARKER) for encode in ENCODINGS]
SHOWS_THE_REST = r"`rowcall (runs --id evt_\w+|runs --job \S+ --sink \S+|status|check)` shows the rest"


def holds_marker(text):
    """Also as part of JSON, which doubles each backslash."""
    return any(spelling[:12] in text.replace("\\\\", "\\") for spelling in SPELLINGS)


def public_texts(rowcall, web):
    """Everything that is for people who may not see rows."""
    paths = ["/metrics", "/healthz", "/api/status", "/api/jobs", "/api/runs?limit=1000"]
    texts = {path: web.get(path, token=READ_TOKEN).text for path in paths}
    problems = [job["problems"] for job in rowcall.status()["jobs"]]
    return texts | {"log": rowcall.log(), "alerts": json.dumps(rowcall.rows()), "problems": json.dumps(problems)}


def assert_nothing_leaks(rowcall, web):
    for place, text in public_texts(rowcall, web).items():
        assert not [line for line in re.split(r"[\n{]", text) if holds_marker(line)], place
    for spelling in SPELLINGS:
        assert web.get(f"/api/runs?search={quote(spelling[:12])}", token=READ_TOKEN).json == []


def wait_for_alerts(rowcall, jobs):
    def alerted():
        return {job for alert in rowcall.rows() for job in alert.get("jobs", [alert["job"]])}

    def all_are_alerted():
        rowcall.advance_clock(60)  # Past the wait before an alert, and the limit on floods.
        return alerted() >= set(jobs)

    wait_until(all_are_alerted, "an alert for each job")


def configure(rowcall, web, jobs, sinks):
    agent = web.agent(token=TOKEN, read_token=READ_TOKEN, alerts=["chat"])
    rowcall.configure(agent=agent, jobs=jobs, sinks=sinks | {"chat": rowcall.file_sink()})


def test_no_echo_of_a_marker_reaches_the_log_an_alert_a_metric_or_the_read_token(
    db, rowcall, web, receiver, mail_server
):
    draw = random.Random(SEED)

    def echo():
        return " ".join(draw.sample(SPELLINGS[1:], 3))

    db.insert(MARKER)
    db.execute(f"""
        CREATE TABLE notes AS SELECT '{MARKER}' AS note;
        CREATE TABLE numbers (id int PRIMARY KEY, v int);
        CREATE TABLE rules (name text, source_table text, script text, version int, enabled boolean,
                            trigger_cols jsonb, on_events jsonb);
        INSERT INTO rules VALUES ('broken', 't', 'return 1 {MARKER}', 1, true, '[]', '[]');
        CREATE FUNCTION refuse(v text, code text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            RAISE WARNING '%', v;
            RAISE '% %', reverse(v), encode(v::bytea, 'hex') USING ERRCODE = code, HINT = v, DETAIL = v;
        END $$;
        GRANT SELECT ON notes TO reader
    """)
    rowcall.secret("header", f"{MARKER}/a+b==")
    rowcall.secret("writer", db.dsn("writer"))
    mail_server.script = [f"554 5.7.1 {echo()}"]

    def respond(request):
        status = int(request.path[1:4])
        said = f"{echo()} {request.headers.get('X-Key')}".replace("/", "\\/")
        return Reply(status, body=f'{{"error": "{echo()}", "error_description": "{said}"}}'.encode())

    receiver.respond = respond

    def http(status, **keys):
        return {"type": "http", "url": f"{receiver.url}/{status}", "headers": {"X-Key": {"secret": "header"}}} | keys

    def sql(statement):
        return {"type": "sql", "database": "target", "statements": [statement]}

    def lua(script):
        return {"type": "lua", "database": "target", "script": script}

    def file(**keys):
        return rowcall.file_sink(path="unused", **keys)

    oauth2 = {"token_url": f"{receiver.url}/400", "client_id": "me", "client_secret": {"secret": "header"}}
    fails = "$error($base64encode(v))"
    # Each case is a job and its sink.
    cases = {
        "http-failed": ({}, http(500)),
        "http-rejected": ({}, http(422, reject_on=[422], batch=5)),
        "http-outage": ({}, http(503)),
        "http-expect": ({}, http(200, expect="$error(error)")),
        "oauth": ({}, http(200, oauth2=oauth2)),
        "shell": ({}, {"type": "shell", "command": "echo {{ v }}; echo {{ v }} | rev >&2; exit 3"}),
        "smtp": ({}, mail_server.sink()),
        "address": ({}, mail_server.sink(to="{{ v }}")),
        "template": ({}, file(body="{{ $error(v) }}")),
        "sink-when": ({}, file(when=fails)),
        "job-when": ({"when": fails}, file()),
        "related-row": ({"related": {"n": "SELECT note FROM notes"}}, file(when="$error($Related.n[0].note)")),
        "related-value": ({"related": {"n": "SELECT {{ v }}::text::int"}}, file()),
        "answer": ({"sinks": ["first", "answer"]}, file(after="first", body="{{ $error($Answer.error) }}")),
        "sql-value": ({}, sql("INSERT INTO numbers VALUES (1, {{ v }})")),
        "sql-name": ({}, sql("SELECT {{ v }}::text::regclass")),
        "mirror": ({}, {"type": "sql", "database": "target", "mirror": "numbers"}),
        "lua-error": ({}, lua("error(row.v:upper(), 0)")),
        "lua-operation": ({}, lua('return { op = "insert", table = "numbers", [row.v] = 1 }')),
        "lua-table": ({}, lua('return { op = "insert", table = row.v, row = { id = 1 } }')),
    }
    for code in ["P0001", "23505", "42501", "53100", "25006", "57014"]:
        cases[f"raise-{code}"] = ({}, sql(f"SELECT refuse({{{{ v }}}}, '{code}')"))
    failing_polls = {
        "where-value": {"where": "v::int > 0"},
        "where-raise": {"where": "refuse(v, '42501')"},
        "related-raise": {"related": {"n": "SELECT refuse({{ v }}, '53100')"}},
    }

    def job(name, keys):
        return rowcall.job(**{"database": "shop", "start": "beginning", "sinks": [name]} | keys)

    jobs = {name: job(name, keys) for name, (keys, _) in cases.items()}
    jobs |= {name: job("unused", keys) for name, keys in failing_polls.items()}
    jobs |= {"rules": job("rules", {}), "hook": {"webhook_token": "hook", "sinks": ["sink-when"]}}
    sinks = {name: sink | {"retry": []} for name, (_, sink) in cases.items()}
    sinks |= {"first": http(200), "unused": file(), "chat": rowcall.file_sink()}
    sinks["rules"] = {"type": "lua", "database": "target", "rules_table": "rules"}
    databases = {"shop": {"connection": {"secret": "shop-db"}}, "target": {"connection": {"secret": "writer"}}}
    agent = web.agent(token=TOKEN, read_token=READ_TOKEN, alerts=["chat"])
    rowcall.configure(agent=agent, jobs=jobs, sinks=sinks, databases=databases)
    rowcall.start()
    assert web.post("/jobs/hook/fire", {"v": MARKER}, token="hook").status == 202

    def jobs_with_words(runs):
        return {run["job"] for run in runs if holds_marker(json.dumps(run["attempts"]) + str(run["error"]))}

    wait_for_value(lambda: jobs_with_words(rowcall.runs()), {*cases, "hook", "rules"})
    wait_for_alerts(rowcall, jobs)
    assert_nothing_leaks(rowcall, web)

    assert jobs_with_words(web.get("/api/runs", token=TOKEN).json) == {*cases, "hook", "rules"}
    assert web.get(f"/api/runs?search={MARKER}", token=TOKEN).json
    for status in [rowcall.status(), web.get("/api/status", token=TOKEN).json]:
        assert {job["name"] for job in status["jobs"] if holds_marker(job["error_in_full"] or "")} == set(failing_polls)
    assert holds_marker(rowcall.run("status").stdout)
    assert holds_marker(rowcall.run("test", "job-when", code=None).stdout)
    assert f"near '{MARKER}'" in rowcall.run("check", code=1).stdout
    assert "a+b" not in json.dumps(rowcall.runs())

    # What is left is enough to act on.
    for status in rowcall.status()["jobs"]:
        assert re.search(SHOWS_THE_REST, status["problems"][0]["cause"]), status["name"]
    (run,) = rowcall.runs("--job", "http-failed")
    sentence = f"HTTP 500 (`rowcall runs --id {run['id']}` shows the rest)"
    assert all(sentence in public_texts(rowcall, web)[place] for place in ["log", "/api/jobs", "/api/runs?limit=1000"])
    assert holds_marker(rowcall.run("runs", "--id", run["id"]).stdout)

    # The history keeps the two kinds of words apart as well.
    receiver.respond = lambda request: 200
    rowcall.run("retry", "http-failed")
    wait_for_value(lambda: [run["status"] for run in rowcall.runs("--job", "http-failed")], ["ok"])
    assert jobs_with_words(rowcall.runs("--job", "http-failed"))
    assert_nothing_leaks(rowcall, web)


@pytest.mark.parametrize("target", ["redis-stream", "amqp", "kafka", "nats"])
def test_a_name_that_a_broker_refuses_stays_with_its_run(request, db, rowcall, web, target):
    db.execute(f"ALTER TABLE t ADD place text DEFAULT '{MARKER}'")
    db.insert("a")
    queue = TARGETS[target](request)
    sinks = {"out": queue.keys()}
    if target == "redis-stream":
        queue.broker.call("SET", f"{queue.name}:{MARKER}", "no stream")
    if target == "kafka":
        queue.broker.deny_topic(f"{queue.name}.{MARKER}")
        sinks["other"] = queue.keys() | {"topic": "{{ place & '!' }}"}
    if target == "amqp":
        sinks["other"] = queue.keys() | {"exchange": "{{ place }}"}
    sinks = {name: sink | {"retry": []} for name, sink in sinks.items()}
    configure(rowcall, web, {"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks)
    rowcall.start()
    wait_for_value(lambda: [MARKER in run["error"] for run in rowcall.runs("--status", "failed")], [True] * len(sinks))
    wait_for_alerts(rowcall, ["j"])
    assert_nothing_leaks(rowcall, web)


def test_the_texts_that_a_release_has_saved_count_as_outside_words(db, rowcall, web, receiver):
    db.insert("a")
    receiver.respond = lambda request: 500
    job = rowcall.job(start="beginning")
    configure(rowcall, web, {"j": job}, {"out": receiver.sink(retry=[])})
    rowcall.once(code=1)
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state, state:
        state.execute("UPDATE runs SET error = ?", [f"HTTP 500: {MARKER}"])
        state.execute("UPDATE sinks SET outage = ? WHERE name = 'out'", [f"HTTP 503: {MARKER}"])
        state.execute("UPDATE health SET state = 'failing', error = ?1, hint = ?1", [MARKER])
    configure(rowcall, web, {"j": job | {"enabled": False}}, {"out": receiver.sink(retry=[])})
    rowcall.start()
    assert_nothing_leaks(rowcall, web)
    assert rowcall.runs("--status", "failed")[0]["error"] == f"HTTP 500: {MARKER}"
    assert rowcall.job_status()["error_in_full"] == MARKER


def test_a_failure_without_a_row_in_it_is_told_whole(db, rowcall):
    db.insert("a")
    rowcall.secret("shop-db", db.dsn("writer"))
    sinks = {
        "sql": {"type": "sql", "statements": ["INSERT INTO gone VALUES ({{ v }})"], "retry": []},
        "lua": {"type": "lua", "script": 'return { op = "insert", table = "lost", row = { v = row.v } }', "retry": []},
        "mirror": {"type": "sql", "mirror": "absent"},
        "truncate": {"type": "sql", "statements": ["TRUNCATE void"], "retry": []},
    }
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    log = rowcall.once(code=1).stderr
    assert all(f'relation "{name}" does not exist' in log for name in ["gone", "lost", "absent", "void"])
    assert "shows the rest" not in log


def test_a_value_in_the_message_about_a_limit_stays_with_its_run(db, rowcall):
    db.execute("""
        CREATE TYPE mood AS ENUM ('bad');
        CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE plpgsql AS $$BEGIN RETURN to_json(chr(98765431)); END$$;
        CREATE CAST (mood AS json) WITH FUNCTION as_json(mood);
        ALTER TABLE t ADD m mood;
        INSERT INTO t (v, m) VALUES ('98765432', NULL), ('a', 'bad')""")
    rowcall.secret("shop-db", db.dsn("writer"))
    rowcall.configure_job({"type": "sql", "statements": ["SELECT chr({{ v }}::text::int)"], "retry": []}, start="beginning")
    assert "9876543" not in rowcall.once(code=1).stderr
    assert sorted(run["error"][-8:] for run in rowcall.runs("--status", "failed")) == ["98765431", "98765432"]
