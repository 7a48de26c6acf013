import json
import re
from decimal import Decimal

import pytest
from support.actions import (
    DATABASES,
    configure_action,
    create_missing_tables,
    failures,
    kill_between_commit_and_record,
    sql_in_comments,
)
from support.waiting import wait_for_value, wait_until


def log(expression):
    """Lua that returns an insert into `log`."""
    return f"return {{ op = 'insert', table = 'log', row = {{ line = {expression} }} }}"


STEP = log("event .. ' ' .. (prev.v or '-') .. '>' .. row.v")
COUNT = "state.n = (state.n or 0) + 1 " + log("state.n .. row.v")


@pytest.fixture
def configure(db, rowcall):
    """All rows of `t` are one entity, unless a test sets `owner`."""
    db.execute("ALTER TABLE t ADD owner text DEFAULT 'x'")
    db.execute("CREATE TABLE log (n serial, line text CHECK (line NOT LIKE '%bad'))")

    def write(script=None, job=None, **keys):
        configure_action(rowcall, {"type": "lua", "script": script} | keys, **{"entity": "owner"} | (job or {}))

    return write


@pytest.fixture
def add_rule(db, rowcall, configure):
    configure(rules_table="rules")
    create_missing_tables(db, rowcall)

    def add(name, script, table="t", columns=(), events=(), enabled=True):
        lists = json.dumps(columns), json.dumps(events)
        db.execute("INSERT INTO rules VALUES (%s, %s, %s, 1, %s, %s, %s)", name, table, script, enabled, *lists)

    return add


def lines(db):
    return db.column("SELECT line FROM log ORDER BY n")


def test_prev_and_state_belong_to_an_entity_and_outlast_the_agent(db, rowcall, configure):
    configure("state.n = (state.n or 0) + 1 " + log("state.n .. ' ' .. event .. ' ' .. (prev.v or '-') .. row.v"))
    for _ in range(2):
        db.execute("INSERT INTO t (owner, v) VALUES ('x', 'a'), ('y', 'b'), ('x', 'c')")
        rowcall.once()
    assert lines(db) == ["1 insert -a", "1 insert -b", "2 update ac", "3 update ca", "2 update bb", "4 update ac"]


def test_updates_and_deletes_reach_the_script(db, rowcall, configure):
    configure(STEP, job={"events": "*", "cursor": None, "entity": None})
    for change in ("INSERT INTO t (v) VALUES ('a')", "UPDATE t SET v = 'b'", "DELETE FROM t"):
        db.execute(change)
        rowcall.once()
    assert lines(db) == ["insert ->a", "update a>b", "delete b>b"]


def test_a_late_row_is_seen_but_does_not_move_prev(db, rowcall, configure):
    configure(STEP)
    slow = db.begin()
    slow.insert("late")
    db.insert("a")
    rowcall.once()
    slow.execute("COMMIT")
    rowcall.once()
    db.insert("b")
    rowcall.once()
    assert lines(db) == ["insert ->a", "update late>late", "update a>b"]


def test_a_replay_fires_nothing_again(db, rowcall, configure):
    configure(STEP)
    db.insert("a", "b")
    rowcall.once()
    rowcall.run("reset", "j", "--to", "beginning")
    db.insert("c")
    rowcall.once()
    assert lines(db) == ["insert ->a", "update a>b", "update b>c"]


@pytest.mark.parametrize("start", ["beginning", "now"])
def test_rows_under_ids_that_are_given_out_again_are_new(db, rowcall, configure, start):
    configure(STEP)
    db.insert(*"abcd")
    rowcall.once()
    db.execute("TRUNCATE t RESTART IDENTITY")
    db.insert("x")
    rowcall.once(code=None)
    assert rowcall.job_status()["state"] == "stopped"
    rowcall.run("reset", "j", "--to", start)
    db.insert("y")
    rowcall.once()
    assert lines(db)[4:] == (["update d>x", "update x>y"] if start == "beginning" else ["update d>y"])


def test_prev_follows_a_server_that_has_lost_rows(private_db, offline):
    db, rowcall = private_db, offline
    rowcall.secret("shop-db-writer", db.dsn("writer"))
    db.execute("ALTER TABLE t SET UNLOGGED, ADD owner text DEFAULT 'x'; CREATE TABLE log (n serial, line text)")
    configure_action(rowcall, {"type": "lua", "script": STEP}, entity="owner")
    db.insert(*"abcd")
    rowcall.once()
    db.cluster.restart(crash=True)
    db.reconnect()
    db.execute("ALTER SEQUENCE t_id_seq RESTART")
    db.insert("x", "y")
    rowcall.once()
    assert lines(db)[4:] == ["update d>x", "update x>y"]


