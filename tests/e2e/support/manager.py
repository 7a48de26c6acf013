"""The service manager's end of sd_notify."""

import socket

from support.waiting import PATIENCE


class Manager:
    """`address` is the value for $NOTIFY_SOCKET."""

    def __init__(self):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("")
        self._socket.settimeout(PATIENCE)
        self._unread = []
        self.address = "@" + self._socket.getsockname()[1:].decode()

    def expect(self, start):
        """Reads on to the next assignment that starts so."""
        while True:
            self._unread = self._unread or self._socket.recv(4096).decode().splitlines()
            if (line := self._unread.pop(0)).startswith(start):
                return line

    def close(self):
        self._socket.close()
