"""/metrics, /healthz, the alert rules, and the server's life."""

import contextlib
import json
import re
import select
import socket
import subprocess

import pytest

from support import ROOT
from support.capture import install
from support.ports import HOST, is_listening
from support.waiting import wait_for_value, wait_until

ALERTS = ROOT / "conf" / "prometheus"
HEALTHY = (200, {"status": "ok"})


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    pairs = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def health(web):
    answer = web.get("/healthz")
    return answer.status, answer.json


def unhealthy(**jobs):
    return 503, {"status": "unhealthy", "jobs": jobs}


def test_metrics_count_what_happened(db, rowcall, web, receiver, new_receiver):
    receiver.respond = lambda request: 500 if request.json["v"] == "bad" else 200
    down = new_receiver()
    down.stop()
    sinks = {"out": receiver.sink(retry=[], when="v != 'dull'"), "down": down.sink()}
    rowcall.configure(agent=web.agent(), jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    rowcall.once()
    rowcall.start()
    late = db.begin()
    late.insert("late")
    db.insert("good", "bad", "dull")
    receiver.wait_for(2)
    late.execute("COMMIT")

    expected = {
        'rowcall_events_total{rowcall_job="j"}': 4,
        'rowcall_job_state{rowcall_job="j",state="ok"}': 1,
        'rowcall_job_state{rowcall_job="j",state="stopped"}': 0,
        'rowcall_late_rows_total{rowcall_job="j",table="t"}': 1,
        'rowcall_runs_total{rowcall_job="j",sink="out",outcome="delivered"}': 2,
        'rowcall_runs_total{rowcall_job="j",sink="out",outcome="failed"}': 1,
        'rowcall_runs_total{rowcall_job="j",sink="out",outcome="skipped"}': 1,
        'rowcall_failed_runs{rowcall_job="j",sink="out"}': 1,
        'rowcall_oldest_pending_age_seconds{rowcall_job="j",sink="out"}': 0,
        'rowcall_pending_runs{rowcall_job="j",sink="down"}': 4,
        'rowcall_sink_state{rowcall_job="j",sink="down",state="unreachable"}': 1,
    }
    wait_for_value(lambda: {k: v for k, v in samples(web.get("/metrics").text).items() if k in expected}, expected)
    assert health(web) == HEALTHY

    rowcall.advance_clock(100)
    text = web.get("/metrics").text
    promtool("check", "metrics", stdin=text)
    found = samples(text)
    assert 100 <= found['rowcall_oldest_pending_age_seconds{rowcall_job="j",sink="down"}'] < 200
    assert 100 <= found['rowcall_lag_seconds{rowcall_job="j"}'] < 200
    last, due = (found[f'rowcall_{each}_poll_timestamp_seconds{{rowcall_job="j"}}'] for each in ("last", "next"))
    assert due - last == pytest.approx(0.05, abs=0.001)

    rowcall.stop()
    assert samples(rowcall.run("status", "--prometheus").stdout).keys() == found.keys()


def test_the_alerts_pass_their_tests_and_name_real_metrics(db, rowcall):
    promtool("test", "rules", ALERTS / "alerts_test.yml")
    rules = (ALERTS / "alerts.yml").read_text()
    tests = (ALERTS / "alerts_test.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", tests))

    jobs = {"j": rowcall.job(capture="trigger"), "polled": rowcall.job()}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    install(db, rowcall)
    rowcall.once()
    real = set(re.findall(r"# TYPE (\w+)", rowcall.run("status", "--prometheus").stdout))
    assert set(re.findall(r"rowcall_\w+", rules)) - real == {"rowcall_job"}
    assert set(re.findall(r"^\| `(rowcall_\w+)`", (ROOT / "docs" / "monitoring.md").read_text(), re.M)) == real


def test_the_histogram_and_the_filtered_rows_last_across_runs(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(retry=["100s"]), when="v != 'dull'", start="beginning")
    db.insert("late", "dull", "prompt", "dull")
    receiver.script = [500]
    rowcall.once(code=1)
    db.insert("dull")
    rowcall.advance_clock(120)
    rowcall.once()
    found = samples(rowcall.run("status", "--prometheus").stdout)
    name, labels = "rowcall_delivery_seconds", 'rowcall_job="j",sink="out"'
    assert [found[f'{name}_bucket{{{labels},le="{bound}"}}'] for bound in ("60", "300", "+Inf")] == [1, 2, 2]
    assert found[f"{name}_count{{{labels}}}"] == 2 and 120 <= found[f"{name}_sum{{{labels}}}"] < 300
    assert found['rowcall_filtered_rows_total{rowcall_job="j"}'] == 3


