"""Running the rowcall binary in a folder of its own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

from support import BINARY, ROOT
from support.postgres import PASSWORDS
from support.toml_text import toml_table
from support.waiting import PATIENCE, wait_for_value, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")
INHERITED = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


def check_log(log):
    assert not SANITIZER_REPORT.search(log), log
    assert not any(password in log for password in PASSWORDS.values()), log


def json_lines(path):
    """The complete lines of a file that may be missing or still growing. Fractions come as Decimal."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line, parse_float=Decimal) for line in lines]


def replace_file(path, text):
    """Atomic, so that a running agent never sees half of it."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text)
    draft.replace(path)


class Process:
    """A rowcall command in the background, with its output in files."""

    def __init__(self, command, stem, **options):
        self.stdout_file = stem.with_suffix(".stdout")
        self.log_file = stem.with_suffix(".log")
        with open(self.stdout_file, "w") as stdout, open(self.log_file, "w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": log} | options
            self.process = subprocess.Popen(command, **options)
        self.pid = self.process.pid

    def log(self):
        return self.log_file.read_text(errors="replace")

    def running(self):
        return self.process.poll() is None

    def wait_for_log(self, pattern, count=1):
        """Waits until the regular expression has matched `count` times."""

        def logged():
            running = self.running()
            found = len(re.findall(pattern, self.log())) >= count
            assert found or running, f"rowcall exited with {self.process.returncode}:\n{self.log()}"
            return found

        wait_until(logged, f"{pattern!r} in the log")

    def reload(self):
        """Sends SIGHUP, and returns whether the new configuration was taken."""
        verdict = "configuration reloaded|keeping the old configuration"
        before = len(re.findall(verdict, self.log()))
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log(verdict, before + 1)
        return re.findall(verdict, self.log())[-1] == "configuration reloaded"

    def wait(self, timeout=PATIENCE):
        return self.process.wait(timeout)

    def stop(self, how=signal.SIGTERM, timeout=PATIENCE):
        """Asks for a clean stop, and checks that it was one."""
        self.process.send_signal(how)
        assert self.wait(timeout) == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def memory(self, field="VmRSS"):
        """In bytes; "VmHWM" is the peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024

    def peak_memory(self, timeout=10 * PATIENCE):
        """Waits for a good exit, and returns the peak as last seen."""
        peaks = []

        def exited():
            with contextlib.suppress(TypeError, OSError):  # A process that has ended shows no memory.
                peaks.append(self.memory("VmHWM"))
            return not self.running()

        wait_until(exited, "rowcall to exit", timeout)
        assert self.wait() == 0, self.log()
        return peaks[-1]


