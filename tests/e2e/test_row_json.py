"""The agent writes most rows' JSON itself. The bytes must be those of the server's row_to_json."""

import random

import pytest

AS_THE_AGENT_READS = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO,MDY'; SET IntervalStyle = postgres;"
    "SET extra_float_digits = 3; SET bytea_output = hex"
)
TEXTS = ["", " ", "plain", 'a "quote"', "back\\slash/", "\b\f\n\r\t", "\x02\x1f\x7f", "é€😀\u2028", "-1", "{", "null"]
MOMENTS = [
    "2024-02-29 23:59:59.999999", "2000-01-01 00:00:00", "1999-12-31 12:00:00.5", "0044-03-15 10:00:00.25 BC",
    "0001-01-01 00:00:00", "12345-06-07 08:09:10", "1883-01-01 01:02:03", "infinity", "-infinity",
]  # fmt: skip
NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
DOCUMENTS = ["null", "1.0", '""', "[]", '{"b": 1e3,\n "a": [ "\\u00e9", null ], "b": 2}', ' "\\u0001\\n" ', "-5"]

SAMPLES = {
    "bool": ["t", "f"],
    "int2": ["0", "-32768", "32767"],
    "int4": ["0", "-2147483648", "17"],
    "int8": ["0", "-9223372036854775808", "9223372036854775807"],
    "numeric": ["0", "-0.000", "1.50", "1e40", "1e-40", "NaN"],
    "float4": ["0", "-0", "1.1", "3.4e38", "1e-45", *NOT_FINITE],
    "float8": ["0", "-0", "0.1", "1e15", "1e308", "5e-324", *NOT_FINITE],
    "money": ["0", "-1234.56"],
    "text": TEXTS,
    "varchar": TEXTS,
    "bpchar": TEXTS + ["padded  "],
    "name": TEXTS,
    "char": ["a", '"', ""],
    "bytea": ["", "\\x0001ff"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "date": MOMENTS,
    "timestamp": MOMENTS,
    "timestamptz": MOMENTS + ["2024-06-01 12:00:00+05:45"],
    "time": ["00:00", "24:00", "12:34:56.789"],
    "timetz": ["00:00+00", "12:34:56.789-03:30"],
    "interval": ["0", "-1 year 2 mons -3 days 04:05:06.7"],
    "json": DOCUMENTS,
    "jsonb": DOCUMENTS,
    "jsonpath": ['$.a[*] ? (@ == "x")'],
    "xml": ['<a b="c">\n</a>'],
    "inet": ["192.0.2.1", "192.0.2.1/24", "2001:db8::1"],
    "cidr": ["192.0.2.1", "192.0.2.0/24"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "bit": ["1"],
    "varbit": ["", "101"],
    "point": ["(1.5,NaN)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),1>"],
    "tsvector": ["", "'a b':1 c"],
    "tsquery": ["a & !b"],
    "int4range": ["empty", "[1,5)"],
    "int8range": ["(,)"],
    "numrange": ["(1.0,2.50]"],
    "daterange": ["[2024-01-01,infinity)"],
    "tsrange": ["[2024-01-01 10:00,)"],
    "tstzrange": ["[2024-01-01 10:00+02,)"],
    "oid": ["0", "4294967295"],
    "xid": ["7"],
    "xid8": ["7"],
    "cid": ["7"],
    "tid": ["(1,2)"],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:14"],
    "txid_snapshot": ["10:20:14"],
    "refcursor": ["c"],
    "aclitem": ["reader=r/admin"],
    "int2vector": ["1 2"],
    "oidvector": ["1 2"],
}
OWN_TYPES = """
    CREATE TYPE mood AS ENUM ('', 'so "so"');
    CREATE TYPE pair AS (a float8, b timestamptz);
    CREATE TYPE level AS ENUM ('low');
    CREATE FUNCTION level_json(level) RETURNS json LANGUAGE sql AS $$ SELECT '{"level": 1}'::json $$;
    CREATE CAST (level AS json) WITH FUNCTION level_json;
    CREATE TYPE public.int4 AS ENUM ('four');
"""
OWN_SAMPLES = {
    "mood": ["", 'so "so"'],
    "pair": ["(,)", "(NaN,2024-01-01)"],
    "level": ["low"],
    "public.int4": ["four"],
    "char(5)": ["", "ab"],
    "numeric(8, 3)": ["1", "NaN"],
    "timestamptz(0)": MOMENTS,
    "int4[][]": ["{}", "{{1,NULL},{3,4}}", "[0:1]={1,2}"],
}


def built_in_samples(db):
    """Every type of the server that a column can have and a client can write."""
    types = db.column(
        "SELECT typname::text FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace "
        "AND typtype IN ('b', 'r', 'm') AND typarray <> 0 AND typname <> 'gtsvector'"
    )
    samples = {}
    for name in types:
        made_up = ["{}"] if name.endswith("multirange") else ["0", "10"] if name.startswith("reg") else None
        samples[f'pg_catalog."{name}"'] = made_up or SAMPLES[name]
    return samples


def make_table(db, columns, rows, seed):
    """`columns` gives each name's type, and the SQL of its values."""
    draw = random.Random(seed)
    definitions = "".join(f", {name} {kind}" for name, (kind, _) in columns.items())
    db.execute(f"DROP TABLE t; CREATE TABLE t (id bigserial PRIMARY KEY{definitions})")
    lines = []
    for _ in range(rows):
        nulls = draw.choice([0, 0.2, 1])
        values = ["NULL" if draw.random() < nulls else draw.choice(values) for _, values in columns.values()]
        lines.append(f"(DEFAULT, {', '.join(values)})")
    db.execute(f"INSERT INTO t VALUES {', '.join(lines)}")


def literal(text):
    return "'" + text.replace("'", "''") + "'"


def assert_same_bytes(db, rowcall):
    db.execute(AS_THE_AGENT_READS)
    expected = [row.replace("\n", " ") for row in db.column("SELECT row_to_json(t)::text FROM t ORDER BY id")]
    lines = rowcall.output_file.read_bytes().decode().split("\n")[:-1]
    assert len(lines) == len(expected)
    for line, row in zip(lines, expected):
        assert line == row


@pytest.mark.parametrize("seed", [1, 2])
def test_every_type_has_the_bytes_of_row_to_json(db, rowcall, new_proxy, seed):
    db.execute(OWN_TYPES)
    columns = []
    for number, (kind, texts) in enumerate((built_in_samples(db) | OWN_SAMPLES).items()):
        values = [literal(text) for text in texts]
        db.execute(f"CREATE DOMAIN inner{number} AS {kind}; CREATE DOMAIN outer{number} AS inner{number}")
        columns += [(kind, values), (f"outer{number}", values)]
        if "[" not in kind and "vector" not in kind:
            columns.append((f"{kind}[]", ["'{}'", *(f"ARRAY[{value}::{kind}, NULL]" for value in values)]))
    # The agent takes over only where it knows most of the columns' types.
    columns += [("bool", ["true", "false"])] * len(columns)
    random.Random(seed).shuffle(columns)
    make_table(db, {f'"a column ""é\\ {number}"': each for number, each in enumerate(columns)}, 200, seed)
    db.execute(f"ALTER DATABASE {db.name} SET timezone = 'Asia/Kathmandu'")
    db.execute(f"ALTER DATABASE {db.name} SET datestyle = 'German'")
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    rowcall.configure_job(start="beginning", sweep=False)
    rowcall.once()
    assert_same_bytes(db, rowcall)
    # The names of the columns have not crossed the network with each row.
    assert proxy.bytes_to_client < 0.7 * rowcall.output_file.stat().st_size


@pytest.mark.parametrize("width", [1, 58, 59, 60, 120, 1000, 1199, 1200])
def test_any_number_of_columns(db, rowcall, width):
    make_table(db, {f"c{number}": ("text", ["''", "'-1'"]) for number in range(width)}, 100, width)
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert_same_bytes(db, rowcall)


@pytest.mark.parametrize("width", [3, 1199])
def test_a_change_job_has_the_same_bytes(db, rowcall, width):
    make_table(db, {f"c{number}": ("float4", ["1.5", "'NaN'"]) for number in range(width)}, 150, width)
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), start="beginning", events="*")
    rowcall.once()
    assert_same_bytes(db, rowcall)


