"""The server's limits on heads and connections, and its sockets."""

import contextlib
import http.client
import os
import re
import select
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.waiting import PATIENCE, wait_for_value

KIB = 1 << 10
PROBE = b"GET /healthz HTTP/1.1\r\nHost: agent\r\n"


def start(offline, agent):
    jobs = {"j": {"webhook_token": "hook-token", "sinks": ["out"]}}
    offline.configure(agent=agent, databases={}, jobs=jobs, sinks={"out": offline.file_sink()})
    offline.start()
    return offline.service


@pytest.fixture
def service(offline, web):
    return start(offline, web.agent())


def status_of(web, head):
    with web.connect(head + b"\r\n") as connection:
        return int(connection.recv(12).split()[1])


def header_line(size):
    return b"X: ".ljust(size - 2, b"y") + b"\r\n"


def test_a_head_may_be_32_kibibytes(service, web):
    most = PROBE + header_line(8 * KIB) * 3
    room = 32 * KIB - len(most) - len(b"\r\n")
    assert status_of(web, most + header_line(room)) == 200
    assert status_of(web, most + header_line(room + 1)) == 400
    assert status_of(web, PROBE + header_line(32) * 1000) == 200


def test_a_line_may_be_8_kibibytes(service, web):
    def request_line(size):
        return b"GET /healthz?".ljust(size - 11, b"x") + b" HTTP/1.1\r\nHost: agent\r\n"

    assert status_of(web, request_line(8 * KIB)) == status_of(web, PROBE + header_line(8 * KIB)) == 200
    assert status_of(web, request_line(8 * KIB + 1)) == 414
    assert status_of(web, PROBE + header_line(8 * KIB + 1)) == 400


def test_a_nul_does_not_end_the_address(service, web):
    assert web.get("/healthz%00.js").status == 400
    assert web.get("/healthz?x=%00&y").status == 200


def test_a_connection_takes_one_request(service, web):
    post = b"POST /jobs/j/fire HTTP/1.1\r\nHost: agent\r\nAuthorization: Bearer hook-token\r\nContent-Length: 2\r\n"
    for request in [PROBE + b"\r\n", post + b"\r\n{}"]:
        with web.connect(request * 2) as connection:
            answer = connection.makefile("rb").read()
        assert answer.count(b"HTTP/1.1 ") == answer.count(b"HTTP/1.1 20") == 1
        assert b"Connection: close\r\n" in answer


@pytest.mark.concurrent
def test_the_129th_connection_drops_the_oldest_slow_one(service, web):
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(web.connect(PROBE)) for _ in range(128)]
        wait_for_value(lambda: len(web.accepted_descriptors(service.pid)), 128)
        assert select.select(slow, [], [], 0)[0] == []
        assert web.get("/healthz").status == 200
        assert select.select(slow, [], [], 0)[0] == slow[:1]


@pytest.mark.concurrent
def test_clients_that_have_left_take_no_room(service, web):
    for _ in range(300):
        web.connect().close()
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: web.get("/healthz").status, range(300))) == {200}
    wait_for_value(lambda: web.accepted_descriptors(service.pid), [])


def test_no_command_can_inherit_a_socket(service, web):
    with web.connect(PROBE):
        wait_for_value(lambda: len(web.accepted_descriptors(service.pid)), 1)
        links = Path(f"/proc/{service.pid}/fd").iterdir()
        sockets = [link.name for link in links if int(link.name) > 2 and os.readlink(link).startswith("socket:")]
        assert len(sockets) >= 2
        for number in sockets:
            flags = re.search(r"flags:\s+(\d+)", Path(f"/proc/{service.pid}/fdinfo/{number}").read_text())
            assert int(flags[1], 8) & os.O_CLOEXEC


def test_it_listens_on_ipv6(offline, web):
    start(offline, {"listen": f"[::1]:{web.port}"}).wait_for_log(f"listening on port {web.port} of ::1")
    with contextlib.closing(http.client.HTTPConnection("::1", web.port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200
