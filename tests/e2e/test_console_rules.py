"""The console's rules editor, in Chromium."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from support.actions import DATABASES, create_missing_tables
from support.browser import PHONE, TOKEN
from support.waiting import wait_for_value, wait_until

BIG = 9007199254740993
EDITOR = "#/rules?job=j&sink=out"
COPY = 'return { op = "insert", table = "copies", row = { id = row.id } }'
WAITING_FOR_RULES = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'rules'::regclass"


def configure(rowcall, web, token=TOKEN):
    sink = {"type": "lua", "database": "out", "rules_table": "rules"}
    rowcall.configure_job(sink, web.agent(token=token), DATABASES, database="shop", columns=["v"], entity="v")


@pytest.fixture(autouse=True)
def running(db, rowcall, web):
    """A job with an empty rules_table, on a table of one row."""
    db.execute("CREATE TABLE copies (id bigint)")
    db.execute("INSERT INTO t (id, v) VALUES (%s, 'old')", BIG)
    configure(rowcall, web)
    create_missing_tables(db, rowcall)
    rowcall.start()
    rowcall.wait_for_state("ok")


def add_rule(db, name="r", script="return", columns=()):
    insert = "INSERT INTO rules (name, source_table, script, trigger_cols) VALUES (%s, 't', %s, %s)"
    db.execute(insert, name, script, json.dumps(columns))


def test_a_rule_is_tried_saved_changed_and_deleted(db, page):
    page.sign_in()
    page.click("Rules")
    page.expect("#sample-row", f'{{\n  "id": {BIG},\n  "v": "old"\n}}')
    page.type("#rule-name", "copy")
    page.type("#rule-columns", "v, id")
    page.find("#rule-events [value=delete]").click()
    page.type("#rule-script", "error('no good', 0)")
    page.click("Try and save")
    page.expect_part("#rule-result.problem", "no good")
    assert db.value("SELECT count(*) FROM rules") == 0

    page.type("#rule-script", COPY)
    page.click("Try and save")
    page.expect_part("#rule-result", f'"id": {BIG}')
    page.expect("#rule-list a", "copy", "New rule")
    assert page.address == EDITOR + "&rule=copy"
    saved = "SELECT name, source_table, trigger_cols, on_events, enabled, version FROM rules"
    assert db.execute(saved) == [("copy", "t", ["v", "id"], ["insert", "update"], True, 1)]
    db.execute("INSERT INTO t (id) VALUES (%s)", BIG + 2)
    wait_for_value(lambda: db.column("SELECT id FROM copies"), [BIG + 2])

    page.find("#rule-enabled").click()
    page.click("Try and save")
    page.expect("#rule-list .pill", "off")
    assert db.execute("SELECT enabled, version FROM rules") == [(False, 2)]
    page.click("Delete")
    page.confirm()
    page.expect("#rule-result", 'Rule "copy": Deleted.')
    assert db.execute(saved) == []


def test_two_quick_clicks_save_once(db, page):
    add_rule(db)
    page.sign_in(address=EDITOR)
    page.expect_part("#sample-row", "old")
    page.click_twice("Try and save")
    page.expect_part("#rule-result", "Saved.")
    page.control("Try and save")
    assert db.value("SELECT version FROM rules") == 2


def test_a_comma_in_a_quoted_column_survives_the_editor(db, page):
    add_rule(db, columns=["a, b", '"c"", d"', "e f"])
    page.sign_in(address=EDITOR)
    page.expect("#rule-columns", '"a, b", "c"", d", e f')
    page.click("Try and save")
    saved = (2, ['"a, b"', '"c"", d"', "e f"])
    wait_for_value(lambda: db.execute("SELECT version, trigger_cols FROM rules"), [saved])


def test_a_rule_that_real_rows_would_miss_is_saved_with_a_warning(db, page):
    add_rule(db, "n" * 65, COPY)
    page.resize(PHONE)
    page.sign_in(address=EDITOR)
    page.type("#rule-columns", "V")
    page.click("Try")
    page.expect_part("#rule-result.warning", 'did you mean "v"?')
    page.expect_part("#rule-result", "The rule would pass over the sample")

    page.type("#rule-columns", "")
    page.find("#rule-events [value=update]").click()
    page.click("Try and save")
    page.expect_part("#rule-result.warning", "only for the first row of each v")

    page.type("#rule-table", "ts" + Keys.TAB)
    page.type("#sample-row", '{"id": 1}')
    page.click("Try and save")
    page.expect_part("#rule-result.warning", "no job with these rules reads the table ts")
    page.browser.refresh()
    page.expect("#rule-list .pill", "warning")
    page.expect_part("#rule-notes .warning", "it never runs")
    assert page.misplaced() == []


def test_a_broken_rule_makes_its_job_unwell(db, page):
    add_rule(db, script="if")
    db.insert("a")
    page.sign_in()
    page.expect("h3 .pill", "unwell")
    page.expect_part("article .problem", 'rule "r"')
    page.click("Rules")
    page.expect("#rule-list .pill", "broken")


def test_an_older_tab_neither_overwrites_nor_deletes_and_can_take_the_current_text(db, page):
    add_rule(db)
    page.sign_in(address=EDITOR)
    page.type("#rule-script", "-- mine")
    db.execute("UPDATE rules SET script = '-- theirs'")
    page.click("Try and save")
    page.expect_part("#rule-result.problem", "changed or deleted meanwhile")
    page.expect_part(".conflict pre", "-- theirs")
    page.expect("#rule-script", "-- mine")
    page.click("Drop the changes")
    page.confirm()
    page.expect("#rule-script", "-- theirs")

    db.execute("DELETE FROM rules")
    add_rule(db, script="-- made anew")
    page.click("Delete")
    page.confirm()
    page.expect_part("#rule-result.problem", "changed or deleted meanwhile")
    page.expect("#rule-script", "-- made anew")

    page.type("#rule-script", "-- mine after all")
    db.execute("DELETE FROM rules")
    page.click("Try and save")
    page.click("Go on with my version")
    page.click("Try and save")
    wait_for_value(lambda: db.execute("SELECT name, script FROM rules"), [("r", "-- mine after all")])


def test_typed_text_outlasts_a_reload_another_view_and_a_new_token(db, rowcall, web, page):
    add_rule(db)
    page.sign_in(address=EDITOR)
    page.type("#rule-script", "-- typed")
    page.click("New rule")
    page.expect("#rule-script", "")
    page.type("#rule-script", "-- begun")
    page.browser.refresh()
    page.expect("#rule-script", "-- begun")
    page.click("Jobs")
    page.click("Rules")
    page.expect("#rule-script", "-- typed")

    configure(rowcall, web, token="new")
    assert rowcall.reload()
    page.type("#token", "new\n")
    page.expect("#rule-list .pill", "edited", "edited")
    page.expect("#rule-script", "-- typed")


def test_a_locked_table_shows_a_busy_sign_and_typing_goes_on_during_a_save(db, page):
    add_rule(db)
    lock = db.begin()
    lock.execute("LOCK rules")
    page.sign_in(address=EDITOR)
    page.expect("#rules-busy", "Loading the rules…")
    lock.execute("COMMIT")
    page.type("#rule-script", "-- first")

    lock = db.begin()
    lock.execute("LOCK rules")
    page.click_twice("Try and save")
    page.expect("#rules-busy", 'Saving "r"…')
    wait_until(lambda: db.value(WAITING_FOR_RULES), "the save")
    page.find("#rule-script").send_keys(" and more")
    lock.execute("COMMIT")
    page.expect_part("#rule-result", "Saved, without what you have typed since.")
    assert db.execute("SELECT script, version FROM rules") == [("-- first", 2)]
    page.expect("#rule-script", "-- first and more")
    page.click("Try and save")
    wait_for_value(lambda: db.execute("SELECT script, version FROM rules"), [("-- first and more", 3)])


def test_the_sample_is_fetched_again_each_time_the_editor_opens(db, page):
    db.execute("DELETE FROM t")
    page.sign_in(address=EDITOR)
    wait_until(lambda: "has no row" in page.find("#sample-row").get_attribute("placeholder"), "the lack of a row")
    for value in ["first", "second"]:
        db.insert(value)
        page.click("Jobs")
        page.click("Rules")
        page.expect_part("#sample-row", value)


def insert_into(table, cells="id = row.id"):
    return f'return {{ op = "insert", table = "{table}", row = {{ {cells} }} }}'


def test_a_slip_in_a_rule_is_named_whether_or_not_the_sample_reaches_it(db, page):
    db.execute("CREATE TABLE locked (id int); REVOKE ALL ON locked FROM writer")
    add_rule(db)
    page.sign_in(address=EDITOR)
    for script, warning in [
        ("local function f(reading) return reading.rmp end return row.v and f(row)", 'its script reads "rmp"'),
        ('return row["Unit Prise"]', 'its script reads "Unit Prise"'),
        (f"if row.id < 0 then {insert_into('copys')} end", 'did you mean "copies"?'),
        (f"if row.id < 0 then {insert_into('copies', 'di = 1')} end", 'column "di" of relation "copies" does not'),
        ("return { op = 'insert', table = 'loc' .. 'ked', row = {} }", 'DELETE ON "locked" TO "writer";'),
    ]:
        page.type("#rule-script", script)
        page.click("Try and save")
        page.expect_part("#rule-result.warning", warning)
    for script, problem in [
        (f"function fier(row) {COPY} end", "none is named fire"),
        ("return { op = 'delete', table = 'copies', where = { id = 1, v = row.vv } }", 'the sample has no column "vv"'),
    ]:
        page.type("#rule-script", script)
        page.click("Try and save")
        page.expect_part("#rule-result.problem", problem)
    assert db.value("SELECT version FROM rules") == 6


@pytest.mark.parametrize("table", ["as printed", "without state_id"])
def test_a_new_rule_does_not_inherit_the_state_of_a_deleted_one(db, page, table):
    def save_and_expect(script, *counts):
        page.type("#rule-script", script)
        page.click("Try and save")
        page.expect_part("#rule-result", "Saved.")
        db.execute("INSERT INTO t (id, v) SELECT max(id) + 1, 'a' FROM t")
        wait_for_value(lambda: db.column("SELECT id FROM copies"), list(counts))

    if table == "without state_id":
        db.execute("ALTER TABLE rules DROP state_id")
    count = "state.n = (state.n or 0) + 1 " + insert_into("copies", "id = state.n")
    add_rule(db)
    page.sign_in(address=EDITOR)
    save_and_expect(count, 1)
    save_and_expect(count + " -- edited", 1, 2)
    page.click("Delete")
    page.confirm()
    page.expect_part("#rule-result", "Deleted.")
    page.type("#rule-name", "r")
    save_and_expect(count, 1, 2, 1)


def test_a_sample_is_found_however_a_rule_names_its_table(db, rowcall, web, page):
    db.execute("""CREATE TABLE part_1 (LIKE t INCLUDING ALL); CREATE TABLE part_2 (LIKE t INCLUDING ALL);
                  INSERT INTO part_2 (v) VALUES ('of a pattern')""")
    sink = {"type": "lua", "database": "out", "rules_table": "rules"}
    jobs = {"j": rowcall.job(database="shop"), "k": rowcall.job(database="shop", table="part_*")}
    rowcall.configure(agent=web.agent(token=TOKEN), databases=DATABASES, jobs=jobs, sinks={"out": sink})
    assert rowcall.reload()
    page.sign_in(address=EDITOR)
    for table, value in [("part_*", "of a pattern"), ("public.t", "old"), ("public.part_2", "of a"), ("t*", "old")]:
        page.type("#rule-table", table + Keys.TAB)
        page.expect_part("#sample-row", value)

    page.type("#rule-table", "part_1" + Keys.TAB)
    page.type("#rule-name", "early")
    page.type("#rule-script", COPY)
    page.click("Try and save")
    page.expect_part("#rule-result.warning", "Saved.\n\nWarning: it was not tried: part_1 has no row")


def test_keeping_a_deleted_rule_leaves_the_draft_of_a_new_one(db, page):
    add_rule(db)
    page.sign_in(address=EDITOR + "&new=1")
    page.type("#rule-script", "-- new")
    page.click("r")
    page.expect("#rule-script", "return")
    page.type("#rule-script", "-- mine")
    db.execute("DELETE FROM rules")
    page.click("Try and save")
    page.click("Go on with my version")
    page.click("Try and save")
    page.expect_part("#rule-result", 'Rule "r": Saved.')
    assert db.execute("SELECT name, script FROM rules") == [("r", "-- mine")]

    page.find("#rule-script").send_keys(" and more")
    page.expect("#rule-result")
    page.find("#rule-list .button").click()
    page.expect("#rule-script", "-- new")


def test_a_draft_stays_on_show_when_someone_moves_its_rule_to_another_table(db, page):
    add_rule(db)
    page.sign_in(address=EDITOR)
    page.type("#rule-script", "-- mine")
    db.execute("UPDATE rules SET source_table = 'u'")
    page.click("Try and save")
    page.expect_part(".conflict pre", "-- u;")
    page.expect("#rule-script", "-- mine")
    page.expect("#rule-list a > :first-child", "r", "New rule")
    page.click("Go on with my version")
    page.click("Try and save")
    wait_for_value(lambda: db.execute("SELECT source_table, script FROM rules"), [("t", "-- mine")])


def test_the_end_of_a_slow_save_is_not_shown_below_another_rule(db, page):
    add_rule(db, "a")
    add_rule(db, "b", "-- b")
    page.sign_in(address=EDITOR)
    page.type("#rule-script", "-- a")
    lock = db.begin()
    lock.execute("LOCK rules")
    page.click("Try and save")
    wait_until(lambda: db.value(WAITING_FOR_RULES), "the save")
    page.click("b")
    page.expect("#rule-script", "-- b")
    page.type("#rule-script", "-- typed")
    lock.execute("COMMIT")
    page.expect("#toast", 'Rule "a": Saved.')
    page.expect("#rule-result")
    page.expect("#rule-script", "-- typed")
    page.expect("#rule-list .pill", "edited")


@pytest.mark.parametrize("lost", ["rules/save", "rules/save|rules\\?"])
def test_a_save_whose_answer_is_lost_is_not_called_failed(db, page, lost):
    add_rule(db)
    page.sign_in(address=EDITOR)
    page.type("#rule-script", "-- mine")
    lose_answers = """window.lost = new RegExp(arguments[0]);
        const send = fetch;
        window.fetch = (url, options) => send(url, options).then((answer) => lost.test(url) ? Promise.reject() : answer)"""
    page.browser.execute_script(lose_answers, lost)
    page.click("Try and save")
    if lost == "rules/save":
        page.expect_part("#rule-result", "Saved.")
    else:
        page.expect_part("#rule-result", "It may be saved all the same")
        page.browser.execute_script("lost = /^$/")
        page.click("Load again")
    page.expect("#rule-list .pill")
    assert (page.texts(".conflict"), db.execute("SELECT script, version FROM rules")) == ([], [("-- mine", 2)])


def test_a_chosen_rule_is_on_screen_and_an_error_marks_its_line(db, page):
    for number in range(27):
        add_rule(db, f"rule-{number:02}", f"-- {number}")
    page.resize(PHONE)
    page.sign_in(address=EDITOR)
    for number in [26, 3]:
        page.click(f"rule-{number:02}")
        page.expect("#rule-name", f"rule-{number:02}")
        assert page.is_on_screen("#rule-name")
    page.type("#rule-script", "local a\n\n\nreturn a.b\n")
    page.expect("#rule-lines", "1\n2\n3\n4\n5\n")
    page.click("Try")
    page.expect_part("#rule-result.problem", "script:4:")
    page.expect("#rule-lines mark", "4\n")
    assert page.misplaced() == []


def test_the_sql_that_the_editor_prints_is_all_that_it_needs(db, page):
    db.execute("DROP TABLE rules; ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM writer")
    page.sign_in(address=EDITOR)
    for problem, then in [("does not exist", "REVOKE ALL ON rules FROM writer"), ("cannot be used", "SELECT")]:
        page.expect_part("#rules-problem", problem)
        db.execute(page.texts("#rules-problem")[0].split("hint: ")[1])
        assert db.value("SELECT has_table_privilege('writer', 'rules', 'DELETE')")
        db.execute(then)
        page.click("Load again")
    page.expect("#rule-list a", "New rule")
