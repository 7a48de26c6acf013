"""Failures that leave no error in a job's polls or tries: no agent, a refused reload, a lost sink, a lost state."""

import random
import re
import signal

import pytest

from support.fleet import Fleet, create_state_database
from support.waiting import wait_for_value, wait_until

WEEK = 7 * 24 * 3600


def kinds(host, job="j"):
    return [problem["kind"] for problem in host.job_status(job)["problems"]]


def verdict(host, job="j"):
    status = host.job_status(job)
    return status["state"], [problem["kind"] for problem in status["problems"]]


def told(host, path="alerts"):
    return [(alert["job"], alert["state"]) for alert in host.rows(path)]


def configure(host, agent=None, **jobs):
    """Alerts go to the file `alerts` of that host."""
    sinks = {"out": host.file_sink(), "chat": host.file_sink(path="alerts")}
    host.configure(agent={"alerts": ["chat"]} | (agent or {}), jobs=jobs, sinks=sinks)


# No agent


@pytest.mark.parametrize("elsewhere", ["disabled", "left out"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_job_that_is_kept_on_one_host_is_missed_by_the_others(db, fleet, elsewhere, how):
    home, other = fleet.add_host(), fleet.add_host()
    configure(home, j=home.job(interval="1h"))
    configure(other, k=other.job(), **({"j": other.job(enabled=False)} if elsewhere == "disabled" else {}))
    other.start()
    home.start()
    wait_for_value(lambda: verdict(other), ("ok", []))

    home.service.process.send_signal(how)
    home.service.wait()
    fleet.advance_clock(60)
    wait_for_value(lambda: verdict(other), ("ok", ["no_agent"]))
    assert verdict(home) == ("ok", ["no_agent"])
    assert str(home.config_file) in other.run("status", "--check", code=1).stdout
    wait_until(lambda: fleet.advance_clock(30) or told(other), "the alert")
    assert told(other) == [("j", "unwell")]

    # Neither a restart of the other host nor `retention` makes the job count as removed.
    other.stop()
    other.once()
    fleet.advance_clock(2 * WEEK)
    other.once()
    db.insert("a")
    home.once()
    assert home.values() == ["a"] and verdict(other) == ("ok", [])


def test_the_other_host_tells_that_the_job_has_stopped(db, fleet, web):
    home, other = fleet.add_host(), fleet.add_host()
    configure(home, j=home.job())
    home.once()
    configure(other, web.agent(), j=other.job(enabled=False))
    other.start()
    db.execute("CREATE VIEW another AS TABLE t")
    configure(home, j=home.job(table="another"))
    home.start()
    wait_for_value(lambda: verdict(other), ("stopped", ["job_stopped"]))
    wait_for_value(lambda: told(other), [("j", "unwell")])
    assert web.get("/healthz").json["jobs"] == {"j": "stopped"}
    assert "not paused" in other.run("resume", "j").stdout


def test_an_agent_that_is_given_one_job_alerts_about_the_others(db, fleet):
    hosts = [fleet.add_host(), fleet.add_host()]
    for host, job in zip(hosts, "jk"):
        configure(host, j=host.job(interval="1h"), k=host.job(interval="1h"))
        host.start("--job", job)
        host.wait_for_state("ok", job)
    hosts[1].stop()
    wait_until(lambda: fleet.advance_clock(30) or told(hosts[0]), "the alert")
    assert told(hosts[0]) == [("k", "unwell")]


def test_only_its_home_switches_a_job_off(db, fleet):
    home, other = fleet.add_host(), fleet.add_host()
    configure(home, j=home.job())
    configure(other, j=other.job(enabled=False))
    other.start()
    home.start()
    other.wait_for_poll()
    configure(home, j=home.job(enabled=False))
    assert home.reload()
    fleet.advance_clock(3600)
    for host in (home, other):
        wait_for_value(lambda: verdict(host), ("paused", []))

    configure(other, j=other.job())
    assert kinds(other) == ["never_started"]
    assert other.reload()
    wait_for_value(lambda: verdict(home), ("ok", []))


@pytest.mark.parametrize("seed", range(3))
def test_every_host_gives_one_verdict_whatever_its_files_say(db, fleet, receiver, seed):
    draw = random.Random(seed)
    home, asking = fleet.add_host(), fleet.operator
    receiver.respond = lambda request: 400
    sinks = {"out": receiver.sink(retry=[], on_failure="block"), "other": home.file_sink()}
    home.configure(jobs={"j": home.job(start="beginning", interval="1m", max_backlog="2kB")}, sinks=sinks)
    db.insert(*["x" * 100] * 30)
    home.once(code=1)
    for seconds in (0, 3600):
        fleet.advance_clock(seconds)
        expected = verdict(home)
        assert {"sink_blocked", "runs_failed", "backlog_nearly_full"} <= set(expected[1])
        assert ("polls_stale" in expected[1]) == (seconds > 0)
        for _ in range(6):
            keys = {
                "enabled": draw.choice([True, False]),
                "interval": draw.choice(["1s", "1w"]),
                "max_backlog": draw.choice(["1kB", "1GB"]),
                "sinks": draw.choice([["out"], ["other"], ["out", "other"]]),
            }
            name = draw.choice("jjk")
            asking.configure(jobs={name: asking.job(**keys)}, sinks=sinks | {"out": receiver.sink()})
            assert verdict(asking) == expected, (name, keys)


@pytest.mark.parametrize("keys", [{"interval": "1d"}, {"table": None, "cursor": None, "interval": None, "schedule": "@daily"}])
def test_a_service_that_is_gone_is_missed_before_a_poll_is_due(db, rowcall, keys):
    rowcall.configure_job(**keys)
    rowcall.start()
    rowcall.wait_for_state("ok")
    rowcall.advance_clock(60)
    assert kinds(rowcall) == []
    rowcall.kill()
    wait_for_value(lambda: kinds(rowcall), ["no_agent"])
    rowcall.run("pause", "j")
    assert kinds(rowcall) == []


def test_a_job_that_the_service_was_not_given_has_never_started(db, rowcall):
    configure(rowcall, j=rowcall.job(), k=rowcall.job(), off=rowcall.job(enabled=False))
    rowcall.run("fire", "k", "--row", "{}")
    rowcall.start("--job", "j")
    assert [kinds(rowcall, job) for job in ("j", "k", "off")] == [[], ["never_started"], []]


def test_events_that_no_run_from_cron_comes_for_are_a_problem(db, rowcall, web):
    rowcall.configure_job(agent=web.agent(), table=None, cursor=None, interval=None, webhook_token="t" * 24)
    rowcall.once()
    rowcall.run("fire", "j", "--row", "{}")
    assert kinds(rowcall) == []
    rowcall.advance_clock(3600)
    assert kinds(rowcall) == ["no_agent"]
    rowcall.once()
    assert kinds(rowcall) == []


def test_an_edit_counts_only_once_the_agent_has_it(db, rowcall):
    configure(rowcall, j=rowcall.job())
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("DROP TABLE t")
    rowcall.wait_for_state("failing")
    for jobs in ({"j": rowcall.job(enabled=False)}, {}):
        configure(rowcall, **jobs)
        assert verdict(rowcall) == ("failing", ["polls_failing"])


# A refused reload


@pytest.mark.parametrize("fault", ["listen", "syntax", "secret"])
def test_a_refused_reload_is_a_problem_until_one_is_taken(db, rowcall, web, fault):
    configure(rowcall, j=rowcall.job())
    rowcall.start()
    rowcall.wait_for_poll()
    configure(rowcall, web.agent() if fault == "listen" else {}, j=rowcall.job(), new=rowcall.job())
    good = rowcall.config_file.read_text()
    if fault == "listen":
        assert "would refuse a reload, since `listen` has changed" in rowcall.run("check").stdout
    elif fault == "syntax":
        rowcall.write("rowcall.toml", good + "[[")
    else:
        (rowcall.folder / "secrets/shop-db").unlink()
    assert not rowcall.reload()
    rowcall.write("rowcall.toml", good)
    rowcall.secret("shop-db", db.dsn("reader"))

    assert (kinds(rowcall), kinds(rowcall, "new")) == (["reload_refused"], ["never_started"])
    assert "has refused a reload" in rowcall.run("status", "--check", code=1).stdout
    assert 'job "j" is unwell: ' in rowcall.run("check").stdout
    wait_for_value(lambda: told(rowcall), [("j", "unwell")])
    if fault == "listen":
        rowcall.stop()
        rowcall.start()
    else:
        assert rowcall.reload()
    rowcall.run("status", "--check")
    wait_until(lambda: rowcall.advance_clock(2) or len(told(rowcall)) == 2, "the recovery")
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")


def test_an_agent_without_a_job_of_its_own_is_heard_to_refuse(db, fleet):
    fleet.configure(jobs={"j": fleet.operator.job()}, sinks={"out": fleet.operator.file_sink()})
    hosts = fleet.start(2)
    (idle,) = (host for host in hosts if host is not fleet.owner_of("j"))
    idle.write("rowcall.toml", "[[")
    assert not idle.reload()
    assert str(idle.config_file) in fleet.operator.run("status", "--check", code=1).stdout
    idle.stop()
    fleet.operator.run("status", "--check")


# Events that nothing will send


@pytest.mark.parametrize("renamed", ["sink", "job"])
@pytest.mark.parametrize("ending", ["put back", "forget"])
def test_events_outlast_a_rename_until_they_are_sent_or_forgotten(db, rowcall, receiver, renamed, ending):
    def write(job="j", sink="out"):
        sinks = {sink: receiver.sink(), "chat": rowcall.file_sink(path="alerts")}
        rowcall.configure(agent={"alerts": ["chat"]}, jobs={job: rowcall.job(sinks=[sink])}, sinks=sinks)

    write()
    rowcall.once()
    receiver.stop()
    db.insert(*map(str, range(100)))
    rowcall.once(code=1)
    receiver.start()
    write(**{renamed: "renamed"})
    for _ in range(2):
        rowcall.once()
        assert kinds(rowcall) == [f"{renamed}_removed"]
        rowcall.advance_clock(2 * WEEK)
    rowcall.once()
    assert told(rowcall) == [("j", "unwell")]
    assert "100 runs undelivered" in rowcall.run("check").stdout

    if ending == "forget":
        rowcall.run(*re.search(r"`rowcall (forget .*?)`", rowcall.job_status("j")["problems"][0]["cure"])[1].split())
    else:
        write()
        rowcall.once()
    rowcall.run("status", "--check")
    assert len(receiver.requests) == (0 if ending == "forget" else 100)


def test_a_removed_job_keeps_its_timers(db, rowcall):
    configure(rowcall, j=rowcall.job(delay="1h", start="beginning"))
    db.insert("a")
    rowcall.once()
    configure(rowcall)
    for _ in range(2):
        rowcall.once()
        rowcall.advance_clock(2 * WEEK)
    assert verdict(rowcall) == ("removed", ["job_removed"])


# A second problem


def test_a_stop_is_told_although_an_old_failed_run_was(db, rowcall, receiver):
    def write(**keys):
        sinks = {"out": receiver.sink(retry=[]), "chat": rowcall.file_sink(path="alerts")}
        rowcall.configure(agent={"alerts": ["chat"]}, jobs={"j": rowcall.job(start="beginning", **keys)}, sinks=sinks)

    write()
    receiver.script = [400]
    db.insert("a")
    rowcall.once(code=1)
    db.execute("CREATE VIEW another AS TABLE t")
    for count in (2, 3):
        write(table="another")
        for _ in range(2):
            rowcall.once(code=1)
        assert told(rowcall) == [("j", "unwell")] * count
        assert "the job is stopped" in rowcall.rows("alerts")[-1]["text"]
        assert 'job "j" is unwell: the job is stopped' in rowcall.run("check", code=1).stdout
        write()
        rowcall.once()


# No state


@pytest.fixture
def lone_host(private_db, tmp_path):
    """Its state is on the watched server, which the test may stop."""
    (tmp_path / "fleet").mkdir()
    fleet = Fleet(tmp_path / "fleet", private_db, create_state_database(private_db.cluster))
    configure(fleet.operator, j=fleet.operator.job())
    yield fleet.operator
    fleet.close()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_service_tells_that_its_state_is_away_and_back(private_db, lone_host, restarts):
    lone_host.start()
    lone_host.wait_for_poll()
    private_db.cluster.stop()
    lone_host.service.wait_for_log("waiting")
    assert told(lone_host) == []
    lone_host.advance_clock(120)
    wait_for_value(lambda: told(lone_host), [("*", "unwell")])
    (alert,) = lone_host.rows("alerts")
    assert "cannot use its state" in alert["text"]
    assert (alert["jobs"], alert["problems"][0]["kind"]) == (["j"], "state_unreachable")
    if restarts:
        lone_host.service.stop()
        lone_host.service = lone_host.spawn("run")
        lone_host.service.wait_for_log("waiting to start")
    private_db.cluster.start()
    wait_until(lambda: lone_host.advance_clock(1) or len(told(lone_host)) > 1, "the recovery")
    lone_host.stop()
    assert told(lone_host) == [("*", "unwell"), ("*", "recovered")]
    assert not list(lone_host.folder.glob("*.outage"))


def test_a_service_that_cannot_start_for_want_of_its_state_says_so(private_db, lone_host):
    private_db.cluster.stop()
    service = lone_host.spawn("run")
    service.wait_for_log("waiting to start")
    lone_host.advance_clock(120)
    wait_for_value(lambda: told(lone_host), [("*", "unwell")])
    service.stop()


def test_runs_from_cron_tell_of_an_outage_once(private_db, lone_host):
    lone_host.once()
    private_db.cluster.stop()
    for _ in range(3):
        lone_host.once(code=1)
        lone_host.advance_clock(300)
    assert told(lone_host) == [("*", "unwell")]
    private_db.cluster.start()
    for _ in range(2):
        lone_host.once()
    assert told(lone_host) == [("*", "unwell"), ("*", "recovered")]


@pytest.mark.state_file
def test_a_damaged_state_file_is_told_once_however_often_the_service_restarts(db, rowcall, receiver):
    rowcall.configure(agent={"alerts": ["chat"]}, jobs={"j": rowcall.job()}, sinks={"out": rowcall.file_sink(), "chat": receiver.sink()})
    rowcall.state_file.write_text("no database" * 1000)
    receiver.stop()
    rowcall.run("run", code=1)
    receiver.start()
    for _ in range(3):
        rowcall.run("run", code=1)
    rowcall.state_file.unlink()
    rowcall.once()
    assert receiver.values("state") == ["unwell", "recovered"]


@pytest.mark.state_file
@pytest.mark.parametrize("is_under_systemd", [False, True])
def test_a_missing_volume_is_told_although_no_note_can_be_left(db, rowcall, request, is_under_systemd):
    configure(rowcall, {"require_state": True}, j=rowcall.job())
    rowcall.environment["STATE_DIRECTORY"] = str(rowcall.folder / "not mounted")
    if is_under_systemd:
        request.getfixturevalue("manager")
    service = rowcall.spawn("run")
    service.wait_for_log("require_state")
    wait_for_value(lambda: told(rowcall), [("*", "unwell")])
    if is_under_systemd:
        assert service.running()
        service.process.terminate()
    assert service.wait() == 1


@pytest.mark.state_file
def test_agents_whose_files_have_one_name_keep_their_outages_apart(db, rowcall):
    for name in "ab":
        configure(rowcall, {"state": f"{name}.db", "secrets": str(rowcall.folder / "secrets")}, j=rowcall.job())
        rowcall.write(f"{name}/rowcall.toml", rowcall.config_file.read_text())
    rowcall.write("a/a.db", "no database" * 1000)
    for name in "abab":
        rowcall.once("-c", f"{name}/rowcall.toml", code=int(name == "a"))
    assert (told(rowcall, "a/alerts"), told(rowcall, "b/alerts")) == ([("*", "unwell")], [])
