"""`rowcall backup`."""

import contextlib
import os
import resource
import signal
import sqlite3
import threading

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.state_file


def ask(file, query):
    with contextlib.closing(sqlite3.connect(file)) as state:
        return state.execute(query).fetchone()[0]


@pytest.mark.concurrent
def test_a_backup_of_a_busy_agent_is_private_and_restores_every_row(db, rowcall):
    rowcall.configure_job(start="beginning", interval="1ms")
    rowcall.once()
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        state.execute("CREATE TABLE ballast AS SELECT zeroblob(30000000)")
    rowcall.start()
    copy, writer, done = rowcall.folder / "copy.db", db.session(), threading.Event()

    def write():
        while not done.wait(0.001):
            writer.insert("busy")

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for _ in range(2):
            before = len(rowcall.rows())
            wait_until(lambda: len(rowcall.rows()) > before, "a delivery")
            assert f"backed up to {copy}" in rowcall.run("backup", copy).stdout
    finally:
        done.set()
        thread.join()
    rowcall.stop()
    assert [(path.name, path.stat().st_mode & 0o777) for path in rowcall.folder.glob("copy*")] == [("copy.db", 0o600)]
    assert ask(copy, "PRAGMA integrity_check") == "ok"
    saved = ask(copy, "SELECT next_number - 1 FROM jobs")
    assert saved > before

    copy.replace(rowcall.state_file)
    rowcall.output_file.unlink()
    rowcall.once()
    assert set(rowcall.values("id")) >= set(db.column("SELECT id FROM t WHERE id > %s", saved))


@pytest.mark.parametrize("is_killed", [False, True], ids=["no room", "killed"])
def test_a_backup_that_is_cut_short_leaves_the_earlier_one(rowcall, is_killed):
    rowcall.configure_job()
    rowcall.once()
    copy = rowcall.folder / "copy.db"
    rowcall.run("backup", copy)
    earlier = copy.read_bytes()
    rowcall.run("pause", "j")

    def limit_the_size():
        os.umask(0)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    process = rowcall.spawn("backup", copy, preexec_fn=limit_the_size)
    assert process.wait() == (-signal.SIGXFSZ if is_killed else 1)
    assert copy.read_bytes() == earlier
    left = list(rowcall.folder.glob("copy.db?*"))
    assert {path.stat().st_mode & 0o777 for path in left} == ({0o600} if is_killed else set())


def test_a_backup_replaces_no_other_file(rowcall):
    rowcall.configure_job()
    rowcall.once()
    (rowcall.folder / "soft").symlink_to(rowcall.state_file)
    os.link(rowcall.state_file, rowcall.folder / "hard")
    rowcall.once(env={"STATE_DIRECTORY": str(rowcall.folder / "other")})
    refusals = {f"rowcall.db{end}": "the state itself" for end in ("", "-wal", "-shm", ".lock", ".replaced")} | {
        "soft": "the state itself",
        "hard": "the state itself",
        "other/../rowcall.db": "the state itself",
        "other/rowcall.db": "another agent",
        "rowcall.toml": "is no backup",
        "other": "is no backup",
        "missing/copy.db": "No such file or directory",
    }

    def files():
        return {path: path.read_bytes() for path in rowcall.folder.rglob("*") if path.is_file()}

    before = files()
    for name, cause in refusals.items():
        assert cause in rowcall.run("backup", name, code=1).stderr
    assert files() == before


def test_a_backup_keeps_the_format_so_that_an_upgrade_can_be_undone(rowcall):
    rowcall.configure_job()
    rowcall.once()
    with contextlib.closing(sqlite3.connect(rowcall.state_file)) as state:
        state.execute("PRAGMA user_version = 5")
    rowcall.run("backup", "copy.db")
    assert [ask(file, "PRAGMA user_version") for file in (rowcall.state_file, rowcall.folder / "copy.db")] == [5, 5]


def test_a_backup_needs_a_state_file(db, rowcall):
    rowcall.configure_job()
    assert "does not exist" in rowcall.run("backup", "copy.db", code=1).stderr
    rowcall.keep_state_in(db.dsn("writer"))
    rowcall.configure_job()
    assert "pg_dump --schema=" in rowcall.run("backup", "copy.db", code=2).stderr
    assert not list(rowcall.folder.glob("*.db*"))
