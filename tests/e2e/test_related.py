"""`related`: rows from other tables, read once for an event."""

import json
from decimal import Decimal

import pytest

from support.actions import failures
from support.events import poll, set_up_example
from support.waiting import wait_until

LINES = "SELECT sku FROM lines WHERE t_id = {{ id }} ORDER BY n"
BODY = {"v": "{{ v }}", "r": "{{ $Related.r }}"}


def relate(rowcall, query=LINES, sink=None, **keys):
    keys = {"start": "beginning", "related": {"r": query}} | keys
    rowcall.configure_job(sink=sink or rowcall.file_sink(body=BODY), **keys)


def make_lines(db, *lines):
    db.execute("CREATE TABLE lines (t_id bigint, n int, sku text, PRIMARY KEY (t_id, n))")
    for line in lines:
        db.execute("INSERT INTO lines VALUES (%s, %s, %s)", *line)


def found(rowcall, **options):
    return {row["v"]: row["r"] for row in poll(rowcall, **options)}


def output_of(rowcall, *arguments, code=0):
    done = rowcall.run(*arguments, code=code)
    return done.stdout + done.stderr


def test_an_order_with_its_lines_and_customer(db, rowcall):
    set_up_example(db, rowcall, "related-order-lines.toml")
    assert '$Related.lines has "sku", "qty" and "price"' in output_of(rowcall, "check")
    rowcall.once()
    db.execute("""
        INSERT INTO customers VALUES (md5('kim')::uuid, 'Kim');
        INSERT INTO orders VALUES (1, md5('kim')::uuid, '2031-07-01 10:00Z'), (2, NULL, now());
        INSERT INTO order_lines VALUES (1, 2, 'nut', 3, 0.5), (1, 1, 'lathe', 1, 1200.25)""")
    lines = [{"sku": "lathe", "qty": 1, "price": Decimal("1200.25")}, {"sku": "nut", "qty": 3, "price": Decimal("0.5")}]
    expected = {"order": 1, "customer": "Kim", "lines": lines, "total": "1,201.75", "placed": "1st July 2031 at 12:00"}
    assert poll(rowcall) == [expected]


def test_it_is_always_an_array_in_the_order_of_the_query(db, rowcall):
    make_lines(db, (2, 1, "only"), (3, 1, "b"), (3, 2, "a"), (3, 3, "c"))
    db.insert("none", "one", "three")
    relate(rowcall, LINES + " DESC; -- The last first; ")
    assert found(rowcall) == {"none": [], "one": [{"sku": "only"}], "three": [{"sku": s} for s in "cab"]}


def test_values_stay_data_and_results_keep_their_types(db, rowcall):
    hostile = "'); DROP TABLE t; -- $1 \\"
    db.insert(hostile)
    query = """SELECT v AS r, {{ missing }}::int AS j, 9007199254740993 AS s, E'{\\n"a": 1}'::json AS doc
               FROM t WHERE v = {{ v }} AND ts = {{ ts }}
               AND id IN (SELECT jsonb_array_elements_text({{ [id, 5] }})::bigint) LIMIT {{ id }} -- One."""
    relate(rowcall, query)
    assert found(rowcall) == {hostile: [{"r": hostile, "j": None, "s": 9007199254740993, "doc": {"a": 1}}]}


def test_a_page_takes_few_statements_also_through_pgbouncer(db, rowcall, pgbouncer):
    db.insert_many(1000)
    make_lines(db)
    db.execute("INSERT INTO lines SELECT id, 1, id FROM t")
    rowcall.secret("shop-db", db.dsn(port=pgbouncer))
    relate(rowcall, "SELECT sku, statement_timestamp() AS at FROM lines WHERE t_id = {{ id }}")
    rows = [row["r"][0] for row in poll(rowcall)]
    assert [row["sku"] for row in rows] == [str(n) for n in range(1, 1001)]
    assert len({row["at"] for row in rows}) <= 50


def test_all_sinks_and_tries_see_the_same_across_a_kill(db, rowcall, receiver):
    make_lines(db, (1, 1, "before"))
    db.insert("a")
    receiver.script = [500]
    sinks = {"out": rowcall.file_sink(body=BODY), "web": receiver.sink(body=BODY, retry=["1h"])}
    job = rowcall.job(start="beginning", sinks=list(sinks), related={"r": LINES.replace("sku", "sku, random()")})
    rowcall.configure(jobs={"j": job}, sinks=sinks)
    rowcall.start()
    wait_until(lambda: rowcall.rows() and any(run["tries"] for run in rowcall.runs("--status", "queued")), "the first tries")
    rowcall.kill()
    db.execute("UPDATE lines SET sku = 'after'")
    rowcall.advance_clock(7200)
    rowcall.once()
    assert [request.json for request in receiver.requests] == [rowcall.rows()[0]] * 2
    assert rowcall.rows()[0]["r"][0]["sku"] == "before"


