"""The servers, the writers and the agent of the soak, and what can happen to them."""

import contextlib
import re
import subprocess
from pathlib import Path

from benchmarks.rig import Keys, end, expect, new_agent
from support.brokers.redis import Redis
from support.postgres import Cluster, pg_program
from support.receiver import Receiver
from support.workloads import MIXED_WRITERS, end_mixed_writers, prepare_for_mixed_writers

HERE = Path(__file__).parent
WRITERS = [*MIXED_WRITERS, f"--file={HERE}/change_item.sql@500", f"--file={HERE}/delete_old.sql@50"]

ROWS: Keys = {"table": "t", "cursor": "id", "interval": "500ms"}
ITEMS: Keys = {"table": "items", "events": "*", "interval": "1s"}
JOBS: dict[str, Keys] = {
    "by-id": ROWS | {"sinks": ["by-id", "http", "shell", "sql"]},
    "by-ts": ROWS | {"cursor": "ts", "sinks": ["by-ts", "redis"]},
    # Lua keeps `prev` for every entity, so entities must be few for the state file to stay flat.
    "rules": ROWS | {"entity": "v", "sinks": "lua"},
    "delayed": ROWS | {"delay": "3s", "sinks": "delayed"},
    "tracked": ITEMS | {"cursor": "updated_at", "sweep": "5s", "wake_on": "items", "sinks": "tracked"},
    "swept": ITEMS | {"sinks": "swept"},
    "debounced": ITEMS | {"debounce": "2s", "sinks": "debounced"},
    "captured": ITEMS | {"capture": "trigger", "sinks": "captured"},
    "ticks": {"schedule": "* * * * *", "sinks": "ticks"},
}

# The dearer sinks get only the rows whose id is a multiple of this.
EVERY = {"http": 5, "sql": 5, "lua": 5, "shell": 50}
RULE = f"""
    if row.id % {EVERY["lua"]} == 0 then
      return {{ op = "insert", table = "by_lua", row = {{ id = row.id }} }}
    end
"""


def sinks(http_url: str, redis_url: str) -> dict[str, Keys]:
    pair = {"body": ["{{ $Event.id }}", "{{ id }}"]}
    writing = {"database": "writer", "receipts": "receipts"}
    made: dict[str, Keys] = {
        "http": {"type": "http", "url": http_url, "concurrency": 4} | pair,
        "shell": {"type": "shell", "command": 'echo "$(cat)" >> shell.jsonl', "directory": "."} | pair,
        "redis": {"type": "redis", "url": redis_url, "stream": "rows"} | pair,
        "sql": {"type": "sql", "statements": "INSERT INTO by_sql VALUES ({{ id }})"} | writing,
        "lua": {"type": "lua", "script": RULE} | writing,
    }
    for name in ("http", "shell", "sql"):
        made[name]["when"] = f"id % {EVERY[name]} = 0"
    for name in ("by-id", "by-ts", "delayed"):
        made[name] = {"type": "file", "path": f"{name}.jsonl", **pair}
    for name in ("tracked", "swept", "debounced", "captured", "ticks"):
        made[name] = {"type": "file", "path": f"{name}.jsonl", "body": "{{ $Event }}"}
    return {name: keys | {"retry": ["1s", "2s", "4s", "8s"]} for name, keys in made.items()}


class World:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.cluster = Cluster()
        cleanup.callback(self.cluster.destroy)
        self.redis = cleanup.enter_context(contextlib.closing(Redis()))
        self.receiver = cleanup.enter_context(contextlib.closing(Receiver()))
        self.db = self.cluster.create_database()
        prepare_for_mixed_writers(self.db)
        self.db.execute((HERE / "schema.sql").read_text())

        self.agent = new_agent(folder, self.db, JOBS, sinks(self.receiver.url, self.redis.url))
        self.db.execute(self.agent.run("capture", "captured").stdout)
        advice = self.agent.run("check", code=None)
        self.db.execute(re.findall(r"CREATE TABLE [^\n]*", advice.stdout + advice.stderr)[0])
        self.agent.once()
        cleanup.callback(end, self.agent)
        self.agent.start()
        self._start_writers()
        cleanup.callback(self._kill_writers)

    def _start_writers(self) -> None:
        command = [pg_program("pgbench"), "-n", "--client=8", "--rate=30", "--time=1000000", *WRITERS]
        login = self.db.environment("admin")
        with open(self.agent.folder / "writers.log", "a") as log:
            self._writers = subprocess.Popen(command, env=login, stdout=log, stderr=log)

    def _kill_writers(self) -> None:
        self._writers.kill()
        self._writers.wait()

    def stop_writers(self) -> None:
        self._kill_writers()
        end_mixed_writers(self.db)

    def check_alive(self) -> None:
        expect("the agent's exit code", self.agent.service.process.poll(), None)
        expect("the writers' exit code", self._writers.poll(), None)

    def reload(self) -> None:
        """Each time with an edit, so that jobs are really replaced."""
        text = self.agent.config_file.read_text()
        old, new = ('"500ms"', '"400ms"') if '"500ms"' in text else ('"400ms"', '"500ms"')
        self.agent.write(self.agent.config_file.name, text.replace(old, new))
        expect("the reload was taken", self.agent.reload(), True)

    def kill_agent(self) -> None:
        self.agent.kill()
        self.agent.start()

    def restart_agent(self) -> None:
        self.agent.stop()
        self.agent.start()

    def restart_postgres(self, crash: bool = False) -> None:
        self.cluster.restart(crash)
        self.db.reconnect()
        self.stop_writers()
        self._start_writers()

    def crash_postgres(self) -> None:
        self.restart_postgres(crash=True)

    def restart_redis(self) -> None:
        """Not by SIGKILL, after which Redis itself may lack what it has acknowledged."""
        self.redis.process.terminate()
        self.redis.process.wait()
        self.redis.start()