def test_a_retried_run_gets_the_prev_it_had(db, rowcall, configure):
    configure(STEP, retry=[])
    db.insert("a", "bad", "c")
    rowcall.once(code=1)
    db.execute("ALTER TABLE log DROP CONSTRAINT log_line_check")
    rowcall.run("retry", "j")
    db.insert("d")
    rowcall.once()
    assert sorted(lines(db)) == ["insert ->a", "update a>bad", "update bad>c", "update c>d"]


def test_state_is_saved_only_when_the_run_succeeds(db, rowcall, configure):
    configure(COUNT, retry=[])
    db.insert("a", "bad", "c")
    rowcall.once(code=1)
    assert lines(db) == ["1a", "2c"]


def test_a_crash_after_the_commit_neither_repeats_nor_loses_state(db, rowcall, configure):
    configure(COUNT, receipts="receipts")
    create_missing_tables(db, rowcall)
    db.insert("a")
    kill_between_commit_and_record(db, rowcall, "log")
    db.insert("b")
    rowcall.once()
    assert lines(db) == ["1a", "2b"]


def test_a_list_of_operations_is_one_transaction(db, rowcall, configure):
    insert = "{ op = 'insert', table = 'log', row = { line = %s } }"
    configure(f"return {{ {insert % 'row.id'}, {insert % 'row.v'} }}", retry=[])
    db.insert("bad", "b")
    rowcall.once(code=1)
    assert lines(db) == ["2", "b"]


def test_a_row_can_be_copied_exactly(db, rowcall, configure):
    db.execute("ALTER TABLE t ADD big numeric, ADD tags text[], ADD doc jsonb, ADD list jsonb, ADD raw bytea")
    db.execute("CREATE TABLE copy (LIKE t)")
    values = "'); --", Decimal("123456789012345678901234567890.5"), ["a", None], '{"a": [], "b": null}', "[1]", b"\0"
    db.execute("INSERT INTO t (v, big, tags, doc, list, raw) VALUES (%s, %s, %s, %s, %s, %s)", *values)
    configure("return { op = 'insert', table = 'copy', row = row }")
    rowcall.once()
    assert db.execute("SELECT copy::text FROM copy") == db.execute("SELECT t::text FROM t")


def test_an_error_in_a_file_names_it_and_the_line(db, rowcall, configure):
    rowcall.write("rule.lua", "\ufefffunction fire(row)\r\n  return row.v + 1\r\nend\r\n")
    configure(file="rule.lua", retry=[])
    db.insert(None)
    rowcall.once(code=1)
    assert failures(rowcall) == ["rule.lua:2: attempt to perform arithmetic on a nil value (field 'v')"]


@pytest.mark.parametrize(
    "keys, message",
    [
        ({}, "give exactly one of script, file and rules_table"),
        ({"script": "return", "rules_table": "r"}, "give exactly one of script, file and rules_table"),
        ({"script": "\nif"}, "script:2: unexpected symbol near <eof>"),
        ({"file": "/"}, "cannot read /: Is a directory"),
    ],
)
def test_a_wrong_setting_is_refused(rowcall, configure, keys, message):
    configure(**keys)
    assert f'sink "out": {message}\n' in rowcall.once(code=78).stderr


def test_test_shows_the_operations_and_applies_none(db, rowcall, configure):
    configure(STEP)
    db.insert("a")
    assert '{"op":"insert","row":{"line":"insert ->a"},"table":"log"}' in rowcall.run("test", "j").stdout
    rowcall.once()
    assert lines(db) == ["insert ->a"]


def test_a_job_runs_the_enabled_rules_that_match(db, rowcall, add_rule):
    add_rule("all", log("'all'"), table="public.t")
    add_rule("changes", log("'changes'"), columns=["v"])
    add_rule("first", log("'first'"), events=["insert"])
    add_rule("off", log("'off'"), enabled=False)
    add_rule("other", log("'other'"), table="u")
    db.insert(None, "a", "a")
    rowcall.once()
    assert lines(db) == ["all", "first", "all", "changes", "all"]


def test_a_saved_rule_needs_no_reload(db, rowcall, add_rule):
    add_rule("r", log("'old'"))
    db.insert("a")
    rowcall.start()
    wait_for_value(lambda: lines(db), ["old"])
    db.execute("UPDATE rules SET script = %s", log("'new'"))
    db.insert("b")
    wait_for_value(lambda: lines(db), ["old", "new"])


def test_a_rule_that_cannot_be_loaded_is_named_and_the_others_run(db, rowcall, add_rule):
    add_rule("broken", "if")
    add_rule("good", log("row.v"))
    message = 'rule "broken": script:1: unexpected symbol near <eof>'
    done = rowcall.run("check", code=1)
    assert message in done.stdout + done.stderr
    db.insert("a", "b")
    assert 'rule "broken": script:1: a syntax error (`rowcall check` shows the rest)' in rowcall.once(code=1).stderr
    assert lines(db) == ["a", "b"]


