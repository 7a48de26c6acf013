"""The units under a real systemd, in the root and with the package that scripts/compat names."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.machine import Machine
from support.postgres import Cluster
from support.toml_text import toml_table
from support.waiting import wait_for_value, wait_until

PACKAGE = Path(os.environ["ROWCALL_TEST_PACKAGE"])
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


def test_an_upgrade_restarts_the_service_and_keeps_its_backlog(db, machine, packages, tmp_path):
    later = "/var/lib/rowcall/later/out.jsonl"
    configure(machine, FILE_SINK | {"path": later})
    machine.run("echo '# edited' >> /etc/rowcall/rowcall.toml; systemctl start rowcall")
    pid = machine.show("rowcall", "MainPID")
    db.insert("a", "b")
    wait_until(lambda: len(json.loads(machine.run("rowcall runs --json"))) == 2, "a backlog")
    db.execute("DELETE FROM t WHERE v = 'a'")  # So it can only come from the state.

    if IS_DEB:
        repack = 'dpkg-deb -R "$0" "$1"; sed -i "s/^Version: .*/&.1/" "$1/DEBIAN/control"; dpkg-deb -Znone -b "$1" "$2"'
        subprocess.run(["sh", "-ec", repack, PACKAGE, tmp_path / "unpacked", packages / "newer.deb"], check=True)
    install(machine, "newer.deb" if IS_DEB else PACKAGE.name)
    assert machine.show("rowcall", "MainPID") not in (pid, "0")
    assert machine.run("tail -n 1 /etc/rowcall/rowcall.toml") == "# edited"
    machine.run("install -d -o rowcall /var/lib/rowcall/later")
    db.insert("c")
    wait_for_values(machine, "abc", later)
