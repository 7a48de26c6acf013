"""A process that freezes or loses its link in the middle of a transaction holds up no job for long."""

import contextlib
import os
import random
import signal
import sqlite3

import pytest

from support.waiting import wait_for_value, wait_until

pytestmark = [pytest.mark.concurrent, pytest.mark.state_file]

MARKER = "UPDATE changes SET events"


def start_beside_many_rows(db, fleet, jobs):
    db.insert_many(2000, "x" * 100)
    sinks = {"out": fleet.operator.file_sink(body={"v": "{{ $Event.job }}:{{ v }}"})}
    fleet.configure(jobs={name: fleet.operator.job() for name in jobs}, sinks=sinks)
    fleet.operator.once()
    return fleet.start(1)[0]


def stall(fleet, marker, *command):
    host = fleet.add_host()
    host.links[0].silence_after(marker.encode())
    process = host.spawn(*command)
    wait_until(host.links[0].is_silent, f"{command[0]} to send {marker}")
    return process


def test_commands_that_stall_in_mid_send_hold_up_no_job_and_no_reload(db, fleet):
    host = start_beside_many_rows(db, fleet, "abcd")
    places = [MARKER, "UPDATE jobs SET next_number", "INSERT INTO refills", "synchronous_commit"]
    for job, marker in zip("abc", [MARKER, *random.Random(1).sample(places[1:], 2)]):
        stall(fleet, marker, "replay", job, "--where", "id >= 700").freeze()
    db.insert("new")
    assert host.reload()
    wait_for_value(lambda: sorted(fleet.operator.values()), [f"{job}:new" for job in "abcd"])
    assert "lease has run out" not in host.log()


def test_a_command_that_stalls_with_the_lock_on_all_jobs_holds_up_none(db, fleet):
    start_beside_many_rows(db, fleet, "ab")
    stall(fleet, "synchronous_commit", "reset", "a", "--to", "now").kill()
    db.insert("new")
    wait_for_value(lambda: sorted(fleet.operator.values()), ["a:new", "b:new"])


def test_an_agent_that_stalls_in_mid_send_loses_its_job_to_another(db, fleet):
    owner = start_beside_many_rows(db, fleet, "a")
    fleet.add_host().start()
    owner.links[0].silence_after(b"stalled row")
    db.insert("stalled row")
    fleet.operator.wait_for_values(["a:stalled row"])


def test_an_orphan_lease_ends_no_transaction_of_its_agents_present_one(db, fleet, state_db):
    start_beside_many_rows(db, fleet, "a")
    state_db.execute("CREATE TEMP TABLE orphan AS TABLE rowcall.agents; DELETE FROM rowcall.agents")
    wait_until(lambda: state_db.column("SELECT 1 FROM rowcall.jobs JOIN rowcall.agents ON token = owner"), "a new lease")
    locker = state_db.begin()
    locker.execute("LOCK rowcall.log IN SHARE MODE")
    db.insert("new")
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'rowcall.log'::regclass"
    pids = wait_until(lambda: state_db.column(waiting), "the agent's write")
    state_db.execute("UPDATE orphan SET expires = now(); INSERT INTO rowcall.agents TABLE orphan")
    wait_for_value(lambda: state_db.value("SELECT count(*) FROM rowcall.agents"), 1)
    assert set(pids) <= set(state_db.column(waiting))
    locker.execute("COMMIT")
    fleet.operator.wait_for_values(["a:new"])


def test_agents_need_no_right_to_end_sessions_and_name_one_that_they_cannot_end(db, fleet, state_db):
    state_db.execute("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC")
    host = start_beside_many_rows(db, fleet, "a")
    assert "without EXECUTE on pg_terminate_backend" in host.run("check").stdout
    host.service.freeze()
    (other,) = fleet.start(1)
    db.insert("first")
    fleet.operator.wait_for_values(["a:first"])

    stall(fleet, MARKER, "replay", "a", "--where", "id >= 700")
    db.insert("second")
    other.service.wait_for_log("has stalled in the transaction of pid")
    fleet.hosts[-1].links[0].close()
    fleet.operator.wait_for_values(["a:first", "a:second"])
    assert "lease has run out" not in other.log()


@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGTSTP], ids=["SIGSTOP", "Ctrl-Z"])
def test_a_command_that_is_stopped_while_it_writes_to_the_file_holds_up_no_job(db, rowcall, stop):
    rowcall.configure(jobs={"j": rowcall.job(), "k": rowcall.job(when="false")}, sinks={"out": rowcall.file_sink()})
    rowcall.once()
    with contextlib.closing(sqlite3.connect(rowcall.state_file, isolation_level=None, timeout=0)) as state:
        # This keeps `pause` in its transaction for a second or two.
        state.executescript("""CREATE TABLE digits AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 330) SELECT i FROM n;
            CREATE TRIGGER slow AFTER UPDATE OF paused ON jobs BEGIN SELECT sum(a.i) FROM digits a, digits b, digits c; END""")
        command = rowcall.spawn("pause", "k", preexec_fn=os.setpgrp)

        def is_locked():
            assert command.running()
            with contextlib.suppress(sqlite3.OperationalError):
                state.executescript("BEGIN IMMEDIATE; ROLLBACK")
                return False
            return True

        wait_until(is_locked, "the command's transaction")
        command.process.send_signal(stop)
    db.insert("a")
    rowcall.once()
    assert (rowcall.values(), rowcall.job_status("k")["state"]) == (["a"], "paused")
    if stop == signal.SIGTSTP:
        assert os.waitid(os.P_PID, command.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
