"""Counting what the agent asks of a database."""

import contextlib
import select
import socket

from support.ports import HOST
from support.proxy import Proxy


class CountingProxy(Proxy):
    """`requests` has the bytes of each round trip: all that a client sent before it heard from the server."""

    def __init__(self, target_port):
        self.requests = []
        super().__init__(target_port)

    def count(self, text):
        """The number of round trips so far whose request holds these bytes."""
        return sum(text in request for request in self.requests)

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection((HOST, self.target_port)) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request = None
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is server:
                    request = None
                elif request is None:
                    self.requests.append(request := bytearray(data))
                else:
                    request += data
                (client if source is server else server).sendall(data)
