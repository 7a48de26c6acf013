"""Things that happen between the steps of a poll or of a delivery."""

from support.waiting import wait_until

# As a condition, this lets a test hold up any statement that reads a row.
GATE = "pg_advisory_xact_lock_shared(7)::text = ''"


def wait_at_gate(db):
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"), "a poll")


def test_the_last_page_before_a_reload_is_delivered(db, rowcall):
    rowcall.configure_job(where=GATE, start="beginning")
    db.execute("SELECT pg_advisory_lock(7)")
    db.insert("a")
    rowcall.start()
    wait_at_gate(db)
    assert rowcall.reload()
    db.execute("SELECT pg_advisory_unlock(7)")
    rowcall.wait_for_values(["a"])


def test_events_held_for_an_import_outlive_a_reload(db, rowcall):
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink, where=GATE, import_threshold=5, events=["insert", "import"])
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("SELECT pg_advisory_lock(7)")
    db.insert("a")
    wait_at_gate(db)
    assert rowcall.reload()
    db.insert_many(10)
    db.execute("SELECT pg_advisory_unlock(7)")
    wait_until(lambda: sum(row.get("count", 1) for row in rowcall.rows()) == 11, "every row, or its import")


def test_a_commit_between_two_steps_is_no_sequence_set_back(db, rowcall):
    db.insert("old")
    db.execute(f"ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY gate ON t USING ({GATE})")
    rowcall.configure_job(lookback=0, allow_row_security=True)
    rowcall.once()
    db.insert("kept")
    rowcall.once()
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    rowcall.once()
    db.execute("DELETE FROM t WHERE v = 'early'")
    rowcall.once()
    db.execute("SELECT pg_advisory_lock(7)")
    poll = rowcall.spawn("run", "--once")
    wait_at_gate(db)
    slow.execute("COMMIT")
    db.execute("SELECT pg_advisory_unlock(7)")
    assert poll.wait() == 0
    rowcall.once()
    assert rowcall.values() == ["kept", "early", "late"]


def test_a_table_that_waits_for_room_is_finished_though_later_ones_need_none(db, rowcall):
    others = [f"u{number}" for number in range(6)]
    for name in others:
        db.execute(f"CREATE TABLE {name} (LIKE t INCLUDING ALL); INSERT INTO {name} DEFAULT VALUES")
    db.insert_many(5000)
    rowcall.configure_job(table=["t", *others], start="beginning", max_backlog="1kB")
    rowcall.once()
    assert len(rowcall.rows()) == 5006


def test_a_blocked_batch_keeps_its_order_across_a_restart(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(batch=10, on_failure="block"), entity="v", start="beginning")
    db.insert("a", "a", "b")
    receiver.script = [500]
    rowcall.once(code=1)
    rowcall.advance_clock(60)
    rowcall.once()
    assert [row["id"] for request in receiver.accepted() for row in request.json] == [1, 2, 3]


def test_an_outage_is_forgotten_once_nothing_waits(db, rowcall):
    rowcall.configure_job(recheck=True, delay="10s", start="beginning")
    db.insert("a")
    rowcall.once()
    db.execute("REVOKE SELECT ON t FROM reader")
    rowcall.advance_clock(20)
    rowcall.once(code=1)
    db.execute("DELETE FROM t; GRANT SELECT ON t TO reader")
    rowcall.once()
    assert rowcall.sink_status()["state"] == "ok"


def test_taking_debounce_out_keeps_an_entitys_order(db, rowcall):
    rowcall.configure_job(entity="v", debounce="9s", start="beginning")
    db.insert("same")
    rowcall.start()
    wait_until(lambda: rowcall.job_status()["timers"] == 1, "a timer")
    rowcall.configure_job(entity="v")
    assert rowcall.reload()
    db.insert("same")
    rowcall.wait_for_values([1, 2], "id")


def test_a_table_added_to_a_scheduled_job_starts_before_the_next_tick(db, rowcall):
    db.execute("CREATE TABLE u (LIKE t INCLUDING ALL)")
    rowcall.configure_job(interval=None, schedule="0 3 * * *")
    rowcall.once()
    rowcall.configure_job(interval=None, schedule="0 3 * * *", table=["t", "u"])
    rowcall.start().wait_for_log("first poll: watching u")
    db.execute("INSERT INTO u (v) VALUES ('u')")
    rowcall.advance_clock(86400)
    rowcall.wait_for_values(["u"])


def test_the_first_cursor_is_announced_even_if_that_poll_then_fails(db, rowcall):
    db.insert("old")
    rowcall.configure_job(cursor="ts", where="typo = 1")
    assert "first poll: watching t after ts = " in rowcall.once(code=1).stderr
