"""An HTTP server that records requests and answers as the test says."""

import contextlib
import json
import socket
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.ports import HOST, free_port
from support.waiting import wait_until


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    client_port: int  # The same for all requests of one connection.
    time: float = field(default_factory=time.monotonic)
    status: int | None = None  # Set once it has been answered.

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)

    @property
    def id(self):
        return self.headers["webhook-id"]


@dataclass
class Reply:
    """`body` is bytes, or an iterable of them that is streamed. A `status` of None hangs up instead."""

    status: int | None = 200
    headers: dict = field(default_factory=dict)
    body: object = b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def answer(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError("the client left in mid-request")
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        reply = self.server.receiver._reply_to(request)
        if reply.status is None:
            raise ConnectionError("hanging up")
        request.status = reply.status
        whole = isinstance(reply.body, bytes)
        framing = {"Content-Length": len(reply.body)} if whole else {"Connection": "close"}
        self.send_response(reply.status)
        for name, value in (framing | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for part in [reply.body] if whole else reply.body:
            self.wfile.write(part)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def do_CONNECT(self):
        """As a proxy, it takes the tunnel's requests itself."""
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Receiver:
    """Answers with the entries of `script`, one a request, and after those with `respond(request)`.

    An answer is a status code or a Reply. `respond` runs in the connection's thread; it may call hold() to
    keep the request waiting until release(). `tls` is a server's ssl.SSLContext.
    """

    def __init__(self, tls=None):
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.requests = []
        self.script = []
        self.respond = lambda request: 200
        self._tls = tls
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._server = None
        self.start()

    def sink(self, path="/", **keys):
        """The keys of an http sink that sends here."""
        return {"type": "http", "url": self.url + path} | keys

    def accepted(self):
        """The requests that got a 2xx."""
        return [request for request in self.requests if (request.status or 0) // 100 == 2]

    def values(self, column="v"):
        return [request.json[column] for request in self.accepted()]

    def wait_for(self, count):
        """Waits for that many requests, however they are answered, and returns all."""
        wait_until(lambda: len(self.requests) >= count, f"{count} requests")
        return list(self.requests)

    def hold(self, answer=200):
        self._released.wait()
        return answer

    def release(self):
        self._released.set()

    def _reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            scripted = self.script.pop(0) if self.script else None
        answer = scripted or self.respond(request)
        return answer if isinstance(answer, Reply) else Reply(answer)

    def start(self):
        self._server = server = _Server((HOST, self.port), _Handler)
        server.receiver = self
        server.connections = []
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        """Closes the port and every connection; start() opens the same port again."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
            for connection in server.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.release()
        self.stop()
