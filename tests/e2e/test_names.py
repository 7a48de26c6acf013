"""Names that are quoted as in SQL, and connection strings that stand where a path should."""

import json
import random
import re
import tomllib

import pytest
from support.actions import DATABASES, configure_action, create_missing_tables, failures, sql_in_comments
from support.waiting import wait_for_value, wait_until

TABLE = '"acme-corp"."Order Details"'
TOKEN = "names-token"
# Each piece means something to SQL, an array literal, JSON, TOML, Lua, a template or a format string.
PIECES = [*"\"\"''\\\\.,;{}()[]`% \t\n\r\x01\x7f\x85aZ_7ü注🙂", "$1", "$$", "--", "/*", "{{", "}}", "%s", "NULL", 'U&"']


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def written(name):
    """The form in which rowcall gives a name back."""
    return name if re.fullmatch(r"\w+", name, re.ASCII) else quote(name)


def toml_string(text):
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def draw_names(seed, count):
    """Different names, of which about one in four has exactly 63 bytes."""
    draw = random.Random(seed)
    names = {}
    while len(names) < count:
        name = "".join(draw.choices(PIECES, k=draw.randint(1, 10)))
        names[name + "x" * (63 - len(name.encode())) if draw.random() < 0.25 else name] = None
    return list(names)


def escape_delete_characters(rowcall):
    """TOML wants DEL escaped, and the harness writes strings as JSON does."""
    text = rowcall.config_file.read_text()
    rowcall.write("rowcall.toml", text.replace("\x7f", "\\u007f"))


def first_problem(done):
    """The first message without its place, and its hint."""
    return re.search(r"(?m)^\S+:\d+: (.*)\n(?:hint: (.*))?", done.stdout + done.stderr).groups()


@pytest.fixture
def orders(db):
    db.execute(f"""
        CREATE SCHEMA "acme-corp";
        CREATE TABLE {TABLE} ("Nr." serial PRIMARY KEY, "Unit Price" int, "a,b" text, "Due On" date);
        INSERT INTO {TABLE} ("Unit Price", "a,b") VALUES (5, 'x')""")


# Tables and columns


@pytest.mark.parametrize(
    ("table", "known_as"),
    [
        ('"purchase-orders"', '"purchase-orders"'),
        ('"acme-corp".orders', '"acme-corp".orders'),
        ('"Order Details"', '"Order Details"'),
        ('"bestellübersicht"', '"bestellübersicht"'),
        ('public."Note"', "public.Note"),
        ('"v1.0"."a.b, c"', '"v1.0"."a.b, c"'),
    ],
)
def test_a_quoted_table_is_watched(db, rowcall, table, known_as):
    db.execute(f'CREATE SCHEMA "acme-corp"; CREATE SCHEMA "v1.0"; CREATE TABLE {table} ("Nr." serial PRIMARY KEY)')
    rowcall.configure_job(rowcall.file_sink(body="{{ $Event }}"), table=table, cursor='"Nr."')
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.execute(f"INSERT INTO {table} DEFAULT VALUES")
    rowcall.once()
    (event,) = rowcall.rows()
    assert (event["config"], event["data"]["newData"]) == ({"tableName": known_as, "primaryKeys": ["Nr."]}, {"Nr.": 1})
    assert f"table={toml_string(known_as)}" in rowcall.run("status", "--prometheus").stdout


def test_the_example(db, rowcall):
    for statement in sql_in_comments("quoted-names.toml"):
        db.execute(statement)
    rowcall.use_example("quoted-names.toml")
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.execute(f"INSERT INTO {TABLE} VALUES (1, 0, 'S'), (2, 7, 'L')")
    assert json.loads(rowcall.once().stdout) == {"number": 2, "price": 7, "size": "L"}


def test_needless_quotes_leave_a_job_and_its_state_as_they_are(db, rowcall):
    sink = rowcall.file_sink(body={"v": "{{ v }}", "table": "{{ config.tableName }}"})
    rowcall.configure_job(sink, table="public.t")
    rowcall.once()
    db.insert("a")
    rowcall.configure_job(sink, table='"public"."t"', cursor='"id"', key='"id"')
    rowcall.once()
    assert rowcall.rows() == [{"v": "a", "table": "public.t"}]
    assert [table["name"] for table in rowcall.job_status()["tables"]] == ["public.t"]


