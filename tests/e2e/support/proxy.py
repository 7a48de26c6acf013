"""A TCP proxy that makes the network misbehave."""

import contextlib
import socket
import threading

from support.ports import HOST, free_port


def _shut(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Proxy:
    """Forwards `port` to a loopback port. Connections and bytes are counted since its start."""

    def __init__(self, target_port):
        self.host = HOST
        self.port = free_port()
        self.target_port = target_port
        self.connections = 0
        self.bytes_to_client = 0
        self.bytes_to_server = 0
        self.before_request = lambda: None  # Runs in the connection's thread, and so can hold up what a client sends.
        self._sockets = []
        self._flowing = threading.Event()
        self._listener = None
        self._last_words = None
        self.restore()

    def cut(self):
        """Closes the open connections; new ones still work."""
        sockets, self._sockets = self._sockets, []
        for sock in sockets:
            _shut(sock)

    def refuse(self):
        """Closes the open connections and the port."""
        if self._listener:
            _shut(self._listener)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        self.cut()

    def silence(self):
        """Keeps connections open, and accepts new ones, but passes nothing on."""
        self._flowing.clear()

    def silence_after(self, marker):
        """Goes silent in the middle of a request: once it has passed these bytes on to the server."""
        self._last_words = marker

    def is_silent(self):
        return not self._flowing.is_set()

    def restore(self):
        """Ends refuse() and silence()."""
        self._flowing.set()
        if not self._listener:
            self._listener = socket.create_server((HOST, self.port))
            self._acceptor = _in_background(self._accept, self._listener)

    def close(self):
        self.refuse()
        self._flowing.set()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.connections += 1
                self._sockets.append(client)
                _in_background(self._serve, client)

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection((HOST, self.target_port)) as server:
            self._sockets.append(server)
            upstream = _in_background(self._pump, client, server, False)
            self._pump(server, client, True)
            upstream.join()

    def _pump(self, source, target, to_client):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flowing.wait()
                if not to_client and self._last_words and self._last_words in data:
                    before, marker, data = data.partition(self._last_words)
                    self._last_words = None
                    self.silence()
                    target.sendall(before + marker)
                    self._flowing.wait()
                if to_client:
                    self.bytes_to_client += len(data)
                else:
                    self.before_request()
                    self.bytes_to_server += len(data)
                target.sendall(data)
        self._flowing.wait()
        _shut(source)
        _shut(target)
