from decimal import Decimal

import pytest
from support.actions import (
    configure_action,
    create_missing_tables,
    failures,
    kill_between_commit_and_record,
    sql_in_comments,
)
from support.waiting import wait_for_value, wait_until

COPY = "INSERT INTO copy (id, v) VALUES ({{ id }}, {{ v }})"


@pytest.fixture
def configure(db, rowcall):
    db.execute("CREATE TABLE copy (n serial, id numeric, v text CHECK (v <> 'bad'))")

    def write(statements=COPY, job=None, **keys):
        configure_action(rowcall, {"type": "sql", "statements": statements} | keys, **(job or {}))

    return write


def copied(db):
    return db.column("SELECT v FROM copy ORDER BY n")


def test_values_stay_data(db, rowcall, configure):
    values = ["'); DROP TABLE copy; --", "$1 {{ id }} \\", "blåbær\r\n🙂", "", None]
    db.execute("SELECT setval('t_id_seq', 9007199254740992)")
    db.insert(*values)
    configure()
    assert rowcall.once().stdout == ""
    assert copied(db) == values
    assert db.value("SELECT min(id) FROM copy") == Decimal(9007199254740993)


def test_a_connection_that_went_silent_while_idle_spends_no_try(db, rowcall, configure, new_proxy):
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db-writer", db.dsn("writer", proxy.port))
    configure(timeout="1s", retry=[])
    db.insert("a")
    service = rowcall.start()
    wait_until(lambda: rowcall.runs("--status", "ok"))
    proxy.silence()
    db.insert("b")
    service.wait_for_log("the database did not answer")
    proxy.restore()
    wait_for_value(lambda: copied(db), ["a", "b"])
    assert failures(rowcall) == []


def test_an_entry_runs_only_when_its_condition_holds(db, rowcall, configure):
    db.insert("a", "b")
    configure([{"sql": "INSERT INTO copy (v) VALUES ('only ' || {{ v }})", "when": "v = 'b'"}, COPY])
    rowcall.once()
    assert copied(db) == ["a", "only b", "b"]


@pytest.mark.parametrize("receipts", [None, "receipts"])
def test_a_bad_event_fails_whole_and_alone(db, rowcall, configure, receipts):
    db.insert("a", "bad", "c")
    configure(["INSERT INTO copy (v) VALUES ('before')", COPY], retry=[], receipts=receipts)
    if receipts:
        create_missing_tables(db, rowcall)
    rowcall.once(code=1)
    assert copied(db) == ["before", "a", "before", "c"]
    assert failures(rowcall) == ['new row for relation "copy" violates check constraint "copy_v_check"']

    db.execute("ALTER TABLE copy DROP CONSTRAINT copy_v_check")
    rowcall.run("retry", "j")
    rowcall.once()
    assert copied(db)[4:] == ["before", "bad"]


def test_an_error_at_commit_fails_only_its_event(db, rowcall, configure):
    db.execute("ALTER TABLE copy ADD UNIQUE (v) INITIALLY DEFERRED")
    db.insert("a", "a", "b")
    configure(retry=[])
    rowcall.once(code=1)
    assert db.column("SELECT id FROM copy ORDER BY n") == [1, 3]


def test_an_entity_waits_behind_its_failed_event(db, rowcall, configure):
    db.execute("ALTER TABLE t ADD owner text; INSERT INTO t (owner, v) VALUES ('x','bad'), ('x','x2'), ('y','y1')")
    configure(job={"entity": "owner"})
    rowcall.once(code=1)
    assert copied(db) == ["y1"]
    db.execute("ALTER TABLE copy DROP CONSTRAINT copy_v_check")
    rowcall.advance_clock(60)
    rowcall.once()
    assert copied(db) == ["y1", "bad", "x2"]


def test_block_holds_all_later_events(db, rowcall, configure):
    db.insert("a", "bad", "c")
    configure(on_failure="block", retry=[])
    rowcall.once(code=1)
    assert copied(db) == ["a"]
    rowcall.run("discard", "j")
    rowcall.once()
    assert copied(db) == ["a", "c"]


