"""`[agent] alerts`. The rules of episodes themselves are in tests/agent/health_test.cpp."""

import pytest

from support.actions import DATABASES, sql_in_comments
from support.waiting import wait_for_value, wait_until


@pytest.fixture
def configure(rowcall, receiver):
    """Job `j` sends to `receiver`, and alerts go to what rows() reads."""

    def write(jobs=None, alerts=("chat",), **sinks):
        sinks = {"out": receiver.sink(retry=[]), "chat": rowcall.file_sink()} | sinks
        rowcall.configure(agent={"alerts": list(alerts)}, jobs=jobs or {"j": rowcall.job()}, sinks=sinks)

    return write


def told(rowcall):
    return [(alert["job"], alert["state"]) for alert in rowcall.rows()]


def test_a_failed_run_is_told_at_once_and_once_from_cron(db, rowcall, receiver, configure):
    configure()
    rowcall.once()
    receiver.respond = lambda request: 500
    db.insert("a")
    rowcall.once(code=1)
    (alert,) = rowcall.rows()
    assert alert.keys() == {"job", "state", "problems", "text"}
    assert (alert["job"], alert["state"], alert["problems"]) == ("j", "unwell", rowcall.job_status()["problems"])
    assert "500" in alert["text"] and "rowcall retry j" in alert["text"]

    db.insert("b")
    rowcall.once(code=1)
    rowcall.run("retry", "j")
    rowcall.once(code=1)
    assert told(rowcall) == [("j", "unwell")]

    receiver.respond = lambda request: 200
    rowcall.run("retry", "j")
    rowcall.once()
    rowcall.once()
    assert told(rowcall) == [("j", "unwell"), ("j", "recovered")]
    assert rowcall.status()["alerts"] == [
        {"sink": "chat", "healthy": True, "problems": [], "pending": 0, "failed": 0, "delivered": 2}
    ]


def test_a_blip_is_no_episode_from_cron(db, rowcall, configure):
    configure()
    for lasts in (False, True):
        rowcall.once()
        rowcall.advance_clock(600)
        db.execute("ALTER TABLE t RENAME TO gone")
        rowcall.once(code=1)
        assert told(rowcall) == []
        if lasts:
            rowcall.advance_clock(600)
            rowcall.once(code=1)
        db.execute("ALTER TABLE gone RENAME TO t")
    rowcall.once()
    assert told(rowcall) == [("j", "unwell"), ("j", "recovered")]


def test_an_episode_outlasts_a_kill_and_a_reload(db, rowcall, receiver, configure):
    configure()
    rowcall.once()
    receiver.stop()
    db.insert("a")
    assert "with 1 job" in rowcall.start().log()
    wait_until(lambda: not rowcall.job_status()["healthy"], "the outage")
    rowcall.advance_clock(600)
    wait_until(lambda: rowcall.status()["alerts"][0]["delivered"], "the alert")
    assert "sink_unreachable" in [problem["kind"] for problem in rowcall.rows()[0]["problems"]]
    rowcall.kill()
    rowcall.start()
    assert rowcall.reload()
    receiver.start()
    wait_for_value(lambda: told(rowcall), [("j", "unwell"), ("j", "recovered")])
    rowcall.stop()


def test_a_stopped_job_keeps_its_episode_through_other_runs_and_a_rename(db, rowcall, configure):
    configure({"j": rowcall.job(), "other": rowcall.job()})
    rowcall.once()
    db.execute("CREATE VIEW another AS TABLE t")
    configure({"j": rowcall.job(table="another"), "other": rowcall.job()})
    rowcall.once("--job", "j", code=1)
    rowcall.once("--job", "other")
    rowcall.run("rename", "j", "k")
    configure({"k": rowcall.job(table="another")})
    rowcall.once(code=1)
    rowcall.run("reset", "k", "--to", "now")
    rowcall.once()
    assert told(rowcall) == [("j", "unwell"), ("k", "recovered")]


def test_jobs_that_fail_together_share_an_alert(db, rowcall, receiver, configure):
    names = [f"j{number}" for number in range(30)]
    configure({name: rowcall.job() for name in names})
    rowcall.once()
    receiver.respond = lambda request: 400
    db.insert("a")
    rowcall.once(code=1)
    (alert,) = rowcall.rows()
    assert (alert["job"], sorted(alert["jobs"]), len(alert["problems"])) == ("*", sorted(names), 1)
    assert alert["text"].startswith("30 jobs are unwell: ")


