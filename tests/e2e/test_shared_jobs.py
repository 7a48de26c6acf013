"""Several agents on one state: shares, takeovers and fences. test_state_in_postgres.py has a single agent."""

import collections
import json
import re
import time

import pytest

from support.events import set_clock
from support.waiting import wait_for_value, wait_until
from support.web import Web

pytestmark = pytest.mark.concurrent


def jobs_named(fleet, names, **keys):
    return {name: fleet.operator.job(**keys) for name in names}


def configure(fleet, receiver, names="j", agent=None, **keys):
    fleet.configure(agent=agent, jobs=jobs_named(fleet, names, **keys), sinks={"out": receiver.sink("/{{ $Event.job }}")})
    fleet.operator.once()


def arrived(receiver):
    return sorted(request.path[1:] + ":" + request.json["v"] for request in receiver.requests)


def wait_until_saved(fleet):
    wait_until(lambda: not any(job["pending"] for job in fleet.operator.status()["jobs"]), "the runs to be saved")


def test_agents_share_the_jobs_evenly_as_they_come_and_go_and_repeat_nothing(db, fleet, receiver):
    configure(fleet, receiver, "abcdef")
    hosts = []
    for value in "123":
        db.insert(value)
        hosts.append(fleet.add_host())
        hosts[-1].start()
        fleet.wait_for_shares(*hosts)
    status = fleet.operator.status()
    assert [(agent["name"], agent["jobs"]) for agent in status["agents"]] == [(host.name, 2) for host in hosts]
    assert status["agent"] == {"running": True}
    text = fleet.operator.run("status").stdout
    assert "3 agents are running" in text and all(len(re.findall(f"{host.name}\\b", text)) == 3 for host in hosts)

    for value in "45":
        db.insert(value)
        hosts.pop(0).stop()
        fleet.wait_for_shares(*hosts)
    wait_for_value(lambda: arrived(receiver), [f"{job}:{value}" for job in "abcdef" for value in "12345"])
    hosts[0].stop()
    assert fleet.operator.status()["agents"] == []
    assert set(fleet.owners().values()) == {None}