@pytest.mark.parametrize("form", [quote, str])
@pytest.mark.parametrize("key", ["changed", "ignore"])
def test_the_columns_of_conditions_may_be_quoted_or_bare(db, rowcall, orders, form, key):
    keys = {key: form("Unit Price") if key == "changed" else ['"a,b"', form("Due On")], "entity": form("Nr.")}
    sink = rowcall.file_sink(body="{{ $TriggerData }}")
    rowcall.configure_job(sink, table=TABLE, cursor=None, events="update", **keys)
    rowcall.run("check")
    rowcall.once()
    for change in ["\"a,b\" = 'y', \"Due On\" = now()", '"Unit Price" = 6']:
        db.execute(f"UPDATE {TABLE} SET {change}")
        rowcall.once()
    assert rowcall.values("Unit Price") == [6]


@pytest.mark.parametrize("column", ['"Due On"', "Due On"])
def test_the_column_of_due_may_be_quoted_or_bare(db, rowcall, orders, column):
    db.execute(f"""INSERT INTO {TABLE} ("Due On") VALUES ('2001-01-01'), ('2999-01-01')""")
    rowcall.configure_job(table=TABLE, cursor='"Nr."', columns='"Due On"', due={"column": column, "existing": True})
    rowcall.once()
    assert rowcall.values("Nr.") == [2]


# Errors and hints


@pytest.mark.parametrize(
    ("keys", "message", "hint"),
    [
        ({"table": "bestellübersicht"}, 'table: "bestellübersicht" is not a valid name', """: '"bestellübersicht"'"""),
        ({"table": "acme-corp.orders"}, 'table: "acme-corp.orders" is not a valid table name', """'"acme-corp".orders'"""),
        ({"table": '"a-b".c d'}, """table: '"a-b".c d' is not a valid table name""", """'"a-b"."c d"'"""),
        ({"table": "[dbo].[Order Details]"}, "is not a valid table name", """'dbo."Order Details"'"""),
        ({"table": "“Order Details”"}, "is not a valid name", """'"Order Details"'"""),
        ({"table": "`orders` "}, "is not a valid name", 'write "orders"'),
        ({"table": "a.b.c"}, "is not a valid table name", """write name or schema.name; a name with a dot in it is quoted: '"a.b.c"'"""),
        ({"table": '"orders'}, """'"orders' is not a valid name""", """double each quote inside it: '"5"" disks"'"""),
        ({"table": '""'}, "is not a valid name", "a name cannot be empty"),
        ({"table": quote("ü" * 32)}, "is not a valid name", f"""the first 63 bytes of a name: '"{"ü" * 31}"'"""),
        ({"table": '"a\0b"'}, "table must not hold a NUL character", ""),
        ({"table": ["t", '"t"']}, "table t is listed twice", ""),
        ({"table": "a, b"}, 'table: "a, b" is not one name', """quote a name that has a comma: '"a, b"'"""),
        ({"cursor": "Nr."}, 'cursor: "Nr." is not a valid name', """quote it as in SQL: '"Nr."'"""),
        ({"cursor": "owner's\\"}, "is not a valid name", r'''"\"owner's\\\""'''),
        ({"cursor": '"t"."id"'}, "is not a valid name", """'"5"" disks"'"""),
        ({"key": ["id", '"id"']}, """key lists '"id"' twice""", ""),
        ({"columns": '"a", "b"'}, """columns: '"a", "b"' is not one name""", 'write a list as ["a", "b"]'),
        ({"entity": '"a'}, """entity: '"a' is not a valid name""", ""),
        ({"entity": '"a b"', "columns": "v"}, "which is not among columns", """add '"a b"' to columns"""),
        ({"wake_on": "new rows"}, 'wake_on: "new rows" is not a valid name', """'"new rows"'"""),
    ],
)
def test_a_wrong_name_gets_a_hint_that_can_be_pasted(offline, keys, message, hint):
    offline.configure_job(databases={"shop": {"connection": ""}}, **keys)
    found, offered = first_problem(offline.run("check", "--offline", code=78))
    assert found.endswith(message)
    assert (offered or "").endswith(hint)


@pytest.mark.parametrize(
    ("keys", "offer"),
    [
        ({"table": '"Order Details"'}, f"'{TABLE}'"),
        ({"table": '"acme-corp.Order Details"'}, f"'{TABLE}'"),
        ({"table": "acme_corp.order_details"}, f"'{TABLE}'"),
        ({"cursor": "Nr"}, """'"Nr."'"""),
        ({"entity": "unit_price"}, """'"Unit Price"'"""),
        ({"when": "unit_price > 0"}, "`Unit Price`"),
    ],
)
def test_did_you_mean_offers_the_form_to_type(rowcall, orders, keys, offer):
    rowcall.configure_job(**{"table": TABLE, "cursor": '"Nr."'} | keys)
    assert first_problem(rowcall.run("check", code=None))[1] == f"did you mean {offer}?"


