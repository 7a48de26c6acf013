"""The units under a real systemd, in the root and with the package that scripts/compat names."""

import contextlib
import json
import os
import shutil
import subprocess
from concurrent import futures
from pathlib import Path

import pytest

from support.fleet import create_state_database
from support.machine import Machine
from support.postgres import Cluster
from support.toml_text import toml_table
from support.waiting import wait_for_value, wait_until

PACKAGE = Path(os.environ["ROWCALL_TEST_PACKAGE"])
EARLIER_PACKAGE = os.environ.get("ROWCALL_TEST_EARLIER_PACKAGE")
IS_DEB = PACKAGE.suffix == ".deb"
OUTPUT = "/var/log/rowcall/out.jsonl"
FILE_SINK = {"type": "file", "path": OUTPUT}


def install(machine, name=PACKAGE.name):
    unpack = f"cd $(mktemp -d); tar -xzf /mnt/{name}; rowcall/install"
    machine.run(f"dpkg --install /mnt/{name}" if IS_DEB else unpack)


@pytest.fixture(scope="module")
def cluster():
    """The machine has no network, and reaches it through the socket in its folder."""
    shared = Cluster()
    shared.folder.chmod(0o755)
    yield shared
    shared.destroy()


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    folder.chmod(0o755)
    shutil.copy(PACKAGE, folder)
    if EARLIER_PACKAGE:
        shutil.copy(EARLIER_PACKAGE, folder / "earlier.deb")
    return folder


@pytest.fixture(scope="module")
def booted(tmp_path_factory, cluster, packages):
    root = tmp_path_factory.mktemp("machine") / "root"
    subprocess.run(["cp", "-a", os.environ["ROWCALL_TEST_ROOT"], root], check=True)
    with contextlib.closing(Machine(root, {cluster.folder: "/media", packages: "/mnt"})) as machine:
        install(machine)
        assert machine.show("rowcall", "ActiveState") == "inactive"
        yield machine


@pytest.fixture
def machine(booted, db):
    booted.write("/etc/rowcall/secrets/rowcall-db", db.dsn() + " host=/media")
    yield booted
    print(booted.run("journalctl --no-pager --lines 40 --unit 'rowcall*'"))
    booted.run("""systemctl disable --now rowcall rowcall-once.timer; systemctl stop rowcall-once
                  rm -rf /etc/systemd/system/rowcall*.d /var/lib/rowcall/* /var/log/rowcall/* /etc/credstore/*
                  systemctl daemon-reload; systemctl reset-failed""")


def configure(machine, sink=FILE_SINK):
    job = {"table": "t", "cursor": "id", "interval": "200ms", "start": "beginning", "sinks": ["out"]}
    tables = {"databases.shop": {"connection": {"secret": "rowcall-db"}}, "jobs.j": job, "sinks.out": sink}
    machine.write("/etc/rowcall/jobs.d/j.toml", "".join(toml_table(*each) for each in tables.items()))


def wait_for_values(machine, expected, path=OUTPUT):
    wait_for_value(lambda: [json.loads(line)["v"] for line in machine.run(f"cat {path} || true").splitlines()], list(expected))


def test_start_reload_rotation_and_stop(db, machine):
    configure(machine)
    machine.run("runuser -u rowcall -- rowcall check; systemctl enable --now rowcall")
    assert machine.show("rowcall", "StatusText") == "Running 1 job"
    pid = machine.show("rowcall", "MainPID")
    assert machine.run(f"ps -o user=,comm= {pid}").split() == ["rowcall", "rowcall"]
    db.insert("a")
    wait_for_values(machine, "a")

    machine.run("logrotate --force /etc/logrotate.d/rowcall")
    db.insert("b")
    wait_for_values(machine, "b")
    wait_for_values(machine, "a", OUTPUT + "-*")

    configure(machine, FILE_SINK | {"path": "/var/log/rowcall/other.jsonl"})
    machine.run("systemctl reload rowcall")
    wait_until(lambda: "reloaded" in machine.show("rowcall", "StatusText"), "the reload")
    db.insert("c")
    wait_for_values(machine, "c", "/var/log/rowcall/other.jsonl")

    configure(machine, {"type": "no such type"})
    machine.run("systemctl reload rowcall")
    wait_until(lambda: "keeping the old" in machine.run("journalctl --priority err --unit rowcall"), "the refusal")
    assert machine.show("rowcall", "MainPID") == pid
    machine.run("systemctl stop rowcall")
    assert machine.show("rowcall", "Result") == "success"


def test_a_wrong_configuration_is_not_started_again(machine):
    configure(machine, {"type": "no such type"})
    machine.run("! systemctl start rowcall")
    assert [machine.show("rowcall", name) for name in ("ExecMainStatus", "SubState")] == ["78", "failed"]