FAULTS = {
    "kill": (lambda host: host.kill(), lambda host: host.start()),
    "freeze": (lambda host: host.service.freeze(), lambda host: host.service.thaw()),
    "cut": (lambda host: host.cut_off(), lambda host: host.reconnect()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_after_a_takeover_only_the_run_in_flight_repeats_and_the_old_owner_adds_nothing(db, fleet, receiver, fault):
    configure(fleet, receiver)
    hosts = fleet.start(2)
    owner = fleet.owner_of("j")
    (other,) = set(hosts) - {owner}
    db.insert("done")
    receiver.wait_for(1)
    wait_until_saved(fleet)
    receiver.respond = lambda request: receiver.hold() if len(receiver.requests) == 2 else 200
    db.insert("in flight", "queued")
    receiver.wait_for(2)

    inflict, mend = FAULTS[fault]
    inflict(owner)
    db.insert("meanwhile")
    fleet.wait_for_shares(other)
    receiver.wait_for(5)
    receiver.release()
    mend(owner)
    wait_for_value(lambda: len(fleet.operator.status()["agents"]), 2)
    other.stop()
    fleet.wait_for_shares(owner)
    db.insert("after")
    receiver.wait_for(6)
    owner.stop()

    values = [request.json["v"] for request in receiver.requests]
    assert values == ["done", "in flight", "in flight", "queued", "meanwhile", "after"]
    assert receiver.requests[1].id == receiver.requests[2].id
    assert fleet.operator.job_status()["events"] == 5


def test_an_agent_that_is_cut_off_starts_no_try_after_its_lease_and_says_why(db, fleet, receiver):
    fleet.configure(jobs=jobs_named(fleet, "j"), sinks={"out": receiver.sink()})
    fleet.operator.once()
    (host,) = fleet.start(1)
    receiver.respond = lambda request: receiver.hold()
    db.insert("a", "b", "c")
    receiver.wait_for(1)
    host.cut_off()
    wait_for_value(lambda: fleet.operator.status()["agents"], [])
    receiver.release()
    host.service.wait_for_log("lease has run out")
    host.service.wait_for_log("waiting: ")
    host.stop()
    assert [request.json["v"] for request in receiver.requests] == ["a"]


def test_a_tick_and_an_alert_fire_once_through_a_change_of_owners(db, fleet, receiver, new_receiver):
    chat = new_receiver()
    receiver.respond = lambda request: 500
    fleet.configure(
        agent={"alerts": ["chat"]},
        jobs={"j": fleet.operator.job(), "hourly": {"schedule": "@hourly", "timezone": "UTC", "sinks": "chat"}},
        sinks={"out": receiver.sink(retry=[]), "chat": chat.sink()},
    )
    hosts = [fleet.add_host() for _ in range(3)]
    for host in fleet.hosts:
        set_clock(host, "2031-01-01T00:59Z")
    fleet.operator.once()
    for host in hosts:
        host.start()
    fleet.wait_for_shares(*hosts)

    def told():
        return sorted(request.json.get("tick") or request.json["state"] for request in chat.requests)

    db.insert("a")
    fleet.advance_clock(60)
    wait_for_value(told, ["2031-01-01T01:00:00.000Z", "unwell"])
    while len(hosts) > 1:
        hosts.pop(0).stop()
        fleet.wait_for_shares(*hosts)
    hosts[0].stop()
    fleet.operator.run("discard", "j")
    fleet.operator.once()
    assert told() == ["2031-01-01T01:00:00.000Z", "recovered", "unwell"]


def test_commands_and_webhooks_reach_the_owner_from_any_host_and_metrics_count_once(db, fleet, receiver):
    config = {"jobs": jobs_named(fleet, "ab", webhook_token="hook"), "sinks": {"out": receiver.sink("/{{ $Event.job }}")}}
    fleet.configure(agent=Web().agent(), **config)
    fleet.operator.once()
    webs = {fleet.add_host(): Web() for _ in range(2)}
    for host, web in webs.items():
        host.configure(agent=web.agent(token="console"), **config)
        host.start()
    fleet.wait_for_shares(*webs)
    guest = webs[fleet.owner_of("b")]

    assert guest.post("/jobs/a/fire", {"v": "hook"}, token="hook").status == 202
    fleet.operator.run("fire", "a", "--row", json.dumps({"id": 0, "v": "command"}))
    wait_for_value(lambda: arrived(receiver), ["a:command", "a:hook"])
    assert guest.post("/api/pause", {"job": "a"}, token="console").status == 200
    fleet.owner_of("a").service.wait_for_log("paused")
    db.insert("row")
    wait_for_value(lambda: arrived(receiver), ["a:command", "a:hook", "b:row"])
    fleet.operator.run("resume", "a")
    receiver.wait_for(4)
    wait_until_saved(fleet)

    seen = guest.get("/api/status", token="console").json
    assert {job["name"]: job["owner"] for job in seen["jobs"]} == fleet.owners()
    assert len(seen["agents"]) == 2
    pages = "".join(web.get("/metrics").text for web in webs.values())
    assert sorted(re.findall(r'^rowcall_events_total\{rowcall_job="(.)"\} (\d+)', pages, re.M)) == [("a", "3"), ("b", "1")]


def test_during_a_rolling_change_each_agent_runs_only_what_it_knows(db, fleet, receiver):
    configure(fleet, receiver, ["both", "old"])
    (old,) = fleet.start(1)
    new = fleet.add_host()
    changed = {"jobs": jobs_named(fleet, ["both", "new"]), "sinks": {"out": receiver.sink("/{{ $Event.job }}")}}
    new.configure(**changed)
    new.start()
    new.wait_for_poll("new")
    db.insert("1")
    wait_for_value(lambda: arrived(receiver), ["both:1", "new:1", "old:1"])
    for host in (old, new):
        jobs = {job["name"]: job for job in host.status()["jobs"]}
        assert (jobs["old"]["owner"], jobs["new"]["owner"]) == (old.name, new.name)
        assert {job["state"] for job in jobs.values()} == {"ok"}
    assert "agent" in new.run("forget", "old", code=1).stderr

    old.configure(**changed)
    assert old.reload()
    new.wait_for_state("removed", "old")
    fleet.operator.configure(**changed)
    fleet.operator.run("forget", "old")
    fleet.wait_for_shares(old, new)


def test_runs_from_cron_on_two_hosts_do_each_job_once(db, fleet, receiver):
    configure(fleet, receiver, "abcd")
    hosts = [fleet.add_host(), fleet.add_host()]
    for value in "123":
        db.insert(value)
        assert [run.wait() for run in [host.spawn("run", "--once") for host in hosts]] == [0, 0]
        assert collections.Counter(arrived(receiver)) == {f"{job}:{v}": 1 for job in "abcd" for v in "123" if v <= value}


def test_a_run_from_cron_leaves_a_job_to_a_live_owner_and_takes_that_of_a_dead_one(db, fleet, receiver):
    configure(fleet, receiver, interval="1h")
    (host,) = fleet.start(1)
    wait_until(lambda: host.job_status()["state"] == "ok")
    fleet.operator.once()
    assert fleet.owners() == {"j": host.name}
    host.kill()
    db.insert("a")
    fleet.operator.once()
    assert arrived(receiver) == ["j:a"]


def test_agents_that_start_at_once_make_the_schema_once(db, fleet, receiver):
    fleet.configure(jobs=jobs_named(fleet, "abcd"), sinks={"out": receiver.sink()})
    hosts = [fleet.add_host() for _ in range(4)]
    for host in hosts:
        host.service = host.spawn("run")
    for host in hosts:
        host.service.wait_for_log(r"\bready\b")
    fleet.wait_for_shares(*hosts)
    assert not any(re.search("error|warn", host.log(), re.I) for host in hosts)


def test_the_owner_of_the_alerts_tells_of_a_job_that_only_another_host_has(db, fleet, receiver, new_receiver):
    chat = new_receiver()
    receiver.respond = lambda request: 500
    sinks = {"out": receiver.sink(retry=[]), "chat": chat.sink()}
    fleet.configure(agent={"alerts": ["chat"]}, jobs=jobs_named(fleet, ["both"], when="false"), sinks=sinks)
    fleet.start(1)
    other = fleet.add_host()
    other.configure(agent={"alerts": ["chat"]}, jobs=jobs_named(fleet, ["local"]), sinks=sinks)
    other.start()
    other.wait_for_poll("local")
    db.insert("a")
    wait_for_value(lambda: chat.values("job"), ["local"])


def test_a_thawed_agent_does_not_undo_what_the_next_owner_has_written(db, fleet):
    db.execute(
        "CREATE TABLE latest AS SELECT 0 id, '' v; CREATE TABLE gate (); GRANT ALL ON latest, gate TO writer;"
        "INSERT INTO t (v) VALUES ('old')"
    )
    fleet.configure(
        databases={"shop": {"connection": db.dsn("reader")}, "copy": {"connection": db.dsn("writer")}},
        jobs=jobs_named(fleet, "j", database="shop", start="beginning"),
        sinks={"out": {"type": "sql", "database": "copy", "statements": ["SELECT FROM gate", "UPDATE latest SET v = {{ v }}"]}},
    )
    gate = db.begin()
    gate.execute("LOCK gate")
    (owner,) = fleet.start(1)
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the write to be half done")
    owner.service.freeze()
    gate.execute("ROLLBACK")
    db.insert("new")
    fleet.start(1)
    wait_for_value(lambda: db.value("SELECT v FROM latest"), "new")
    owner.service.thaw()
    owner.service.wait_for_log("lease has run out")
    owner.stop()
    assert db.value("SELECT v FROM latest") == "new"


@pytest.mark.parametrize("paused", ["", "ab"], ids=["running", "resumed"])
def test_agents_share_a_sinks_rate(db, fleet, receiver, paused):
    fleet.configure(jobs=jobs_named(fleet, "ab"), sinks={"out": receiver.sink(rate="10/s")})
    fleet.operator.once()
    for job in paused:
        fleet.operator.run("pause", job)
    fleet.start(2)
    for job in paused:
        fleet.operator.run("resume", job)
    began = time.monotonic()
    db.insert(*"0123456789")
    # Each agent sends its first at once, and the other nine a fifth of a second apart.
    assert receiver.wait_for(20)[-1].time - began >= 1.8