@pytest.mark.parametrize("wait", [{"delay": "1h"}, {"debounce": "1h", "debounce_max": "2h"}], ids=["delay", "debounce"])
def test_it_is_read_when_the_wait_is_over(db, rowcall, wait):
    make_lines(db)
    db.insert("a")
    relate(rowcall, **wait)
    rowcall.start()
    wait_until(lambda: rowcall.job_status()["timers"] == 1, "the timer")
    db.execute("INSERT INTO lines VALUES (1, 1, 'later')")
    rowcall.advance_clock(3700)
    rowcall.wait_for_values([[{"sku": "later"}]], "r")


def test_a_schedule_without_a_table_sends_a_report(db, rowcall):
    db.insert("a", "b")
    query = "SELECT count(*) AS n FROM t WHERE ts < {{ tick }}::timestamptz + interval '1 day'"
    relate(rowcall, query, table=None, cursor=None, interval=None, start=None, schedule="@hourly")
    rowcall.once()
    rowcall.advance_clock(3600)
    assert found(rowcall) == {None: [{"n": 2}]}


def test_a_query_that_fails_for_one_row_fails_that_run_until_it_is_cured(db, rowcall, receiver):
    make_lines(db, (1, 1, "a"), (2, 0, "b"), (3, 1, "c"))
    db.insert("first", "bad", "last")
    sinks = {"out": rowcall.file_sink(body=BODY), "web": receiver.sink(body=BODY, retry=["1h"])}
    related = {"r": "SELECT 1 / n AS q, random() FROM lines WHERE t_id = {{ id }}"}
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks), related=related)}, sinks=sinks)
    assert list(found(rowcall, code=1)) == ["first", "last"]
    assert failures(rowcall) == ["related.r: division by zero"] * 2

    db.execute("UPDATE lines SET n = 1")
    receiver.script = [500]
    rowcall.run("retry", "j")
    (cured,) = poll(rowcall, code=1)
    rowcall.advance_clock(7200)
    rowcall.once()
    assert cured["r"][0]["q"] == 1
    assert [request.json for request in receiver.requests[2:]] == [cured] * 2


@pytest.mark.parametrize(
    "query, bad, error",
    [
        ("SELECT 1 FROM t WHERE id = {{ v }}", "one", 'invalid input syntax for type bigint: "one"'),
        ("SELECT 1 FROM t WHERE id = {{ $number(v) }}", "one", "$number got a string that is not a number"),
        ("SELECT generate_series(1, {{ v }}::bigint) AS n", "9" * 15, "limit of 100000 rows or 10"),
        ("SELECT repeat('x', {{ v }}) AS s", "10000000", "limit of 100000 rows or 10"),
        ("SELECT pg_sleep({{ v }}::int - 1)", "60", "statement timeout"),
    ],
    ids=["type", "expression", "rows", "bytes", "time"],
)
def test_each_fault_of_one_row_spares_the_others(db, rowcall, query, bad, error):
    db.insert(bad, "1")
    timeout = "600ms" if "sleep" in query else "30s"
    relate(rowcall, query, databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": timeout}})
    assert list(found(rowcall, code=1)) == ["1"]
    (failure,) = failures(rowcall)
    assert failure.startswith("related.r: ") and error in failure


def test_results_too_large_for_one_step_arrive_whole_and_in_order(db, rowcall):
    db.insert_many(14)
    sink = rowcall.file_sink(body={"id": "{{ id }}", "size": "{{ $count($Related.r) }}"})
    relate(rowcall, "SELECT {{ id }}::int, repeat('x', 1000000) FROM generate_series(1, 3)", sink)
    assert poll(rowcall) == [{"id": n, "size": 3} for n in range(1, 15)]


@pytest.mark.parametrize(
    "harm, cure, error",
    [
        ("ALTER TABLE lines RENAME TO gone", "ALTER TABLE gone RENAME TO lines", "does not exist"),
        ("REVOKE SELECT ON lines FROM reader", "GRANT SELECT ON lines TO reader", "permission denied"),
        ("BEGIN; LOCK lines", "ROLLBACK", "has locked a table of `related`"),
    ],
    ids=["missing", "refused", "locked"],
)
def test_a_fault_that_is_no_rows_makes_the_job_wait(db, rowcall, harm, cure, error):
    make_lines(db, (1, 1, "x"))
    db.insert("a", "b")
    relate(rowcall, databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "600ms"}})
    db.execute(harm)
    assert poll(rowcall, code=1) == []
    status = rowcall.job_status()
    assert status["state"] == "failing" and "related" in status["error"] and error in status["error"]
    db.execute(cure)
    assert found(rowcall) == {"a": [{"sku": "x"}], "b": []}


