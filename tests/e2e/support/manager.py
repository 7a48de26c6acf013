"""The service manager's end of sd_notify."""

import queue
import socket
import threading

from support.waiting import PATIENCE


class Manager:
    """`address` is the value for $NOTIFY_SOCKET."""

    def __init__(self):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("")
        self._unread = queue.Queue()
        # A sender blocks once a few messages are unread, so they are taken at once, as systemd does.
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        self.address = "@" + self._socket.getsockname()[1:].decode()

    def _read(self):
        while message := self._socket.recv(4096):
            for line in message.decode().splitlines():
                self._unread.put(line)

    def expect(self, start):
        """Reads on to the next assignment that starts so."""
        while not (line := self._unread.get(timeout=PATIENCE)).startswith(start):
            pass
        return line

    def close(self):
        self._socket.shutdown(socket.SHUT_RD)
        self._reader.join()
        self._socket.close()