def test_an_unreachable_database_spends_no_try(db, rowcall, configure, new_proxy):
    proxy = new_proxy(db.cluster.port)
    proxy.refuse()
    rowcall.secret("shop-db-writer", db.dsn("writer", proxy.port))
    db.insert("a", "b")
    configure(retry=[])
    rowcall.start().wait_for_log('cannot connect to database "out"')
    proxy.restore()
    wait_for_value(lambda: copied(db), ["a", "b"])

    proxy.cut()  # A connection that died while idle is replaced.
    db.insert("c")
    wait_for_value(lambda: copied(db), ["a", "b", "c"])
    assert failures(rowcall) == []


def test_a_sink_that_has_landed_on_a_read_only_server_connects_anew(db, rowcall, configure):
    db.execute(f"ALTER ROLE writer IN DATABASE {db.name} SET default_transaction_read_only = on")
    db.insert("a", "b")
    configure(retry=[])
    rowcall.start().wait_for_log('unreachable: database "out" is read-only')
    db.execute(f"ALTER ROLE writer IN DATABASE {db.name} RESET ALL")  # Only a new session sees this.
    wait_for_value(lambda: copied(db), ["a", "b"])
    assert failures(rowcall) == []


def test_a_server_that_goes_away_during_a_write_spends_no_try(db, rowcall, configure):
    db.insert("a")
    holder = db.begin()
    holder.execute("LOCK copy")
    configure(retry=[])
    service = rowcall.start()
    end_it = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE relation = 'copy'::regclass AND NOT granted"
    wait_until(lambda: db.execute(end_it), "the write")
    service.wait_for_log("unreachable: the connection to the database was lost")
    holder.execute("COMMIT")
    wait_for_value(lambda: copied(db), ["a"])
    assert failures(rowcall) == []


def test_a_full_disk_spends_no_try(db, rowcall, configure):
    db.insert("a", "b")
    configure("DO $$ BEGIN RAISE disk_full; END $$", retry=[])
    assert "unreachable: SQLSTATE 53100, the server's disk is full" in rowcall.once(code=1).stderr
    assert failures(rowcall) == []


def test_a_locked_table_fails_at_the_timeout(db, rowcall, configure):
    db.insert("a")
    db.begin().execute("LOCK copy")
    configure(retry=[], timeout="200ms")
    rowcall.once(code=1)
    assert failures(rowcall) == ["canceling statement due to statement timeout"]


def test_a_receipt_keeps_a_crash_from_repeating_the_write(db, rowcall, configure):
    db.insert("a")
    configure(receipts="receipts")
    create_missing_tables(db, rowcall)
    kill_between_commit_and_record(db, rowcall, "copy")
    db.insert("b")
    rowcall.once()
    assert copied(db) == ["a", "b"]


def test_old_receipts_are_pruned(db, rowcall, configure):
    configure(receipts="receipts")
    create_missing_tables(db, rowcall)
    db.execute("INSERT INTO receipts SELECT age, 'kept', now() - age::interval FROM unnest('{29d,31d}'::text[]) age")
    db.insert("a")
    rowcall.once()
    assert db.column("SELECT event_id FROM receipts WHERE action = 'kept'") == ["29d"]


def test_equal_notifications_all_arrive_and_notices_are_not_printed(db, rowcall, configure):
    configure(["SELECT pg_notify('c', {{ v }})", "DO $$ BEGIN RAISE WARNING 'chatter'; END $$"])
    db.execute("LISTEN c")
    db.insert("a", "a")
    assert "chatter" not in rowcall.once().stderr
    wait_until(lambda: db.execute("SELECT 1") and len(db.connection.notifies) == 2, "two notifications")


def test_check_plans_each_statement_without_running_it(db, rowcall, configure):
    configure([COPY, "INSERT INTO copy (w) VALUES ({{ v }})", "SELECT jsonb_build_array({{ v }})"])
    done = rowcall.run("check", code=1)
    assert 'sink "out": column "w" of relation "copy" does not exist\n' in done.stdout + done.stderr
    assert "hint: give the value a type, as in {{ name }}::text\n" in done.stdout + done.stderr
    assert copied(db) == []


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"statements": "SELECT '{{ v }}'"}, "a {{ }} stands inside quotes or a comment"),
        ({"statements": []}, "statements is empty"),
        ({"statements": [{"sql": COPY, "wen": "true"}]}, 'unknown key "wen"'),
        ({"mirror": "copy"}, "give either statements or mirror"),
        ({"statements": None, "mirror": "copy", "receipts": "r"}, "receipts has no effect with mirror"),
        ({"statements": None, "mirror": "a b"}, 'mirror: "a b" is not a valid name'),
        ({"database": "owt"}, 'there is no database "owt"'),
        ({"receipts": "a b"}, 'receipts: "a b" is not a valid name'),
    ],
)
def test_a_wrong_setting_is_refused(rowcall, configure, keys, message):
    configure(**keys)
    assert f'sink "out": {message}\n' in rowcall.once(code=78).stderr


