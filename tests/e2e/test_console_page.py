"""The console's jobs and runs, in Chromium."""

import subprocess

import pytest
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from support.browser import DESKTOP, PHONE, READ_TOKEN, TOKEN, Page
from support.ports import HOST, free_port, wait_for_port
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until

BIG = 9007199254740993
MARKUP = '<img src=x onerror="document.title=1">'
STATUSES, KEYS, NAMES = "#runs td > .pill", "#runs .key", "#jobs h3 a"
NGINX = """
    daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        access_log off;
        server {
            listen %s ssl; ssl_certificate %s; ssl_certificate_key %s;
            location /ops/rowcall/ { proxy_pass http://%s/; }
            location ~ ^/ops/rowcall/(metrics|healthz|livez|readyz)$ { deny all; }
            location /ops/other/ { proxy_pass http://%s/; }
        }
    }
"""


@pytest.fixture
def failed_runs(db, rowcall, web, receiver):
    """One good run, and two failed ones. A retry succeeds."""
    db.execute("INSERT INTO t (id, v) VALUES (1, 'good'), (2, 'bad'), (%s, %s)", BIG, MARKUP)
    receiver.script = [200, 500, 404]
    agent = web.agent(token=TOKEN, read_token=READ_TOKEN)
    rowcall.configure_job(receiver.sink(retry=[]), agent, start="beginning", columns=["v"])
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 2)


