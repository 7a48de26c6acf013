"""Loopback ports."""

import random
import socket

from support.waiting import wait_until

HOST = "127.0.0.1"
_claims = []


def free_port():
    """A port that stays this process's own, even while nothing listens on it.

    It lies below the kernel's range for outgoing connections, and an abstract socket named after it keeps
    other test processes away.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0rowcall-test-port-{port}")
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_for_port(port):
    wait_until(lambda: is_listening(port), f"a listener on port {port}")
