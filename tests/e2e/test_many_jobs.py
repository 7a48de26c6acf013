"""What hundreds of jobs take of the host."""

import os

import pytest

from support.delivering import deliver
from support.waiting import wait_until


@pytest.mark.concurrent
@pytest.mark.parametrize("sinks", [1, 500])
def test_500_http_jobs_deliver_with_1024_descriptors(offline, receiver, sinks):
    offline.configure(
        databases={},
        jobs={f"j{n}": {"schedule": "0 0 1 1 *", "sinks": [f"s{n % sinks}"]} for n in range(500)},
        sinks={f"s{n}": receiver.sink(f"/{n}", retry=[]) for n in range(sinks)},
    )
    offline.once()
    offline.advance_clock(366 * 24 * 3600)
    offline.command[:0] = ["prlimit", "--nofile=1024:1024"]
    service = offline.start()
    assert len({request.id for request in receiver.wait_for(500)}) == 500
    wait_until(lambda: len(os.listdir(f"/proc/{service.pid}/fd")) < 150, "the descriptors to be given back")
    wait_until(lambda: len(os.listdir(f"/proc/{service.pid}/task")) < 40, "the threads to end")
    offline.stop()
    assert "unreachable" not in service.log()


def test_the_agent_raises_its_soft_limit_and_a_command_gets_the_old_one(db, rowcall):
    db.insert("a")
    rowcall.command[:0] = ["prlimit", "--nofile=1024:4096"]
    deliver(rowcall, {"type": "shell", "command": "grep -h 'open files' /proc/$PPID/limits /proc/$$/limits > got"})
    agent, command = (line.split()[3:5] for line in (rowcall.folder / "got").read_text().splitlines())
    assert (agent, command) == (["4096", "4096"], ["1024", "4096"])


def test_a_sink_without_a_certificate_does_not_get_anothers_connection(db, rowcall, new_receiver, ca):
    server = new_receiver(tls=ca.server_context(require_client=True))
    client = ca.issue("client")
    sinks = {
        "known": server.sink(ca_file=ca.file, client_cert=client.cert, client_key=client.key, when="v = 'a'"),
        "stranger": server.sink(ca_file=ca.file, when="v = 'b'"),
    }
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    service = rowcall.start()
    db.insert("a")
    wait_until(lambda: rowcall.sink_status("known")["delivered"])
    db.insert("b")
    service.wait_for_log("stranger.*unreachable")
    assert server.values() == ["a"]


def test_a_reload_makes_new_connections(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()
    for count in (1, 2):
        db.insert("a")
        receiver.wait_for(count)
        assert rowcall.reload()
    assert len({request.client_port for request in receiver.requests}) == 2
