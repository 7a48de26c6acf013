"""Mirrors whose targets have the source's own DDL. No run has a second try, so any refusal shows as a failed run."""

import contextlib
import os
import random

import psycopg2
import pytest
from support.actions import failures
from support.mirrors import contents, create_twice, mirror_schema, rows, said, write_as_replica
from support.waiting import wait_for_value

CHECKOUT = """
    CREATE TABLE customers (id int PRIMARY KEY, email text NOT NULL UNIQUE CHECK (email LIKE '%@%'));
    CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL REFERENCES customers ON DELETE CASCADE);
    CREATE TABLE lines (id int PRIMARY KEY, "order" int NOT NULL REFERENCES orders ON DELETE CASCADE)"""
SALES = """
    INSERT INTO shop.customers VALUES (1, 'a@'), (2, 'b@'); INSERT INTO shop.orders VALUES (1, 1), (2, 2);
    INSERT INTO shop.lines VALUES (1, 1), (2, 1), (3, 2)"""
SWAP = """UPDATE shop.customers SET email = '@' WHERE id = 1; UPDATE shop.customers SET email = 'a@' WHERE id = 2;
          UPDATE shop.customers SET email = 'b@' WHERE id = 1"""
TABLES = ["customers", "orders", "lines"]
SEEDS = int(os.environ.get("ROWCALL_MIRROR_SEEDS", "4"))


@pytest.fixture(params=["plain role", "replica"])
def either_role(request, db, rowcall):
    if request.param == "replica":
        write_as_replica(db, rowcall)


def checkout(db, rowcall, **keys):
    create_twice(db, CHECKOUT)
    db.execute(SALES)
    mirror_schema(rowcall, TABLES, **keys)


def run_in_turn(rowcall, jobs):
    for job in jobs:
        rowcall.once("--job", job)


def assert_equal(db):
    assert contents(db, "copy") == contents(db, "shop")


@pytest.mark.parametrize("jobs", [TABLES, TABLES[::-1]], ids=["parents first", "children first"])
def test_rows_may_come_before_their_parents_and_deletes_before_moves(db, rowcall, either_role, jobs):
    checkout(db, rowcall)
    moves = "UPDATE shop.orders SET customer = 2; DELETE FROM shop.customers WHERE id = 1"
    for change in ("SELECT", SWAP, moves, "DELETE FROM shop.customers"):
        db.execute(change)
        run_in_turn(rowcall, jobs)
        assert_equal(db)


def test_one_run_of_one_job_copies_a_schema_and_leaves_nothing_waiting(db, rowcall):
    create_twice(db, CHECKOUT)
    db.execute("""INSERT INTO shop.customers SELECT g, g || '@' FROM generate_series(1, 300) g;
                  INSERT INTO shop.orders SELECT g, g % 300 + 1 FROM generate_series(1, 3000) g;
                  INSERT INTO shop.lines SELECT g, g % 3000 + 1 FROM generate_series(1, 9000) g""")
    mirror_schema(rowcall)
    rowcall.once()
    assert_equal(db)
    assert rowcall.job_status()["pending"] == 0


@pytest.mark.parametrize("parents", ["shop.customers", "shop.cust*"])
def test_a_parent_that_its_own_job_never_saw_does_not_stay(db, rowcall, parents):
    checkout(db, rowcall)
    rowcall.config_file.write_text(rowcall.config_file.read_text().replace('"shop.customers"', f'"{parents}"'))
    rowcall.once("--job", "lines")
    assert_equal(db)
    db.execute("DELETE FROM shop.customers WHERE id = 1")
    rowcall.once()
    assert_equal(db)


def test_the_targets_own_rows_and_columns_outlast_a_swap_and_go_with_their_parent(db, rowcall):
    checkout(db, rowcall)
    rowcall.once()
    db.execute("""CREATE TABLE copy.notes ("order" int REFERENCES copy.orders ON DELETE CASCADE, note json);
                  INSERT INTO copy.notes VALUES (1, 'null'), (1, 'null'), (2, NULL);
                  ALTER TABLE copy.customers ADD rank int[]; UPDATE copy.customers SET rank = ARRAY[id]""")
    db.execute(SWAP)
    rowcall.once()
    assert rows(db, "copy.customers") == ["(1,b@,{1})", "(2,a@,{2})"]
    assert rows(db, "copy.notes") == ["(1,null)", "(1,null)", "(2,)"]
    db.execute("DELETE FROM shop.customers WHERE id = 1")
    run_in_turn(rowcall, TABLES)
    assert rows(db, "copy.notes") == ["(2,)"]