def test_test_shows_the_statements_and_runs_none(db, rowcall, configure):
    db.insert("a")
    configure()
    lines = [line.strip() for line in rowcall.run("test", "j").stdout.splitlines()]
    assert {"INSERT INTO copy (id, v) VALUES ($1, $2)", '$1 = "1"', '$2 = "a"'} <= set(lines)
    assert copied(db) == []


def use_example(db, rowcall, name, source_tables):
    db.execute(source_tables)
    db.execute(sql_in_comments(name)[0])
    rowcall.use_example(name)


def test_the_audit_log_example(db, rowcall):
    use_example(db, rowcall, "sql-audit-log.toml", "CREATE TABLE orders (id int PRIMARY KEY, status text)")
    db.execute(rowcall.run("capture", "audit-orders").stdout)
    create_missing_tables(db, rowcall)
    rowcall.run("check")
    rowcall.once()
    db.execute("INSERT INTO orders VALUES (1, 'new')")
    db.session("writer").execute("SET LOCAL rowcall.actor = 'kim'; UPDATE orders SET status = 'paid'")
    db.execute("DELETE FROM orders")
    rowcall.once()
    entries = "SELECT event, old_row ->> 'status', new_row ->> 'status', db_user, actor FROM audit_log ORDER BY id"
    assert db.execute(entries) == [
        ("insert", None, "new", "admin", None),
        ("update", "new", "paid", "writer", "kim"),
        ("delete", "paid", None, "admin", None),
    ]


def test_the_notification_example(db, rowcall):
    tasks = "CREATE TABLE tasks (id int PRIMARY KEY, title text, assignee_id bigint, urgent bool)"
    use_example(db, rowcall, "sql-notification.toml", tasks)
    rowcall.once()
    db.execute("LISTEN notifications")
    db.execute("INSERT INTO tasks VALUES (1, 'Pack', 7, false), (2, 'Ship', NULL, true)")
    rowcall.once()
    db.execute("UPDATE tasks SET assignee_id = 8 WHERE id = 2")
    rowcall.once()
    assert db.execute("SELECT user_id, message FROM notifications ORDER BY id") == [
        (7, "Assigned to you: Pack"),
        (8, "Assigned to you: Ship"),
    ]
    wait_for_value(lambda: db.execute("SELECT 1") and [each.payload for each in db.connection.notifies], ["8"])


def test_the_work_queue_example(db, rowcall):
    use_example(db, rowcall, "sql-work-queue.toml", "CREATE TABLE orders (id serial PRIMARY KEY, item text)")
    rowcall.once()
    db.execute("INSERT INTO orders (item) VALUES ('tea'), ('jam')")
    rowcall.once()
    take = sql_in_comments("sql-work-queue.toml")[1]
    assert [db.column(take) for _ in range(3)] == [[{"id": 1, "item": "tea"}], [{"id": 2, "item": "jam"}], []]


def test_the_derived_table_example(db, rowcall):
    tables = """CREATE TABLE speakers (id bigint PRIMARY KEY, name text);
                CREATE TABLE events (id bigint PRIMARY KEY, speaker_id bigint, title text);
                INSERT INTO speakers VALUES (1, 'A'), (2, 'B')"""
    use_example(db, rowcall, "sql-derived-table.toml", tables)
    for change, pages in [
        ("INSERT INTO events VALUES (1, 1, 'x'), (2, 1, 'y')", {"A": ["x", "y"], "B": []}),
        ("UPDATE events SET speaker_id = 2 WHERE id = 1", {"A": ["y"], "B": ["x"]}),
        ("UPDATE speakers SET name = 'C' WHERE id = 1", {"C": ["y"], "B": ["x"]}),
        ("DELETE FROM events WHERE id = 2", {"C": [], "B": ["x"]}),
        ("DELETE FROM speakers WHERE id = 2", {"C": []}),
    ]:
        db.execute(change)
        rowcall.once()
        assert dict(db.execute("SELECT name, events FROM speaker_pages")) == pages
