"""The console's search for a row, in Chromium."""

import json

from support.browser import READ_TOKEN, TOKEN
from support.receiver import Reply
from support.waiting import wait_for_value

KEYS = "#runs .key"


def test_a_key_without_a_run_is_not_answered_with_longer_ones(db, rowcall, web, page):
    db.execute("INSERT INTO t (id, v) VALUES (14999, 'a'), (49990, 'a')")
    rowcall.configure_job(agent=web.agent(token=TOKEN), start="beginning")
    rowcall.start()
    page.sign_in(address="#/runs")
    page.expect(KEYS, "49990", "14999")
    page.type("#filter-text", "4999")
    page.expect("#runs-verdict", "No run has the key 4999.")
    page.expect(KEYS)
    page.click("Search all text")
    page.expect(KEYS, "49990", "14999")
    page.expect("#runs-verdict")


def test_keys_and_errors_are_found_as_people_type_them(db, rowcall, web, receiver, page):
    db.execute("""CREATE TABLE u (id serial, a int, b text, PRIMARY KEY (a, b));
                  INSERT INTO u (a, b) VALUES (5001, '1'), (5001, '12'), (7, 'MÜLLER GmbH'), (8, 'x')""")
    receiver.script = [200, 200, 200, Reply(422, body=json.dumps({"unknown": "Søren"}).encode())]
    rowcall.configure_job(receiver.sink(retry=[]), web.agent(token=TOKEN), table="u", start="beginning")
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 1)
    page.sign_in(address="#/runs")
    for typed, key in [
        ("5001, 1", '[5001,"1"]'),
        ("(5001,12)", '[5001,"12"]'),
        ("müller", '[7,"MÜLLER GmbH"]'),
        ("SØREN", '[8,"x"]'),
    ]:
        page.type("#filter-text", typed)
        page.expect(KEYS, key)
    page.expect("#runs-verdict", "No run has the key SØREN. These only mention it.")


def test_a_search_gives_the_answer_of_why(db, rowcall, web, page):
    def reason(key):
        return json.loads(rowcall.run("why", "j", "--key", key, "--json", code=None).stdout)["reason"].replace("`", "")

    db.insert("private", "wanted")
    agent = web.agent(token=TOKEN, read_token=READ_TOKEN)
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), agent, start="beginning", when="v = 'wanted'", cursor=None, events="*")
    rowcall.start()
    rowcall.wait_for_values(["wanted"])
    db.execute("DELETE FROM t WHERE id = 2")
    page.sign_in(address="#/runs")
    page.expect("#runs .kind", "delete", "insert")
    for key in ["99", "1"]:
        page.type("#filter-text", key)
        page.expect(".why h3", f"{key} in j (t)")
        page.expect(".why .reason", reason(key))
    page.expect_part(".why pre", 'v = "private"')

    page.click("Sign out")
    page.type("#token", READ_TOKEN + "\n")
    page.find(".why .reason")
    assert "private" not in page.texts("main")[0]
