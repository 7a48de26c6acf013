"""The `sql` sink with `mirror`."""

import random
import re

import pytest
from support.actions import DATABASES, configure_action, failures, kill_between_commit_and_record, sql_in_comments
from support.mirrors import rows, said
from support.waiting import wait_for_value


@pytest.fixture
def mirror(db, rowcall):
    """Job `j` sends every change of `source` to `copy`, with one try each."""

    def configure(ddl, job=None, **keys):
        db.execute(ddl)
        job = {"table": "source", "cursor": None, "events": "*"} | (job or {})
        configure_action(rowcall, {"type": "sql", "mirror": "copy", "retry": []} | keys, **job)

    return configure


PAIR = "CREATE TABLE source (id int PRIMARY KEY, v text); CREATE TABLE copy (LIKE source INCLUDING ALL);"
PICKY = PAIR + "ALTER TABLE copy ADD CONSTRAINT picky CHECK (v <> 'bad');"
COUNT_STATEMENTS = """
    CREATE TABLE statements (kind text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO statements VALUES (TG_OP); RETURN NULL; END';
    CREATE TRIGGER note BEFORE INSERT OR DELETE ON copy EXECUTE FUNCTION note();"""


def deliver_as_one_page(db, rowcall):
    """Lets all changes queue up first, since a sink begins with the first batch of a poll."""
    db.execute("ALTER TABLE copy RENAME TO away")
    rowcall.once(code=1)
    db.execute("ALTER TABLE away RENAME TO copy")
    rowcall.once()


def test_the_example(db, rowcall, cluster, request):
    reports = cluster.create_database()
    request.addfinalizer(reports.drop)
    for statement in sql_in_comments("sql-mirror.toml"):
        reports.execute(statement)
    db.execute("""CREATE TABLE products (id bigint PRIMARY KEY, name text, price numeric, tags text[], details jsonb,
                                         updated_at timestamptz DEFAULT now());
                  INSERT INTO products VALUES (1, 'tea', 3.50, '{hot}', '{"grams": 80}'), (2, 'jam', 4, NULL, NULL)""")
    rowcall.secret("reports-db", reports.dsn("writer"))
    rowcall.use_example("sql-mirror.toml")
    assert 'sink "copy"' not in said(rowcall, "check")
    for change in ("SELECT", "UPDATE products SET updated_at = now()", "DELETE FROM products WHERE id = 1"):
        db.execute(change)
        rowcall.once()
        assert rows(reports, "shop.products") == rows(db, "products") != []


