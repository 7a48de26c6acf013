"""What happened to a row: `runs --key`, each run's tries, and the room that finished runs take."""

import re
import shutil

import pytest

from support.delivering import run_orders_example
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


def keys(rowcall, *arguments):
    return [run["key"] for run in rowcall.runs(*arguments)]


def tries_of(run):
    return [(attempt["outcome"], attempt["detail"]) for attempt in run["attempts"]]


def state_bytes(rowcall):
    return b"".join(path.read_bytes() for path in rowcall.folder.glob("rowcall.db*"))


def test_a_row_is_found_by_its_key_with_each_try(db, rowcall, receiver):
    db.insert("a", "b")
    receiver.script = [200, Reply(500, body=b"stock is locked"), Reply(500, body=b"still locked")]
    rowcall.configure_job(receiver.sink(retry=["1m", "1m"]), start="beginning")
    rowcall.once(code=1)
    (waiting,) = rowcall.runs("--key", 2)
    assert (waiting["status"], waiting["key"], waiting["table"]) == ("queued", 2, "t")
    assert tries_of(waiting) == [("failed", waiting["error"])]

    for code in (1, 0):
        rowcall.advance_clock(120)
        rowcall.once(code=code)
    (run,) = rowcall.runs("--key", 2)
    assert (run["status"], run["id"], run["found"]) == ("ok", waiting["id"], waiting["found"])
    first, second, third = run["attempts"]
    assert first == waiting["attempts"][0] and "stock is locked" in first["detail"]
    assert second["outcome"] == "failed" and "still locked" in second["detail"]
    assert third == {"time": run["time"], "outcome": "ok", "detail": None}
    assert first["time"] < second["time"] < third["time"]

    shown = rowcall.run("runs", "--key", 2).stdout
    assert re.search(r"^evt_\w+ +j +out +ok +3 +2 ", shown, re.M)
    assert re.search(r"Z  failed: .*stock is locked\n.*Z  failed: .*still locked\n.*Z  ok\n", shown)
    assert rowcall.run("runs", "--key", 3).stdout.startswith("No runs.\nThe history reaches back to 20")


def test_an_outage_shows_as_one_try_that_is_not_counted(db, rowcall, receiver):
    db.insert("a")
    receiver.script = [503, 503]
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()
    (run,) = wait_until(lambda: rowcall.runs("--status", "ok"))
    assert (run["tries"], [outcome for outcome, _ in tries_of(run)]) == (1, ["unreachable", "ok"])


def test_the_key_is_the_rows_whatever_the_entity_and_the_event(db, rowcall):
    db.execute("CREATE TABLE lines (note text, line text, ord int, PRIMARY KEY (ord, line)); GRANT SELECT ON lines TO PUBLIC")
    rowcall.configure_job(rowcall.file_sink(body="{{ $Event }}"), table="lines", cursor=None, events="*", entity="note")
    rowcall.once()
    for change in ("INSERT INTO lines VALUES ('x', 'ä', 7), ('x', 'b', 7)", "DELETE FROM lines WHERE line = 'ä'"):
        db.execute(change)
        rowcall.once()
    assert keys(rowcall, "--key", "7,ä") == keys(rowcall, "--key", '[7, "ä"]') == [[7, "ä"]] * 2
    assert keys(rowcall, "--key", 7) == keys(rowcall, "--key", "x") == []
    assert '[7,"b"]' in rowcall.run("runs").stdout


def test_runs_of_several_tables_name_theirs(db, rowcall):
    db.execute("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); GRANT SELECT ON u TO PUBLIC")
    db.insert("a")
    rowcall.configure_job(table=["t", "u"], start="beginning", delay="1h")
    rowcall.once()
    assert sorted(re.findall(r"queued +0 +(\w) +1 ", rowcall.run("runs", "--key", 1).stdout)) == ["t", "u"]


def test_since_takes_a_duration_or_a_time(db, rowcall):
    rowcall.configure_job(start="beginning")
    for _ in range(3):
        rowcall.advance_clock(3600)
        db.insert("a")
        rowcall.once()
    assert keys(rowcall, "--since", "90m") == keys(rowcall, "--since", rowcall.runs()[1]["time"]) == [2, 3]
    assert keys(rowcall, "--since", "2000-01-01", "--job", "j", "--sink", "out") == [1, 2, 3]
    assert '--since: "noon" is neither' in rowcall.run("runs", "--since", "noon", code=2).stderr