def test_an_argument_that_is_not_utf8_is_refused(offline):
    done = offline.run("init", '"caf\udce9"', code=2)
    assert done.stderr == """rowcall: '"caf?"' is not a valid name\nhint: a name is written in UTF-8\n"""


# Commands


def test_what_init_prints_works(db, rowcall, orders):
    rowcall.environment |= db.environment()
    assert rowcall.run("init", "acme-corp.Order Details", code=2).stderr.endswith(f"'{TABLE}'\n")
    text = rowcall.run("init", TABLE, "--trigger").stdout
    assert f"""table = '{TABLE}'\n""" in text
    db.execute("\n".join(re.findall(r"(?m)^#   +(.*)", text)))
    rowcall.write("rowcall.toml", re.sub("(?m)^# (columns|start) =", r"\1 =", text))
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    printed = rowcall.once("--job", "Order_Details").stdout
    assert json.loads(printed) == {"Nr.": 1, "Unit Price": 5, "a,b": "x", "Due On": None}


@pytest.mark.parametrize("options", [[], ["--cursor", '"Unit Price"']])
def test_tail(db, rowcall, orders, options):
    tail = rowcall.spawn("tail", TABLE, "--start", "beginning", *options, env=db.environment())
    wait_until(lambda: '"Nr.":1' in tail.stdout_file.read_text(), "the row")


def test_the_options_that_choose_a_table_and_a_row(db, rowcall, orders):
    rowcall.configure_job(table=["t", {"name": TABLE, "cursor": '"Nr."'}])
    rowcall.once()
    assert f"event: insert of {TABLE}\n" in rowcall.run("test", "j", "--table", TABLE).stdout
    for key in ["1", '{"Nr.": 1}', json.dumps({'"Nr."': 1})]:
        rowcall.run("fire", "j", "--table", TABLE, "--key", key)
    assert "goes on with t from now" in rowcall.run("reset", "j", "--table", '"t"', "--to", "now").stdout
    rowcall.run("reset", "j", "--table", TABLE, "--to", "beginning")
    rowcall.once()
    assert rowcall.values("Nr.") == [1] * 4
    refusal = rowcall.run("test", "j", "--table", "Order Details", code=2).stderr
    assert refusal.endswith(f"""has no table "Order Details"\nhint: it has "t" and '{TABLE}'\n""")


# Sinks that write


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        ("""table = '"public"."t"', row = {}""", "public.t is the event's own table"),
        ("table = 'Price Log', row = {}", """"Price Log" is not a valid name; quote it as in SQL: '"Price Log"'"""),
        (r"""table = 'u', row = { ['"a\0"'] = 1 }""", """'"a?"' is not a valid name; a name cannot hold a NUL character"""),
    ],
)
def test_a_lua_operation_with_a_wrong_name_fails_its_run(db, rowcall, operation, reason):
    configure_action(rowcall, {"type": "lua", "script": f"return {{ op = 'insert', {operation} }}", "retry": []})
    db.insert("a")
    rowcall.once(code=1)
    assert failures(rowcall) == [f"operation 1: {reason}"]


def test_rules_and_receipts(db, rowcall, web, orders):
    db.execute('CREATE TABLE "Price Log" ("Unit Price" int)')
    sink = {"type": "lua", "database": "out", "rules_table": '"acme-corp"."My Rules"', "receipts": '"done, really"'}
    keys = {"database": "shop", "table": TABLE, "cursor": '"Nr."', "entity": '"a,b"'}
    rowcall.configure_job(sink, web.agent(token=TOKEN), DATABASES, **keys)
    create_missing_tables(db, rowcall)
    rowcall.once()
    rowcall.start()
    sample = web.get("/api/rules/sample?job=j&table=%22acme-corp%22.%22Order%20Details%22", token=TOKEN)
    assert json.loads(sample.json["row"])["Nr."] == 1

    script = """return { op = "insert", table = '"Price Log"', row = { ['"Unit Price"'] = row["Unit Price"] } }"""
    rule = {"job": "j", "sink": "out", "name": "r", "source_table": TABLE, "script": script}
    for wrong in [{"source_table": "Order Details"}, {"trigger_cols": ['"Unit']}]:
        assert "quoted as in SQL" in web.post("/api/rules/save", rule | wrong, token=TOKEN).json["hint"]
    assert web.post("/api/rules/save", rule | {"trigger_cols": ['"Unit Price"']}, token=TOKEN).status == 200
    db.execute(f"""INSERT INTO {TABLE} ("Unit Price", "a,b") VALUES (1, 'x'), (1, 'x'), (2, 'x')""")
    wait_for_value(lambda: db.column('SELECT * FROM "Price Log" ORDER BY 1'), [1, 2])
    assert db.value('SELECT count(*) FROM "done, really"') == 2