VALUES = {
    "jsonb": ['{"a": [1.10, null, {"b": "\\"é\\n"}]}', '"text"', '"null"', "[]", "1e-30", "true", "null"],
    "jsonb NOT NULL": ["null", "{}"],
    "json": ['{"b":  1, "b": "\\u0000 \\ud83d"}', '"\\u00e9"', "[1,  2]", "null", " null", '{\r\n"a":\n1}\t'],
    "jsonb[]": ['{"[1, 2]","[3]",NULL,"\\"s\\"","{}"}', "{}", '{{1,"null"},{NULL,"[2]"}}'],
    "json[]": ['[0:1]={" 1","null"}'],
    "int[]": ["[0:1]={1,2}", "[1:1][-2:-1]={{1,2}}", "[10:10]={1}", "{1}"],
    "int2vector": ["1 2"],
    "rounded": ["(0.1234567890123456,5)"],
    "rounded[]": ['{"(0.1234567890123456,5)"}'],
    "document": ["null", "[[1], 2]"],
    "bytea": ["\\x00ff5c22", ""],
    "numeric": ["1.500", "123456789012345678901234567890.123456789", "NaN", "-0.000000000000000000001"],
    "float8": ["0.1", "-0", "1e308", "5e-324", "-Infinity"],
    "bigint": ["9223372036854775807"],
    "text": ["", "null", "'); DROP TABLE copy; -- $1 \\ \"\r\n\t🙂", '{"a":1}', "\2{}"],
    "char(3)": ["a"],
    "text[]": ['{"a,b",NULL,"NULL","","\\"\\\\"}', "{{a,b},{c,d}}", "{}"],
    "bytea[]": ['{"\\\\x00"}'],
    "mood": ["so so"],
    "mood[]": ['{"so so",fine}'],
    "pair": ['(1,"{""a"": [1]}")', "(,)", "(1,null)"],
    "pair[]": ['{"(1,2)",NULL}'],
    "hstore": ['"a \\" b"=>"\\\\", n=>NULL', ""],
    "hstore[]": ['{"a=>1",NULL}'],
    "timestamptz": ["2024-02-29 23:59:59.999999+05:30", "infinity", "0044-03-15 BC"],
    "timestamp": ["2024-03-31 02:30"],
    "date": ["-infinity", "12345-01-02"],
    "timetz": ["23:59:59.5-08"],
    "interval": ["1 year -2 days 03:04:05.678"],
    "tstzrange": ["[2020-01-01,)", "empty"],
    "bit(4)": ["0101"],
    "money": ["-12.34"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["10.0.0.1/8"],
    "point": ["(1.5,-2)"],
    "tsvector": ["'a b':1A c"],
    "boolean": ["false"],
}


# A base type whose cast to json loses digits, as that of PostGIS does.
ROUNDED = """
    CREATE TYPE rounded;
    CREATE FUNCTION rounded_in(cstring) RETURNS rounded LANGUAGE internal STRICT IMMUTABLE AS 'point_in';
    CREATE FUNCTION rounded_out(rounded) RETURNS cstring LANGUAGE internal STRICT IMMUTABLE AS 'point_out';
    CREATE TYPE rounded (INPUT = rounded_in, OUTPUT = rounded_out, LIKE = point);
    CREATE FUNCTION rough(rounded) RETURNS json LANGUAGE sql STRICT
        AS $$SELECT json_build_object('x', round(($1::text::point)[0]::numeric, 2))$$;
    CREATE CAST (rounded AS json) WITH FUNCTION rough;"""


@pytest.mark.parametrize("count", [7, 200], ids=["as JSON", "packed"])
def test_every_value_arrives_unchanged(db, rowcall, mirror, count):
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(VALUES))
    mirror(f"""
        CREATE EXTENSION hstore; {ROUNDED}
        CREATE TYPE mood AS ENUM ('fine', 'so so');
        CREATE TYPE pair AS (n int, j jsonb);
        CREATE DOMAIN document AS jsonb NOT NULL;
        CREATE TABLE source (id int PRIMARY KEY, {columns});
        CREATE TABLE copy (LIKE source INCLUDING ALL)""")
    for shift in (0, 1):  # The second round gives each row other values.
        db.execute("DELETE FROM source")
        for key in range(count):
            pools = [each if kind in ("jsonb NOT NULL", "document") else [*each, None] for kind, each in VALUES.items()]
            row = [pool[(key + shift) % len(pool)] for pool in pools]
            db.execute(f"INSERT INTO source VALUES (%s{', %s' * len(row)})", key, *row)
        rowcall.once()
        assert rows(db, "copy") == rows(db, "source")


ODD = ROUNDED + """
    CREATE TABLE source (id int PRIMARY KEY, j jsonb, a int[], r rounded); CREATE TABLE copy (LIKE source INCLUDING ALL);
    INSERT INTO source VALUES (1, 'null', '[0:0]={7}', '(0.125,5)');"""


def test_other_sinks_get_the_rows_json_and_no_more(db, rowcall):
    db.execute(ODD)
    job = rowcall.job(database="shop", table="source", start="beginning", sinks=["copy", "file"])
    sinks = {"copy": {"type": "sql", "database": "out", "mirror": "copy"}, "file": rowcall.file_sink()}
    rowcall.configure(databases=DATABASES, jobs={"j": job}, sinks=sinks)
    rowcall.once()
    assert rows(db, "copy") == rows(db, "source")
    assert rowcall.output_file.read_text() == db.value("SELECT row_to_json(s)::text FROM source s") + "\n"


@pytest.mark.parametrize("again", [("replay", "j", "--where", "true"), ("fire", "j", "--key", "1"), ("retry", "j")])
def test_a_row_that_is_sent_again_has_its_exact_values(db, rowcall, mirror, again):
    mirror(ODD + "ALTER TABLE copy ADD CONSTRAINT never CHECK (false)", {"recheck": True})
    rowcall.once(code=1)
    db.execute("ALTER TABLE copy DROP CONSTRAINT never")
    if again[0] != "retry":
        rowcall.run("discard", "j")
    rowcall.run(*again)
    rowcall.once()
    assert rows(db, "copy") == rows(db, "source")


