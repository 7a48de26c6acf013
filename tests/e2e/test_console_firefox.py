"""One pass through the console's main views, in Firefox."""

from support.actions import DATABASES, create_missing_tables
from support.browser import PHONE, TOKEN
from support.firefox import FirefoxPage, start_firefox
from support.waiting import wait_for_value


def test_jobs_runs_and_rules(db, rowcall, web, receiver, tmp_path):
    db.execute("CREATE TABLE copies (id bigint)")
    db.insert("good", "bad", "worse")
    receiver.script = [200, 500, 500]
    rowcall.configure(
        agent=web.agent(token=TOKEN),
        databases=DATABASES,
        jobs={"j": rowcall.job(database="shop", start="beginning", sinks=["out", "rules"])},
        sinks={"out": receiver.sink(retry=[]), "rules": {"type": "lua", "database": "out", "rules_table": "rules"}},
    )
    create_missing_tables(db, rowcall)
    rowcall.start()
    wait_for_value(lambda: rowcall.job_status()["failed"], 2)

    with start_firefox(tmp_path / "firefox") as browser:
        page = FirefoxPage(browser, f"http://{web.address}/")
        page.sign_in()
        page.expect("#summary", "1 job, 1 needs attention")
        page.find("dd a.failed").click()
        page.expect("#runs .key", "3", "2")
        page.click("Row")
        page.expect_part("#runs pre", '"v": "worse"')
        assert page.misplaced() == []
        page.click("Retry")
        wait_for_value(receiver.values, ["good", "worse"])
        page.expect("#runs .key", "2")
        page.click("Discard failed")
        assert page.confirm() == "Discard 1 failed run of j? This cannot be undone."
        page.expect("#summary", "1 job, all is well")
        page.type("#filter-text", "99")
        page.expect("#runs-verdict", "No failed run of j has the key 99.")

        page.click("Rules")
        page.type("#rule-name", "copy")
        page.type("#rule-script", '-- Every row.\nreturn { op = "insert", table = "copies", row = { id = row.id } }')
        page.expect("#rule-lines", "1\n2\n")
        page.click("Try and save")
        page.expect_part("#rule-result", "Saved.")
        db.insert("new")
        wait_for_value(lambda: db.column("SELECT id FROM copies"), [4])
        page.resize(PHONE)
        assert page.misplaced() == []
        page.click("Jobs")
        page.click("Pause")
        page.expect("h3 .pill", "paused")
        assert page.misplaced() == []
