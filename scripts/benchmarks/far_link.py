"""A link with a long round trip and no limit on its bandwidth."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Iterator

from support.ports import HOST


def _forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            while (packet := under_way.get())[1]:
                if (left := packet[0] - time.monotonic()) > 0:
                    time.sleep(left)
                target.sendall(packet[1])
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            under_way.put((time.monotonic() + delay, data))
            # Fewer and larger reads leave the cores to what is measured.
            time.sleep(0.001)
    under_way.put((0, b""))


@contextlib.contextmanager
def far_link(port: int, round_trip: float) -> Iterator[int]:
    """Gives a port that leads to the given one."""

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection((HOST, port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=_forward, args=(*ends, round_trip / 2), daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