def test_each_query_of_the_dashboard_is_valid_and_names_real_metrics_and_labels(db, rowcall):
    dashboard = json.loads((ROOT / "conf" / "grafana" / "rowcall.json").read_text())
    assert all(panel["targets"] for panel in dashboard["panels"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    variables = [each for each in dashboard["templating"]["list"] if each["type"] == "query"]
    queries += [re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", each["query"]) for each in variables]
    queries = [query.replace("$__rate_interval", "5m") for query in queries]
    assert set(re.findall(r"\$(\w+)", " ".join(queries))) == {each["name"] for each in variables}
    rules = {"groups": [{"name": "all", "rules": [{"record": f"q{n}", "expr": query} for n, query in enumerate(queries)]}]}
    promtool("check", "rules", rowcall.write("rules.yml", json.dumps(rules)))

    rowcall.configure_job()
    rowcall.once()
    labels = {}
    for sample in samples(rowcall.run("status", "--prometheus").stdout):
        labels[sample.split("{")[0]] = set(re.findall(r'(\w+)="', sample))
    for query in queries:
        names = set(re.findall(r"rowcall_\w+", query)) - {"rowcall_job"}
        used = re.findall(r'(\w+)(?:=~|!=|=)"', query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert names and all(set(used) - {"instance"} <= labels[name] for name in names), query


def test_status_prints_one_format(rowcall):
    done = rowcall.run("status", "--json", "--prometheus", code=2)
    assert done.stderr == "rowcall: status takes --json or --prometheus, not both\n"


def test_a_stopped_job_is_unhealthy_unless_it_is_left_out(db, rowcall, web):
    def configure(table):
        jobs = {"j": rowcall.job(table=table), "other": rowcall.job()}
        rowcall.configure(agent=web.agent(), jobs=jobs, sinks={"out": rowcall.file_sink()})

    configure("t")
    rowcall.once()
    db.execute("CREATE VIEW another AS TABLE t")
    configure("another")
    rowcall.start()
    wait_for_value(lambda: health(web), unhealthy(j="stopped"))
    rowcall.stop()
    rowcall.start("--job", "other")
    assert health(web) == HEALTHY
    assert 'rowcall_job="j"' not in web.get("/metrics").text


def test_polls_that_keep_failing_become_stale(db, rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("ALTER TABLE t RENAME TO gone")
    rowcall.wait_for_state("failing")
    rowcall.advance_clock(60)
    assert health(web) == unhealthy(j="stale")
    rowcall.run("pause", "j")
    assert health(web) == HEALTHY
    db.execute("ALTER TABLE gone RENAME TO t")
    rowcall.run("resume", "j")
    rowcall.wait_for_state("ok")
    assert health(web) == HEALTHY


@pytest.mark.parametrize("rhythm", [{"interval": "1d"}, {"interval": None, "schedule": "0 0 29 2 *"}])
def test_a_poll_that_is_not_due_is_not_stale(rowcall, web, rhythm):
    rowcall.configure_job(agent=web.agent(), **rhythm)
    rowcall.start()
    rowcall.wait_for_state("ok")
    rowcall.advance_clock(3600)
    assert health(web) == HEALTHY


def test_a_start_after_downtime_is_healthy_until_its_poll_is_overdue(db, rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.once()
    rowcall.advance_clock(86400)
    db.begin().execute("LOCK t")
    rowcall.start()
    assert health(web) == HEALTHY
    rowcall.advance_clock(120)
    assert health(web) == unhealthy(j="stale")


def test_a_backfill_is_healthy_while_it_advances(db, rowcall, web, receiver):
    db.insert_many(20_000)
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(batch=1000), web.agent(), start="beginning", max_backlog="10kB")
    rowcall.start()
    stuck_at = rowcall.wait_for_state("waiting")["events"]
    assert health(web) == HEALTHY
    rowcall.advance_clock(30)
    assert health(web) == unhealthy(j="stale")

    receiver.respond = lambda request: 429 if rowcall.job_status()["events"] > stuck_at else 200
    receiver.release()
    wait_for_value(lambda: health(web), HEALTHY)
    assert rowcall.job_status()["last_poll"] is None


def test_a_port_in_use_stops_the_start_but_not_run_once(rowcall, web):
    rowcall.configure_job(agent=web.agent())
    with socket.create_server((HOST, web.port), reuse_port=True):
        assert rowcall.run("run", code=1).stderr == (
            f"rowcall: cannot listen on port {web.port} of {HOST}: Address already in use\n"
            "hint: choose another `listen` under [agent], or stop the program that has this one\n"
        )
        rowcall.once()


@pytest.mark.concurrent
def test_slow_clients_hold_up_neither_probes_nor_a_stop(rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.start()
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(web.connect(b"GET /metrics HTTP/1.1\r\nX: ")) for _ in range(300)]
        assert health(web) == HEALTHY
        # The newest was still being waited for when the probe got its answer.
        assert select.select([slow[-1]], [], [], 0)[0] == []
        rowcall.service.stop(timeout=5)
    assert not is_listening(web.port)


def test_a_request_that_drips_or_never_ends_its_head_is_refused(rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.start()
    with web.connect(b"GET /healthz HTTP/1.1\r\n" + b"X: y\r\n" * 10_000 + b"\r\n") as endless:
        assert endless.recv(12) == b"HTTP/1.1 400"
    with web.connect(b"GET /healthz HTTP/1.1\r\nX: ") as dripping:
        wait_until(lambda: dripping.send(b"y") and select.select([dripping], [], [], 0)[0], "the refusal")
        assert dripping.recv(12) == b"HTTP/1.1 400"


def test_other_methods_and_addresses(rowcall, web):
    rowcall.configure_job(agent=web.agent())
    rowcall.start()
    assert web.request("HEAD", "/healthz").status == 200
    assert web.get("/healthz?x=1", headers={"Range": "bytes=0-1", "Accept-Encoding": "br"}).json == {"status": "ok"}
    assert web.post("/metrics", {}).refusal == (405, "this address takes only GET")
    assert web.post("/" + "x%0A" * 2000, {}).refusal == (404, "there is nothing at this address")
