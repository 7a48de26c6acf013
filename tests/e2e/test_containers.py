"""What a container asks of the agent: probes, a reload without a signal, and being the first process."""

import os
import shutil
import signal
import subprocess
import tempfile

import pytest

from support.waiting import wait_for_value

OK = (200, "ok")
RELOADED, REFUSED = "configuration reloaded", "keeping the old configuration"
ON_CHANGE = {"reload": "on-change"}


def probe(web, path):
    try:
        answer = web.get(path)
    except ConnectionError:
        return None
    return answer.status, answer.json["status"]


def take_webhooks(agent, web):
    jobs = {"j": {"webhook_token": "hook-token", "sinks": ["out"]}}
    agent.configure(agent=web.agent(), databases={}, jobs=jobs, sinks={"out": agent.file_sink()})


def fire(web):
    return web.post("/jobs/j/fire", {"v": "a"}, token="hook-token").status


def test_a_job_that_no_restart_would_mend_fails_neither_probe(db, rowcall, web):
    rowcall.configure_job(agent=web.agent(), table="missing")
    rowcall.start()
    rowcall.wait_for_state("failing")
    rowcall.advance_clock(600)
    wait_for_value(lambda: probe(web, "/healthz"), (503, "unhealthy"))
    assert (probe(web, "/livez"), probe(web, "/readyz")) == (OK, OK)


def test_only_a_hang_fails_livez(offline, web):
    take_webhooks(offline, web)
    offline.start(env={"WATCHDOG_USEC": "2000000"})
    config = offline.config_file.read_text()
    offline.config_file.unlink()
    os.mkfifo(offline.config_file)
    offline.service.process.send_signal(signal.SIGHUP)
    wait_for_value(lambda: probe(web, "/livez"), (503, "hung"))
    offline.config_file.write_text(config)
    wait_for_value(lambda: probe(web, "/livez"), OK)


@pytest.mark.parametrize("fault", ["refuse", "silence"])
def test_an_agent_without_its_state_is_alive_but_not_ready(fleet, web, fault):
    host = fleet.add_host()
    take_webhooks(host, web)
    host.links[0].refuse()
    service = host.spawn("run")
    service.wait_for_log("waiting to start")
    assert (probe(web, "/livez"), probe(web, "/readyz"), fire(web)) == (OK, (503, "starting"), 503)
    host.reconnect()
    wait_for_value(lambda: probe(web, "/readyz"), OK)
    assert fire(web) == 202

    getattr(host.links[0], fault)()
    wait_for_value(lambda: probe(web, "/readyz"), (503, "state_unreachable"))
    assert probe(web, "/livez") == OK
    host.links[0].cut()
    host.reconnect()
    wait_for_value(lambda: probe(web, "/readyz"), OK)
    assert fire(web) == 202


def test_an_agent_that_waits_for_its_state_stops_cleanly(fleet, web):
    host = fleet.add_host()
    take_webhooks(host, web)
    host.links[0].refuse()
    service = host.spawn("run")
    service.wait_for_log("waiting to start")
    service.stop()


def test_an_agent_with_a_nearly_full_disk_is_alive_but_not_ready(offline, web, small_disk):
    take_webhooks(offline, web)
    offline.start()
    with open(small_disk / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - 2_000_000)
    assert (probe(web, "/livez"), probe(web, "/readyz"), fire(web)) == (OK, (503, "disk_nearly_full"), 503)
    (small_disk / "filler").unlink()
    assert (probe(web, "/readyz"), fire(web)) == (OK, 202)


def test_every_file_that_the_configuration_was_read_from_is_watched(db, rowcall):
    def after(edit, verdict):
        before = rowcall.log().count(verdict)
        edit()
        rowcall.service.wait_for_log(verdict, before + 1)

    rowcall.configure_job(agent=ON_CHANGE | {"include": "jobs.d/*.toml"})
    rowcall.start()
    more = '[sinks.rule]\ntype = "lua"\nfile = "rule.lua"\n'
    after(lambda: rowcall.write("jobs.d/more.toml", more), REFUSED)
    after(lambda: rowcall.write("jobs.d/rule.lua", "local a = 1"), RELOADED)
    after(lambda: (rowcall.folder / "jobs.d/rule.lua").write_text("local a = ("), REFUSED)
    after((rowcall.folder / "jobs.d/more.toml").unlink, RELOADED)
    rowcall.wait_for_poll()
    db.insert("a")
    rowcall.wait_for_values("a")
    assert (rowcall.log().count(REFUSED), rowcall.log().count(RELOADED)) == (2, 2)