def test_a_delete_cascades_to_a_table_that_the_role_cannot_see(db, rowcall):
    checkout(db, rowcall)
    rowcall.once()
    db.execute("""CREATE SCHEMA own; REVOKE ALL ON SCHEMA own FROM writer;
                  CREATE TABLE own.notes (customer int REFERENCES copy.customers ON DELETE CASCADE);
                  INSERT INTO own.notes VALUES (1), (2); DELETE FROM shop.customers WHERE id = 1""")
    rowcall.once()
    assert rows(db, "own.notes") == ["(2)"]


def test_a_constraint_that_the_source_does_not_meet_fails_its_row_and_loses_none(db, rowcall):
    checkout(db, rowcall)
    rowcall.once()
    db.execute("""ALTER TABLE shop.customers DROP CONSTRAINT customers_email_key;
                  ALTER TABLE shop.orders DROP CONSTRAINT orders_customer_fkey;
                  INSERT INTO shop.customers VALUES (3, 'a@'), (4, 'd@'); DELETE FROM shop.customers WHERE id = 2""")
    rowcall.once(code=1)
    assert failures(rowcall) == [
        'duplicate key value violates unique constraint "customers_email_key"',
        'insert or update on table "orders" violates foreign key constraint "orders_customer_fkey"',
    ]
    assert rows(db, "copy.customers") == ["(1,a@)", "(2,b@)", "(4,d@)"]
    assert rows(db, "copy.lines") == rows(db, "shop.lines")


@pytest.mark.parametrize("keys", ['where = "id <> 1"', 'when = "id != 1"'])
def test_a_parent_that_its_job_keeps_back_is_not_fetched(db, rowcall, keys):
    checkout(db, rowcall)
    rowcall.config_file.write_text(rowcall.config_file.read_text().replace('"shop.customers"', f'"shop.customers"\n{keys}'))
    rowcall.once("--job", "customers")
    rowcall.once("--job", "orders", code=1)
    assert (rows(db, "copy.customers"), rows(db, "copy.orders")) == (["(2,b@)"], ["(2,2)"])


def test_a_source_that_cannot_be_read_spends_no_try(db, rowcall):
    checkout(db, rowcall)
    db.execute("REVOKE SELECT ON shop.customers FROM reader")
    assert "unreachable: cannot read the rows" in rowcall.once("--job", "orders", code=1).stderr
    db.execute("GRANT SELECT ON shop.customers TO reader")
    rowcall.once()
    assert_equal(db)


def test_a_long_chain_of_unique_values_moves_up(db, rowcall, either_role):
    create_twice(db, "CREATE TABLE items (id int PRIMARY KEY, place int NOT NULL UNIQUE)")
    db.execute("INSERT INTO shop.items SELECT g, g FROM generate_series(1, 12000) g")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("UPDATE shop.items SET place = -place; UPDATE shop.items SET place = 1 - place")
    rowcall.once()
    assert_equal(db)


STAMPED = """
    CREATE TABLE notes (id int PRIMARY KEY, v text, edits int DEFAULT 0);
    CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits = NEW.edits + 1; RETURN NEW; END';
    CREATE TRIGGER count_edit BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION count_edit()"""


def test_the_sources_trigger_is_passed_over_or_else_check_warns(db, rowcall):
    create_twice(db, STAMPED)
    mirror_schema(rowcall)
    assert 'these triggers of copy.notes fire for mirrored rows' in said(rowcall, "check")
    write_as_replica(db, rowcall)
    assert 'sink "out"' not in said(rowcall, "check")
    for change in ("INSERT INTO shop.notes VALUES (1, 'a')", "UPDATE shop.notes SET v = 'b'"):
        db.execute(change)
        rowcall.once()
        assert_equal(db)


def test_a_trigger_that_is_enabled_always_fires_and_draws_no_warning(db, rowcall, either_role):
    create_twice(db, STAMPED)
    db.execute("ALTER TABLE copy.notes ENABLE ALWAYS TRIGGER count_edit")
    mirror_schema(rowcall)
    assert 'sink "out"' not in said(rowcall, "check")
    for change in ("INSERT INTO shop.notes VALUES (1, 'a')", "UPDATE shop.notes SET v = 'b'"):
        db.execute(change)
        rowcall.once()
    assert rows(db, "copy.notes") == ["(1,b,2)"]


