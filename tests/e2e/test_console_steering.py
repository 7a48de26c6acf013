"""What the console's buttons do, and that it shows none that would mislead. In Chromium."""

import pytest

from support.browser import TOKEN
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until

KEYS = "#runs .key"


def start(rowcall, web, receiver, answer, job=None, **sink):
    receiver.respond = lambda request: answer
    rowcall.configure_job(receiver.sink(**sink), web.agent(token=TOKEN), start="beginning", **job or {})
    rowcall.start()


def keys_of(rowcall, status):
    return sorted(run["key"] for run in rowcall.runs("--status", status))


@pytest.mark.parametrize("kind", ["failed", "retrying"])
def test_only_the_runs_that_the_question_has_counted_are_discarded(db, rowcall, web, receiver, page, kind):
    def refused():
        return sorted(run["key"] for run in rowcall.runs() if run["tries"] and run["status"] in ("failed", "queued"))

    db.insert("a", "b")
    start(rowcall, web, receiver, 400, retry=[] if kind == "failed" else ["1h"])
    wait_for_value(refused, [1, 2])
    page.sign_in()
    page.click(f"Discard {kind}")
    assert page.question().text == f"Discard 2 {kind} runs of j? This cannot be undone."
    db.insert(*"c" * 20)
    wait_for_value(refused, list(range(1, 23)))
    page.confirm()
    page.expect("#toast", "2 runs discarded")
    assert (keys_of(rowcall, "skipped"), refused()) == ([1, 2], list(range(3, 23)))


def test_a_run_that_is_overtaken_while_the_question_is_open_stays(db, rowcall, web, receiver, page):
    db.insert("old", "old")
    start(rowcall, web, receiver, 400, {"cursor": None, "events": "*"}, retry=[], body="{{ $Event }}")
    wait_for_value(lambda: keys_of(rowcall, "failed"), [1, 2])
    receiver.respond = lambda request: 200
    db.execute("UPDATE t SET v = 'new' WHERE id = 2")
    page.sign_in()
    page.click("Discard overtaken")
    page.question()
    db.execute("UPDATE t SET v = 'new' WHERE id = 1")
    wait_for_value(lambda: rowcall.sink_status()["overtaken"], 2)
    assert page.confirm().startswith("Discard 1 overtaken run ")
    page.expect("#toast", "1 run discarded")
    assert keys_of(rowcall, "failed") == [1]


def test_runs_between_tries_show_their_row_and_are_retried_together(db, rowcall, web, receiver, page):
    db.insert(*map(str, range(30)))
    start(rowcall, web, receiver, 400)
    receiver.wait_for(30)
    page.sign_in(address="#/runs?job=j&search=7")
    page.click("Row")
    page.expect_part("#runs pre", '"v": "6"')
    page.control("Discard")
    receiver.respond = lambda request: 200
    page.click("Retry all")
    wait_for_value(lambda: len(receiver.values()), 30)


def test_one_row_that_looks_like_an_outage_can_be_seen_tried_and_discarded(db, rowcall, web, receiver, page):
    db.insert("poison")
    start(rowcall, web, receiver, Reply(503, headers={"Retry-After": "3600"}))
    page.sign_in(address="#/runs?job=j")
    page.click("Row")
    page.expect_part("#runs pre", "poison")
    page.click("Retry all")
    receiver.wait_for(2)
    page.expect("#toast", "j tries again now")
    wait_for_value(lambda: keys_of(rowcall, "queued"), [1])
    page.click("Discard")
    page.confirm()
    page.expect("#runs td > .pill", "skipped")


def test_a_frozen_agent_is_not_shown_as_well(rowcall, web, receiver, page):
    start(rowcall, web, receiver, 200)
    page.sign_in()
    page.expect("#summary", "1 job, all is well")
    rowcall.service.freeze()
    try:
        page.expect("#offline", "What is shown is out of date. Waiting for the agent to answer.")
        page.expect("#summary", "no answer")
    finally:
        rowcall.service.thaw()
    page.expect("#summary", "1 job, all is well")
    page.expect("#offline")


@pytest.mark.parametrize("removed", ["job", "sink"])
def test_runs_that_nothing_would_send_cannot_be_retried(db, rowcall, web, receiver, page, removed):
    db.insert("a")
    start(rowcall, web, receiver, 400, retry=[])
    wait_for_value(lambda: keys_of(rowcall, "failed"), [1])
    jobs = {"k" if removed == "job" else "j": rowcall.job(sinks=["other"])}
    rowcall.configure(agent=web.agent(token=TOKEN), jobs=jobs, sinks={"other": rowcall.file_sink()})
    assert rowcall.reload()
    page.sign_in(address="#/runs?job=j&status=failed")
    page.expect("#runs .error .quiet", "not sent, since its job or sink is no longer configured")
    assert not [label for label in page.texts("main button") if label.startswith("Retry")]
    assert " wait" in web.post("/api/retry", {"job": "j"}, token=TOKEN).json["note"]


def test_a_paused_job_says_that_a_retry_waits_and_a_disabled_one_has_no_resume(db, rowcall, web, receiver, page):
    db.insert("a")
    start(rowcall, web, receiver, 400, retry=[])
    wait_for_value(lambda: keys_of(rowcall, "failed"), [1])
    rowcall.configure_job(receiver.sink(retry=[]), web.agent(token=TOKEN), enabled=False)
    assert rowcall.reload()
    page.sign_in()
    page.expect("h3 .pill", "unwell", "paused")
    page.expect("main button", "Retry failed", "Discard failed")
    page.click("Retry failed")
    page.expect("#toast", "1 run queued again; they wait while the job is paused")


@pytest.mark.parametrize("here", [{}, {"far": {"enabled": False}}])
def test_the_agents_are_listed_and_another_ones_job_can_be_paused(fleet, web, page, here):
    near, far = fleet.add_host(), fleet.add_host()
    sinks = {"out": near.file_sink()}
    jobs = {"near": near.job()} | {name: near.job(**keys) for name, keys in here.items()}
    near.configure(agent=web.agent(token=TOKEN), jobs=jobs, sinks=sinks)
    far.configure(jobs={"far": far.job()}, sinks=sinks)
    far.start()
    far.wait_for_state("ok", "far")
    near.start()
    page.sign_in(address="#/jobs?search=far")
    page.expect("#agents b", far.name, near.name)
    page.click("Pause")
    page.control("Resume")
    assert far.job_status("far")["state"] == "paused"
    page.click("Resume")
    wait_until(lambda: far.job_status("far")["state"] == "ok", "the job to go on")


def test_a_sink_with_a_backlog_shows_its_pace_and_can_be_paused_alone(db, rowcall, web, receiver, page):
    db.insert_many(2000)
    sinks = {"slow": receiver.sink(rate="5/s"), "out": rowcall.file_sink()}
    jobs = {"j": rowcall.job(start="beginning", sinks=list(sinks))}
    rowcall.configure(agent=web.agent(token=TOKEN), jobs=jobs, sinks=sinks)
    rowcall.start()
    page.sign_in()
    page.expect_part(".backlog", "/s, about ")
    page.click("Pause slow")
    page.control("Resume slow")
    assert [rowcall.sink_status(name)["state"] for name in sinks] == ["paused", "ok"]
    page.click("Resume slow")
    wait_for_value(lambda: rowcall.sink_status("slow")["state"], "ok")