def test_only_on_change_reloads_without_a_signal(fleet):
    hosts = {mode: fleet.add_host() for mode in ("on-signal", "on-change")}
    for mode, host in hosts.items():
        host.configure_job(agent={"reload": mode})
        host.start()
    for count in (1, 2):
        for mode, host in hosts.items():
            host.configure_job(agent={"reload": mode}, interval=count)
        hosts["on-change"].service.wait_for_log(RELOADED, count)
    assert RELOADED not in hosts["on-signal"].log()


def test_a_change_while_the_state_is_away_is_taken_once_it_is_back(fleet):
    host = fleet.add_host()
    host.configure_job(agent=ON_CHANGE)
    host.start()
    host.links[0].refuse()
    host.configure(agent=ON_CHANGE, jobs={"j": host.job(), "k": host.job()}, sinks={"out": host.file_sink()})
    host.service.wait_for_log(REFUSED)
    host.reconnect()
    host.service.wait_for_log(f"{RELOADED}, with 2 jobs")


def children_of(pid):
    found = subprocess.run(["ps", "--ppid", str(pid), "-o", "pid="], capture_output=True, text=True)
    return found.stdout.split()


def test_the_first_process_reaps_orphans_and_still_gets_every_exit_code(db, rowcall):
    script = 'sleep 0.01 & sleep 0.02 & [ "$TriggerData_v" = quick ] && exit 7; sleep 60 & sleep 60'
    sink = {"type": "shell", "command": script, "timeout": "1s", "concurrency": 10, "retry": []}
    rowcall.configure_job(sink, start="beginning")
    db.insert(*["quick", "slow"] * 10)
    plain = rowcall.command
    rowcall.command = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", *plain]
    service = rowcall.start()
    rowcall.command = plain
    (agent,) = children_of(service.pid)
    wait_for_value(lambda: len(rowcall.runs("--status", "failed")), 20)
    wait_for_value(lambda: children_of(agent), [])
    assert sum("exit code 7" in str(run) for run in rowcall.runs("--status", "failed")) == 10
    os.kill(int(agent), signal.SIGTERM)
    assert service.wait() == 0


def test_a_command_gets_the_agents_temporary_folder(db, rowcall):
    folder = rowcall.folder / "scratch"
    folder.mkdir()
    rowcall.configure_job({"type": "shell", "command": "mktemp"}, start="beginning")
    db.insert("a")
    rowcall.once(env={"TMPDIR": str(folder)})
    assert len(list(folder.iterdir())) == 1


def test_an_http_sink_trusts_the_authorities_that_the_environment_names(db, rowcall, new_receiver, ca):
    server = new_receiver(tls=ca.server_context())
    rowcall.configure_job(server.sink(), start="beginning")
    db.insert("a")
    rowcall.once(env={"SSL_CERT_FILE": str(ca.file)})
    assert server.values() == ["a"]


@pytest.mark.packaging
@pytest.mark.state_file
def test_check_warns_of_a_state_file_on_a_network_disk(rowcall):
    """No such disk can be mounted here, so a preloaded library gives statfs() the answer of NFS."""
    source = "#include <sys/vfs.h>\nint statfs64(const char* path, struct statfs* disk) { disk->f_type = 0x6969; return 0; }"
    library = rowcall.folder / "nfs.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=source, text=True, check=True)
    rowcall.configure_job()
    for env, warns in (({}, False), ({"LD_PRELOAD": str(library)}, True)):
        done = rowcall.run("check", env=env)
        assert ("on a network file system" in done.stdout + done.stderr) == warns


@pytest.mark.parametrize(("place", "agent"), [("/var/tmp", {}), ("/var/tmp", {"require_state": False}), ("/dev/shm", {})])
def test_in_the_image_a_state_is_made_only_on_a_volume(rowcall, place, agent):
    with tempfile.TemporaryDirectory(dir=place) as folder:
        is_refused = not agent and os.stat(folder).st_dev == os.stat("/").st_dev
        rowcall.configure_job(agent=agent | {"state": f"{folder}/new/rowcall.db"})
        done = rowcall.once(code=None, env={"ROWCALL_CONTAINER": "1"})
        assert (done.returncode != 0, "mount its volume" in done.stderr) == (is_refused, is_refused)
