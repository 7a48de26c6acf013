"""The state file is deleted, replaced or overwritten under a running agent, or is missing at a start."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from support.waiting import wait_until

pytestmark = pytest.mark.state_file

PUT_BACK = "was deleted or moved while the agent was running; the agent has put it back"
REPLACED = "was replaced while an agent was using it"


@pytest.fixture
def state(rowcall):
    """The path of the state file, in a folder of its own."""
    rowcall.environment["STATE_DIRECTORY"] = str(rowcall.folder / "state")
    return rowcall.folder / "state" / "rowcall.db"


@pytest.fixture
def backup(db, rowcall, state):
    """Starts the service, which delivers "a". Gives a copy of the state from before that."""
    rowcall.configure_job()
    rowcall.once()
    copy = shutil.copy(state, rowcall.folder / "backup.db")
    rowcall.start()
    db.insert("a")
    wait_until(lambda: rowcall.sink_status()["delivered"] == 1, "the delivery to be saved")
    return copy


def beside(state, suffix):
    return Path(f"{state}{suffix}")


@contextlib.contextmanager
def frozen(process):
    """The agent sees what happens meanwhile as one step."""
    process.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        process.process.send_signal(signal.SIGCONT)


REMOVALS = {
    "file": Path.unlink,
    "wal": lambda state: beside(state, "-wal").unlink(),
    "shm": lambda state: beside(state, "-shm").unlink(),
    "lock": lambda state: beside(state, ".lock").unlink(),
    "folder": lambda state: shutil.rmtree(state.parent),
    "file moved": lambda state: state.rename(state.with_name("moved.db")),
    "folder moved": lambda state: state.parent.rename(state.parent.with_name("moved")),
}


@pytest.mark.concurrent
@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS.keys())
def test_what_is_deleted_is_put_back_and_no_row_is_lost(db, rowcall, state, backup, remove):
    with frozen(rowcall.service):
        remove(state)
    rowcall.service.wait_for_log(PUT_BACK)
    assert str(state) in rowcall.log()
    assert sorted(path.name for path in state.parent.glob("rowcall.*") if path.stat().st_mode & 0o777 == 0o600) == [
        "rowcall.db",
        "rowcall.db-shm",
        "rowcall.db-wal",
        "rowcall.db.lock",
    ]
    rowcall.once(code=75)
    db.insert("b")
    wait_until(lambda: rowcall.sink_status()["delivered"] == 2, "the delivery to be saved")
    rowcall.run("pause", "j")
    rowcall.service.wait_for_log("paused")

    rowcall.kill()
    db.insert("c")
    rowcall.run("resume", "j")
    rowcall.once()
    assert rowcall.values() == ["a", "b", "c"]


def test_a_deletion_is_told_to_systemd_and_repeated_in_the_log(rowcall, manager, state, backup):
    state.unlink()
    assert PUT_BACK in manager.expect("STATUS=the state file")
    rowcall.advance_clock(3600)
    rowcall.service.wait_for_log(f"earlier, .*{PUT_BACK}")


def test_a_command_right_after_a_deletion_acts_on_the_agents_state(rowcall, state, backup):
    state.unlink()
    rowcall.run("pause", "j")
    rowcall.service.wait_for_log("paused")
    assert rowcall.sink_status()["delivered"] == 1


def test_a_stop_right_after_a_deletion_puts_the_state_back(db, rowcall, state, backup):
    with frozen(rowcall.service):
        shutil.rmtree(state.parent)
        rowcall.service.process.terminate()
    assert rowcall.service.wait() == 0
    db.insert("b")
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


@pytest.mark.concurrent
def test_webhooks_before_and_after_each_deletion_are_kept(rowcall, state, web):
    rowcall.secret("token", "for-hooks")
    job = {"webhook_token": {"secret": "token"}, "sinks": ["out"]}
    rowcall.configure(agent=web.agent(), jobs={"j": job}, sinks={"out": rowcall.file_sink()})
    rowcall.run("pause", "j")
    service = rowcall.start()
    sent = []

    def send():
        sent.append(len(sent))
        assert web.post("/jobs/j/fire", {"v": sent[-1]}, token="for-hooks").status == 202
        return service.log().count(PUT_BACK)

    for times in (1, 2):
        send()
        state.unlink()
        wait_until(lambda: send() == times, "the state to be put back")
    send()
    rowcall.kill()
    rowcall.run("resume", "j")
    rowcall.once()
    assert rowcall.values() == sent


def test_a_state_behind_a_link_is_put_back_where_the_link_leads(db, rowcall, state):
    rowcall.configure_job()
    rowcall.once()
    target = state.rename(rowcall.folder / "target.db")
    state.symlink_to(target)
    service = rowcall.start()
    target.unlink()
    service.wait_for_log(PUT_BACK)
    rowcall.stop()
    db.insert("a")
    rowcall.once()
    assert (state.is_symlink(), rowcall.values()) == (True, ["a"])


def block_the_folder(rowcall, state):
    with frozen(rowcall.service):
        shutil.rmtree(state.parent)
        state.parent.write_text("a file is in the way")
    rowcall.service.wait_for_log("cannot be put back")


def test_an_agent_that_cannot_put_its_state_back_goes_on_and_keeps_trying(db, rowcall, state, backup):
    block_the_folder(rowcall, state)
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    rowcall.advance_clock(3600)
    rowcall.service.wait_for_log("still failing.*cannot be put back")
    state.parent.unlink()
    rowcall.service.wait_for_log(PUT_BACK)
    rowcall.stop()
    db.insert("c")
    rowcall.once()
    assert rowcall.values() == ["a", "b", "c"]


def test_a_stop_that_loses_the_state_is_a_failure(rowcall, state, backup):
    block_the_folder(rowcall, state)
    rowcall.service.process.terminate()
    assert rowcall.service.wait() == 1
    assert "before the next start" in rowcall.log()


def test_an_agent_stops_if_another_has_taken_its_deleted_lock(db, rowcall, state, backup):
    first, lock = rowcall.service, beside(state, ".lock")
    with frozen(first):
        lock.unlink()
        second = rowcall.spawn("run")
        wait_until(lambda: lock.exists() and f":{lock.stat().st_ino} " in Path("/proc/locks").read_text(), "its lock")
    assert first.wait() == 1
    assert "another agent has taken the lock" in first.log()
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    second.stop()


def rename_over(backup, state):
    os.replace(shutil.copy(backup, state.with_name("incoming")), state)


def assert_refused_until_someone_acts(rowcall, state):
    assert rowcall.service.wait() == 1
    assert f"{state} {REPLACED}" in rowcall.log()
    for command in (["run"], ["run", "--once"], ["status"], ["pause", "j"]):
        message = rowcall.run(*command, code=1).stderr
        assert REPLACED in message and f"{state}.replaced" in message


@pytest.mark.concurrent
@pytest.mark.parametrize("replace", [rename_over, shutil.copyfile], ids=["mv", "cp"])
def test_a_replacement_stops_the_agent_and_is_left_alone(db, rowcall, state, backup, replace):
    replace(backup, state)
    assert_refused_until_someone_acts(rowcall, state)
    assert state.read_bytes() == backup.read_bytes()
    assert not beside(state, "-wal").exists()

    delivered = rowcall.values()
    beside(state, ".replaced").unlink()
    db.insert("b")
    rowcall.once()
    assert rowcall.values() == [*delivered, "a", "b"]


def copy_by_sqlite(rowcall, state, copy):
    with contextlib.closing(sqlite3.connect(state)) as outsider:
        outsider.execute("VACUUM INTO ?", [str(copy)])


def copy_before_a_checkpoint(rowcall, state, copy):
    shutil.copy(state, copy)

    def has_moved_on():
        with contextlib.closing(sqlite3.connect(state)) as outsider:
            outsider.execute("PRAGMA wal_checkpoint")
        rowcall.wait_for_poll()
        return state.read_bytes()[:100] != copy.read_bytes()[:100]

    wait_until(has_moved_on, "a checkpoint")
    rowcall.wait_for_poll()


COPIES = {
    "rowcall backup": lambda rowcall, state, copy: rowcall.run("backup", copy),
    "VACUUM INTO": copy_by_sqlite,
    "cp": copy_before_a_checkpoint,
}


@pytest.mark.concurrent
@pytest.mark.parametrize("make", COPIES.values(), ids=COPIES.keys())
def test_an_overwrite_with_a_copy_from_the_same_run_is_noticed(rowcall, state, backup, make):
    copy = rowcall.folder / "copy.db"
    make(rowcall, state, copy)
    shutil.copyfile(copy, state)
    assert_refused_until_someone_acts(rowcall, state)
    assert state.read_bytes() == copy.read_bytes()
    assert not beside(state, "-wal").exists()


def test_the_state_that_was_replaced_can_be_taken_back(db, rowcall, state, backup):
    rename_over(backup, state)
    assert_refused_until_someone_acts(rowcall, state)
    db.insert("b")
    beside(state, ".replaced").replace(state)
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_a_file_that_is_emptied_stops_the_agent(rowcall, state, suffix):
    rowcall.configure_job()
    rowcall.once()
    rowcall.start()
    rowcall.wait_for_poll()
    # With no delivery there is no further checkpoint, so the pause stays in the WAL.
    rowcall.run("pause", "j")
    rowcall.service.wait_for_log("paused")
    os.truncate(beside(state, suffix), 0)
    assert_refused_until_someone_acts(rowcall, state)


@pytest.mark.concurrent
def test_backups_checkpoints_and_new_permissions_are_no_replacement(db, rowcall, state, backup):
    for number, mode in enumerate(["PASSIVE", "TRUNCATE", "RESTART"]):
        db.insert(mode)
        wait_until(lambda: len(rowcall.values()) == number + 2, "the row")
        with contextlib.closing(sqlite3.connect(state)) as outsider:
            outsider.executescript("ANALYZE; VACUUM" if mode == "RESTART" else "")
            outsider.execute(f"PRAGMA wal_checkpoint({mode})")
            outsider.execute("VACUUM INTO ?", [str(rowcall.folder / mode)])
        rowcall.wait_for_poll()
        state.touch()
        state.chmod(0o600)
        rowcall.wait_for_poll()
    rowcall.stop()
    assert "state file" not in rowcall.log()


def test_a_new_state_in_place_of_a_lost_one_is_announced_and_takes_nothing_from_its_wal(rowcall, state, backup):
    rowcall.run("pause", "j")
    rowcall.kill()
    state.unlink()
    assert f"the state file {state} is gone, so a new one is made" in rowcall.once().stderr
    assert (rowcall.job_status()["state"], rowcall.sink_status()["delivered"]) == ("ok", 0)


def test_the_very_first_state_is_not_announced(rowcall):
    rowcall.configure_job()
    assert "state file" not in rowcall.once().stderr


@pytest.mark.parametrize("words", ["run", "run --once", "pause j", "resume j", "reset j --to now", "fire j --row {}"])
def test_require_state_lets_no_command_make_one(rowcall, state, words):
    rowcall.configure_job(agent={"require_state": True})
    message = rowcall.run(*words.split(), code=1).stderr
    assert f"the state file {state} does not exist" in message and "--create-state" in message
    assert not state.parent.exists()


def test_require_state_is_a_flag(rowcall):
    rowcall.configure_job(agent={"require_state": "always"})
    assert "require_state" in rowcall.once(code=78).stderr


def test_the_example_for_containers(db, rowcall):
    db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, total numeric)")
    volume = rowcall.folder / "volume"
    rowcall.use_example("container.toml", {"/data": volume})
    rowcall.once(code=1)
    for line in rowcall.once("--create-state").stderr.splitlines():
        json.loads(line)
    assert "exists already" in rowcall.once("--create-state", code=1).stderr

    db.execute("INSERT INTO orders (total) VALUES (7)")
    unmounted = volume.rename(rowcall.folder / "unmounted")
    rowcall.once(code=1)
    unmounted.rename(volume)
    rowcall.once()
    assert rowcall.values("total", volume / "orders.jsonl") == [7]
