"""Message brokers on loopback. Each wants USER and PASSWORD, and refuses a message of TOO_LARGE bytes."""

import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from support.ports import HOST, free_port
from support.waiting import PATIENCE, wait_until

USER = "rowcall"
PASSWORD = "p@ss/w0rd-canary"
TOO_LARGE = 2_000_000

_shared = {}


def shared(request, kind):
    """The session's one broker of that class, started at first use."""
    if kind not in _shared:
        _shared[kind] = kind(request.getfixturevalue("ca"))
        request.config.add_cleanup(_shared[kind].close)
    return _shared[kind]


def unique_name():
    return f"n{uuid.uuid4().hex[:12]}"


def broker_url(scheme, port, password=PASSWORD, user=USER):
    return f"{scheme}://{user}:{quote(password, safe='')}@{HOST}:{port}"


@dataclass
class Record:
    """A message as a consumer sees it. `id` is from where the broker's kind carries one."""

    id: str | None
    body: str
    details: dict = field(default_factory=dict)


class Server:
    """A program with a folder of its own, whose data outlasts kill() and start()."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="rowcall-test-"))
        self.port = free_port()
        self.process = None

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def spawn(self, command, env=None):
        with open(self.folder / "output", "a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, cwd=self.folder, env=os.environ | (env or {}), **options)

    def launch(self, command, is_ready, env=None):
        self.process = self.spawn(command, env)

        def ready():
            assert self.process.poll() is None, (self.folder / "output").read_text()
            return is_ready()

        try:
            wait_until(ready, f"{command[0]} to start", timeout=4 * PATIENCE)
        except BaseException:
            self.close()
            raise

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