def test_a_retry_runs_only_the_rule_that_failed(db, rowcall, add_rule):
    add_rule("broken", "error('oops')")
    add_rule("good", COUNT)
    db.insert("a", "b")
    rowcall.once(code=1)
    assert lines(db) == ["1a", "2b"]
    assert failures(rowcall) == ['rule "broken": script:1: oops'] * 2

    db.execute("UPDATE rules SET script = %s WHERE name = 'broken'", STEP)
    rowcall.run("retry", "j")
    rowcall.once()
    assert lines(db) == ["1a", "2b", "insert ->a", "update a>b"]


@pytest.mark.parametrize(
    "edit", ["UPDATE rules SET enabled = false", "DELETE FROM rules", "UPDATE rules SET source_table = 'u'"]
)
def test_the_retry_of_a_rule_that_no_longer_runs_is_skipped(db, rowcall, add_rule, edit):
    add_rule("r", "error('oops')")
    db.insert("a")
    rowcall.once(code=1)
    db.execute(edit)
    rowcall.run("retry", "j")
    rowcall.once()
    reason = 'rule "r" is switched off, deleted or no longer for this row'
    assert [(run["status"], run["error"]) for run in rowcall.runs()] == [("skipped", reason)]


@pytest.mark.parametrize(
    "fault",
    ["script = 'if'", "script = 'function fier() end'", "on_events = '[\"INSERT\"]'", "trigger_cols = '7'", "source_table = 't t'"],
)
def test_a_broken_rule_loses_no_row(db, rowcall, add_rule, fault):
    add_rule("good", COUNT)
    add_rule("r", STEP)
    db.execute(f"UPDATE rules SET {fault} WHERE name = 'r'")
    db.insert("a", "b")
    rowcall.once(code=1)
    assert lines(db) == ["1a", "2b"]
    db.execute("DELETE FROM rules WHERE name = 'r'")
    add_rule("r", STEP)
    rowcall.run("retry", "j")
    rowcall.once()
    assert lines(db) == ["1a", "2b", "insert ->a", "update a>b"]


def test_a_rule_keeps_its_state_through_edits_and_a_namesake_starts_empty(db, rowcall, add_rule):
    db.execute("ALTER TABLE rules DROP state_id")
    add_rule("r", COUNT)
    for value, edit in [
        ("a", "SELECT"),
        ("b", "ALTER TABLE rules ADD state_id uuid DEFAULT gen_random_uuid()"),
        ("c", "UPDATE rules SET script = script || ' ', source_table = 'public.t'"),
        ("d", "WITH old AS (DELETE FROM rules RETURNING *) INSERT INTO rules SELECT name, source_table, script FROM old"),
    ]:
        db.execute(edit)
        db.insert(value)
        rowcall.once()
    assert lines(db) == ["1a", "2b", "3c", "1d"]


def test_a_null_in_a_where_fails_the_run_and_touches_no_other_row(db, rowcall, configure):
    db.execute("INSERT INTO log (line) VALUES ('kept'), (NULL)")
    delete = "return { op = 'delete', table = 'log', where = { line = %s, n = 1 } }"
    configure(delete % "row.v", retry=[])
    db.insert(None)
    rowcall.once(code=1)
    assert failures(rowcall)[0].startswith('script: the term "line" of where is nil; ')
    configure(delete % "row.v or null")
    rowcall.run("retry", "j")
    rowcall.once()
    assert lines(db) == ["kept", None]


@pytest.mark.parametrize(
    "notifier",
    [
        """CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY news; RETURN NULL; END';
           CREATE TRIGGER tell AFTER INSERT ON log EXECUTE FUNCTION tell()""",
        """CREATE FUNCTION tell() RETURNS text LANGUAGE sql AS $$SELECT pg_notify('news', '')::text$$;
           ALTER TABLE log ADD told text DEFAULT tell()""",
        "CREATE RULE tell AS ON INSERT TO log DO ALSO NOTIFY news",
    ],
)
def test_writes_that_notify_share_no_transaction(db, rowcall, configure, notifier):
    def transactions_of_six_rows():
        db.execute("DELETE FROM log")
        db.insert_many(6)
        wait_for_value(lambda: len(lines(db)), 6)
        return db.value("SELECT count(DISTINCT xmin::text) FROM log")

    configure(STEP)
    rowcall.start()
    wait_until(lambda: transactions_of_six_rows() < 6, "a shared transaction")
    db.execute(notifier)
    assert transactions_of_six_rows() == 6


