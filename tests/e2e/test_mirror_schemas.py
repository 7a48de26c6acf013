"""A whole schema as one job and one mirror: `mirror = "schema.*"`, `exclude_tables`, and the DDL that `check` prints."""

import re

import pytest
from support.actions import configure_action, failures
from support.mirrors import rows, said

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