@pytest.mark.parametrize("cursor", [None, "id"])
def test_a_change_that_the_json_does_not_show_is_mirrored(db, rowcall, mirror, cursor):
    mirror(ODD, {"cursor": cursor})
    for change in ("id = 1", "j = NULL", "j = 'null'", "a = '{7}'", "r = '(0.1251,6)'"):
        db.execute(f"UPDATE source SET {change}")
        rowcall.once()
        assert rows(db, "copy") == rows(db, "source")


def test_a_value_that_has_no_json_reaches_only_the_mirror(db, rowcall):
    """The cast of PostGIS refuses a curve in this way."""
    db.execute(ODD + """
        CREATE OR REPLACE FUNCTION rough(rounded) RETURNS json LANGUAGE plpgsql STRICT AS $$BEGIN
            IF $1::text = '(0,0)' THEN RAISE feature_not_supported; END IF; RETURN '{}'; END$$;
        INSERT INTO source VALUES (2, 'null', '[0:0]={7}', '(0,0)'), (3, NULL, NULL, '(1,1)')""")
    job = rowcall.job(database="shop", table="source", cursor=None, events="*", start="beginning", sinks=["copy", "file"])
    sinks = {"copy": {"type": "sql", "database": "out", "mirror": "copy"}, "file": rowcall.file_sink(body="{{ $TriggerData }}")}
    rowcall.configure(databases=DATABASES, jobs={"j": job}, sinks=sinks)
    rowcall.once(code=1)
    assert rows(db, "copy") == rows(db, "source")
    assert [(row["id"], row["r"]) for row in rowcall.rows()] == [(1, {}), (3, {})]
    assert failures(rowcall) == ["the row has a value of which the server cannot make JSON"]
    db.execute("DELETE FROM copy")
    assert said(rowcall, "verify", "j", "--repair", code=1).count("missing") == 3
    rowcall.once(code=None)
    assert rows(db, "copy") == rows(db, "source")


def test_a_column_of_json_gets_the_json_of_another_type(db, rowcall, mirror):
    mirror(ODD + "ALTER TABLE copy ALTER a TYPE jsonb USING NULL, ALTER r TYPE jsonb USING NULL")
    rowcall.once()
    assert db.execute("SELECT j::text, a::text, r::text FROM copy") == [("null", "[7]", '{"x": 0.13}')]


def test_a_value_that_does_not_fit_is_refused_and_not_cut_short(db, rowcall, mirror):
    mirror(PAIR + "ALTER TABLE copy ALTER v TYPE varchar(3); INSERT INTO source VALUES (1, 'abcd'), (2, 'abc')")
    rowcall.once(code=1)
    assert rows(db, "copy") == ["(2,abc)"]
    assert failures(rowcall) == ["value too long for type character varying(3)"]


def test_a_page_is_one_statement_of_each_kind(db, rowcall, mirror):
    mirror(PAIR + COUNT_STATEMENTS + "INSERT INTO source SELECT g, 'a' FROM generate_series(1, 500) g")
    deliver_as_one_page(db, rowcall)
    db.execute("UPDATE source SET v = 'b' WHERE id % 2 = 0; DELETE FROM source WHERE id % 2 = 1")
    deliver_as_one_page(db, rowcall)
    assert rows(db, "copy") == rows(db, "source")
    assert db.column("SELECT kind FROM statements") == ["INSERT", "DELETE", "INSERT"]


def test_a_backlog_of_changes_to_the_same_rows_ends_in_their_last_versions(db, rowcall, mirror):
    mirror(PAIR + "ALTER TABLE copy RENAME TO away")
    draw = random.Random(1)
    for step in range(8):
        for key in draw.sample(range(12), 6):
            upsert = f"INSERT INTO source VALUES ({key}, '{step}') ON CONFLICT (id) DO UPDATE SET v = excluded.v"
            db.execute(draw.choice([upsert, upsert, f"DELETE FROM source WHERE id = {key}"]))
        if step == 5:
            db.execute("ALTER TABLE source ADD w int DEFAULT 1; ALTER TABLE away ADD w int DEFAULT 1")
        assert 'unreachable: relation "copy" does not exist' in rowcall.once(code=1).stderr
    db.execute("ALTER TABLE away RENAME TO copy")
    rowcall.once()
    assert rows(db, "copy") == rows(db, "source") != []


