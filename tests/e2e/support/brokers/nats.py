"""Debian's nats-server with JetStream, read through its JSON API."""

import base64
import contextlib
import json
import re
import socket
import ssl
import threading

from support.brokers import PASSWORD, USER, Record, Server, broker_url, unique_name
from support.ports import HOST, free_port, is_listening
from support.waiting import PATIENCE, wait_until


class Nats(Server):
    """The user `limited` may publish only to subjects that end in `.allowed`.

    With `certificate` it demands TLS and a client certificate; with `token` it has no users. `more` is
    added to its configuration.
    """

    def __init__(self, ca, certificate=None, token=None, more=None):
        super().__init__()
        self.url = broker_url("nats", self.port)
        self._ca = ca
        self._secure = certificate is not None
        self._login = {"auth_token": token} if token else {"user": USER, "pass": PASSWORD}
        limited = {"user": "limited", "password": PASSWORD, "permissions": {"publish": ["*.allowed"]}}
        users = {"users": [{"user": USER, "password": PASSWORD}, limited]}
        config = {
            "listen": f"{HOST}:{self.port}",
            "jetstream": {"store_dir": str(self.folder)},
            "authorization": {"token": token} if token else users,
        } | (more or {})
        if certificate:
            files = {"cert_file": certificate.cert, "key_file": certificate.key, "ca_file": ca.file}
            config["tls"] = {name: str(path) for name, path in files.items()} | {"verify": True}
        self._config = self.write("nats.conf", json.dumps(config, indent=1))
        self._is_clustered = "cluster" in config
        self.start()

    @classmethod
    def cluster(cls, ca, closing):
        """Three servers, tagged n0 to n2, once they have a leader. Each is passed to `closing`."""
        addresses = [f"{HOST}:{free_port()}" for _ in range(3)]
        routes = [f"nats://{address}" for address in addresses]
        servers = []
        for n, address in enumerate(addresses):
            cluster = {"name": "c", "listen": address, "routes": routes}
            servers.append(closing(cls(ca, more={"server_name": f"n{n}", "server_tags": f"n{n}", "cluster": cluster})))
        wait_until(lambda: "metadata leader" in (servers[0].folder / "output").read_text(), "an election")
        return servers

    def start(self):
        def is_ready():
            return is_listening(self.port) if self._is_clustered else self._answers()

        self.launch(["nats-server", "-c", self._config], is_ready)

    @contextlib.contextmanager
    def impersonating(self, subject, replies):
        """Answers the messages to a subject as a stream might: with `replies` in turn, where None is silence."""
        with socket.create_connection((HOST, self.port), PATIENCE) as connection, connection.makefile("rb") as lines:
            login = json.dumps(self._login | {"verbose": False, "headers": True})
            connection.sendall(f"CONNECT {login}\r\nSUB {subject} 1\r\nPING\r\n".encode())
            while lines.readline() != b"PONG\r\n":
                pass

            def answer():
                for line in lines:
                    if line.startswith(b"HMSG") and (reply := replies.pop(0)):
                        connection.sendall(b"PUB %s %d\r\n%s\r\n" % (line.split()[3], len(reply), reply.encode()))

            thread = threading.Thread(target=answer)
            thread.start()
            try:
                yield
            finally:
                connection.shutdown(socket.SHUT_RDWR)
                thread.join()

    def _answers(self):
        with contextlib.suppress(OSError), self._api() as request:
            return request("INFO")

    @contextlib.contextmanager
    def _api(self):
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection((HOST, self.port), PATIENCE))
            with connection.makefile("rb") as greeting:
                greeting.readline()
            if self._secure:
                context = ssl.create_default_context(cafile=self._ca.file)
                context.check_hostname = False
                context.load_cert_chain(*self._ca.server)
                connection = stack.enter_context(context.wrap_socket(connection))
            replies = stack.enter_context(connection.makefile("rb"))
            login = json.dumps(self._login | {"verbose": False})
            connection.sendall(f"CONNECT {login}\r\nSUB re 1\r\n".encode())

            def request(subject, argument=None):
                body = json.dumps(argument) if argument else ""
                connection.sendall(f"PUB $JS.API.{subject} re {len(body)}\r\n{body}\r\n".encode())
                while (line := replies.readline()) == b"PING\r\n":
                    connection.sendall(b"PONG\r\n")
                assert line.startswith(b"MSG "), line
                answer = json.loads(replies.read(int(line.split()[-1]) + 2))
                assert "error" not in answer, answer
                return answer

            yield request

    def add_stream(self, subjects="{}.>", **options):
        """Returns its name, for which `{}` stands in `subjects`."""
        name = unique_name()
        with self._api() as request:
            request(f"STREAM.CREATE.{name}", {"name": name, "subjects": [subjects.format(name)]} | options)
        return name

    def update_stream(self, name, **options):
        with self._api() as request:
            request(f"STREAM.UPDATE.{name}", request(f"STREAM.INFO.{name}")["config"] | options)

    def count(self, stream):
        with self._api() as request:
            return request(f"STREAM.INFO.{stream}")["state"]["messages"]

    def records(self, stream):
        with self._api() as request:
            last = request(f"STREAM.INFO.{stream}")["state"]["last_seq"]
            stored = [request(f"STREAM.MSG.GET.{stream}", {"seq": n + 1})["message"] for n in range(last)]
        return [
            Record(
                re.search(r"Nats-Msg-Id: *(\S+)", base64.b64decode(message["hdrs"]).decode())[1],
                base64.b64decode(message["data"]).decode(),
                {"subject": message["subject"]},
            )
            for message in stored
        ]