def test_check_warns_of_rules_that_real_rows_would_not_set_off(db, rowcall, add_rule):
    add_rule("column", "return", columns=["V"])
    add_rule("first", "return", events=["insert"])
    add_rule("fits", "return", table="public.t", columns=["v"], events=["update"])
    add_rule("off", "return", table="u", enabled=False)
    add_rule("table", "return", table="ts")
    done = rowcall.run("check")
    said = done.stdout + done.stderr
    assert re.findall(r'warning: sink "out": rule (.*)', said) == [
        '"column": it waits for a change of "V", which is no column that job "j" reads from t',
        '"first": in job "j" it runs only for the first row of each owner, since later rows count as updates',
        '"table": it never runs, since no job with these rules reads the table ts',
    ]
    assert 'did you mean "v"?' in said


def test_check_compares_rules_with_the_tables_of_a_pattern(db, rowcall, add_rule):
    db.execute("CREATE TABLE part_1 (id serial PRIMARY KEY, rpm int)")
    add_rule("all", "return", table="part_*", columns=["RPM"])
    add_rule("one", "return", table="part_1", columns=["rpm"])
    configure_action(rowcall, {"type": "lua", "rules_table": "rules"}, table="part_*")
    done = rowcall.run("check")
    assert re.findall(r'warning: sink "out": rule (.*)', done.stdout + done.stderr) == [
        '"all": it waits for a change of "RPM", which is no column that job "j" reads from part_*'
    ]


@pytest.mark.parametrize("names", ["script", "trigger_cols"])
def test_rows_wait_while_a_rule_names_a_column_that_is_gone(db, rowcall, add_rule, names):
    def save_rule(column):
        db.execute("DELETE FROM rules")
        if names == "script":
            add_rule("r", log(f"(prev.{column} or '-') .. row.{column}"))
        else:
            add_rule("r", log("row.id"), columns=[column])

    save_rule("v")
    db.execute("INSERT INTO t (owner, v) VALUES ('x', 'a')")
    rowcall.once()
    db.execute("ALTER TABLE t RENAME v TO w; INSERT INTO t (owner, w) VALUES ('x', 'a'), ('x', 'b')")
    rowcall.once(code=None)
    (problem,) = rowcall.job_status()["problems"]
    assert 'rule "r"' in problem["cause"] and 'renamed to "w"' in problem["cause"]
    assert len(lines(db)) == 1

    save_rule("w")
    rowcall.advance_clock(3600)
    rowcall.once()
    assert lines(db) == (["-a", "aa", "ab"] if names == "script" else ["1", "3"])


def test_check_knows_that_jobs_may_share_a_rules_table(db, rowcall, add_rule):
    db.execute("CREATE TABLE u (id serial PRIMARY KEY)")
    add_rule("r", "return", table="u")
    sink = {"type": "lua", "database": "out", "rules_table": "rules"}
    jobs = {"j": rowcall.job(database="shop"), "k": rowcall.job(database="shop", table="u", sinks=["other"])}
    rowcall.configure(databases=DATABASES, jobs=jobs, sinks={"out": sink, "other": sink})
    done = rowcall.run("check")
    assert 'rule "r"' not in done.stdout + done.stderr


def test_the_threshold_example(db, rowcall):
    db.execute("CREATE TABLE readings (id serial PRIMARY KEY, engine text, rpm int)")
    db.execute(sql_in_comments("lua-threshold.toml")[0])
    rowcall.use_example("lua-threshold.toml")
    create_missing_tables(db, rowcall)
    rowcall.once()
    readings = [("a", 100), ("b", 3500), ("a", 3100), ("a", 3200), ("b", 3600), ("a", 900), ("a", 3300)]
    for reading in readings:
        db.execute("INSERT INTO readings (engine, rpm) VALUES %s", reading)
    rowcall.once()
    assert db.execute("SELECT engine, rpm, nth, cleared FROM alarms ORDER BY id") == [
        ("b", 3500, 1, False),
        ("a", 3100, 1, True),
        ("a", 3300, 2, False),
    ]


def test_the_rules_table_example(db, rowcall):
    db.execute("CREATE TABLE readings (id serial PRIMARY KEY, engine text, mode text)")
    db.execute("CREATE TABLE mode_log (n serial, engine text, mode text)")
    rowcall.use_example("lua-rules-table.toml")
    create_missing_tables(db, rowcall)
    db.execute(sql_in_comments("lua-rules-table.toml")[0])
    rowcall.run("check")
    rowcall.once()
    db.execute("INSERT INTO readings (engine, mode) VALUES ('a', 'idle'), ('a', 'idle'), ('a', 'run')")
    rowcall.once()
    assert db.column("SELECT mode FROM mode_log ORDER BY n") == ["idle", "run"]