def test_bad_rows_fail_alone(db, rowcall, mirror):
    mirror(PICKY + COUNT_STATEMENTS)
    db.execute("INSERT INTO source SELECT g, CASE WHEN g IN (1, 333) THEN 'bad' ELSE 'a' END FROM generate_series(1, 999) g")
    rowcall.once(code=1)
    assert db.column("SELECT id FROM source EXCEPT SELECT id FROM copy ORDER BY 1") == [1, 333]
    assert failures(rowcall) == ['new row for relation "copy" violates check constraint "picky"'] * 2
    assert db.value("SELECT count(*) FROM statements") < 40


def test_a_retry_does_not_put_an_old_version_over_a_newer_one(db, rowcall, mirror):
    mirror(PICKY + "INSERT INTO source VALUES (1, 'bad'), (2, 'bad'), (3, 'bad')")
    rowcall.once(code=1)
    db.execute("UPDATE source SET v = 'good' WHERE id = 1; DELETE FROM source WHERE id = 2")
    rowcall.once(code=None)
    db.execute("ALTER TABLE copy DROP CONSTRAINT picky")
    rowcall.run("retry", "j")
    rowcall.once()
    assert rows(db, "copy") == ["(1,good)", "(3,bad)"]


def test_runs_that_were_given_up_in_an_outage_undo_no_later_change(db, rowcall, mirror):
    mirror(PAIR + "INSERT INTO source VALUES (1, 'old'), (2, 'old'), (3, 'old')", give_up_after="1h")
    db.execute("ALTER TABLE copy RENAME TO away")
    rowcall.once(code=1)
    db.execute("DELETE FROM source WHERE id = 3")
    rowcall.once(code=1)
    rowcall.advance_clock(7200)
    rowcall.once(code=1)
    db.execute("""ALTER TABLE away RENAME TO copy; UPDATE source SET v = 'new'; DELETE FROM source WHERE id = 2;
                  INSERT INTO source VALUES (3, 'back')""")
    rowcall.once()
    assert rowcall.run("retry", "j").stdout.startswith("4 runs")
    rowcall.once()
    assert rows(db, "copy") == ["(1,new)", "(3,back)"]


def test_a_rows_changes_keep_their_order_whatever_the_entity_is(db, rowcall, mirror):
    mirror(PICKY + "ALTER TABLE source ADD c int DEFAULT 1; INSERT INTO source VALUES (1, 'bad')", {"entity": "c"}, retry=["1m"])
    for change in ("SELECT", "INSERT INTO source VALUES (2, 'old')", "UPDATE source SET c = 2, v = 'new' WHERE id = 2"):
        db.execute(change)
        rowcall.once(code=None)
    db.execute("ALTER TABLE copy DROP CONSTRAINT picky")
    rowcall.advance_clock(100)
    rowcall.once()
    assert rows(db, "copy") == ["(1,bad)", "(2,new)"]


def test_generated_identity_and_further_columns_of_the_target(db, rowcall, mirror):
    mirror("""
        CREATE TABLE source (id int PRIMARY KEY, serial int, v text, loud text, private text);
        CREATE TABLE copy (own int GENERATED ALWAYS AS IDENTITY, note text DEFAULT 'new', v text,
                           loud text GENERATED ALWAYS AS (upper(v)) STORED,
                           serial int GENERATED ALWAYS AS IDENTITY, id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
        INSERT INTO source VALUES (7, 70, 'a', 'other', 'x'), (8, 80, 'b', 'other', 'x')""")
    rowcall.once()
    db.execute("UPDATE copy SET note = 'kept'; UPDATE source SET v = 'c', serial = CASE id WHEN 8 THEN 81 ELSE 70 END")
    rowcall.once()
    assert db.execute("SELECT id, serial, v, loud, note FROM copy ORDER BY id") == [
        (7, 70, "c", "C", "kept"),
        (8, 81, "c", "C", "new"),
    ]


@pytest.mark.parametrize("first, second", [("source", "copy"), ("copy", "source")])
def test_a_new_column_is_filled_whichever_side_gets_it_first(db, rowcall, mirror, first, second):
    mirror(PAIR + "INSERT INTO source VALUES (1, 'a'), (2, 'b')")
    rowcall.once()
    for table in (first, second):
        db.execute(f"ALTER TABLE {table} ADD w int DEFAULT {7 if table == 'source' else 'NULL'}")
        rowcall.once()
    assert rows(db, "copy") == ["(1,a,7)", "(2,b,7)"]