def test_a_rule_finds_its_table_however_it_is_quoted(db, rowcall):
    db.execute("CREATE TABLE u (v text)")
    configure_action(rowcall, {"type": "lua", "rules_table": "rules"})
    create_missing_tables(db, rowcall)
    script = "return { op = 'insert', table = 'u', row = { v = row.v } }"
    for name, table in [("same", '"public"."t"'), ("other", '"public.t"')]:
        db.execute("INSERT INTO rules (name, source_table, script) VALUES (%s, %s, %s)", name, table, script)
    db.insert("a")
    rowcall.once()
    assert db.column("SELECT v FROM u") == ["a"]


# Drawn names, with the server as the judge


@pytest.mark.parametrize("seed", [1, 2])
def test_drawn_names_are_read_written_and_guarded_against_loops(db, rowcall, seed):
    """Each job copies its rows through Lua, and updates its own table through SQL, which must not fire it again."""
    names = iter(draw_names(seed, 12 * 7))
    cases = [[next(names) for _ in range(7)] for _ in range(12)]
    seen = {"job": "{{ $Event.job }}", "table": "{{ config.tableName }}", "row": "{{ $TriggerData }}"}
    jobs, sinks, expected = {}, {"out": rowcall.file_sink(body=seen)}, []
    for number, case in enumerate(cases):
        schema, table, copy, cursor, key, value, channel = map(quote, case)
        db.execute(f"""
            CREATE SCHEMA {schema};
            CREATE TABLE {schema}.{table} ({cursor} serial, {key} text PRIMARY KEY, {value} int[]);
            CREATE TABLE {schema}.{copy} ({key} text, {value} int[])""")
        # Decimal escapes keep Lua's own quoting out of the test.
        lua = [''.join(f"\\{byte:03}" for byte in text.encode()) for text in (f"{schema}.{copy}", key, value, case[5])]
        script = """return {
            { op = "insert", table = "%s", row = { ["%s"] = "k" } },
            { op = "update", table = "%s", set = { ["%s"] = row["%s"] }, where = { ["%s"] = "k" } } }"""
        sinks[f"lua{number}"] = {"type": "lua", "database": "out"}
        sinks[f"lua{number}"]["script"] = script % (lua[0], lua[1], lua[0], lua[2], lua[3], lua[1])
        # In a statement, two braces would open a template, so they are written as Unicode escapes.
        sql = ["U&" + name.replace("\\", "\\\\").replace("{", "\\007B") for name in (schema, table, value)]
        statement = f"UPDATE {sql[0]}.{sql[1]} SET {sql[2]} = {sql[2]} || {{{{ 9 }}}}::int"
        sinks[f"sql{number}"] = {"type": "sql", "database": "out", "statements": [statement]}
        keys = {"cursor": cursor, "key": key, "columns": value, "changed": value, "entity": key, "wake_on": channel}
        keys |= {"database": "shop", "events": "*", "sweep": 0, "sinks": ["out", f"lua{number}", f"sql{number}"]}
        jobs[f"j{number}"] = rowcall.job(table=f"{schema}.{table}", **keys)
        row = {case[3]: 1, case[4]: "k", case[5]: [number]}
        expected.append({"job": f"j{number}", "table": f"{written(case[0])}.{written(case[1])}", "row": row})
    rowcall.configure(databases=DATABASES, jobs=jobs, sinks=sinks)
    escape_delete_characters(rowcall)
    rowcall.run("check")
    rowcall.once()
    for number, case in enumerate(cases):
        db.execute(f"INSERT INTO {quote(case[0])}.{quote(case[1])} VALUES (DEFAULT, 'k', ARRAY[{number}])")
    rowcall.once()
    rowcall.once()

    assert sorted(rowcall.rows(), key=lambda row: int(row["job"][1:])) == expected
    for number, case in enumerate(cases):
        schema, table, copy = map(quote, case[:3])
        assert db.execute(f"SELECT * FROM {schema}.{table}") == [(1, "k", [number, 9])]
        assert db.execute(f"SELECT * FROM {schema}.{copy}") == [("k", [number])]


