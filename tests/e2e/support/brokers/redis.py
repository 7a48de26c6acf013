"""Debian's redis-server, read with redis-cli."""

import json
import os
import subprocess

from support.brokers import PASSWORD, USER, Record, Server, broker_url
from support.ports import HOST, free_port


class Redis(Server):
    """With `certificate`, `tls_port` shows that and demands one of the client. `settings` are further lines."""

    def __init__(self, ca=None, certificate=None, settings=""):
        super().__init__()
        self.tls_port = free_port()
        self._settings = settings
        self._tls = ""
        if certificate:
            self._tls = f"""
                tls-port {self.tls_port}
                tls-cert-file {certificate.cert}
                tls-key-file {certificate.key}
                tls-ca-cert-file {ca.file}
            """
        self.url = broker_url("redis", self.port)
        self.start()

    def start(self):
        config = f"""
            bind {HOST}
            port {self.port}
            appendonly yes
            # By default Redis puts a write off while a sync is slow, and a kill then loses it.
            appendfsync no
            proto-max-bulk-len 1mb
            requirepass {PASSWORD}
            user {USER} on >{PASSWORD} ~* +@all
            {self._tls}
            {self._settings}
        """
        self.launch(["redis-server", self.write("redis.conf", config)], lambda: "PONG" in self._cli("PING"))

    def _cli(self, *arguments):
        command = ["redis-cli", "-h", HOST, "-p", str(self.port), "--json", *arguments]
        environment = os.environ | {"REDISCLI_AUTH": PASSWORD}
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8").stdout

    def call(self, *words, database=0):
        return json.loads(self._cli("-n", str(database), *words))

    def configure(self, name, value):
        assert self.call("CONFIG", "SET", name, str(value)) == "OK"

    def stream(self, key, database=0):
        entries = [fields for _, fields in self.call("XRANGE", key, "-", "+", database=database)]
        assert all(fields[::2] == ["id", "body"] for fields in entries)
        return [Record(*fields[1::2]) for fields in entries]

    def list(self, key):
        return [Record(None, body) for body in self.call("LRANGE", key, "0", "-1")]
