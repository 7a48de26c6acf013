"""`rowcall verify`."""

import contextlib
import random
import re
import threading

import pytest
from support.actions import DATABASES
from support.mirrors import contents, create_twice, mirror_schema, rows, said
from support.waiting import wait_for_value

ITEMS = "CREATE TABLE items (id int PRIMARY KEY, v text, ts timestamptz NOT NULL DEFAULT clock_timestamp())"
DAMAGE = """DELETE FROM copy.items WHERE id = 7; UPDATE copy.items SET v = NULL WHERE id IN (10, 2000, 2001);
            INSERT INTO copy.items VALUES (-1, 'x'), (99999, 'x')"""
DAMAGED = {"7": "missing", "10": "differs", "2000": "differs", "2001": "differs", "-1": "extra", "99999": "extra"}


def differences(rowcall, *options, code=1):
    listed = re.findall(r"^  (missing|differs|extra) +(.*)", rowcall.run("verify", "j", *options, code=code).stdout, re.M)
    assert len(listed) == len({key for _, key in listed})
    return {key: kind for kind, key in listed}


def mirror_items(db, rowcall, count=3000, **job):
    create_twice(db, ITEMS)
    db.execute(f"INSERT INTO shop.items SELECT g, 'v' || g FROM generate_series(1, {count}) g")
    mirror_schema(rowcall, **job)
    rowcall.once()


def test_it_lists_the_keys_that_differ_and_repairs_them(db, rowcall):
    mirror_items(db, rowcall)
    assert said(rowcall, "verify", "j") == 'shop.items in copy.items (sink "out"): 3000 rows compared, all equal\n'
    db.execute(DAMAGE)
    assert differences(rowcall) == DAMAGED
    rowcall.once()
    assert differences(rowcall, "--repair") == DAMAGED
    rowcall.once()
    assert contents(db, "copy") == contents(db, "shop")
    assert differences(rowcall, code=0) == {}


def test_a_running_service_takes_up_a_repair(db, rowcall):
    mirror_items(db, rowcall)
    rowcall.start()
    db.execute(DAMAGE)
    assert differences(rowcall, "--repair") == DAMAGED
    wait_for_value(lambda: contents(db, "copy"), contents(db, "shop"))


@contextlib.contextmanager
def writing(db, statements):
    """Another session runs statements, drawn at random, until the block ends."""
    done = threading.Event()

    def write():
        draw = random.Random(1)
        session = db.begin()
        session.execute("COMMIT")
        while not done.wait(0.002):
            session.execute(draw.choice(statements).format(id=draw.randrange(100, 130)))

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


CHANGES = [
    "UPDATE shop.items SET v = CASE v WHEN 'a' THEN 'b' ELSE 'a' END WHERE id = {id}",
    "DELETE FROM shop.items WHERE id = {id}",
    "INSERT INTO shop.items VALUES ({id}, 'a') ON CONFLICT DO NOTHING",
]
NEW_ROW = ["INSERT INTO shop.items SELECT max(id) + 1, 'a' FROM shop.items"]


@pytest.mark.parametrize(
    "job, statements",
    [
        ({}, CHANGES),
        ({"cursor": "ts", "interval": "1h"}, CHANGES),
        ({"debounce": "1h"}, CHANGES),
        ({"cursor": "id", "events": "insert", "interval": "500ms"}, NEW_ROW),
    ],
    ids=["prompt", "seldom polled", "in timers", "inserts"],
)
def test_changes_on_their_way_are_no_differences(db, rowcall, job, statements):
    mirror_items(db, rowcall, **job | {"debounce": None})
    mirror_schema(rowcall, **job)
    rowcall.start()
    with writing(db, statements):
        for _ in range(3):
            assert differences(rowcall, code=0) == {}
        db.execute(DAMAGE)
        assert differences(rowcall) == DAMAGED


def test_without_an_agent_every_difference_counts(db, rowcall):
    mirror_items(db, rowcall, 5)
    db.execute("DELETE FROM shop.items WHERE id = 2")
    assert differences(rowcall) == {"2": "extra"}
    assert "the job is not being polled" in said(rowcall, "verify", "j", code=1)


def test_only_what_the_job_sends_is_compared(db, rowcall):
    create_twice(db, "CREATE TABLE items (id int PRIMARY KEY, v text, secret text, lacking int, g int)")
    db.execute("""INSERT INTO shop.items SELECT g, 'v', 's', 1, 1 FROM generate_series(1, 5) g;
                  ALTER TABLE copy.items DROP lacking, DROP g, ADD own int DEFAULT 1, ADD g int GENERATED ALWAYS AS (9) STORED""")
    mirror_schema(rowcall, where="id > 1 -- not the first", exclude_columns="secret")
    rowcall.once()
    assert differences(rowcall, code=0) == {}
    db.execute("INSERT INTO copy.items VALUES (1, 'v')")
    assert differences(rowcall) == {"1": "extra"}


def test_columns_of_other_types_are_compared_as_they_are_written(db, rowcall):
    create_twice(db, "CREATE TABLE items (id numeric PRIMARY KEY, n numeric, ts timestamptz, j jsonb, v text)")
    db.execute("""ALTER TABLE copy.items ALTER id TYPE numeric(8, 2), ALTER n TYPE numeric(8, 2), ALTER ts TYPE text,
                      ALTER v TYPE varchar(3);
                  INSERT INTO shop.items SELECT g, 1.5, now(), 'null', 'abc' FROM generate_series(1, 9) g""")
    mirror_schema(rowcall)
    rowcall.once()
    assert differences(rowcall, code=0) == {}
    db.execute("UPDATE copy.items SET j = NULL WHERE id = 2; UPDATE shop.items SET v = 'too long' WHERE id = 5")
    assert {float(key) for key in differences(rowcall)} == {2, 5}


