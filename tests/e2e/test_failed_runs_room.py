"""Failed and waiting runs stay within `max_backlog` and the disk's reserve, and cost few writes."""

import re
import shutil
from pathlib import Path

import pytest

from support.receiver import Reply
from support.waiting import wait_for_value

REFUSAL = Reply(500, body=b"e" * 400)


def ids_of(receiver):
    return [number for request in receiver.accepted() for number in request.json]


@pytest.mark.parametrize("small_disk", ["16m"], indirect=True)
@pytest.mark.parametrize("command", ["discard", "retry"])
def test_failed_runs_leave_the_reserve_and_the_commands_work(db, rowcall, receiver, small_disk, command):
    db.insert_many(40_000)
    receiver.respond = lambda request: REFUSAL
    rowcall.configure_job(receiver.sink(retry=[], batch=100, body="{{ id }}"), start="beginning")
    assert "nearly full" in rowcall.once(code=1).stderr
    rowcall.once(code=1)
    assert shutil.disk_usage(small_disk).free > 16 * 2**20 / 20 / 4
    failed = rowcall.sink_status()["failed"]
    assert failed > 5000

    receiver.respond = lambda request: 200
    rowcall.start()
    if command == "discard":
        assert int(rowcall.run("discard", "j").stdout.split()[0]) >= failed
    else:
        rowcall.stop()
        rowcall.configure_job(rowcall.file_sink(body="{{ id }}"), start="beginning")
        for _ in range(10):  # It queues only as many as there is room for.
            rowcall.run("retry", "j", code=None)
            rowcall.once(code=None)
        rowcall.start()
    discarded = rowcall.sink_status()["skipped"]
    wait_for_value(lambda: len({*ids_of(receiver), *rowcall.rows()}), 40_000 - discarded)


@pytest.mark.state_file
def test_max_backlog_bounds_what_failed_runs_take(db, rowcall, receiver):
    db.insert_many(10_000)
    receiver.respond = lambda request: REFUSAL
    rowcall.configure_job(receiver.sink(retry=[], batch=100, body="{{ id }}"), start="beginning", max_backlog="1MB")
    rowcall.once(code=1)
    assert "max_backlog" in rowcall.once(code=1).stderr
    assert rowcall.state_file.stat().st_size < 3_000_000
    assert rowcall.sink_status()["state"] == "blocked"

    receiver.respond = lambda request: 200
    rowcall.run("retry", "j")
    rowcall.once()
    assert sorted(ids_of(receiver)) == list(range(1, 10_001))


def bytes_written(process):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])


# A try is one commit, and a commit at least one page of 4 kB.
@pytest.mark.parametrize("batch, events, most", [(1, 1000, 7000), (100, 5000, 2000)])
def test_an_entitys_events_behind_a_retry_cost_few_writes(db, rowcall, receiver, batch, events, most):
    db.insert_many(events, "hot")
    receiver.script = [500]
    rowcall.configure_job(receiver.sink(batch=batch, body="{{ id }}", retry=["1m"]), start="beginning", entity="v")
    rowcall.once(code=1)
    rowcall.advance_clock(120)
    service = rowcall.start()
    wait_for_value(lambda: receiver.accepted() and receiver.accepted()[-1].body.strip(b"[]").endswith(b"%d" % events), True)
    written = bytes_written(service) / events
    assert written < most
    assert (ids_of(receiver) if batch > 1 else [each.json for each in receiver.accepted()]) == list(range(1, events + 1))