def test_the_watchdog_leaves_a_live_agent_alone_and_restarts_a_hung_one(db, machine):
    configure(machine)
    machine.drop_in("rowcall.service", "[Service]\nWatchdogSec=3\nRestartSec=0\nLimitCORE=0\n")
    machine.run("systemctl start rowcall")
    pid, started = (int(machine.show("rowcall", name)) for name in ("MainPID", "ExecMainStartTimestampMonotonic"))
    wait_until(lambda: int(machine.show("rowcall", "WatchdogTimestampMonotonic")) > started + 7_000_000, "two periods")
    assert machine.show("rowcall", "NRestarts") == "0"
    machine.run(f"kill -STOP {pid}")
    db.insert("a")
    wait_for_value(lambda: machine.show("rowcall", "NRestarts"), "1")
    wait_for_values(machine, "a")
    assert "Watchdog timeout" in machine.run("journalctl --unit rowcall")


def test_a_command_runs_in_the_sandbox_which_a_drop_in_opens(db, machine):
    def writable():
        machine.run("rm -f /var/log/rowcall/report; systemctl restart rowcall")
        db.insert("a")
        return wait_until(lambda: machine.run("cat /var/log/rowcall/report || true"), "the report").split()

    machine.run("install -d -o rowcall /srv/exports /home/app")
    script = """for folder in /var/lib/rowcall /tmp /srv/exports /home/app /etc/rowcall; do
                  if touch $folder/written; then echo $folder; fi
                done > /tmp/report
                grep -E '^(NoNewPrivs|CapBnd)' /proc/self/status | tr -d '\t' >> /tmp/report
                cp /tmp/report /var/log/rowcall/draft; mv /var/log/rowcall/draft /var/log/rowcall/report"""
    configure(machine, {"type": "shell", "command": script})
    limits = ["CapBnd:0000000000000000", "NoNewPrivs:1"]
    assert writable() == ["/var/lib/rowcall", "/tmp", *limits]
    machine.run("test ! -e /tmp/written")
    machine.drop_in("rowcall.service", "[Service]\nReadWritePaths=/srv/exports\n")
    assert writable() == ["/var/lib/rowcall", "/tmp", "/srv/exports", *limits]


def test_a_credential_reaches_the_service(db, machine):
    configure(machine)
    machine.run("mkdir -p /etc/credstore; mv /etc/rowcall/secrets/rowcall-db /etc/credstore/; chmod 600 /etc/credstore/*")
    if int(machine.run("systemctl --version").split()[1]) < 251:
        machine.drop_in("rowcall.service", "[Service]\nLoadCredential=rowcall-db:/etc/credstore/rowcall-db\n")
    machine.run("systemctl start rowcall")
    db.insert("a")
    wait_for_values(machine, "a")


def test_the_timer_polls_and_ends_what_a_command_leaves_behind(db, machine):
    configure(machine, {"type": "shell", "command": f"sleep 987 2>/dev/null & cat >> {OUTPUT}"})
    assert "*:*:00" in machine.show("rowcall-once.timer", "TimersCalendar")
    machine.drop_in("rowcall-once.timer", "[Timer]\nOnCalendar=*:*:0/3\n")
    machine.run("systemctl enable --now rowcall-once.timer")
    for values in ("a", "ab"):
        db.insert(values[-1])
        wait_for_values(machine, values)
    wait_for_value(lambda: machine.run("pgrep -x sleep || true"), "")
    assert machine.show("rowcall-once", "Result") == "success"


def test_installing_again_restarts_the_service_and_keeps_its_backlog(db, machine):
    later = "/var/lib/rowcall/later/out.jsonl"
    configure(machine, FILE_SINK | {"path": later})
    machine.run("echo '# edited' >> /etc/rowcall/rowcall.toml; systemctl start rowcall")
    pid = machine.show("rowcall", "MainPID")
    db.insert("a", "b")
    wait_until(lambda: len(json.loads(machine.run("rowcall runs --json"))) == 2, "a backlog")
    db.execute("DELETE FROM t WHERE v = 'a'")  # So it can only come from the state.

    install(machine)
    assert machine.show("rowcall", "MainPID") not in (pid, "0")
    assert machine.run("tail -n 1 /etc/rowcall/rowcall.toml") == "# edited"
    machine.run("install -d -o rowcall /var/lib/rowcall/later")
    db.insert("c")
    wait_for_values(machine, "abc", later)


