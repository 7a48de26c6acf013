"""`rowcall move-state`. test_state_formats.py moves a file of each released format."""

import contextlib
import sqlite3

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.state_file


@pytest.fixture
def with_backlog(db, rowcall, receiver):
    """A state file with a delivered run, a failed one, a queued one, timers, and an alert that has been told."""
    rowcall.configure(
        agent={"alerts": ["chat"]},
        jobs={"j": rowcall.job(), "later": rowcall.job(delay="1h", sinks="later")},
        sinks={"out": receiver.sink(retry=[]), "chat": rowcall.file_sink(), "later": rowcall.file_sink(path="later")},
    )
    rowcall.once()
    receiver.script = [200, 500, 429]
    db.insert("a", "b", "c")
    rowcall.once(code=1)
    return rowcall


def point_at(rowcall, state_db):
    rowcall.keep_state_in(state_db.dsn("writer"))
    rowcall.configure(rowcall.config_file.read_text())


def move(rowcall, **options):
    return rowcall.run("move-state", "--from", "rowcall.db", **options)


def test_the_state_arrives_whole_beside_other_jobs(db, with_backlog, receiver, fleet, state_db):
    rowcall = with_backlog
    fleet.configure(jobs={"other": rowcall.job()}, sinks={"out": rowcall.file_sink(path="other")})
    (neighbour,) = fleet.start(1)
    runs, backlog = rowcall.runs(), rowcall.job_status("j")["backlog_bytes"]
    point_at(rowcall, state_db)
    move(rowcall)
    assert (rowcall.runs(), rowcall.job_status("j")["backlog_bytes"]) == (runs, backlog)
    assert "was completed" in move(rowcall, code=1).stderr
    assert neighbour.job_status("other")["owner"] == neighbour.name

    db.insert("d")
    rowcall.advance_clock(3601)
    rowcall.run("retry", "j")
    rowcall.once()
    assert receiver.values() == ["a", "b", "c", "d"]
    assert len({request.id for request in receiver.requests}) == 4
    assert rowcall.values(path="later") == ["a", "b", "c"]
    assert [(alert["job"], alert["state"]) for alert in rowcall.rows()] == [("j", "unwell"), ("j", "recovered")]


def test_a_target_that_alerts_to_the_same_sink_tells_of_the_moved_jobs(with_backlog, fleet, state_db):
    rowcall = with_backlog
    sinks = {"out": rowcall.file_sink(path="other"), "chat": rowcall.file_sink()}
    fleet.configure(agent={"alerts": ["chat"]}, jobs={"other": rowcall.job()}, sinks=sinks)
    fleet.operator.once()
    point_at(rowcall, state_db)
    move(rowcall)
    rowcall.once()
    assert [(alert["job"], alert["state"]) for alert in rowcall.rows()] == [("j", "unwell")] * 2


def test_no_table_of_the_file_is_left_behind(with_backlog, state_db):
    point_at(with_backlog, state_db)
    move(with_backlog)
    with contextlib.closing(sqlite3.connect(with_backlog.state_file)) as file:
        tables = [name for (name,) in file.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        # The settings of an agent end with its lease, which is not moved.
        for table in set(tables) - {"sqlite_sequence", "agent_settings"}:
            count = f"SELECT count(*) FROM {table}"
            assert file.execute(count).fetchone()[0] == state_db.value(f"SET search_path = rowcall; {count}"), table


def test_it_refuses_a_file_in_use_and_a_target_that_has_the_jobs(with_backlog, state_db):
    rowcall = with_backlog
    assert "nowhere to move" in move(rowcall, code=2).stderr
    rowcall.start()
    point_at(rowcall, state_db)
    assert "an agent is using" in move(rowcall, code=75).stderr
    rowcall.stop()
    assert "does not exist" in rowcall.run("move-state", "--from", "missing.db", code=1).stderr
    rowcall.once()
    assert 'has job "j" already' in move(rowcall, code=1).stderr


def test_a_move_that_is_killed_leaves_nothing_and_can_be_repeated(with_backlog, fleet, state_db):
    rowcall = with_backlog
    fleet.configure(jobs={"other": rowcall.job()}, sinks={"out": rowcall.file_sink(path="other")})
    fleet.operator.once()
    runs = rowcall.runs()
    point_at(rowcall, state_db)
    blocker = state_db.begin()
    blocker.execute("LOCK rowcall.timers")
    moving = rowcall.spawn("move-state", "--from", "rowcall.db")
    wait_until(lambda: state_db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the move to be half done")
    moving.kill()
    blocker.execute("ROLLBACK")
    assert rowcall.runs() == []
    move(rowcall)
    assert rowcall.runs() == runs
