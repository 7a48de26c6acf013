"""A job whose `table` holds a `*`."""

import contextlib
import re

import pytest
from support.actions import configure_action, create_missing_tables
from support.events import poll, set_up_example, skips
from support.round_trips import CountingProxy
from support.waiting import wait_for_value, wait_until

BODY = {"table": "{{ trigger.collection }}", "event": "{{ $Event.event }}", "v": "{{ v }}"}
COLUMNS = "(id bigserial PRIMARY KEY, ts timestamptz DEFAULT '2020-01-01', v text)"
WAYS = {"id": {}, "timestamp": {"cursor": "ts"}, "no cursor": {"cursor": None}, "copy": {"events": "*"}}


def watch(rowcall, **keys):
    rowcall.configure_job(sink=rowcall.file_sink(body=BODY), **{"table": "tenant_*.orders"} | keys)


def insert(db, tenant, *values):
    db.execute(f"INSERT INTO tenant_{tenant}.orders (v) SELECT unnest(%s::text[])", list(values))


def add_tenant(db, tenant, *values):
    """In one transaction, which first drops any tenant of that name."""
    db.execute(f"""BEGIN; DROP SCHEMA IF EXISTS tenant_{tenant} CASCADE; CREATE SCHEMA tenant_{tenant};
        CREATE TABLE tenant_{tenant}.orders {COLUMNS}; CREATE INDEX ON tenant_{tenant}.orders (ts, id)""")
    insert(db, tenant, *values)
    db.execute("COMMIT")


def fired(rowcall, **options):
    return [row["v"] for row in poll(rowcall, **options)]


def tables(rowcall):
    return [table["name"] for table in rowcall.job_status()["tables"]]


def assert_quiet(log):
    assert "warn" not in log.lower() and "error" not in log.lower(), log


@pytest.mark.parametrize("keys", WAYS.values(), ids=WAYS)
def test_tables_come_and_go_between_runs(db, rowcall, keys):
    add_tenant(db, "a", "history")
    watch(rowcall, **keys)
    assert fired(rowcall) == []
    insert(db, "a", "a1")
    add_tenant(db, "b", "b1", "b2")
    assert [(row["table"], row["v"]) for row in poll(rowcall)] == [
        ("tenant_a.orders", "a1"),
        ("tenant_b.orders", "b1"),
        ("tenant_b.orders", "b2"),
    ]

    db.execute("DROP SCHEMA tenant_a CASCADE")
    assert_quiet(rowcall.once().stderr)
    assert rowcall.rows() == [] and tables(rowcall) == ["tenant_b.orders"]

    # One comes back with other rows. The other is replaced by the very same rows, as in a restore.
    add_tenant(db, "a", "again")
    add_tenant(db, "b", "b1", "b2")
    expected = [("update", "again"), ("delete", "a1")] if "events" in keys else [("insert", "again")]
    assert [(row["event"], row["v"]) for row in poll(rowcall)] == expected
    assert fired(rowcall) == []


def test_a_service_follows_the_catalog(db, rowcall):
    for tenant in range(20):
        add_tenant(db, tenant, "history")
    watch(rowcall, lookback=0, sweep="100ms")
    rowcall.once()
    rowcall.start()
    expected = []
    for value, change in enumerate([add_tenant, insert, add_tenant, add_tenant, insert]):
        db.execute(f"DROP SCHEMA tenant_{value} CASCADE")
        change(db, "new", str(value))
        insert(db, 19 - value, f"old {value}")
        expected += [str(value), f"old {value}"]
        wait_for_value(lambda: sorted(rowcall.values()), sorted(expected))
    wait_for_value(lambda: len(tables(rowcall)), 16)
    assert_quiet(rowcall.log())


def test_no_table_is_read_once_the_database_has_come_to_rest(private_db, rowcall):
    db = private_db
    db.execute(f"ALTER DATABASE {db.name} SET log_statement = 'all'")
    for tenant in "abc":
        add_tenant(db, tenant, "history")
    rowcall.secret("shop-db", db.dsn())
    watch(rowcall, lookback=0)
    rowcall.start()

    def is_at_rest():
        before = len(db.cluster.log())
        rowcall.wait_for_poll()
        return not re.search("tenant_|pg_class", db.cluster.log()[before:])

    for count, tenant in enumerate("abca", 1):
        wait_until(is_at_rest, "polls that read no table")
        insert(db, tenant, "row")
        rowcall.wait_for_values(["row"] * count)
    wait_until(is_at_rest, "polls that read no table")
    add_tenant(db, "b", "anew")
    rowcall.wait_for_values(["row"] * 4 + ["anew"])