@pytest.fixture
def nginx(tmp_path, web, ca):
    """The address of a proxy that adds TLS, and has the agent below two paths."""
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (f"{HOST}:{port}", *ca.server, web.address, web.address))
    with subprocess.Popen(["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            wait_for_port(port)
            yield f"https://{HOST}:{port}"
        finally:
            server.terminate()


def actions_in_log(rowcall):
    return rowcall.log().count("from the console")


def test_signing_in_pausing_and_losing_the_agent(db, rowcall, web, page):
    rowcall.configure_job(agent=web.agent(token=TOKEN))
    rowcall.start()
    page.sign_in("wrong")
    page.expect("#sign-in-problem", "That is not the agent's token.")
    page.sign_in()
    page.expect("h3 .pill", "ok")
    page.expect("#summary", "1 job, all is well")
    page.expect_part("body", "The last whole sweep of t ended")
    page.click("Pause")
    page.expect("h3 .pill", "paused")
    assert rowcall.job_status()["state"] == "paused"
    db.insert("a")
    page.click("Resume")
    rowcall.wait_for_values("a")
    page.click("j")
    page.expect(STATUSES, "ok")
    wait_until(lambda: page.texts(".rate small") != ["peak 0/s"], "the plot to show the row")
    rowcall.stop()
    assert page.find("#offline").text.startswith("What is shown is out of date.")


def test_overtaken_runs_are_marked_and_sent_only_on_request(db, rowcall, web, receiver, page):
    db.insert("old", "old", "old")
    receiver.script = [500] * 3
    sink = receiver.sink(retry=[], body="{{ $TriggerData }}")
    rowcall.configure_job(sink, web.agent(token=TOKEN), start="beginning", cursor=None, events="*")
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 3)
    db.execute("UPDATE t SET v = 'new' WHERE id < 3")
    wait_for_value(lambda: rowcall.sink_status()["overtaken"], 2)
    page.sign_in()
    page.click("Retry failed")
    page.expect_part("#toast", "1 run queued again; 2 overtaken runs left failed, since")
    wait_for_value(receiver.values, ["new", "new", "old"])

    page.find("dd a.failed").click()
    page.expect("#runs .error .quiet", *["overtaken: a later event of this row has been delivered"] * 2)
    page.click("Send anyway")
    assert page.confirm().endswith("all the same? It may undo a later event of that row.")
    wait_for_value(receiver.values, ["new", "new", "old", "old"])
    page.expect(KEYS, "1")
    page.click("Discard overtaken")
    assert page.confirm() == "Discard 1 overtaken run of j? This cannot be undone."
    page.expect("#toast", "1 run discarded")


def test_a_failed_row_shows_as_exact_text_and_can_be_retried_or_discarded(receiver, failed_runs, page):
    page.sign_in()
    page.expect("#summary", "1 job, 1 needs attention")
    page.find("dd a.failed").click()
    page.expect(KEYS, str(BIG), "2")
    page.type("#filter-text", "http 404")
    page.expect(KEYS, str(BIG))
    page.click("Row")
    escaped = MARKUP.replace('"', '\\"')
    page.expect("#runs pre", f'{{\n  "id": {BIG},\n  "v": "{escaped}"\n}}')
    assert page.texts("#runs img") == []

    page.click("Retry")
    wait_for_value(receiver.values, ["good", MARKUP])
    page.type("#filter-text", "")
    page.expect(KEYS, "2")
    page.click("Discard failed")
    assert page.confirm() == "Discard 1 failed run of j? This cannot be undone."
    page.expect("#toast", "1 run discarded")
    Select(page.find("#filter-status")).select_by_visible_text("Any status")
    page.expect(STATUSES, "skipped", "ok", "ok")

    page.click(str(BIG))
    page.expect(".attempts .pill", "failed", "ok")
    page.expect_part(".attempts .error", "HTTP 404")


def test_two_hundred_jobs_and_five_thousand_failed_runs(db, rowcall, web, page):
    db.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders SELECT generate_series(1, 5000)")
    jobs = {f"job-{number:03}": rowcall.job(interval="1h") for number in range(1, 201)}
    jobs["job-137"] = rowcall.job(table="orders", start="beginning", sinks=["erp"])
    erp = rowcall.file_sink(retry=[], body="{{ $error('code 42') }}")
    rowcall.configure(agent=web.agent(token=TOKEN), jobs=jobs, sinks={"out": rowcall.file_sink(), "erp": erp})
    rowcall.start()

    def wait_for_failed(count):
        wait_for_value(lambda: web.get("/api/jobs?job=job-137", token=TOKEN).json["jobs"][0]["failed"], count)

    wait_for_failed(5000)
    db.execute("INSERT INTO orders VALUES (5001)")
    wait_for_failed(5001)

    page.sign_in()
    page.expect("#summary", "200 jobs, 1 needs attention")
    assert page.texts(NAMES) == ["job-137"] + [f"job-{number:03}" for number in range(1, 25)]
    page.click("Next")
    page.expect("#jobs-pages p", "26 to 50 of 200 jobs")
    page.type("#jobs-text", "JOB-2")
    page.expect(NAMES, "job-200")
    page.type("#jobs-text", "orders")
    page.expect(NAMES, "job-137")

    page.click("job-137")
    page.expect("#runs-pages p", "50 runs on this page. ")
    first_page = page.texts(KEYS)
    assert first_page[0] == "5001"
    page.click("Older")
    page.control("Newest")
    assert len(set(first_page + page.texts(KEYS))) == 100

    # Every run's error mentions 42, but only one has that key.
    page.type("#filter-text", "42")
    page.expect(KEYS, "42")
    page.expect_part(".attempts .error", "code 42")
    page.click("Search all text")
    page.control("Older")
    page.click("Discard failed")
    assert page.confirm() == "Discard 5,001 failed runs of job-137? This cannot be undone."
    page.expect("#summary", "200 jobs, all is well")


@pytest.mark.parametrize("trouble", ["unreachable", "between tries"])
def test_a_sink_in_trouble_is_not_shown_as_ok(db, rowcall, web, receiver, page, trouble):
    receiver.respond = lambda request: 500
    if trouble == "unreachable":
        receiver.stop()
    db.insert("a")
    rowcall.configure_job(receiver.sink(retry=["1h"]), web.agent(token=TOKEN), start="beginning")
    rowcall.start()
    page.sign_in()
    page.expect("h3 .pill", "unwell")
    page.expect("#summary", "1 job, 1 needs attention")
    page.expect_part("article .problem", "is unreachable" if trouble == "unreachable" else "HTTP 500")


def test_two_quick_clicks_are_one_action(rowcall, receiver, failed_runs, page):
    page.resize(PHONE)
    page.sign_in(address="#/runs?job=j&status=failed")
    page.click_twice("Retry")
    page.expect(KEYS, "2")
    page.click("Jobs")
    page.expect(NAMES, "j")
    page.click_twice("Retry failed")
    page.expect("h3 .pill", "ok")
    page.click_twice("Pause")
    page.control("Resume")
    assert (rowcall.job_status()["state"], actions_in_log(rowcall)) == ("paused", 3)

    ActionChains(page.browser).double_click(page.control("Resume")).perform()
    page.control("Pause")
    assert actions_in_log(rowcall) == 4
    wait_for_value(receiver.values, ["good", MARKUP, "bad"])


def test_an_address_outlasts_signing_in_a_reload_and_the_back_button(failed_runs, page):
    page.sign_in(address="#/runs?job=j&status=ok")
    page.expect(KEYS, "1")
    Select(page.find("#filter-status")).select_by_visible_text("failed")
    page.type("#filter-text", "HTTP 500")
    page.expect(KEYS, "2")
    assert page.address == "#/runs?search=HTTP+500&job=j&status=failed"
    page.browser.refresh()
    page.expect("#runs-filter [name]", "HTTP 500", "j", "failed")
    page.expect(KEYS, "2")
    page.browser.back()
    page.expect(KEYS, "1")
    page.expect("#filter-status", "ok")

    page.browser.get(page.url + "#/runs?status=x")
    page.expect_part("#runs-problem", "status must be")
    page.browser.get(page.url + "#/nowhere")
    page.expect(NAMES, "j")


def test_long_names_and_errors_fit_every_width(db, rowcall, web, receiver, page):
    name = "n" * 65
    db.execute("CREATE TABLE u (id serial, code text PRIMARY KEY); INSERT INTO u (code) VALUES (repeat('k', 120))")
    receiver.respond = lambda request: Reply(422, body=b"e" * 300)
    jobs = {name: rowcall.job(table="u", start="beginning", sinks=["s" * 65])}
    rowcall.configure(agent=web.agent(token=TOKEN), jobs=jobs, sinks={"s" * 65: receiver.sink(retry=[])})
    rowcall.start()
    page.sign_in(address=f"#/runs?job={name}")
    page.click("1 try")
    page.click("Row")
    page.find("#runs pre")
    for view in ["runs", "jobs"]:
        for size in [PHONE, (768, 1024), (1241, 900), DESKTOP]:
            page.resize(size)
            assert page.misplaced() == [], (view, size)
        page.click("Jobs")
        page.expect(NAMES, name)


def test_the_keyboard_reaches_everything_and_keeps_its_place(receiver, failed_runs, page):
    page.sign_in()
    page.expect(NAMES, "j")
    page.tab_to("Pause")
    page.press(Keys.ENTER)
    assert page.focused == page.control("Resume")
    page.press(Keys.SPACE)
    assert page.focused == page.control("Pause")
    page.tab_to("2")
    page.press(Keys.ENTER)
    page.expect(KEYS, str(BIG), "2")
    assert page.focused.text == "Runs"

    # When a run leaves the list, the focus goes to the next line, and not to that line's own Retry.
    page.tab_to("Retry")
    page.press(Keys.ENTER)
    page.expect(KEYS, "2")
    assert page.focused == page.find("#runs tr")
    page.press("/", "nothing", Keys.ENTER)
    page.expect("#runs-verdict", "No failed run of j has the key nothing.")
    page.expect_part("#runs-pages .reach", "Finished runs are kept back to 2")
    assert page.texts("#filter-text") == ["nothing"]


def test_the_read_token_gives_the_page_without_buttons_or_rows(failed_runs, page):
    page.sign_in(READ_TOKEN)
    page.expect("#read-only", "read only")
    assert page.texts("main button") == []
    page.click("j")
    page.type("#filter-text", "2")
    page.expect_part(".attempts .error", "HTTP 500")
    assert page.texts("#runs button, article button") == ["1 try"]
    page.browser.get(page.url + "#/rules?job=j&sink=out")
    page.expect("#rules-problem", "The read_token does not show rules.")


@pytest.mark.parametrize("change", ["replaced", "made read-only", "signed out"])
def test_nothing_that_a_token_has_fetched_outlasts_it(rowcall, web, receiver, failed_runs, page, change):
    def holds_row():
        return '"bad"' in page.browser.execute_script("return document.documentElement.textContent")

    page.sign_in(address="#/runs?search=2")
    page.click("Row")
    wait_until(holds_row, "the row")
    if change == "signed out":
        page.click("Sign out")
    else:
        agent = web.agent(token="another", read_token=READ_TOKEN if change == "replaced" else TOKEN)
        rowcall.configure_job(receiver.sink(retry=[]), agent, start="beginning", columns=["v"])
        assert rowcall.reload()
    if change == "made read-only":
        page.expect("#read-only", "read only")
    else:
        page.find("#token")
    assert not holds_row()
    assert any(page.texts("#sign-in-problem")) == (change == "replaced")


def test_behind_nginx_with_tls_below_a_path(rowcall, receiver, failed_runs, page, nginx):
    # The address lacks its last slash, which nginx adds.
    proxied = Page(page.browser, f"{nginx}/ops/rowcall")
    proxied.sign_in(address="#/runs?search=2")
    proxied.expect(KEYS, "2")
    assert page.browser.current_url == f"{nginx}/ops/rowcall/#/runs?search=2"
    proxied.click("Retry")
    proxied.expect(STATUSES, "ok")
    assert receiver.values() == ["good", "bad"]

    page.browser.get(f"{nginx}/ops/rowcall/metrics")
    assert page.browser.title == "403 Forbidden"

    # Another path may be another agent, which must not be sent this one's token.
    page.browser.get(f"{nginx}/ops/other/")
    proxied.find("#token")
    page.browser.get(f"{nginx}/ops/rowcall/")
    proxied.expect(NAMES, "j")
    rowcall.stop()
    proxied.expect_part("#offline", "HTTP 502")
