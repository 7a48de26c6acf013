"""A client of what the agent serves on `listen`."""

import contextlib
import http.client
import json
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from support.ports import HOST, free_port
from support.waiting import PATIENCE


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def refusal(self):
        return self.status, self.json.get("error")


class Web:
    """Holds a port for the agent: configure it with `agent=web.agent()`."""

    def __init__(self):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def agent(self, **keys):
        return {"listen": self.address} | keys

    def request(self, method, path, body=None, token=None, headers=None):
        """A dict is sent as JSON, and an iterator in chunks."""
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}".encode()} if token else {})
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body, **options):
        return self.request("POST", path, body, **options)

    def connect(self, first_bytes=b""):
        """A bare socket."""
        connection = socket.create_connection((HOST, self.port), PATIENCE)
        connection.sendall(first_bytes)
        return connection

    def accepted_descriptors(self, pid):
        """The numbers of that process's descriptors for connections to this port."""
        listening = "0A"
        rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
        names = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{self.port:04X}") and row[3] != listening}
        found = []
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link) in names:
                    found.append(int(link.name))
        return found