def test_a_table_that_is_dropped_while_a_poll_waits_for_it_leaves_quietly(db, rowcall):
    add_tenant(db, "a")
    add_tenant(db, "b")
    watch(rowcall)
    rowcall.once()
    insert(db, "b", "b1")
    dropping = db.begin()
    dropping.execute("DROP SCHEMA tenant_a CASCADE")
    run = rowcall.spawn("run", "--once")
    wait_until(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the poll to wait")
    dropping.execute("COMMIT")
    assert run.wait() == 0
    assert rowcall.values() == ["b1"] and tables(rowcall) == ["tenant_b.orders"]


def test_a_locked_table_does_not_hold_up_the_others(db, rowcall):
    for tenant in "abc":
        add_tenant(db, tenant, "history")
    watch(rowcall, lookback=0)
    rowcall.start()
    rowcall.wait_for_poll()
    db.begin().execute("LOCK tenant_a.orders")
    insert(db, "c", "c1")
    rowcall.wait_for_values(["c1"])
    assert "tenant_a.orders" in rowcall.wait_for_state("waiting")["error"]


def test_a_pattern_may_match_nothing_at_first(db, rowcall):
    watch(rowcall)
    assert "no table matches tenant_*.orders" in rowcall.run("check").stdout
    assert "no table matches tenant_*.orders yet" in rowcall.once().stderr
    assert_quiet(rowcall.once().stderr)
    assert "no table matches tenant_*.orders" in rowcall.run("status").stdout
    assert "no table matches" in rowcall.run("test", "j", code=1).stderr
    add_tenant(db, "a", "first")
    assert fired(rowcall) == ["first"]
    assert rowcall.job_status()["unmatched_patterns"] == []


def test_a_later_table_that_cannot_be_read_at_first_loses_no_row(db, rowcall):
    add_tenant(db, "b")
    watch(rowcall)
    rowcall.once()
    add_tenant(db, "a", "a1")
    insert(db, "b", "b1")
    db.execute("REVOKE SELECT ON tenant_a.orders FROM reader")
    assert fired(rowcall, code=1) == ["b1"]
    assert rowcall.job_status()["error"].startswith("tenant_a.orders: ")
    assert "GRANT SELECT ON tenant_a.orders TO reader;" in rowcall.run("check", code=1).stdout
    db.execute("GRANT SELECT ON tenant_a.orders TO reader")
    assert fired(rowcall) == ["a1"]


def test_a_late_commit_to_a_new_table_arrives(db, rowcall):
    watch(rowcall, lookback=0, sweep=False)
    rowcall.once()
    add_tenant(db, "a")
    slow = db.begin()
    insert(slow, "a", "late")
    insert(db, "a", "early")
    assert fired(rowcall) + fired(rowcall) == ["early"]
    slow.execute("COMMIT")
    assert fired(rowcall) == ["late"]


def test_a_table_that_is_renamed_and_back_keeps_its_cursor(db, rowcall):
    add_tenant(db, "a", "history")
    watch(rowcall)
    rowcall.once()
    db.execute("ALTER SCHEMA tenant_a RENAME TO away; INSERT INTO away.orders (v) VALUES ('meanwhile')")
    assert fired(rowcall) == []
    db.execute("ALTER SCHEMA away RENAME TO tenant_a")
    assert fired(rowcall) == ["meanwhile"]


@pytest.mark.parametrize("keys", WAYS.values(), ids=WAYS)
def test_a_table_that_is_renamed_within_the_pattern_goes_on(db, rowcall, keys):
    add_tenant(db, "a", "history")
    watch(rowcall, **keys)
    rowcall.once()
    insert(db, "a", "before")
    db.execute("ALTER SCHEMA tenant_a RENAME TO tenant_b")
    insert(db, "b", "after")
    assert fired(rowcall) == ["before", "after"]
    assert tables(rowcall) == ["tenant_b.orders"]


@pytest.mark.parametrize("keys", WAYS.values(), ids=WAYS)
def test_the_old_table_of_a_swap_is_not_sent_though_it_still_matches(db, rowcall, keys):
    add_tenant(db, "a", "history")
    watch(rowcall, table="tenant_a.*", **keys)
    rowcall.once()
    db.execute("""BEGIN; CREATE TABLE tenant_a.new (LIKE tenant_a.orders INCLUDING ALL);
        INSERT INTO tenant_a.new TABLE tenant_a.orders;
        ALTER TABLE tenant_a.orders RENAME TO old; ALTER TABLE tenant_a.new RENAME TO orders; COMMIT""")
    insert(db, "a", "after")
    assert fired(rowcall) == ["after"]


def test_a_dump_in_a_new_database_of_the_same_name_does_not_send_its_history(db, rowcall):
    add_tenant(db, "a", "history")
    watch(rowcall)
    moved = db.cluster.create_database()
    add_tenant(moved, "a", "history", "new")
    rowcall.once()
    db.close()
    moved.close()
    db.cluster.execute(f"ALTER DATABASE {db.name} RENAME TO {db.name}_old")
    db.cluster.execute(f"ALTER DATABASE {moved.name} RENAME TO {db.name}")
    assert fired(rowcall) == ["new"]
    db.cluster.execute(f"DROP DATABASE {db.name}_old WITH (FORCE)")


def test_an_edit_of_the_pattern_keeps_cursors_and_loses_no_new_table(db, rowcall):
    for tenant in ("a1", "a2", "b1"):
        add_tenant(db, tenant, "history")
    watch(rowcall, table=["tenant_a1.orders", "tenant_a2.orders"])
    rowcall.once()
    insert(db, "a2", "kept")
    watch(rowcall, table="tenant_a*.orders")
    assert fired(rowcall) == ["kept"]
    add_tenant(db, "a3", "new")
    watch(rowcall)
    assert fired(rowcall) == ["new"] and len(tables(rowcall)) == 4
    watch(rowcall, table="tenant_b*.orders")
    assert fired(rowcall) == [] and tables(rowcall) == ["tenant_b1.orders"]


@pytest.mark.state_file
def test_what_a_pattern_matches(db, rowcall):
    db.execute(f"""
        CREATE TABLE log {COLUMNS} PARTITION BY RANGE (id);
        CREATE TABLE middle PARTITION OF log FOR VALUES FROM (0) TO (100) PARTITION BY RANGE (id);
        CREATE TABLE log_1 PARTITION OF middle DEFAULT;
        CREATE TABLE log_base {COLUMNS}; CREATE TABLE log_child () INHERITS (log_base);
        CREATE TABLE "log_ü 2" {COLUMNS}; CREATE TABLE "log*" {COLUMNS}; CREATE VIEW log_view AS TABLE log;
        CREATE SCHEMA other; CREATE TABLE other.log_far {COLUMNS}; CREATE TEMP TABLE log_temp {COLUMNS}""")
    for table, expected in [
        ("log*", ["log", '"log*"', "log_base", '"log_ü 2"']),
        ("*.log_*", ["other.log_far", "public.log_1", "public.log_base", 'public."log_ü 2"']),
        ("pub*.log_view", ["public.log_view"]),
        ('"log*"', ['"log*"']),
        (["log_1*", "public.log", "*.log", "log_b*", "public.log_b*"], ["public.log", "log_base"]),
    ]:
        rowcall.state_file.unlink(missing_ok=True)
        rowcall.state_file.with_name("rowcall.db.lock").unlink(missing_ok=True)
        watch(rowcall, table=table)
        rowcall.once()
        assert sorted(tables(rowcall)) == sorted(expected)


def test_a_name_beside_a_pattern_has_its_own_keys(db, rowcall):
    add_tenant(db, "a", "yes", "no")
    add_tenant(db, "b", "yes", "no")
    entries = [{"name": "tenant_*.orders", "where": "v = 'yes'"}, "tenant_b.orders"]
    watch(rowcall, table=entries, start="beginning")
    assert fired(rowcall) == ["yes", "yes", "no"]


def test_a_busy_table_does_not_keep_the_budget_from_the_others(db, rowcall):
    for tenant in range(12):
        add_tenant(db, f"{tenant:02}")
    watch(rowcall, max_rows_per_poll=1, interval="1h")
    rowcall.once()
    insert(db, "00", *["a"] * 20)
    insert(db, "01", *["b"] * 20)
    rowcall.start()
    wait_until(lambda: rowcall.job_status()["events"] == 1, "the first row")
    watch(rowcall, max_rows_per_poll=1)
    rowcall.reload()
    wait_until(lambda: len(rowcall.values()) >= 5, "four more rows")
    assert sorted(rowcall.values()[1:5]) == ["a", "a", "b", "b"]


def test_the_commands(db, rowcall):
    for tenant in "abcdef":
        add_tenant(db, tenant, *([] if tenant == "a" else [tenant]))
    db.execute("ALTER TABLE tenant_f.orders ADD extra int")
    watch(rowcall)
    checked = rowcall.run("check").stdout
    assert "tenant_*.orders matches 6 tables" in checked and "0 errors, 0 warnings" in checked
    assert [tenant for tenant in "abcdef" if f"reads tenant_{tenant}." in checked] == ["a", "f"]
    assert "insert of tenant_b.orders" in rowcall.run("test", "j").stdout
    assert '"v":"c"' in rowcall.run("test", "j", "--table", "tenant_c.orders").stdout
    assert 'it has "tenant_*.orders"' in rowcall.run("test", "j", "--table", "t", code=2).stderr
    assert fired(rowcall) == []
    assert "6 tables" in rowcall.run("status").stdout

    assert "--table" in rowcall.run("fire", "j", "--key", 1, code=2).stderr
    rowcall.run("fire", "j", "--key", 1, "--table", "tenant_d.orders")
    rowcall.run("fire", "j", "--row", '{"id": 1, "v": "made up"}')
    assert [(row["table"], row["v"]) for row in poll(rowcall)] == [
        ("tenant_d.orders", "d"),
        ("tenant_*.orders", "made up"),
    ]

    assert "--table" in rowcall.run("reset", "j", "--to", 0, code=2).stderr
    rowcall.run("reset", "j", "--to", 0, "--table", "tenant_x.orders", code=2)
    rowcall.run("reset", "j", "--to", 0, "--table", "tenant_e.orders")
    assert fired(rowcall) == ["e"]
    rowcall.run("reset", "j", "--to", "beginning")
    assert fired(rowcall) == list("bcdef")

    rowcall.run("replay", "j", "--where", "v < 'd'")
    rowcall.run("replay", "j", "--where", "true", "--table", "tenant_f.orders")
    assert fired(rowcall) == list("bcf")

    rowcall.run("pause", "j")
    add_tenant(db, "g", "skipped")
    rowcall.run("resume", "j", "--skip")
    add_tenant(db, "h", "h")
    assert fired(rowcall) == ["h"]
    assert "is a pattern" in rowcall.run("tail", "tenant_*.orders", "--connection", db.dsn(), code=2).stderr


def test_recheck_reads_the_events_own_table(db, rowcall):
    watch(rowcall, delay="1h", recheck=True)
    rowcall.once()
    for tenant in "abc":
        add_tenant(db, tenant, tenant)
    rowcall.once()
    db.execute("DROP SCHEMA tenant_a CASCADE; UPDATE tenant_c.orders SET v = 'edited'")
    rowcall.advance_clock(3601)
    assert fired(rowcall) == ["b", "edited"]
    assert skips(rowcall) == ["recheck: the table tenant_a.orders is gone"]


@pytest.mark.parametrize("pattern", ["tenant_*.orders", "tenant_a.ord*"])
def test_the_loop_guard_covers_a_table_that_came_later(db, rowcall, pattern):
    sink = {"type": "sql", "statements": ["UPDATE tenant_a.orders SET v = v || '+' WHERE id = {{ id }}"]}
    configure_action(rowcall, sink, table=pattern, cursor=None, events="*")
    rowcall.once()
    add_tenant(db, "a", "row")
    for _ in range(3):
        rowcall.once()
    assert db.column("SELECT v FROM tenant_a.orders") == ["row+"]
    db.execute("UPDATE tenant_a.orders SET v = 'edit'")
    rowcall.once()
    assert db.column("SELECT v FROM tenant_a.orders") == ["edit+"]


def test_check_warns_that_tenants_may_overwrite_each_other_in_a_mirror(db, rowcall):
    add_tenant(db, "a")
    configure_action(rowcall, {"type": "sql", "mirror": "t"}, table="tenant_*.orders")
    assert "overwrite each other" in rowcall.run("check").stdout


def test_a_rule_may_be_for_a_pattern(db, rowcall):
    for tenant in ("a1", "a2", "b1"):
        add_tenant(db, tenant, tenant)
    configure_action(rowcall, {"type": "lua", "rules_table": "rules"}, table="tenant_*.orders")
    create_missing_tables(db, rowcall)
    script = 'return { op = "insert", table = "t", row = { v = row.v } }'
    db.execute("INSERT INTO rules (name, source_table, script) VALUES ('r', 'tenant_a*.orders', %s)", script)
    rowcall.once()
    assert db.column("SELECT v FROM t ORDER BY v") == ["a1", "a2"]


@pytest.mark.parametrize(
    "table, message",
    [
        ("tenant-*.orders", '"tenant-*.orders" is not a valid pattern of tables'),
        (["a*", "a*"], "table a* is listed twice"),
        ("a*, b*", "is not one name"),
    ],
)
def test_a_wrong_pattern_is_refused(rowcall, table, message):
    watch(rowcall, table=table)
    assert message in rowcall.once(code=78).stderr


def test_the_example(db, rowcall):
    set_up_example(db, rowcall, "tenants.toml")
    assert "0 errors, 0 warnings" in rowcall.run("check").stdout
    rowcall.once()
    db.execute("""CREATE SCHEMA tenant_new; CREATE TABLE tenant_new.users (LIKE tenant_acme.users INCLUDING ALL);
        INSERT INTO tenant_new.users VALUES (1, 'a@example.com', 'hash')""")
    assert poll(rowcall) == [{"tenant": "tenant_new", "user": {"id": 1, "email": "a@example.com"}}]


def test_a_stopped_tenant_is_named_before_a_failing_one_and_its_cure_spares_the_others(db, rowcall):
    for tenant in "abc":
        add_tenant(db, tenant, "1", "2", "3")
    watch(rowcall)
    rowcall.once()
    db.execute("ALTER TABLE tenant_a.orders RENAME id TO gone; TRUNCATE tenant_b.orders RESTART IDENTITY")
    insert(db, "b", "reused")
    assert "`rowcall reset JOB --table tenant_b.orders --to " in rowcall.once(code=1).stderr
    assert rowcall.job_status()["state"] == "stopped"

    db.execute("ALTER TABLE tenant_a.orders RENAME gone TO id")
    insert(db, "c", "spared")
    rowcall.run("reset", "j", "--table", "tenant_b.orders", "--to", "beginning")
    assert sorted(fired(rowcall)) == ["reused", "spared"]


@pytest.mark.parametrize("before, after", [("t", "*.t"), ("t*", "public.t*"), ("public.t", "t*")])
def test_a_table_keeps_its_cursor_under_another_spelling(db, rowcall, before, after):
    db.insert("old")
    watch(rowcall, table=before)
    rowcall.once()
    db.insert("new")
    watch(rowcall, table=after)
    assert fired(rowcall) == ["new"]


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_a_run_asks_about_many_tables_at_once_and_misses_nothing(db, rowcall, cursor):
    for tenant in range(60):
        add_tenant(db, tenant, "history")
    watch(rowcall, cursor=cursor, lookback=0, when="v != 'never'")
    with contextlib.closing(CountingProxy(db.cluster.port)) as proxy:
        rowcall.secret("shop-db", db.dsn(port=proxy.port))
        rowcall.once()

        def observations_of_a_run():
            proxy.requests.clear()
            assert fired(rowcall) == []
            return proxy.count(b"pg_relation_filenode")

        # A table asks again for itself if its turn comes over a second later, as on a slow machine.
        wait_for_value(observations_of_a_run, 2)
        assert cursor != "id" or len(proxy.requests) < 40

        # Each of these is among others in a statement, and none may hide their rows or lose its own.
        for tenant in range(60):
            insert(db, tenant, f"new {tenant}")
        db.execute("ALTER TABLE tenant_1.orders ADD extra int DEFAULT 1; ALTER TABLE tenant_2.orders RENAME v TO w")
        db.execute("ALTER TABLE tenant_3.orders ENABLE ROW LEVEL SECURITY; REVOKE SELECT ON tenant_55.orders FROM reader")
        assert sorted(fired(rowcall, code=1)) == sorted(f"new {n}" for n in range(60) if n not in (2, 3, 55))
        db.execute("ALTER TABLE tenant_2.orders RENAME w TO v; ALTER TABLE tenant_3.orders DISABLE ROW LEVEL SECURITY")
        db.execute("GRANT SELECT ON tenant_55.orders TO reader")
        assert fired(rowcall) == ["new 2", "new 3", "new 55"]