TANGLE = """
    CREATE TABLE teams (id int PRIMARY KEY, code text NOT NULL UNIQUE, lead int,
        ticket int GENERATED ALWAYS AS IDENTITY, loud text GENERATED ALWAYS AS (upper(code)) STORED UNIQUE);
    CREATE TABLE people (id int PRIMARY KEY, team text REFERENCES teams (code) ON UPDATE CASCADE ON DELETE SET NULL,
        boss int REFERENCES people ON DELETE CASCADE, email text NOT NULL, is_main boolean NOT NULL, extra jsonb);
    CREATE UNIQUE INDEX ON people (lower(email));
    CREATE UNIQUE INDEX ON people (team) WHERE is_main;
    ALTER TABLE teams ADD FOREIGN KEY (lead) REFERENCES people DEFERRABLE INITIALLY DEFERRED;
    CREATE TABLE shifts (person int REFERENCES people ON UPDATE CASCADE ON DELETE CASCADE, n int, hours int4range NOT NULL,
        PRIMARY KEY (person, n), EXCLUDE USING gist (hours WITH &&));
    CREATE TABLE badges (id int PRIMARY KEY DEFERRABLE, person int NOT NULL, n int NOT NULL, place int UNIQUE DEFERRABLE,
        FOREIGN KEY (person, n) REFERENCES shifts ON DELETE RESTRICT ON UPDATE CASCADE);
    CREATE TABLE visits (id int PRIMARY KEY, team int REFERENCES teams ON DELETE CASCADE) PARTITION BY HASH (id);
    CREATE TABLE visits_0 PARTITION OF visits FOR VALUES WITH (MODULUS 1, REMAINDER 0)"""
TANGLED = ["teams", "people", "shifts", "badges", "visits"]
CHANGES = [
    "INSERT INTO teams VALUES ({a}, 'c{b}')",
    "INSERT INTO people VALUES ({a}, (SELECT code FROM teams WHERE id = {b}), NULL, 'E{c}', {c} < 3, 'null')",
    "INSERT INTO people VALUES ({a}, NULL, {b}, 'e{c}', false)",
    "INSERT INTO shifts VALUES ({a}, {b} % 2, int4range({c}, {c} + 1))",
    "INSERT INTO badges SELECT {c}, person, n, {b} FROM shifts WHERE person = {a} LIMIT 1",
    "INSERT INTO visits VALUES ({a}, {b})",
] * 2 + [
    "UPDATE teams SET lead = {b} WHERE id = {a}",
    "UPDATE teams SET code = 'c{b}' WHERE id = {a}",
    "UPDATE teams SET ticket = DEFAULT WHERE id = {a}",
    "UPDATE teams SET code = '-' || code; UPDATE teams SET code = 'c' || (substr(code, 3)::int + {a}) % 6",
    "UPDATE people SET email = '-' || email; UPDATE people SET email = 'e' || (substr(email, 3)::int + {a}) % 6",
    "UPDATE people SET team = 'c{b}', boss = NULL WHERE id = {a}",
    "UPDATE people SET boss = {b} WHERE id = {a}",
    "UPDATE people SET is_main = false; UPDATE people SET is_main = true WHERE id = {a}",
    "UPDATE people SET id = {b} WHERE id = {a}",
    "UPDATE shifts SET hours = int4range({c} + 10, {c} + 11) WHERE hours @> {a};"
    "UPDATE shifts SET hours = int4range({a}, {a} + 1) WHERE hours @> {b};"
    "UPDATE shifts SET hours = int4range({b}, {b} + 1) WHERE hours @> {c} + 10",
    "UPDATE badges SET place = (place + {a}) % 6, id = (id + {b}) % 6",
    "UPDATE visits SET team = {b} WHERE team = {a}; DELETE FROM teams WHERE id = {a}",
    "UPDATE people SET boss = NULL WHERE boss = {a}; DELETE FROM people WHERE id = {a}",
    "DELETE FROM people WHERE id = {a}",
    "DELETE FROM badges WHERE person = {a}; DELETE FROM shifts WHERE person = {a}",
]


def change_at_random(db, draw, count):
    for _ in range(count):
        statement = draw.choice(CHANGES).format(a=draw.randrange(6), b=draw.randrange(6), c=draw.randrange(6))
        with contextlib.suppress(psycopg2.IntegrityError):
            db.execute(f"SET LOCAL search_path = shop; {statement}")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_history_ends_equal_in_any_order_of_jobs(db, rowcall, seed):
    draw = random.Random(seed)
    create_twice(db, TANGLE)
    if seed % 4 == 3:
        write_as_replica(db, rowcall)
    jobs = TANGLED if seed % 2 == 0 else None
    mirror_schema(rowcall, jobs)
    for _ in range(8):
        change_at_random(db, draw, 40)
        rowcall.once(*(["--job", draw.choice(jobs)] if jobs else []))
    rowcall.once()
    assert_equal(db)


def test_writers_and_jobs_at_the_same_time(db, rowcall, either_role):
    create_twice(db, TANGLE)
    mirror_schema(rowcall, TANGLED)
    rowcall.start()
    change_at_random(db, random.Random(1), 2000)
    wait_for_value(lambda: contents(db, "copy"), contents(db, "shop"))
    rowcall.stop()
    rowcall.once()
    assert_equal(db)
