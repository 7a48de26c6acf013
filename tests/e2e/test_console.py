"""The console's API, and its page in Chromium."""

import contextlib
import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from support.actions import DATABASES, create_missing_tables
from support.waiting import wait_for_value, wait_until

TOKEN = "console-tøken"
BIG = 9007199254740993
MARKUP = '<img src=x onerror="document.title=1">'
RULES = {"job": "j", "sink": "out"}
COPY = 'return { op = "insert", table = "copies", row = { id = row.id } }'
WAITING_FOR_RULES = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'rules'::regclass"
CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900""".split()


def raw_get(path):
    return f"GET {path} HTTP/1.1\r\nHost: agent\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in CHROMIUM_FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


class Page:
    def __init__(self, browser, web):
        self.browser = browser
        self.url = f"http://{web.address}/"

    def sign_in(self, token=TOKEN):
        self.browser.get(self.url)
        self.type("#token", token + "\n")

    def find(self, selector, by=By.CSS_SELECTOR):
        def shown():
            return [each for each in self.browser.find_elements(by, selector) if each.is_displayed()]

        return wait_until(shown, selector)[0]

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(each => each.value || each.textContent)", selector
        )

    def expect(self, selector, *texts):
        wait_for_value(lambda: self.texts(selector), list(texts))

    def type(self, selector, text):
        self.find(selector).clear()
        self.find(selector).send_keys(text)

    def click(self, label):
        self.find(f"//button[text()='{label}']", By.XPATH).click()


@pytest.fixture
def page(browser, web):
    """A script error or a breach of the page's own policy fails the test."""
    yield Page(browser, web)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def failed_runs(db, rowcall, web, receiver):
    """One good run, and two failed ones."""
    db.execute("INSERT INTO t (id, v) VALUES (1, 'good'), (2, 'bad'), (%s, %s)", BIG, MARKUP)
    receiver.script = [200, 500, 404]
    rowcall.configure_job(receiver.sink(retry=[]), web.agent(token=TOKEN), start="beginning", columns=["v"])
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 2)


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
        ("rules/try", RULES, (404, 'job "j" has no sink "out" with a rules_table')),
        ("runs?status=x", None, (400, 'status must be "queued", "running", "ok", "failed" or "skipped"')),
        (f"row?id={unknown}", None, (404, f"{unknown} has no failed run")),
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


def test_signing_in_pausing_and_losing_the_agent(db, rowcall, web, page):
    rowcall.configure_job(agent=web.agent(token=TOKEN))
    rowcall.start()
    page.sign_in("wrong")
    page.expect("#sign-in-problem", "That is not the agent's token.")
    page.sign_in()
    page.expect("h3 .pill", "ok")
    page.expect("#summary", "1 job, all is well")
    page.click("Pause")
    page.expect("h3 .pill", "paused")
    assert rowcall.job_status()["state"] == "paused"
    db.insert("a")
    page.click("Resume")
    rowcall.wait_for_values("a")
    page.expect("#runs .pill", "ok")
    wait_until(lambda: page.texts(".rate small") != ["peak 0/s"], "the plot to show the row")
    rowcall.stop()
    assert page.find("#offline").text.startswith("What is shown is out of date.")


def test_a_failed_row_shows_as_exact_text_and_can_be_retried_or_discarded(rowcall, receiver, failed_runs, page):
    page.sign_in()
    page.expect("#summary", "1 job, 1 needs attention")
    page.find("button.link").click()
    page.expect("#runs .pill", "failed", "failed")
    page.type("#filter-text", "http 404")
    page.expect("#runs .pill", "failed")
    page.click("Row")
    escaped = MARKUP.replace('"', '\\"')
    page.expect("#runs pre", f'{{\n  "id": {BIG},\n  "v": "{escaped}"\n}}')
    assert page.texts("#runs img") == []

    page.browser.set_window_size(390, 800)
    assert page.browser.execute_script("return document.body.scrollWidth <= document.body.clientWidth")
    page.browser.set_window_size(1280, 900)

    page.click("Retry")
    wait_for_value(receiver.values, ["good", MARKUP])
    page.type("#filter-text", "")
    page.click("Discard failed")
    page.browser.switch_to.alert.accept()
    page.expect("#toast", "1 run discarded")
    Select(page.find("#filter-status")).select_by_visible_text("Any status")
    page.expect("#runs .pill", "skipped", "ok", "ok")


def test_a_comma_in_a_quoted_column_survives_the_rule_editor(db, rowcall, rules, page):
    create_missing_tables(db, rowcall)
    insert = "INSERT INTO rules (name, source_table, script, trigger_cols) VALUES ('copy', 't', %s, %s)"
    db.execute(insert, COPY, json.dumps(["a, b", '"c"", d"', "e f"]))
    page.sign_in()
    page.click("Rules")
    page.expect("#rule-columns", '"a, b", "c"", d", e f')
    wait_until(lambda: page.texts("#sample-row") != [""], "the sample")
    page.click("Try and save")
    saved = (2, ['"a, b"', '"c"", d"', "e f"])
    wait_for_value(lambda: db.execute("SELECT version, trigger_cols FROM rules"), [saved])


def test_a_rule_is_tried_saved_changed_and_deleted(db, rowcall, rules, page):
    create_missing_tables(db, rowcall)
    page.sign_in()
    page.click("Rules")
    page.expect("#sample-row", f'{{\n  "id": {BIG},\n  "v": "old"\n}}')
    page.type("#rule-name", "copy")
    page.type("#rule-columns", "v, id")
    page.find("#rule-events [value=delete]").click()
    page.type("#rule-script", "error('no good', 0)")
    page.click("Try and save")
    assert "no good" in page.find("#rule-result.problem").text
    assert db.value("SELECT count(*) FROM rules") == 0

    page.type("#rule-script", COPY)
    page.click("Try and save")
    page.expect("#rule-list button", "copy")
    assert f'"id": {BIG}' in page.find("#rule-result").text
    saved = "SELECT name, source_table, trigger_cols, on_events, enabled, version FROM rules"
    assert db.execute(saved) == [("copy", "t", ["v", "id"], ["insert", "update"], True, 1)]
    db.execute("INSERT INTO t (id) VALUES (%s)", BIG + 2)
    wait_for_value(lambda: db.column("SELECT id FROM copies"), [BIG + 2])

    page.find("#rule-enabled").click()
    page.click("Try and save")
    page.expect("#rule-list .pill", "off")
    assert db.execute("SELECT enabled, version FROM rules") == [(False, 2)]
    page.click("Delete")
    page.browser.switch_to.alert.accept()
    page.expect("#rule-result", "Deleted.")
    assert db.execute(saved) == []
