"""Noting the moment at which each event leaves the agent."""

import json
import subprocess
import threading
import time
from typing import Any

from benchmarks.rig import Agent, Keys, Rig, expect
from support.waiting import wait_until

STDOUT_SINK: Keys = {"type": "file", "path": "-"}


class Arrivals:
    """Starts the service, and reads what its STDOUT_SINK writes."""

    def __init__(self, rig: Rig, agent: Agent) -> None:
        self._lines: list[tuple[float, bytes]] = []
        rig.start(agent, stdout=subprocess.PIPE)
        threading.Thread(target=self._read, args=(agent.service.process.stdout,), daemon=True).start()

    def _read(self, lines: Any) -> None:
        with lines:
            for line in lines:
                self._lines.append((time.time(), line))

    def take(self, count: int) -> list[tuple[float, Any]]:
        """Waits for exactly that many more bodies, and returns each with the time at which it came."""
        wait_until(lambda: len(self._lines) >= count, f"{count} events")
        lines, self._lines = self._lines, []
        expect("events", len(lines), count)
        return [(moment, json.loads(line)) for moment, line in lines]