@pytest.mark.parametrize("events", ["insert", "*"])
@pytest.mark.parametrize("own_cast", [False, True], ids=["", "own cast to text"])
def test_rows_that_were_packed_are_known_when_they_are_read_again(db, rowcall, events, own_cast):
    db.execute(
        """DROP TABLE t; CREATE TABLE t (id uuid PRIMARY KEY, at timestamptz NOT NULL, n numeric, tags text[]);
        INSERT INTO t SELECT lpad(to_hex(2 * g), 32, '0')::uuid, '2024-01-01'::timestamptz + g / 3 * interval '1.5 s',
            g / 7.0, ARRAY['a b', g::text] FROM generate_series(1, 3000) g"""
    )
    if own_cast:
        db.execute(
            """CREATE FUNCTION shout(uuid) RETURNS text LANGUAGE sql AS $$ SELECT upper(concat($1, '!')) $$;
            CREATE CAST (uuid AS text) WITH FUNCTION shout"""
        )
    rowcall.configure_job(rowcall.file_sink(body="{{ $TriggerData }}"), start="beginning", cursor="at", events=events)
    rowcall.once()
    assert_same_bytes(db, rowcall)
    db.execute("INSERT INTO t SELECT lpad('1001', 32, '0')::uuid, max(at), -1 FROM t")
    rowcall.once()
    assert rowcall.values("n")[3000:] == [-1]


def test_a_value_that_holds_the_separator(db, rowcall):
    db.insert_many(12000)
    db.execute(r"UPDATE t SET v = E'a\x01b', ts = NULL WHERE id IN (100, 5000)")
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert_same_bytes(db, rowcall)


def test_random_numbers_and_times(db, rowcall):
    db.execute(
        """SELECT setseed(0.5); DROP TABLE t;
        CREATE TABLE t AS SELECT id, (random() - 0.5) * 10 ^ (random() * 600 - 300) AS f, random()::float4 AS r,
            round((random() * 1e9)::numeric, id % 9) AS n, moment, moment::timestamp AS local, moment::date AS day,
            chr(2 + id % 3000) AS letter
        FROM generate_series(1, 5000) id, to_timestamp((random() - 0.3) * 6e11 + 0 * id) moment;
        ALTER TABLE t ADD PRIMARY KEY (id)"""
    )
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert_same_bytes(db, rowcall)