@pytest.mark.parametrize("command", ["retry", "discard"])
def test_a_finished_run_keeps_nothing_of_a_row_that_the_receiver_quotes(db, rowcall, receiver, command):
    db.insert("a private remark")
    receiver.respond = lambda request: Reply(400, body=b"cannot take " + request.body)
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.once(code=1)
    assert "a private remark" in rowcall.runs()[0]["attempts"][0]["detail"]
    receiver.respond = lambda request: 200
    rowcall.run(command, "j")
    rowcall.once()
    assert rowcall.runs()[0]["attempts"][0]["detail"] == "HTTP 400"
    rowcall.start()
    wait_until(lambda: b"private" not in state_bytes(rowcall), "the row to leave the state file")


def test_a_crash_loses_no_finished_run(db, rowcall, receiver):
    db.insert_many(30)
    receiver.respond = lambda request: receiver.hold() if request.json["id"] == 30 else 200
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()
    wait_for_value(lambda: len(receiver.requests), 30)
    rowcall.kill()
    assert keys(rowcall, "--status", "ok") == list(range(1, 30))


def test_the_oldest_go_first_and_status_tells_how_far_back_it_reaches(db, rowcall):
    db.insert_many(20_000)
    rowcall.configure_job(start="beginning", agent={"history": "30kB"})
    assert rowcall.status()["history"] == {"since": None, "bytes": 0}
    rowcall.once()
    kept = rowcall.runs("--limit", 20_000)
    assert 1000 <= len(kept) < 20_000
    assert [run["key"] for run in kept] == list(range(20_001 - len(kept), 20_001))
    history = rowcall.status()["history"]
    assert history["since"] == kept[0]["time"] and history["bytes"] <= 30_000
    assert re.search(rf"history reaches back to {history['since']} .* of 30kB", rowcall.run("status").stdout)

    rowcall.start()
    rowcall.configure_job(start="beginning", agent={"history": 0})
    assert rowcall.reload()
    rowcall.advance_clock(60)
    wait_for_value(rowcall.runs, [])


@pytest.mark.parametrize("small_disk", ["4m"], indirect=True)
def test_the_history_leaves_a_small_disk_to_the_events(db, rowcall, small_disk):
    long_key = " || ".join(["md5(random()::text)"] * 40)
    db.execute(f"ALTER TABLE t ADD k text DEFAULT ({long_key})")
    rowcall.configure_job(rowcall.file_sink(body="{{ id }}"), start="beginning", key=["k"], columns=["id", "k"])
    for _ in range(10):
        db.insert_many(300)
        rowcall.once()
    assert len(rowcall.rows()) == 3000
    assert 100_000 < rowcall.status()["history"]["bytes"] < 2**20
    assert shutil.disk_usage(small_disk).free > 2 * 2**20


def test_a_size_that_is_none_is_refused(offline):
    offline.secret("shop-db", "dbname=unused")
    offline.configure_job(agent={"history": "7d"})
    done = offline.run("check", "--offline", code=78)
    assert '"7d" is not a size' in done.stdout + done.stderr


def test_the_example(db, rowcall):
    run_orders_example(db, rowcall, "history.toml", {"/var/lib/rowcall/orders.jsonl": rowcall.output_file})
    rowcall.advance_clock(29 * 86400)
    rowcall.once()
    assert [run["status"] for run in rowcall.runs("--key", rowcall.rows()[0]["id"])] == ["ok"]


def test_the_error_of_a_batch_keeps_no_other_rows_values(db, rowcall, receiver):
    db.insert("first secret", "second secret")
    receiver.respond = lambda request: Reply(500, body=b"cannot take " + request.body)
    rowcall.configure_job(receiver.sink(retry=["1h"], batch=10), start="beginning")
    rowcall.once(code=1)
    receiver.respond = lambda request: 200
    rowcall.run("retry", "j")
    rowcall.once()
    details = [run["attempts"][0]["detail"] for run in rowcall.runs()]
    assert details == ["HTTP 500"] * 2