def test_a_webhook_is_accepted_while_the_database_is_away(db, rowcall, web, new_proxy):
    make_lines(db, (1, 1, "x"))
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    tableless = dict.fromkeys(["table", "cursor", "interval", "start"])
    relate(rowcall, agent=web.agent(), webhook_token="hook-token", **tableless)
    proxy.refuse()
    rowcall.start()
    for value in "abc":
        assert web.post("/jobs/j/fire", {"id": 1, "v": value}, token="hook-token").status == 202
    assert "cannot connect" in rowcall.wait_for_state("failing")["error"]
    assert [run["tries"] for run in rowcall.runs("--status", "queued")] == [0] * 3
    rowcall.kill()
    rowcall.start()
    proxy.restore()
    rowcall.wait_for_values("abc")
    assert rowcall.values("r") == [[{"sku": "x"}]] * 3
    rowcall.wait_for_state("ok")


def test_a_manual_event_that_waits_is_not_overtaken_by_a_poll(db, rowcall):
    db.insert("polled")
    relate(rowcall, "SELECT pg_sleep({{ v = 'fired' ? 0.3 : 0 }})")
    rowcall.run("fire", "j", "--row", '{"id": 1, "v": "fired"}')
    assert list(found(rowcall)) == ["fired", "polled"]


def test_a_run_from_before_the_job_had_related_gets_its_rows(db, rowcall, receiver):
    make_lines(db, (1, 1, "x"))
    db.insert("a")
    receiver.stop()
    rowcall.configure_job(sink=receiver.sink(), start="beginning")
    rowcall.once(code=1)
    receiver.start()
    relate(rowcall, sink=receiver.sink(body=BODY))
    rowcall.once()
    assert receiver.values("r") == [[{"sku": "x"}]]


@pytest.mark.parametrize(
    "query", ["WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d", "SELECT nextval('t_id_seq')"]
)
def test_a_query_cannot_write(db, rowcall, query):
    db.insert("a")
    rowcall.secret("shop-db", db.dsn("writer"))
    relate(rowcall, query)
    assert poll(rowcall, code=1) == []
    assert db.execute("SELECT count(*), (SELECT last_value FROM t_id_seq) FROM t") == [(1, 1)]


def test_row_security_needs_to_be_allowed(db, rowcall):
    make_lines(db, (1, 1, "shown"), (1, 2, "hidden"))
    db.execute("ALTER TABLE lines ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON lines USING (n = 1)")
    db.insert("a")
    relate(rowcall)
    assert "allow_row_security" in output_of(rowcall, "check", code=None)
    assert poll(rowcall, code=1) == []
    relate(rowcall, allow_row_security=True)
    assert found(rowcall) == {"a": [{"sku": "shown"}]}


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"related": "SELECT 1"}, "related must give each query a name"),
        ({"related": {"a-b": "SELECT 1"}}, "related.a-b: this cannot name a query"),
        ({"query": "DELETE FROM t"}, "related.r: this is no query"),
        ({"query": "SELECT 1; SELECT 2"}, "more than one statement"),
        ({"query": "SELECT '{{ v }}'"}, "stands inside quotes"),
        ({"query": "SELECT {{ $Related.r }}"}, "$Related is read only once the job has fired"),
        ({"when": "$count($Related.r) > 0"}, "$Related is read only once the job has fired"),
        ({"query": "SELECT nope FROM t"}, 'related.r: column "nope" does not exist'),
        ({"query": "SELECT 1 WHERE {{ v }} IS NULL"}, "give the value a type"),
        ({"related": {"rr": "SELECT 1 AS n"}}, 'uses $Related.r, which this job does not have'),
        ({"related": None}, "uses $Related.r, which this job does not have"),
    ],
)
def test_check_refuses(rowcall, keys, message):
    relate(rowcall, **keys)
    done = rowcall.run("check", code=None)
    assert done.returncode != 0 and message in done.stdout + done.stderr


def test_check_warns_of_doubtful_names(rowcall):
    relate(rowcall, "SELECT a.id, b.id, 1 FROM t a, t b WHERE a.id = {{ idd }}")
    shown = output_of(rowcall, "check")
    assert 'two columns are named "id"' in shown and "a column has no name" in shown
    assert '"idd" is no column of t' in shown and '"$Related' not in shown


@pytest.mark.state_file
def test_related_needs_a_database(offline):
    job = {"schedule": "@daily", "sinks": ["out"], "related": {"r": "SELECT 1"}}
    offline.configure(databases={}, jobs={"j": job}, sinks={"out": offline.file_sink()})
    assert "related needs a database" in output_of(offline, "check", code=None)


def test_the_test_command_shows_the_rows_or_the_failure(db, rowcall):
    make_lines(db, (1, 1, "x"))
    relate(rowcall)
    shown = output_of(rowcall, "test", "j", "--row", json.dumps({"id": 1, "v": "a"}))
    assert 'with:  $Related.r = [{"sku":"x"}]' in shown and '{"v":"a","r":[{"sku":"x"}]}' in shown
    assert "fails: related.r: invalid input" in output_of(rowcall, "test", "j", "--row", '{"id": "one"}', code=1)