class Rowcall:
    """The binary with its own config, secrets, state file and clock, all in `folder`.

    Every command runs in `folder` with only `environment`, which a test may add to. A sanitizer's report or
    a database password in any log fails the test.
    """

    def __init__(self, folder):
        self.folder = folder
        self.config_file = folder / "rowcall.toml"
        self.state_file = folder / "rowcall.db"
        self.output_file = folder / "out.jsonl"
        self.command = [BINARY]  # A test may put a launcher in front.
        self.service = None
        self._state_text = ""
        self._processes = []
        self._clock_offset = 0
        self.environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ROWCALL_CONFIG": str(self.config_file),
            "STATE_DIRECTORY": str(folder),
            "ROWCALL_CLOCK_FILE": str(folder / "clock"),
        }
        self.advance_clock(0)

    # Configuration

    def write(self, name, text):
        """Writes a file below the folder, and returns its path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text)
        return path

    def secret(self, name, value):
        self.write(f"secrets/{name}", value).chmod(0o600)

    def keep_state_in(self, dsn, **keys):
        """From now on, a config that names no `state` has it in that database."""
        self.secret("state-db", dsn)
        database = toml_table("databases.state", {"connection": {"secret": "state-db"}})
        self._state_text = "\n" + toml_table("agent.state", {"database": "state"} | keys) + database

    def _write_config(self, text):
        names_state = re.search(r"^state *=", text, re.MULTILINE)
        replace_file(self.config_file, text if names_state else text + self._state_text)

    def configure(self, text="", agent=None, databases=None, jobs=None, sinks=None):
        """Writes the config from TOML text, from dicts (`jobs={"name": {key: value}}`), or from both.

        Unless it names databases of its own, `[databases.shop]` with the secret `shop-db` comes last.
        """
        if databases is None and "[databases" not in text:
            databases = {"shop": {"connection": {"secret": "shop-db"}}}
        text += "\n" + (toml_table("agent", agent) if agent else "")
        for group, tables in (("jobs", jobs), ("sinks", sinks), ("databases", databases)):
            text += "".join(toml_table(f"{group}.{name}", keys) for name, keys in (tables or {}).items())
        self._write_config(text)

    def job(self, **keys):
        """The keys of a job that polls `t` by `id` every 50 ms, for the sink `out`. None removes a key."""
        return {"table": "t", "cursor": "id", "interval": "50ms", "sinks": ["out"]} | keys

    def file_sink(self, **keys):
        """The keys of a sink that writes what rows() reads."""
        return {"type": "file", "path": self.output_file} | keys

    def configure_job(self, sink=None, agent=None, databases=None, **keys):
        """One job `j`, as job() makes it, and its sink `out`, by default file_sink()."""
        sinks = {"out": sink or self.file_sink()}
        self.configure(agent=agent, databases=databases, jobs={"j": self.job(**keys)}, sinks=sinks)

    def use_example(self, name, substitutions=None):
        """Makes conf/`name` the config, after replacing each key of `substitutions` in its text.

        The other files of conf/ are copied beside it. Secrets beyond the fixture's come from secret().
        """
        shutil.copytree(ROOT / "conf", self.folder, dirs_exist_ok=True)
        text = (ROOT / "conf" / name).read_text()
        for old, new in (substitutions or {}).items():
            assert old in text, f"conf/{name} does not hold {old!r}"
            text = text.replace(old, str(new))
        self._write_config(text)

    def advance_clock(self, seconds):
        """Moves the agent's wall clock, at once also for a running service. The database's clock stays."""
        self._clock_offset += round(seconds * 1000)
        replace_file(self.folder / "clock", str(self._clock_offset))

    # Commands

    def _options(self, env):
        return {"cwd": self.folder, "env": self.environment | (env or {})}

    def run(self, *arguments, code=0, stdin="", env=None, timeout=2 * PATIENCE):
        """Runs a command to its end, checks its exit code unless that is None, returns CompletedProcess."""
        command = [*self.command, *map(str, arguments)]
        options = self._options(env) | {"encoding": "utf-8", "errors": "replace", "timeout": timeout}
        done = subprocess.run(command, input=stdin, capture_output=True, **options)
        check_log(done.stderr)
        assert code in (None, done.returncode), f"exit code {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def once(self, *arguments, **options):
        return self.run("run", "--once", *arguments, **options)

    def spawn(self, *arguments, env=None, **options):
        """Starts any command in the background; `options` go to Popen."""
        stem = self.folder / f"process{len(self._processes) + 1}"
        command = [*self.command, *map(str, arguments)]
        self._processes.append(Process(command, stem, **self._options(env), **options))
        return self._processes[-1]

    def start(self, *arguments, **options):
        """Starts the service and waits until it is ready, which may be before a job's first poll.

        So call once() first, or wait_for_poll() afterwards, before writing rows that `start = "now"` must see.
        """
        self.service = self.spawn("run", *arguments, **options)
        self.service.wait_for_log(r"\bready\b")
        return self.service

    def stop(self):
        self.service.stop()

    def kill(self):
        self.service.kill()

    def reload(self):
        return self.service.reload()

    def log(self):
        return self.service.log()

    # Results

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def job_status(self, job=None):
        """The status of that job, or of the only one."""
        (found,) = (each for each in self.status()["jobs"] if job in (None, each["name"]))
        return found

    def sink_status(self, sink=None, job=None):
        (found,) = (each for each in self.job_status(job)["sinks"] if sink in (None, each["name"]))
        return found

    def runs(self, *arguments):
        return json.loads(self.run("runs", "--json", *arguments).stdout)

    def wait_for_poll(self, job=None):
        """Waits until the service has finished a good poll that began after this call."""
        for _ in range(2):
            last = self.job_status(job)["last_poll"]
            wait_until(lambda: self.job_status(job)["last_poll"] != last, "a poll")

    def wait_for_state(self, state, job=None):
        """Returns the job's status, once it shows that state."""
        return wait_until(lambda: (now := self.job_status(job))["state"] == state and now, f"state {state}")

    def rows(self, path=None):
        """What a file sink has written so far, parsed."""
        return json_lines(self.folder / (path or self.output_file))

    def values(self, column="v", path=None):
        return [row[column] for row in self.rows(path)]

    def wait_for_values(self, expected, column="v", path=None):
        wait_for_value(lambda: self.values(column, path), list(expected))

    def close(self):
        """Ends what still runs. pytest shows the printed logs if the test failed."""
        for process in self._processes:
            process.kill()
            print(f"--- {process.log_file.name}\n{process.log()[-8000:]}")
        for process in self._processes:
            check_log(process.log())