def test_a_broken_alert_sink_shows_in_status_and_alerts_nobody(db, rowcall, receiver, new_receiver, configure):
    pager = new_receiver()
    pager.respond = lambda request: 400
    configure(alerts=["pager", "chat"], pager=pager.sink(retry=[]))
    rowcall.once()
    receiver.script = [400]
    db.insert("a")
    rowcall.once(code=1)
    rowcall.run("discard", "j")
    for _ in range(3):
        rowcall.advance_clock(600)
        rowcall.once(code=None)
    assert pager.values("state") == [] and len(pager.requests) == 2
    assert told(rowcall) == [("j", "unwell"), ("j", "recovered")]
    assert "rowcall_undelivered_alerts 2" in rowcall.run("status", "--prometheus").stdout
    checked = rowcall.run("status", "--check")
    assert checked.stdout == "" and "`rowcall retry alerts:pager`" in checked.stderr

    pager.respond = lambda request: 200
    rowcall.run("retry", "alerts:pager")
    rowcall.once()
    assert pager.values("state") == ["unwell", "recovered"]


def test_a_sink_of_a_job_is_not_told_that_it_was_down(db, rowcall, receiver, configure):
    configure(alerts=["out", "chat"])
    rowcall.once()
    receiver.stop()
    db.insert("a")
    rowcall.once(code=1)
    rowcall.advance_clock(600)
    rowcall.once(code=1)
    receiver.start()
    rowcall.once()
    assert told(rowcall) == [("j", "unwell"), ("j", "recovered")]
    assert [request.json.get("v") for request in receiver.requests] == ["a"]


def test_alerts_can_go_to_a_table_and_be_taken_out_again(db, rowcall, receiver):
    db.execute("CREATE TABLE heard (line text)")
    statement = "INSERT INTO heard VALUES ({{ trigger.source & ' ' & job & ' ' & state }})"
    sinks = {"out": receiver.sink(retry=[]), "log": {"type": "sql", "database": "out", "statements": [statement]}}
    jobs = {"j": rowcall.job(database="shop", start="beginning")}
    rowcall.configure(agent={"alerts": "log"}, databases=DATABASES, jobs=jobs, sinks=sinks)
    receiver.script = [400]
    db.insert("a")
    rowcall.once(code=1)
    rowcall.configure(agent={"alerts": []}, databases=DATABASES, jobs=jobs, sinks=sinks)
    rowcall.run("discard", "j")
    rowcall.once()
    assert db.column("SELECT line FROM heard") == ["alert j unwell"]
    assert rowcall.job_status()["name"] == "j" and "alerts" not in rowcall.status()


@pytest.mark.parametrize(
    "name, keys, error",
    [
        ("chatt", {}, 'alerts: there is no sink "chatt"'),
        ("chat", {"after": "out"}, 'alerts: sink "chat" runs after "out", but an alert has no steps'),
        ("chat", {"type": "lua", "path": None, "rules_table": "rules"}, 'alerts: sink "chat" has a rules_table'),
    ],
)
def test_a_sink_that_cannot_take_alerts_is_refused(rowcall, configure, name, keys, error):
    configure(alerts=[name], chat=rowcall.file_sink(**keys))
    assert error in rowcall.run("check", "--offline", code=78).stdout


def test_check_and_test_know_what_an_alert_holds(rowcall, configure):
    configure(chat=rowcall.file_sink(body={"line": "{{ text }} {{ order_id }}"}))
    shown = rowcall.run("check", "--offline").stdout
    assert '"order_id" has no value in an alert' in shown and shown.endswith("0 errors, 1 warning\n")
    assert "has recovered, after 5m" in rowcall.run("test", "j", "--alert", "recovered").stdout.partition("\n\n")[2]
    assert "must be unwell or recovered" in rowcall.run("test", "j", "--alert", "sick", code=2).stderr
    assert "--row has no effect" in rowcall.run("test", "j", "--alert", "unwell", "--row", "{}", code=2).stderr
    configure(alerts=[])
    assert "no sink gets alerts" in rowcall.run("test", "j", "--alert", "unwell", code=2).stderr
    assert told(rowcall) == []


def test_the_example(db, rowcall, receiver, new_receiver):
    chat, pager = new_receiver(), new_receiver()
    db.execute(sql_in_comments("alerts.toml")[0])
    rowcall.secret("chat-url", chat.url + "/hooks/T0K3N")
    urls = {"https://erp.example.com": receiver.url, "https://pager.example.com": pager.url}
    rowcall.use_example("alerts.toml", urls)
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    assert "T0K3N" not in rowcall.run("test", "orders", "--alert", "unwell").stdout
    rowcall.once()
    db.execute("CREATE VIEW another AS TABLE orders")
    rowcall.use_example("alerts.toml", urls | {'table = "orders"': 'table = "another"'})
    rowcall.once(code=1)
    rowcall.run("reset", "orders", "--to", "now")
    rowcall.once()
    unwell, recovered = chat.values("text")
    assert unwell.startswith('Job "orders" is unwell.\n- the job is stopped') and "has recovered" in recovered
    assert pager.values("title") == ["rowcall: orders is stopped"]
