"""When a bulk load becomes one `import` event, and when it must not."""

import pytest

from support.events import poll, set_up_example, watch


def watch_imports(rowcall, **keys):
    watch(rowcall, **{"cursor": "id", "events": ["insert", "import"], "import_threshold": 3} | keys)


def kinds(rowcall):
    return [event["event"] for event in poll(rowcall)]


def test_a_bulk_load_gives_one_import_event(db, rowcall):
    set_up_example(db, rowcall, "timing-import.toml")
    rowcall.once()
    load = "INSERT INTO products (name) SELECT 'p' FROM generate_series(1, %s)"
    db.execute(load, 1000)
    assert [row["data"]["id"] for row in poll(rowcall)] == list(range(1, 1001))
    db.execute(load, 5000)
    assert poll(rowcall) == [{"event": "import", "data": {"count": 5000, "first_cursor": 1001, "last_cursor": 6000}}]
    db.execute(load, 1)
    assert poll(rowcall) == [{"event": "insert", "data": {"id": 6001, "name": "p"}}]


def test_mass_updates_and_deletes_count_and_the_copy_follows_them(db, rowcall):
    db.insert_many(5)
    watch_imports(rowcall, cursor=None, events=["*", "import"])
    rowcall.once()
    db.execute("DELETE FROM t WHERE id > 3; UPDATE t SET v = 'mass'")
    (event,) = poll(rowcall)
    assert event["data"]["newData"] == {"count": 5, "first_cursor": None, "last_cursor": None}
    db.execute("DELETE FROM t WHERE id = 1")
    assert [event["data"]["oldData"]["v"] for event in poll(rowcall)] == ["mass"]


def test_a_condition_on_rows_does_not_hide_an_import(db, rowcall):
    watch_imports(rowcall, when="v = 'row'")
    rowcall.once()
    db.insert_many(4)
    assert kinds(rowcall) == ["import"]


def test_each_table_is_counted_by_itself(db, rowcall):
    db.execute("CREATE TABLE u (id int PRIMARY KEY)")
    watch_imports(rowcall, table=["u", "t"])
    rowcall.once()
    db.execute("INSERT INTO u VALUES (1)")
    db.insert_many(4)
    assert [(e["event"], e["config"]["tableName"]) for e in poll(rowcall)] == [("insert", "u"), ("import", "t")]


def after_a_failure(db, rowcall):
    db.execute("REVOKE SELECT ON t FROM reader")
    rowcall.once(code=1)
    db.execute("GRANT SELECT ON t TO reader")


@pytest.mark.parametrize(
    "interruption, expected",
    [
        (lambda db, rowcall: rowcall.advance_clock(7100), ["import"]),
        (lambda db, rowcall: rowcall.advance_clock(7300), ["insert"] * 4),
        (lambda db, rowcall: [rowcall.run(command, "j") for command in ("pause", "resume")], ["insert"] * 4),
        (lambda db, rowcall: rowcall.run("reset", "j", "--to", "beginning"), ["insert"] * 4),
        (after_a_failure, ["insert"] * 4),
    ],
    ids=["on time", "gap", "pause", "reset", "failure"],
)
def test_once_gives_no_import_when_catching_up(db, rowcall, interruption, expected):
    watch_imports(rowcall, interval="1h")
    rowcall.once()
    db.insert_many(4)
    interruption(db, rowcall)
    assert kinds(rowcall) == expected
    db.insert_many(4)
    assert kinds(rowcall) == ["import"]


def test_a_paced_backfill_is_catching_up_to_its_end(db, rowcall):
    db.insert_many(9)
    watch_imports(rowcall, start="beginning", max_rows_per_poll=5)
    assert kinds(rowcall) + kinds(rowcall) == ["insert"] * 9


def test_the_service_gives_no_import_after_a_start_a_failure_a_resume_or_a_reset(db, rowcall):
    watch_imports(rowcall)
    rowcall.once()
    expected = []

    def expect(*more):
        expected.extend(more)
        rowcall.wait_for_values(expected, "event")
        rowcall.wait_for_poll()

    db.insert_many(4)
    rowcall.start()
    expect(*["insert"] * 4)

    db.execute("REVOKE SELECT ON t FROM reader")
    rowcall.wait_for_state("failing")
    db.execute("INSERT INTO t (v) SELECT 'x' FROM generate_series(1, 4); GRANT SELECT ON t TO reader")
    expect(*["insert"] * 4)

    db.insert_many(4)
    expect("import")

    rowcall.run("reset", "j", "--to", "8")
    expect(*["insert"] * 4)

    watch_imports(rowcall, enabled=False)
    rowcall.reload()
    db.insert_many(4)
    watch_imports(rowcall)
    rowcall.reload()
    expect(*["insert"] * 4)


@pytest.mark.parametrize("failed", [0, 2])
def test_an_import_tells_how_many_of_its_rows_passed_when(db, rowcall, failed):
    watch_imports(rowcall, when="v = 'failed'")
    rowcall.once()
    db.insert(*["failed"] * failed, *["paid"] * (20 - failed))
    (event,) = poll(rowcall)
    assert event["data"]["newData"] == {"count": 20, "first_cursor": 1, "last_cursor": 20, "matched": failed}


def test_matched_heeds_changed_and_events_too(db, rowcall):
    db.insert_many(6)
    watch_imports(rowcall, cursor=None, events=["update", "import"], changed=["v"])
    rowcall.once()
    db.execute("UPDATE t SET v = 'new' WHERE id < 3; UPDATE t SET ts = now() WHERE id = 3; DELETE FROM t WHERE id > 4")
    (event,) = poll(rowcall)
    assert (event["data"]["newData"]["count"], event["data"]["newData"]["matched"]) == (5, 2)


def test_check_knows_the_fields_of_an_import_except_in_the_jobs_when(db, rowcall):
    sink = rowcall.file_sink(body="{{ [count, matched, first_cursor, last_cursor] }}")

    def complaints(**keys):
        rowcall.configure_job(sink=sink, **keys)
        done = rowcall.run("check")
        return (done.stdout + done.stderr).count("is no column")

    imports = {"events": ["insert", "import"], "import_threshold": 5}
    assert (complaints(**imports), complaints(**imports, when="count > 1"), complaints()) == (0, 1, 4)