def configure_for_upgrade(machine, db, state_db):
    """`now` takes every event, `later` has no folder yet, and `picky` refuses two rows until it is told not to."""
    whole = {"body": "{{ $Event }}"}
    picky = 'case "$TriggerData_v" in bad*) test -e /var/lib/rowcall/mended;; esac && cat >> /var/log/rowcall/picky.jsonl'
    tables = {
        "databases.shop": {"connection": {"secret": "rowcall-db"}},
        "jobs.j": {"table": "t", "cursor": "ts", "events": ["insert", "update", "delete"], "start": "beginning"}
        | {"interval": "200ms", "sweep": "1s", "sinks": ["now", "later", "picky"]},
        "sinks.now": FILE_SINK | whole,
        "sinks.later": FILE_SINK | whole | {"path": "/var/lib/rowcall/later/out.jsonl"},
        "sinks.picky": {"type": "shell", "command": picky, "retry": []} | whole,
    }
    machine.write("/etc/rowcall/secrets/rowcall-db", db.dsn() + " host=/media")
    if state_db:
        machine.write("/etc/rowcall/secrets/state-db", state_db.dsn("writer") + " host=/media")
        tables |= {"agent.state": {"database": "ops"}, "databases.ops": {"connection": {"secret": "state-db"}}}
    machine.write("/etc/rowcall/rowcall.toml", "".join(toml_table(*each) for each in tables.items()))


if EARLIER_PACKAGE:

    @pytest.mark.parametrize("state", ["file", "postgres"])
    def test_an_upgrade_from_the_last_release_keeps_the_backlog_the_copy_and_the_failed_runs(db, cluster, machine, state):
        def events(path=OUTPUT):
            return [json.loads(line) for line in machine.run(f"cat {path} || true").splitlines()]

        def failed_ids():
            return sorted(run["id"] for run in json.loads(machine.run("rowcall runs --status failed --json")))

        def program():
            return machine.run(f"sha256sum < /proc/{machine.show('rowcall', 'MainPID')}/exe")

        def change(statement):
            count = len(events()) + db.value(f"WITH rows AS ({statement} RETURNING 1) SELECT count(*) FROM rows")
            wait_for_value(lambda: len(events()), count)

        machine.run("dpkg --purge rowcall; rm -rf /etc/rowcall")
        install(machine, "earlier.deb")
        configure_for_upgrade(machine, db, create_state_database(cluster) if state == "postgres" else None)
        machine.run("systemctl enable --now rowcall")
        change("INSERT INTO t (v) SELECT CASE WHEN n IN (7, 8) THEN 'bad' ELSE 'old' END || n FROM generate_series(1, 50) n")
        change("UPDATE t SET v = 'changed', ts = now() WHERE id = 1")
        change("DELETE FROM t WHERE id = 2")
        wait_for_value(lambda: len(events("/var/log/rowcall/picky.jsonl")), 50)
        failed, earlier = wait_until(lambda: len(ids := failed_ids()) == 2 and ids, "the failed runs"), program()

        with futures.ThreadPoolExecutor() as pool:
            upgrade = pool.submit(install, machine)
            written = 0
            while written < 200 and not futures.wait([upgrade], 0.1).done:
                db.insert(f"meanwhile{(written := written + 1)}")
            upgrade.result()
        assert program() == machine.run("sha256sum < /usr/bin/rowcall") != earlier
        assert machine.show("rowcall", "UnitFileState") == "enabled" and machine.show("rowcall", "NRestarts") == "0"
        assert machine.run("test -e /var/lib/rowcall/rowcall.db && echo file || echo postgres") == state
        assert failed_ids() == failed
        wait_for_value(lambda: len(events()), 52 + written)

        # Only the copy that the earlier release has made can tell of these two.
        change("UPDATE t SET v = 'unstamped' WHERE id = 3")
        change("DELETE FROM t WHERE id = 4")
        assert [each["data"]["oldData"]["v"] for each in events()[-2:]] == ["old3", "old4"]
        inserted = [each["data"]["newData"]["id"] for each in events() if not each["data"]["oldData"]]
        assert sorted(inserted) == list(range(1, 51 + written))

        machine.run("install -d -o rowcall /var/lib/rowcall/later; touch /var/lib/rowcall/mended; rowcall retry j")
        expected = {each["id"]: each["data"] for each in events()}
        for path in ("/var/lib/rowcall/later/out.jsonl", "/var/log/rowcall/picky.jsonl"):
            wait_until(lambda: len(events(path)) >= len(expected), path, timeout=120)  # An outage's pause grows to a minute.
            assert {each["id"]: each["data"] for each in events(path)} == expected and len(events(path)) == len(expected)
        wait_until(lambda: machine.run("rowcall status --check > /dev/null && echo well || true"), "health")