def test_drawn_channels_wake_their_jobs(db, rowcall):
    channels = draw_names(3, 8)
    jobs = {f"j{n}": rowcall.job(interval="1h", wake_on=quote(name)) for n, name in enumerate(channels)}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink(body={"job": "{{ $Event.job }}"})})
    escape_delete_characters(rowcall)
    rowcall.once()
    before = [job["last_poll"] for job in rowcall.status()["jobs"]]
    rowcall.start()
    wait_until(lambda: all(job["last_poll"] not in before for job in rowcall.status()["jobs"]), "the first polls")
    db.insert("a")

    def woken():
        db.execute("SELECT pg_notify(channel, '') FROM unnest(%s) channel", channels)
        return sorted(rowcall.values("job"))

    wait_for_value(woken, sorted(jobs))


def test_the_hint_for_a_drawn_name_is_what_the_server_reads_as_that_name(db, rowcall):
    # With a letter at each end, a name is taken neither for a quoted one nor for one with stray spaces.
    names = [f"a{name}-z" for name in draw_names(4, 400) if len(name.encode()) <= 60]
    jobs = {f"j{number}": rowcall.job(cursor=name) for number, name in enumerate(names)}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    escape_delete_characters(rowcall)
    done = rowcall.run("check", "--offline", code=78)
    hints = re.findall("(?m)^hint: quote it as in SQL: (.*)$", done.stdout + done.stderr)
    offered = [tomllib.loads(f"name = {hint}")["name"] for hint in hints]
    assert db.column("SELECT parse_ident(unnest(%s))", offered) == [[name] for name in names]


def test_init_prints_drawn_names_so_that_they_read_back(db, rowcall):
    rowcall.environment |= db.environment()
    names = draw_names(5, 8 * 3)
    for schema, table, cursor in zip(names[::3], names[1::3], names[2::3]):
        name = f"{quote(schema)}.{quote(table)}"
        db.execute(f"CREATE SCHEMA {quote(schema)}; CREATE TABLE {name} ({quote(cursor)} serial PRIMARY KEY)")
        text = rowcall.run("init", name, "--trigger").stdout
        (job,) = tomllib.loads(text)["jobs"].values()
        assert (job["table"], job["cursor"]) == (f"{written(schema)}.{written(table)}", written(cursor))
        rowcall.write("rowcall.toml", text)
        rowcall.run("check", "--offline")


# Paths


@pytest.mark.parametrize(
    "state",
    [
        "postgresql://writer@db/app",
        " postgres://writer:hunter2@db/app",
        "postgresql+psycopg2://writer:hunter2@db/app",
        "jdbc:postgresql://db/app?password=hunter2",
        "writer:hunter2@db/app",
        "sqlite:state.db",
        "host=/run/postgresql dbname=app password=hunter2",
        "Host=db;Username=writer;Password=hunter2",
        "Data Source=state.db",
        "service=app",
    ],
)
def test_a_connection_string_is_no_state_file(offline, state):
    offline.configure_job(agent={"state": state}, databases={"shop": {"connection": ""}})
    before = sorted(offline.folder.iterdir())
    for command in [["run", "--once"], ["check", "--offline"]]:
        done = offline.run(*command, code=78)
        message, hint = first_problem(done)
        assert message == "agent: state must be a path or name a database, not a URL or a connection string"
        assert 'state = "/var/lib/rowcall/rowcall.db"' in hint
        assert "hunter2" not in done.stdout + done.stderr
    assert sorted(offline.folder.iterdir()) == before


@pytest.mark.parametrize("state", ["env=prod/state.db", "host=a/user=b/state.db", "12:00.db", "./service=app"])
def test_a_path_may_hold_colons_and_equals_signs(offline, state):
    offline.configure_job(agent={"state": state}, databases={"shop": {"connection": ""}})
    offline.run("pause", "j")
    assert (offline.folder / state).is_file()


URL = "postgresql://writer:hunter2@db/app"


@pytest.mark.parametrize(
    "keys",
    [
        {"agent": {"secrets": URL}},
        {"agent": {"include": URL}},
        {"sink": {"type": "file", "path": URL}},
        {"databases": {"shop": {"connection": {"file": URL}}}},
    ],
)
def test_no_other_path_takes_a_connection_string(offline, keys):
    offline.configure_job(**{"databases": {"shop": {"connection": ""}}} | keys)
    done = offline.run("check", "--offline", code=78)
    assert first_problem(done)[0].endswith("this is a URL or a connection string, not a path")
    assert "hunter2" not in done.stdout + done.stderr