@pytest.mark.parametrize("target_type", ["int", "text"], ids=["sorted alike", "sorted otherwise"])
def test_a_key_of_two_columns(db, rowcall, target_type):
    create_twice(db, 'CREATE TABLE items (a text, "B b" int, v int, PRIMARY KEY ("B b", a))')
    db.execute(f"""ALTER TABLE copy.items ALTER "B b" TYPE {target_type};
                   INSERT INTO shop.items SELECT 'k' || g % 3, g / 3, g FROM generate_series(1, 5000) g""")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("UPDATE copy.items SET v = 0 WHERE v = 4000")
    assert differences(rowcall, "--repair") == {'[1333,"k1"]': "differs"}
    rowcall.once()
    assert differences(rowcall, code=0) == {}


def test_each_mirror_and_table_is_compared_unless_one_is_named(db, rowcall):
    create_twice(db, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    db.execute("CREATE TABLE both_ (id int PRIMARY KEY); INSERT INTO shop.a VALUES (1); INSERT INTO shop.b VALUES (2)")
    job = rowcall.job(database="shop", table="shop.*", start="beginning", sinks=["each", "one", "file"])
    sink = {"type": "sql", "database": "out"}
    sinks = {"each": sink | {"mirror": "copy.*"}, "one": sink | {"mirror": "both_"}, "file": rowcall.file_sink()}
    rowcall.configure(databases=DATABASES, jobs={"j": job}, sinks=sinks)
    rowcall.once()
    assert said(rowcall, "verify", "j").count("all equal") == 4
    db.execute("DELETE FROM both_ WHERE id = 2; DROP TABLE copy.a")
    assert 'cannot verify shop.a for sink "each": relation "copy.a" does not exist' in said(rowcall, "verify", "j", code=1)
    assert differences(rowcall, "--sink", "each", "--table", "shop.b", code=0) == {}
    assert differences(rowcall, "--sink", "one", "--repair") == {"2": "missing"}
    rowcall.once()
    assert (rows(db, "both_"), len(rowcall.rows())) == (["(1)", "(2)"], 2)
    assert 'job "j" has no mirror "file"' in said(rowcall, "verify", "j", "--sink", "file", code=2)


def test_a_job_without_a_mirror_is_refused(db, rowcall):
    rowcall.configure_job()
    assert 'job "j" has no mirror' in said(rowcall, "verify", "j", code=2)


@pytest.mark.parametrize(
    "source, target, fits, rounded",
    [
        ("numeric(10,4)", "numeric(10,2)", "1.2300", "1.2345"),
        ("numeric[]", "numeric(10,2)[]", "{1.5}", "{1.234}"),
        ("float8", "real", "0.1", "1.23456789012"),
        ("timestamptz", "timestamptz(0)", "2020-01-01 12:00:01", "2020-01-01 12:00:01.4"),
        ("timestamp", "date", "2020-01-01", "2020-01-01 12:30"),
        ("interval", "interval(1)", "1 day 00:00:01.5", "00:00:01.55"),
    ],
)
def test_a_value_that_the_target_would_round_fails_its_row(db, rowcall, source, target, fits, rounded):
    create_twice(db, f"CREATE TABLE items (id int PRIMARY KEY, x {source}, n int)")
    db.execute(f"""ALTER TABLE copy.items ALTER x TYPE {target}, ALTER n TYPE numeric(12, 2);
                   INSERT INTO shop.items VALUES (1, '{fits}', 1), (2, '{rounded}', 2), (3, NULL, 3)""")
    mirror_schema(rowcall)
    warnings = said(rowcall, "check")
    assert warnings.count("would round") == 1 and 'a row fails if copy.items would round its "x"' in warnings
    rowcall.once(code=1)
    (run,) = rowcall.runs("--status", "failed")
    assert run["key"] == 2 and 'would round or cut the value of "x"' in run["error"]
    assert differences(rowcall) == {"2": "missing"}
    db.execute(f"INSERT INTO copy.items VALUES (2, '{rounded}', 2)")
    assert differences(rowcall) == {"2": "differs"}

    db.execute(f"ALTER TABLE copy.items ALTER x TYPE {source}")
    rowcall.run("retry", "j")
    rowcall.once()
    assert differences(rowcall, code=0) == {}


@pytest.mark.parametrize("keys", [{"when": "v = 'a'"}, {"sink": {"when": "v = 'a'"}}], ids=["job", "sink"])
def test_a_row_that_when_leaves_out_is_not_missing(db, rowcall, keys):
    create_twice(db, "CREATE TABLE items (id int PRIMARY KEY, v text)")
    db.execute("INSERT INTO shop.items VALUES (1, 'a'), (2, 'b')")
    mirror_schema(rowcall, **keys)
    rowcall.once()
    assert "all equal; `when` leaves out 1 row" in said(rowcall, "verify", "j")
    db.execute("DELETE FROM copy.items")
    assert differences(rowcall) == {"1": "missing"}
