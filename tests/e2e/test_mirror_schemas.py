"""A whole schema as one job and one mirror: `mirror = "schema.*"`, `exclude_tables`, and the DDL that `check` prints."""

import re

import pytest
from support.actions import configure_action, failures
from support.mirrors import contents, create_twice, mirror_schema, rows, said
from support.waiting import wait_for_value, wait_until

SHOP = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.customers (id int PRIMARY KEY, name text);
    CREATE TABLE shop.suppliers (id int PRIMARY KEY, name text);
    CREATE TABLE shop.schema_migrations (version text);
    CREATE TABLE shop.tmp_import (id int PRIMARY KEY) PARTITION BY HASH (id);
    CREATE TABLE shop.part PARTITION OF shop.tmp_import FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO shop.customers VALUES (1, 'ann'); INSERT INTO shop.suppliers VALUES (1, 'bob');
    INSERT INTO shop.schema_migrations VALUES ('1'); INSERT INTO shop.tmp_import VALUES (1);"""
LEFT_OUT = ["schema_migrations", "shop.tmp_*"]


def mirror_shop(rowcall, mirror="reporting.*", **job):
    job = {"table": "shop.*", "cursor": None, "events": "*", "exclude_tables": LEFT_OUT} | job
    configure_action(rowcall, {"type": "sql", "mirror": mirror, "retry": []}, **job)


def create_targets(target, rowcall):
    hints = re.findall(r"does not exist\n\s*hint: (CREATE .*)", said(rowcall, "check", code=1))
    for ddl in hints:
        target.execute(ddl)
    return hints


@pytest.fixture
def reports(cluster, rowcall):
    """Another database, to which the sink writes."""
    database = cluster.create_database()
    rowcall.secret("shop-db-writer", database.dsn("writer"))
    yield database
    database.drop()


@pytest.mark.parametrize("mirror, schema", [("reporting.*", "reporting"), ("*", "public"), ("*.*", "shop")])
def test_each_table_goes_to_the_table_of_its_name(db, rowcall, reports, mirror, schema):
    db.execute(SHOP)
    mirror_shop(rowcall, mirror)
    assert len(create_targets(reports, rowcall)) == 2
    assert 'sink "out"' not in said(rowcall, "check")
    for change in ("SELECT", "UPDATE shop.customers SET name = 'cy'; DELETE FROM shop.suppliers"):
        db.execute(change)
        rowcall.once()
        for table in ("customers", "suppliers"):
            assert rows(reports, f"{schema}.{table}") == rows(db, f"shop.{table}")
    assert [table["name"] for table in rowcall.job_status()["tables"]] == ["shop.customers", "shop.suppliers"]


def test_the_example(db, rowcall, reports):
    db.execute("CREATE TABLE schema_migrations (version text)")
    db.insert("a")
    rowcall.secret("reports-db", reports.dsn("writer"))
    rowcall.use_example("sql-mirror-schema.toml")
    create_targets(reports, rowcall)
    rowcall.once()
    assert rows(reports, "reporting.t") == rows(db, "t") != []
    rowcall.run("verify", "shop")


def test_a_new_table_waits_for_its_target_and_spends_no_try(db, rowcall, reports):
    db.execute(SHOP)
    mirror_shop(rowcall)
    create_targets(reports, rowcall)
    rowcall.once()
    db.execute("CREATE TABLE shop.bills (id int PRIMARY KEY); INSERT INTO shop.bills VALUES (1)")
    assert 'unreachable: relation "reporting.bills" does not exist' in rowcall.once(code=1).stderr
    create_targets(reports, rowcall)
    rowcall.once()
    assert rows(reports, "reporting.bills") == ["(1)"]


def test_the_printed_table_has_the_sources_types_and_the_jobs_columns(db, rowcall, reports):
    db.execute("""
        CREATE SCHEMA shop; CREATE EXTENSION hstore;
        CREATE TYPE shop.mood AS ENUM ('it''s fine', 'so so'); CREATE DOMAIN price AS numeric(8, 2);
        CREATE TYPE pair AS (n int, "V" text);
        CREATE TABLE shop."Odd One" (b int, "a b" varchar(9) COLLATE "POSIX", m shop.mood[], p price, h hstore, c pair,
            g int GENERATED ALWAYS AS (b * 2) STORED, secret text NOT NULL, PRIMARY KEY ("a b", b));
        CREATE TABLE shop.other (id serial PRIMARY KEY, m shop.mood);
        INSERT INTO shop."Odd One" VALUES (1, 'x', '{"so so"}', 1.5, 'k=>v', '(1,a)', DEFAULT, 's')""")
    mirror_shop(rowcall, exclude_tables=None, exclude_columns="secret")
    create_targets(reports, rowcall)
    rowcall.once()
    columns = """SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation::text FROM pg_attribute
                 WHERE attrelid = %s::regclass AND attnum > 0 AND attname <> 'secret' ORDER BY attnum"""
    assert reports.execute(columns, 'reporting."Odd One"') == db.execute(columns, 'shop."Odd One"')
    assert rows(reports, 'reporting."Odd One"') == ['(1,x,"{""so so""}",1.50,"""k""=>""v""","(1,a)",2)']


def test_a_row_that_names_no_table_fails_alone(db, rowcall, reports):
    db.execute(SHOP)
    mirror_shop(rowcall)
    create_targets(reports, rowcall)
    rowcall.run("fire", "j", "--row", '{"id": 5}')
    rowcall.once(code=1)
    assert failures(rowcall) == ["the event does not say which of the job's tables it is from"]
    assert rows(reports, "reporting.customers") == ["(1,ann)"]


def test_a_table_that_is_no_longer_excluded_begins_at_the_jobs_start(db, rowcall):
    db.execute(SHOP)
    for left_out in (["suppliers", *LEFT_OUT], LEFT_OUT):
        rowcall.configure_job(table="shop.*", exclude_tables=left_out)
        rowcall.once()
    db.execute("INSERT INTO shop.suppliers VALUES (2, 'new'); INSERT INTO shop.tmp_import VALUES (2)")
    rowcall.once()
    assert rowcall.rows() == [{"id": 2, "name": "new"}]


def test_a_table_that_is_excluded_later_stops_firing(db, rowcall):
    db.execute(SHOP)
    rowcall.configure_job(table="shop.*", exclude_tables=LEFT_OUT)
    rowcall.once()
    db.execute("INSERT INTO shop.suppliers VALUES (2, 'no'); INSERT INTO shop.customers VALUES (2, 'yes')")
    rowcall.configure_job(table="shop.*", exclude_tables=["*.suppliers", *LEFT_OUT])
    rowcall.once()
    assert rowcall.rows() == [{"id": 2, "name": "yes"}]
    assert rowcall.job_status()["problems"] == []


@pytest.mark.parametrize("events", ["insert", "*"])
def test_the_hint_for_a_table_without_a_key_names_the_way_to_leave_it_out(db, rowcall, events):
    db.execute(SHOP)
    mirror_shop(rowcall, exclude_tables=None, events=events)
    assert 'exclude_tables = ["shop.schema_migrations"]' in said(rowcall, "check", code=1)


def test_check_warns_of_a_name_that_leaves_nothing_out(db, rowcall):
    db.execute(SHOP)
    rowcall.configure_job(table="shop.*", exclude_tables=["supliers", *LEFT_OUT])
    output = said(rowcall, "check")
    assert re.findall(r"exclude_tables: (.*) leaves out no table", output) == ["supliers"]
    assert "exclude_tables leaves out 2 tables" in output


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"table": "t"}, "exclude_tables has no effect without a pattern in table"),
        ({"table": ["shop.*", "schema_migrations"]}, "schema_migrations is both in table and in exclude_tables"),
        ({"exclude_tables": "a.b.*"}, '"a.b.*" is not a valid pattern of tables'),
        ({"mirror": "reporting.old_*"}, "in mirror, a * stands only for the whole name of a table or schema"),
    ],
)
def test_what_cannot_work_is_refused(rowcall, keys, complaint):
    mirror_shop(rowcall, **keys)
    assert complaint in said(rowcall, "check", "--offline", code=None)


ITEMS = "CREATE TABLE items (id int PRIMARY KEY, v text)"
SCRATCH = "CREATE TABLE shop.aa (id int PRIMARY KEY); INSERT INTO shop.aa SELECT generate_series(1, {})"


@pytest.mark.parametrize(
    "damage, cure",
    [
        ("SELECT", "CREATE TABLE copy.aa (id int PRIMARY KEY)"),
        ("CREATE TABLE copy.aa (id int)", "ALTER TABLE copy.aa ADD PRIMARY KEY (id)"),
        ("CREATE TABLE copy.aa (n int PRIMARY KEY)", "ALTER TABLE copy.aa RENAME n TO id"),
    ],
    ids=["no target", "no index", "no key"],
)
def test_a_table_that_cannot_be_written_holds_up_no_other(db, rowcall, damage, cure):
    create_twice(db, ITEMS)
    mirror_schema(rowcall)
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute(f"{damage}; {SCRATCH.format(5500)}")
    wait_for_value(lambda: rowcall.sink_status()["pending"], 5500)
    db.execute("DELETE FROM shop.aa WHERE id = 7; INSERT INTO shop.items VALUES (1, 'a')")
    wait_for_value(lambda: rows(db, "copy.items"), ["(1,a)"])
    assert rowcall.sink_status()["state"] == "unreachable"

    db.execute(cure)
    rowcall.advance_clock(61)
    wait_until(lambda: contents(db, "copy") == contents(db, "shop"))
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("state", "pending", "failed")], ["ok", 0, 0])


@pytest.mark.parametrize("events", ["*", None], ids=["changes", "inserts"])
@pytest.mark.parametrize("cure", ["exclude", "drop"])
def test_a_table_without_a_target_stops_waiting_when_it_leaves_the_job(db, rowcall, cure, events):
    create_twice(db, ITEMS)
    mirror_schema(rowcall, events=events)
    rowcall.once()
    db.execute(SCRATCH.format(30))
    rowcall.once(code=1)
    db.execute("DELETE FROM shop.aa WHERE id = 1")
    rowcall.once(code=1)
    if cure == "exclude":
        mirror_schema(rowcall, events=events, exclude_tables=["aa"])
    else:
        db.execute("DROP TABLE shop.aa")
    rowcall.once(code=None)
    rowcall.once()
    assert [rowcall.sink_status()[key] for key in ("state", "pending", "failed")] == ["ok", 0, 0]
    if cure == "exclude":
        db.execute("CREATE TABLE copy.aa (id int PRIMARY KEY)")
        mirror_schema(rowcall, events=events)
        rowcall.once()
        rowcall.once()
        assert contents(db, "copy") == contents(db, "shop")


@pytest.mark.parametrize(
    "steps",
    [
        ("ALTER TABLE copy.items RENAME TO goods", "ALTER TABLE shop.items RENAME TO goods"),
        ("ALTER TABLE shop.items RENAME TO goods", "ALTER TABLE copy.items RENAME TO goods"),
        ("ALTER TABLE shop.items RENAME TO goods", "CREATE TABLE copy.goods (id int PRIMARY KEY, v text)"),
    ],
    ids=["target first", "source first", "a new target"],
)
def test_a_table_is_renamed_on_each_side(db, rowcall, steps):
    create_twice(db, ITEMS)
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 3), 'a'")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("DELETE FROM shop.items WHERE id = 1; UPDATE shop.items SET v = 'b' WHERE id = 2")
    for step in steps:
        db.execute(step)
        rowcall.once(code=None)
    rowcall.once()
    assert rows(db, "copy.goods") == ["(2,b)", "(3,a)"]
    rowcall.run("status", "--check")


def test_the_printed_statements_make_the_types_within_types(db, rowcall, reports):
    db.execute("""
        CREATE SCHEMA shop; CREATE EXTENSION citext; CREATE DOMAIN shop.email AS citext;
        CREATE TYPE shop.currency AS ENUM ('EUR'); CREATE TYPE shop.cash AS (n numeric, c shop.currency[]);
        CREATE DOMAIN shop.price AS shop.cash;
        CREATE TABLE shop.offers (id int PRIMARY KEY, p shop.price[], e shop.email);
        INSERT INTO shop.offers VALUES (1, '{"(1,{EUR})"}', 'A@b')""")
    mirror_shop(rowcall, exclude_tables=None)
    create_targets(reports, rowcall)
    rowcall.once()
    assert rows(reports, "reporting.offers") == rows(db, "shop.offers")


def test_a_column_that_is_excluded_later_is_cleared(db, rowcall):
    columns = "a text, b text DEFAULT 'x', c text NOT NULL DEFAULT 'none', n serial"
    create_twice(db, f"CREATE TABLE items (id int PRIMARY KEY, v text, {columns})")
    db.execute("INSERT INTO shop.items VALUES (1, 'v', 'secret', 'secret', 'secret', 7)")
    mirror_schema(rowcall)
    rowcall.once()
    mirror_schema(rowcall, exclude_columns=["a", "b", "c", "n"])
    rowcall.once()
    assert rows(db, "copy.items") == ["(1,v,,,none,7)"]
    db.execute("INSERT INTO shop.items SELECT g, 'v', 's', 's', 's' FROM generate_series(2, 300) g")
    rowcall.once()
    assert db.execute("SELECT a, b, c, count(*) FROM copy.items GROUP BY 1, 2, 3") == [(None, None, "none", 300)]


@pytest.mark.parametrize("lock", ["LOCK copy.aa", "LOCK copy.aa IN SHARE MODE", "SELECT FROM copy.aa FOR UPDATE"])
def test_a_locked_target_holds_up_no_other(db, rowcall, lock):
    create_twice(db, f"{ITEMS}; CREATE TABLE aa (id serial PRIMARY KEY, v text)")
    db.execute("INSERT INTO shop.aa (v) VALUES ('a'), ('a'), ('a')")
    mirror_schema(rowcall, sink={"timeout": "4s"})
    rowcall.once()
    holder = db.begin()
    holder.execute(lock)
    rowcall.start()
    for turn in range(1, 3):
        db.execute(f"UPDATE shop.aa SET v = '{turn}'; INSERT INTO shop.items VALUES ({turn}, 'a')")
        wait_for_value(lambda: len(rows(db, "copy.items")), turn)
    wait_until(lambda: "is locked by another session" in (rowcall.sink_status()["error"] or ""))
    holder.execute("COMMIT")
    rowcall.advance_clock(61)
    wait_until(lambda: contents(db, "copy") == contents(db, "shop"))
    wait_for_value(lambda: [rowcall.sink_status()[key] for key in ("state", "pending", "failed")], ["ok", 0, 0])


@pytest.mark.parametrize("order", [("shop", "copy"), ("copy", "shop")], ids="-".join)
@pytest.mark.parametrize("change", ["RENAME id TO no", "DROP CONSTRAINT lines_pkey, ADD PRIMARY KEY (item, id)"])
def test_rows_wait_between_the_two_halves_of_a_change_of_their_key(db, rowcall, change, order):
    create_twice(db, f"{ITEMS}; CREATE TABLE lines (id int PRIMARY KEY, item int REFERENCES items ON DELETE CASCADE, v text)")
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 4); INSERT INTO shop.lines SELECT g, g FROM generate_series(1, 4) g")
    mirror_schema(rowcall)
    rowcall.once()
    for turn, schema in enumerate(order, 1):
        db.execute(f"ALTER TABLE {schema}.lines {change}")
        db.execute(f"DELETE FROM shop.items WHERE id = {turn}; UPDATE shop.lines SET v = '{turn}'")
        rowcall.advance_clock(4000)
        rowcall.once(code=None)
    rowcall.advance_clock(4000)
    rowcall.once()
    assert contents(db, "copy") == contents(db, "shop")
    # A delete that names its row by the old key alone cannot be looked up by the new one.
    assert [run for run in rowcall.runs("--status", "failed") if run["event"] != "delete" or "RENAME" in change] == []


def test_a_column_that_the_target_gets_right_after_a_tables_first_rows_is_filled(db, rowcall):
    db.execute("CREATE SCHEMA shop; CREATE SCHEMA reporting; CREATE TABLE reporting.items (id int PRIMARY KEY)")
    mirror_shop(rowcall, exclude_tables=None)
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("BEGIN; CREATE TABLE shop.items (id int PRIMARY KEY, v text); INSERT INTO shop.items VALUES (1, 'a'); COMMIT")
    wait_for_value(lambda: db.execute("TABLE reporting.items"), [(1,)])
    db.execute("ALTER TABLE reporting.items ADD v text")
    wait_for_value(lambda: db.execute("TABLE reporting.items"), [(1, "a")])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("pair", """ROW('a "b", (c)', {})"""),
        ("pair[]", """ARRAY[NULL, ROW('1.234\\', {})::shop.pair]"""),
        ("checked", "ROW(NULL, {})::shop.pair"),
        ("nest", "ROW(ARRAY[ROW('}}', {})::shop.pair], NULL)"),
        ("nest", "ROW(NULL, shop.span(1, {}))"),
    ],
)
def test_a_value_that_would_be_rounded_within_another_fails_its_row(db, rowcall, kind, value):
    for schema, digits in ("shop", 4), ("copy", 2):
        db.execute(f"""
            CREATE SCHEMA {schema}; SET search_path = {schema};
            CREATE DOMAIN amount AS numeric(8, {digits}); CREATE TYPE span AS RANGE (subtype = amount);
            CREATE TYPE pair AS (t text, n numeric(8, {digits})); CREATE DOMAIN checked AS pair;
            CREATE TYPE nest AS (pairs pair[], s span);
            CREATE TABLE items (id int PRIMARY KEY, x {kind}); RESET search_path""")
    db.execute(f"INSERT INTO shop.items VALUES (1, {value.format(1.25)}), (2, {value.format(1.255)}), (3, NULL)")
    mirror_schema(rowcall)
    rowcall.once(code=1)
    (run,) = rowcall.runs("--status", "failed")
    assert run["key"] == 2 and 'would round or cut the value of "x"' in run["error"]
    assert db.column("SELECT id FROM copy.items ORDER BY 1") == [1, 3]


@pytest.mark.parametrize("order", [("shop", "copy"), ("copy", "shop")], ids="-".join)
@pytest.mark.parametrize("null", ["NULL", "NOT NULL"])
def test_rows_wait_between_the_two_halves_of_the_rename_of_a_reference(db, rowcall, null, order):
    reference = f"item int {null} REFERENCES items ON DELETE CASCADE ON UPDATE CASCADE"
    create_twice(db, f"{ITEMS}; CREATE TABLE lines (id int PRIMARY KEY, {reference})")
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 4); INSERT INTO shop.lines SELECT g, g FROM generate_series(1, 4) g")
    mirror_schema(rowcall)
    rowcall.once()
    for turn, schema in enumerate(order, 1):
        db.execute(f"ALTER TABLE {schema}.lines RENAME item TO thing")
        db.execute(f"UPDATE shop.items SET id = id + 100 WHERE id = {turn}; INSERT INTO shop.lines VALUES ({turn} + 10, 4)")
        rowcall.advance_clock(4000)
        rowcall.once(code=None)
        assert rowcall.sink_status()["failed"] == 0
    rowcall.advance_clock(4000)
    rowcall.once()
    assert contents(db, "copy") == contents(db, "shop")


def add_key_column(db, rowcall, is_reset):
    for schema in ("shop", "copy"):
        db.execute(f"ALTER TABLE {schema}.items ADD part int DEFAULT 1, DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (part, id)")
    if is_reset:
        db.execute("CREATE TABLE shop.new (LIKE shop.items INCLUDING ALL); INSERT INTO shop.new TABLE shop.items")
        db.execute("DROP TABLE shop.items; ALTER TABLE shop.new RENAME TO items")
        rowcall.run("reset", "j", "--to", "now")


@pytest.mark.parametrize("is_reset", [False, True], ids=["followed", "reset"])
@pytest.mark.parametrize("waits", [False, True], ids=["unseen", "waiting"])
def test_a_row_that_was_deleted_before_a_new_key_column_goes_by_its_old_key(db, rowcall, waits, is_reset):
    create_twice(db, ITEMS)
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 4)")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("DELETE FROM shop.items WHERE id = 2")
    if waits:
        db.execute("ALTER TABLE copy.items RENAME TO away")
        rowcall.once(code=1)
        db.execute("ALTER TABLE copy.away RENAME TO items")
    add_key_column(db, rowcall, is_reset)
    rowcall.advance_clock(4000)
    rowcall.once()
    assert (contents(db, "copy"), rowcall.sink_status()["failed"]) == (contents(db, "shop"), 0)


def test_a_run_fails_where_the_old_key_cannot_tell_what_was_deleted(db, rowcall):
    create_twice(db, ITEMS)
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 4)")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("DELETE FROM shop.items WHERE id = 2")
    for schema in ("shop", "copy"):
        db.execute(f"ALTER TABLE {schema}.items ADD no int; UPDATE {schema}.items SET no = id + 10")
        db.execute(f"ALTER TABLE {schema}.items DROP id, ADD PRIMARY KEY (no)")
    rowcall.run("reset", "j", "--to", "now")
    rowcall.once(code=1)
    assert {"verify --repair" in run["error"] for run in rowcall.runs("--status", "failed")} == {True}
    assert db.column("SELECT no FROM copy.items ORDER BY 1") == [11, 12, 13, 14]
    rowcall.run("verify", "j", "--repair", code=None)
    rowcall.once(code=None)
    assert contents(db, "copy") == contents(db, "shop")


def test_a_reset_under_quite_another_key_deletes_by_the_old_one(db, rowcall):
    create_twice(db, ITEMS)
    db.execute("INSERT INTO shop.items SELECT generate_series(1, 4)")
    mirror_schema(rowcall)
    rowcall.once()
    db.execute("DELETE FROM shop.items WHERE id = 2")
    for schema in ("shop", "copy"):
        db.execute(f"ALTER TABLE {schema}.items ADD no int; UPDATE {schema}.items SET no = id + 10")
        db.execute(f"ALTER TABLE {schema}.items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (no)")
    rowcall.run("reset", "j", "--to", "now")
    rowcall.once()
    assert contents(db, "copy") == contents(db, "shop")