def test_quoted_names_a_key_of_two_columns_and_partitions(db, rowcall, mirror):
    target = '"My Copies"."a.""b"'
    ddl = f"""
        CREATE TABLE source ("Order No" int, "x""y\\" text, "größe?" text, r int, t int, PRIMARY KEY ("Order No", "x""y\\"));
        CREATE SCHEMA "My Copies";
        CREATE TABLE {target} (LIKE source INCLUDING ALL) PARTITION BY HASH ("Order No");
        CREATE TABLE part PARTITION OF {target} FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO source VALUES (1, 'a', 'x', 1, 1), (1, 'b', 'y', 2, 2), (2, 'a', 'z', 3, 3)"""
    mirror(ddl, mirror=target)
    for change in ("SELECT", "UPDATE source SET t = 0; DELETE FROM source WHERE r = 2"):
        db.execute(change)
        rowcall.once()
        assert rows(db, target) == rows(db, "source")


def test_a_key_that_changes_only_its_spelling_keeps_its_row(db, rowcall, mirror):
    mirror(PAIR.replace("id int", "id numeric") + "INSERT INTO source VALUES (1, 'a')", on_failure="block")
    rowcall.once()
    db.execute("UPDATE source SET id = 1.00")
    rowcall.once()
    assert rows(db, "copy") == ["(1.00,a)"]


def test_within_a_page_a_changed_key_takes_its_unique_values_along(db, rowcall, mirror):
    mirror("""CREATE TABLE source (id numeric PRIMARY KEY, v text UNIQUE); CREATE TABLE copy (LIKE source INCLUDING ALL);
              INSERT INTO source VALUES (1, 'a'), (2, 'b')""")
    rowcall.once()
    db.execute("UPDATE source SET id = CASE id WHEN 1 THEN 1.00 ELSE 3 END")
    deliver_as_one_page(db, rowcall)
    assert rows(db, "copy") == ["(1.00,a)", "(3,b)"]


def test_a_job_that_watches_the_target_sees_each_write(db, rowcall):
    db.execute(PAIR + "INSERT INTO source VALUES (1, 'a'), (2, 'b')")
    job = rowcall.job(database="shop", cursor=None, events="*", start="beginning")
    rowcall.configure(
        databases={"shop": {"connection": {"secret": "shop-db"}}, "out": {"connection": {"secret": "shop-db-writer"}}},
        jobs={"j": job | {"table": "source"}, "k": job | {"table": "copy", "sinks": "file"}},
        sinks={
            "out": {"type": "sql", "database": "out", "mirror": "copy"},
            "file": rowcall.file_sink(body={"v": "{{ v & trigger.depth }}"}),
        },
    )
    rowcall.start()
    wait_for_value(lambda: rows(db, "copy"), ["(1,a)", "(2,b)"])
    rowcall.wait_for_poll("k")
    db.execute("INSERT INTO source VALUES (3, 'c'), (4, 'd')")
    wait_for_value(lambda: rowcall.values()[2:], ["c1", "d1"])


def test_a_kill_between_the_commit_and_its_record_changes_nothing(db, rowcall, mirror):
    mirror(PAIR + "INSERT INTO source SELECT g, 'a' FROM generate_series(1, 20) g")
    kill_between_commit_and_record(db, rowcall, "copy")
    db.execute("UPDATE source SET v = 'b' WHERE id < 5; DELETE FROM source WHERE id > 15")
    rowcall.once()
    assert rows(db, "copy") == rows(db, "source")


@pytest.mark.parametrize(
    "damage, complaint",
    [
        ("ALTER TABLE copy DROP CONSTRAINT copy_pkey", 'copy has no unique index on the job\'s key, "id"'),
        ("REVOKE UPDATE ON copy FROM writer", "permission denied for table copy"),
        ("REVOKE DELETE ON copy FROM writer", "permission denied for table copy"),
    ],
)
def test_a_missing_index_or_grant_spends_no_try_and_check_prints_it(db, rowcall, mirror, damage, complaint):
    mirror(PAIR + "INSERT INTO source VALUES (1, 'a'), (2, 'b')")
    rowcall.once()
    db.execute(f"{damage}; DELETE FROM source WHERE id = 1; UPDATE source SET v = 'c'")
    assert "unreachable" in rowcall.once(code=1).stderr
    (cure,) = re.findall(rf'sink "out": {complaint}\n\s*hint: (.*)', said(rowcall, "check", code=1))
    db.execute(cure)
    rowcall.once()
    assert rows(db, "copy") == ["(2,c)"]
    assert 'sink "out"' not in said(rowcall, "check")


