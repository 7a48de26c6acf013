"""After `rename` or `forget`, an agent that still has the job's name sends no row again."""

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.concurrent

RENAMED = 'job "old" has been renamed to "new"'


def config(host, output, *names):
    jobs = {name: host.job(start="beginning") for name in names} | {"idle": host.job(when="false")}
    return {"jobs": jobs, "sinks": {"out": output.file_sink()}}


def test_the_old_name_is_refused_until_it_is_freed(db, rowcall):
    rowcall.configure(**config(rowcall, rowcall, "old"))
    db.insert("a")
    rowcall.start()
    rowcall.wait_for_values(["a"])
    rowcall.run("rename", "old", "between")
    rowcall.run("rename", "between", "new")
    assert not rowcall.reload() and RENAMED in rowcall.log()
    for command in ("pause old", "reset old --to beginning", "replay old --where true", "check"):
        done = rowcall.run(*command.split(), code=1)
        assert RENAMED in done.stdout + done.stderr
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    rowcall.stop()
    assert RENAMED in rowcall.once(code=1).stderr

    rowcall.run("rename", "new", "old")
    rowcall.once()
    rowcall.run("rename", "old", "new")
    assert rowcall.values() == ["a", "b"]

    rowcall.configure(**config(rowcall, rowcall, "old", "new"))
    assert RENAMED in rowcall.once(code=1).stderr
    assert "is free" in rowcall.run("forget", "old").stdout
    rowcall.once()
    assert rowcall.values() == ["a", "b", "a", "b"]


def test_a_rename_rolls_through_the_hosts(db, fleet, state_db):
    output = fleet.operator
    fleet.configure(**config(output, output, "old"))
    db.insert("a")
    first, second = fleet.start(2)
    output.wait_for_values(["a"])
    first.configure(**config(first, output, "new"))
    first.run("rename", "old", "new")
    assert first.reload()
    assert not second.reload() and RENAMED in second.log()
    first.stop()

    # With a new lease, the agent looks its jobs up again.
    state_db.execute("DELETE FROM rowcall.agents")
    second.service.wait_for_log("lease has run out")
    db.insert("b")
    output.wait_for_values(["a", "b"])
    second.stop()
    assert RENAMED in second.run("run", code=1).stderr
    first.once()
    assert output.values() == ["a", "b"]


def test_a_host_that_was_away_does_not_begin_a_forgotten_job_anew(db, fleet, state_db):
    output = fleet.operator
    fleet.configure(**config(output, output, "old"))
    db.insert("a")
    (away,) = fleet.start(1)
    output.wait_for_values(["a"])
    away.service.freeze()
    state_db.execute("DELETE FROM rowcall.agents")
    output.configure(**config(output, output))
    output.run("forget", "old")
    away.service.thaw()
    wait_until(lambda: fleet.owners()["idle"], "a new lease")
    assert not away.reload()
    away.stop()
    assert 'job "old" has been forgotten' in away.once(code=1).stderr
    assert (output.values(), list(fleet.owners())) == (["a"], ["idle"])

    output.advance_clock(365 * 86400)
    output.once()
    away.once()
    assert output.values() == ["a", "a"]
