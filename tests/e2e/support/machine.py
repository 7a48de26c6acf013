"""A root that systemd has booted, in user, PID, mount, network and cgroup namespaces of its own."""

import subprocess
from pathlib import Path

from support import ROOT
from support.waiting import PATIENCE, wait_until


def _descendants(pid):
    for child in subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True, text=True).stdout.split():
        yield child
        yield from _descendants(child)


class Machine:
    """`shown` maps folders of the host to the places where the machine sees them, read-only."""

    def __init__(self, root, shown):
        options = ["--boot", "--private-network", "--private-users=pick", "--private-users-ownership=auto"]
        options += [f"--bind-ro={folder}:{place}" for folder, place in shown.items()]
        command = [ROOT / "scripts/lib/contain", root, *options]
        self._container = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            self._init = wait_until(self._find_init, "systemd to start")
            wait_until(lambda: self.run("systemctl is-system-running || true") in ("running", "degraded"), "the boot")
        except BaseException:
            self.close()
            raise

    def _find_init(self):
        assert self._container.poll() is None
        for pid in _descendants(self._container.pid):
            if Path(f"/proc/{pid}/comm").exists() and Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                return pid
        return None

    def run(self, script, stdin=""):
        """Runs it as the machine's root, checks that it succeeds, and returns its output."""
        command = ["nsenter", "--all", f"--target={self._init}", "/bin/sh", "-ec", script]
        env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=4 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def write(self, path, text):
        self.run(f"mkdir -p {Path(path).parent}; cat > {path}", text)

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def drop_in(self, unit, text):
        self.write(f"/etc/systemd/system/{unit}.d/test.conf", text)
        self.run("systemctl daemon-reload")

    def close(self):
        self._container.terminate()
        self._container.wait()
