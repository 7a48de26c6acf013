"""Jobs that are slow, far behind or edited hold up no others, and idle ones share their statements."""

import contextlib
import fcntl

import pytest

from support.round_trips import CountingProxy
from support.waiting import wait_for_value, wait_until

DESCRIPTION, WHOLE_POLL, TOP_CHECK = b"SET LOCAL statement_timeout", b"pg_relation_filenode", b"SELECT ARRAY(SELECT"

# None of these rows passes, and 1,000 of them take half a second. So this table takes minutes.
BACKLOG = "CREATE UNLOGGED TABLE {} (id int PRIMARY KEY, v text); INSERT INTO {} SELECT generate_series(1, 200000)"
SLOWLY = "CASE WHEN v IS NULL AND id % 100 = 0 THEN pg_sleep(0.05) IS NULL ELSE v IS NOT NULL END"


@pytest.fixture
def proxy(db, rowcall):
    with contextlib.closing(CountingProxy(db.cluster.port)) as counting:
        rowcall.secret("shop-db", db.dsn(port=counting.port))
        yield counting


def add_tables(db, names):
    db.execute(";".join(f"CREATE TABLE {name} (id serial PRIMARY KEY, v text)" for name in names))


@pytest.mark.concurrent
@pytest.mark.parametrize("sinks", [1, 270])
def test_270_jobs_whose_sinks_hang_hold_up_no_other(db, rowcall, sinks):
    hanging = {"type": "shell", "command": "echo >> started; exec flock -s gate true", "timeout": "10m"}
    jobs = {f"slow{n}": {"schedule": "0 0 1 1 *", "timezone": "UTC", "sinks": f"s{n % sinks}"} for n in range(270)}
    rowcall.configure(
        jobs=jobs | {"j": rowcall.job(sweep=False)},
        sinks={f"s{n}": hanging for n in range(sinks)} | {"out": rowcall.file_sink()},
    )
    rowcall.once()
    rowcall.advance_clock(366 * 24 * 3600)
    started = rowcall.write("started", "")
    rowcall.command[:0] = ["prlimit", "--nofile=8192:8192"]
    with open(rowcall.folder / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        rowcall.start()
        wait_until(lambda: started.stat().st_size >= 256, "the commands")
        db.insert("a")
        rowcall.wait_for_values(["a"])
    wait_for_value(lambda: started.stat().st_size, 270)


@pytest.mark.concurrent
def test_twenty_backfills_hold_up_no_other_job_and_all_move_on(db, rowcall):
    db.execute(BACKLOG.format("big", "big"))
    jobs = {f"big{n}": rowcall.job(table="big", start="beginning", where=SLOWLY) for n in range(20)}
    rowcall.configure(jobs=jobs | {"j": rowcall.job(start="beginning")}, sinks={"out": rowcall.file_sink()})
    rowcall.start()

    def cursors():
        return [int(job["tables"][0]["cursor"] or 0) for job in rowcall.status()["jobs"] if job["name"] != "j"]

    wait_until(lambda: min(cursors()) > 0, "a turn of each backfill")
    for count in (1, 2, 3):
        db.insert("a")
        rowcall.wait_for_values(["a"] * count)
    assert max(cursors()) < 200_000


@pytest.mark.parametrize("once", [False, True], ids=["service", "once"])
def test_backfills_that_give_way_lose_and_repeat_nothing(db, rowcall, once):
    add_tables(db, ["u"])
    db.insert_many(4000)
    db.execute("INSERT INTO u (v) SELECT 'row' FROM generate_series(1, 4000)")
    kinds = [{}, {"table": ["t", "u"]}, {"cursor": None, "events": "*"}]
    jobs = {f"j{n}": rowcall.job(start="beginning", sinks=f"s{n}", **kinds[n % 3]) for n in range(12)}
    sinks = {f"s{n}": rowcall.file_sink(path=f"out{n}", body='{"id": {{ id }}}') for n in range(12)}
    rowcall.configure(jobs=jobs, sinks=sinks)
    rowcall.once() if once else rowcall.start()
    for n in range(12):
        expected = sorted(list(range(1, 4001)) * (2 if n % 3 == 1 else 1))
        wait_for_value(lambda: sorted(rowcall.values("id", path=f"out{n}")), expected)


def test_large_tenants_hold_up_no_other_of_their_job(db, rowcall):
    for name in ("tenant_a", "tenant_b"):
        db.execute(BACKLOG.format(name, name))
    add_tables(db, ["tenant_c"])
    rowcall.configure_job(table="tenant_*", start="beginning", where=SLOWLY)
    rowcall.start()
    for count in (1, 2):
        db.execute("INSERT INTO tenant_c (v) VALUES ('c')")
        rowcall.wait_for_values(["c"] * count)
    assert all(0 < int(table["cursor"]) < 200_000 for table in rowcall.job_status()["tables"])


def test_idle_jobs_share_statements_and_a_locked_or_dropped_table_stops_only_its_own(db, rowcall, proxy):
    names = [f"t{n}" for n in range(40)]
    add_tables(db, names)
    jobs = {name: rowcall.job(table=name, interval="500ms", lookback=0, sweep=False) for name in names}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    rowcall.once()
    rowcall.start()

    def has_checked_many_at_once():
        db.insert("elsewhere")
        return any(TOP_CHECK in request and request.count(b"ARRAY(") >= 20 for request in proxy.requests)

    wait_until(has_checked_many_at_once, "a shared statement")
    lock = db.begin()
    lock.execute("LOCK t7")
    db.execute("DROP TABLE t9")
    others = [name for name in names if name not in ("t7", "t9")]
    db.execute(";".join(f"INSERT INTO {name} (v) VALUES ('{name}')" for name in others))
    wait_for_value(lambda: sorted(rowcall.values()), sorted(others))
    unwell = lambda: {job["name"]: job["state"] for job in rowcall.status()["jobs"] if job["state"] != "ok"}
    wait_for_value(unwell, {"t7": "waiting", "t9": "failing"})
    lock.execute("INSERT INTO t7 (v) VALUES ('t7'); COMMIT")
    wait_for_value(lambda: sorted(rowcall.values()), sorted(others + ["t7"]))


@pytest.mark.parametrize("edit", ["job", "sink", "secret", "script"])
def test_a_reload_restarts_only_the_job_that_it_edits(db, rowcall, proxy, receiver, edit):
    add_tables(db, ["edited"])

    def configure(version):
        def value(part):
            return f"v{version}" if part == edit else "v1"

        rowcall.secret("token", f"token-{value('secret')}")
        if version == 1 or edit == "script":
            rowcall.write("rule.lua", f"return nil -- {value('script')}")
        headers = {"X-Sink": value("sink"), "X-Token": {"secret": "token"}}
        rowcall.configure(
            jobs={
                "j": rowcall.job(start="beginning", sinks="kept"),
                "edited": rowcall.job(table="edited", start="beginning", sinks=["web", "rule"], where=f"v <> '{value('job')}'"),
            },
            sinks={
                "kept": receiver.sink("/kept"),
                "web": receiver.sink("/web", headers=headers),
                "rule": {"type": "lua", "file": "rule.lua", "database": "shop"},
            },
        )

    def deliver_to_both(count):
        db.insert("a")
        db.execute("INSERT INTO edited (v) VALUES ('a')")
        receiver.wait_for(2 * count)

    configure(1)
    rowcall.start()
    deliver_to_both(1)
    rowcall.wait_for_poll("j")
    rowcall.wait_for_poll("edited")
    before = len(proxy.requests)
    configure(2)
    assert rowcall.reload()
    deliver_to_both(2)

    last = [each for each in receiver.requests if each.path == "/web"][-1]
    assert (last.headers["X-Sink"] == "v2", last.headers["X-Token"] == "token-v2") == (edit == "sink", edit == "secret")
    # A sink follows its secrets by itself, so a new one restarts nothing.
    assert sum(DESCRIPTION in request for request in proxy.requests[before:]) == (0 if edit == "secret" else 1)
