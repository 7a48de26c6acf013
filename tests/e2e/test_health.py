"""One meaning of "well", in `status`, the console's API and the metrics."""

import json

import pytest

from support.actions import configure_action, create_missing_tables
from support.waiting import wait_for_value, wait_until


def problems(rowcall, job=None):
    """The kinds of the job's problems, once every form of `status` has agreed on them."""
    status = rowcall.job_status(job)
    name, found = status["name"], status["problems"]
    assert status["healthy"] == (not found)
    assert all(problem["cause"] and problem["cure"] for problem in found)
    lines = rowcall.run("status", "--check", "--job", name, code=1 if found else 0).stdout.splitlines()
    assert [line.split(": ")[0] for line in lines] == [name] * len(found)
    assert all(line.endswith("; hint: " + problem["cure"]) for line, problem in zip(lines, found))
    assert f'rowcall_job_healthy{{rowcall_job="{name}"}} {int(not found)}' in rowcall.run("status", "--prometheus").stdout
    assert rowcall.run("status", "--job", name).stdout.count("  unwell: ") == len(found)
    return [problem["kind"] for problem in found]


def test_polls_that_fail_stop_or_do_not_come(db, rowcall):
    rowcall.configure_job()
    assert problems(rowcall) == ["never_started"]
    rowcall.once()
    assert problems(rowcall) == []

    rowcall.advance_clock(3600)
    assert problems(rowcall) == ["polls_stale"]
    rowcall.run("pause", "j")
    assert problems(rowcall) == []
    rowcall.run("resume", "j")
    assert problems(rowcall) == []

    db.execute("ALTER TABLE t RENAME TO gone")
    rowcall.once(code=1)
    assert problems(rowcall) == ["polls_failing"]
    since = rowcall.job_status()["problems"][0]["since"]
    rowcall.once(code=1)
    assert rowcall.job_status()["problems"][0]["since"] == since
    db.execute("ALTER TABLE gone RENAME TO t")

    db.execute("CREATE VIEW another AS TABLE t")
    rowcall.configure_job(table="another")
    rowcall.once(code=1)
    assert problems(rowcall) == ["job_stopped"]
    assert "rowcall reset" in rowcall.job_status()["problems"][0]["cure"]
    rowcall.run("reset", "j", "--to", "now")
    assert problems(rowcall) == []


@pytest.mark.state_file
def test_a_lost_state_file_does_not_pass_the_check(rowcall):
    rowcall.configure_job(agent={"require_state": True})
    assert str(rowcall.state_file) in rowcall.run("status", "--check", code=1).stderr


def test_a_run_is_a_problem_from_its_first_failed_try(db, rowcall, receiver):
    receiver.respond = lambda request: 500
    rowcall.configure_job(receiver.sink(retry=["1h"]))
    rowcall.once()
    db.insert("a")
    rowcall.once(code=1)
    assert problems(rowcall) == ["runs_retrying"]
    rowcall.advance_clock(7200)
    rowcall.once(code=1)
    assert problems(rowcall) == ["runs_failed"]
    (problem,) = rowcall.job_status()["problems"]
    assert problem["sink"] == "out" and "500" in problem["cause"] and "`rowcall retry j`" in problem["cure"]
    assert rowcall.job_status()["state"] == "ok"
    assert not json.loads(rowcall.run("status", "--check", "--json", code=1).stdout)["jobs"][0]["healthy"]
    rowcall.run("discard", "j")
    assert problems(rowcall) == []


def test_a_blocked_sink_and_a_backlog_near_its_limit(db, rowcall, receiver):
    receiver.script = [500]
    rowcall.configure_job(receiver.sink(retry=[], on_failure="block"), max_backlog="2kB")
    rowcall.once()
    db.insert(*["x" * 100] * 30)
    rowcall.once(code=1)
    assert problems(rowcall) == ["sink_blocked", "runs_failed", "backlog_nearly_full"]
    rowcall.run("retry", "j")
    rowcall.once()
    assert problems(rowcall) == []


def test_the_service_says_what_status_says(db, rowcall, web, receiver):
    jobs = {"j": rowcall.job(), "well": rowcall.job(sinks=["file"])}
    sinks = {"out": receiver.sink(), "file": rowcall.file_sink()}
    rowcall.configure(agent=web.agent(token="the-token"), jobs=jobs, sinks=sinks)
    rowcall.once()
    receiver.stop()
    db.insert("a")
    rowcall.start()
    wait_until(lambda: not rowcall.job_status("j")["healthy"], "the outage")
    assert (problems(rowcall, "j"), problems(rowcall, "well")) == (["sink_unreachable"], [])
    rowcall.run("status", "--check", code=1)

    served = web.get("/api/status", token="the-token").json["jobs"]
    assert [(job["state"], job["healthy"]) for job in served] == [("ok", False), ("ok", True)]
    assert served[0]["problems"][0]["since"] == rowcall.job_status("j")["problems"][0]["since"] is not None
    assert 'rowcall_job_healthy{rowcall_job="j"} 0' in web.get("/metrics").text
    assert web.get("/healthz").status == 200
    receiver.start()
    wait_until(lambda: rowcall.job_status("j")["healthy"], "the end of the outage")


@pytest.fixture
def broken_rule(db, rowcall):
    configure_action(rowcall, {"type": "lua", "rules_table": "rules"})
    create_missing_tables(db, rowcall)
    db.execute("INSERT INTO rules (name, source_table, script) VALUES ('r', 't', 'return (')")


def test_a_rule_is_broken_and_mended_without_any_row(db, rowcall, broken_rule):
    rowcall.start()
    wait_until(lambda: not rowcall.job_status()["healthy"], "the broken rule")
    assert problems(rowcall) == ["rule_broken"]
    assert 'rule "r"' in rowcall.job_status()["problems"][0]["cause"]
    db.execute("UPDATE rules SET script = 'return'")
    wait_for_value(lambda: rowcall.job_status()["problems"], [])
    rowcall.stop()


def test_a_broken_rule_concerns_the_jobs_of_its_table(db, rowcall, broken_rule):
    db.execute("CREATE TABLE u (LIKE t INCLUDING ALL)")
    with rowcall.config_file.open("a") as config:
        config.write('[jobs.other]\ntable = "u"\ncursor = "id"\ndatabase = "shop"\nsinks = ["out"]\n')
    rowcall.once()
    assert (problems(rowcall, "j"), problems(rowcall, "other")) == (["rule_broken"], [])
    db.execute("UPDATE rules SET enabled = false")
    rowcall.once()
    assert problems(rowcall, "j") == []