def test_check_and_test_name_the_columns_that_are_left_out(db, rowcall, mirror):
    mirror(PAIR + "ALTER TABLE source ADD a int, ADD b int; INSERT INTO source VALUES (1, 'x', 2, 3)")
    assert 'copy lacks these columns of source, which are left out: "a" and "b"' in said(rowcall, "check")
    lines = [line.strip() for line in said(rowcall, "test", "j").splitlines()]
    assert lines[-4:] == ['upsert into copy, by "id"', "id = 1", 'v = "x"', 'left out: "a" and "b"']
    assert rows(db, "copy") == []


@pytest.mark.parametrize(
    "damage, job, complaint",
    [
        ("DROP TABLE copy", {}, 'relation "copy" does not exist'),
        ("", {"events": ["insert", "import"], "import_threshold": 5}, "a mirror would miss the rows of an import"),
        ("ALTER TABLE copy DROP id", {}, 'copy lacks the key column "id"'),
        ("ALTER TABLE copy ADD w int NOT NULL", {}, 'copy needs a value for "w", which the rows of source do not have'),
        (
            "ALTER TABLE source DROP CONSTRAINT source_pkey",
            {"cursor": "id", "events": "insert"},
            "a mirror needs a key, and the job has none",
        ),
    ],
)
def test_check_finds_a_target_that_cannot_work(rowcall, mirror, damage, job, complaint):
    mirror(PAIR + damage, job)
    assert said(rowcall, "check", code=1).count(f'sink "out": {complaint}\n') == 1


NOTE_STATEMENTS = """
    CREATE TABLE statements (word text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO statements VALUES (split_part(current_query(), '' '', 1)); RETURN NULL; END';
    CREATE TRIGGER note BEFORE INSERT ON copy EXECUTE FUNCTION note();"""


def test_every_value_that_copy_can_spell_arrives_unchanged(db, rowcall, mirror):
    values = {kind: each for kind, each in VALUES.items() if not kind.startswith(("pair", "document", "jsonb NOT"))}
    values["text"] = [*values["text"], "\\.", "\\N", "\b\f/\\u0041"]
    mirror(f"""
        CREATE EXTENSION hstore; {ROUNDED} CREATE TYPE mood AS ENUM ('fine', 'so so');
        CREATE TABLE source (id int PRIMARY KEY, {", ".join(f"c{n} {kind}" for n, kind in enumerate(values))});
        CREATE TABLE copy (LIKE source INCLUDING ALL); {NOTE_STATEMENTS}""")
    for key in range(120):
        row = [[*pool, None][key % (len(pool) + 1)] for pool in values.values()]
        db.execute(f"INSERT INTO source VALUES (%s{', %s' * len(row)})", key, *row)
    deliver_as_one_page(db, rowcall)
    assert (rows(db, "copy"), db.column("TABLE statements")) == (rows(db, "source"), ["COPY"])


@pytest.mark.parametrize(
    "hindrance",
    [
        "INSERT INTO copy VALUES (250, 'old')",
        "ALTER TABLE copy ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON copy USING (true)",
        "CREATE TYPE pair AS (a int, b text); ALTER TABLE source ADD p pair DEFAULT (1, 'x'); ALTER TABLE copy ADD p pair",
    ],
    ids=["a row is there", "a policy", "a composite value"],
)
def test_new_rows_that_copy_cannot_write_are_upserted(db, rowcall, mirror, hindrance):
    mirror(f"{PAIR} {hindrance}; INSERT INTO source SELECT g, 'a' FROM generate_series(1, 500) g")
    rowcall.once()
    assert rows(db, "copy") == rows(db, "source")


def test_many_new_rows_wait_for_a_missing_index_too(db, rowcall, mirror):
    mirror(f"{PAIR} ALTER TABLE copy DROP CONSTRAINT copy_pkey; INSERT INTO source SELECT generate_series(1, 500)")
    rowcall.once(code=1)
    assert (rows(db, "copy"), rowcall.sink_status()["pending"]) == ([], 500)
