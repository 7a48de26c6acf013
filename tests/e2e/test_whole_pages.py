"""Work that is done for a page of rows at once gives what it would for each row alone."""

import re
import subprocess

import pytest

from support.actions import configure_action, failures
from support.events import poll
from support.table_reads import rows_read

HOUR = 3600
RELATED = {"id": "{{ id }}", "r": "{{ $Related.r }}"}


# `recheck`


@pytest.mark.parametrize(
    "key, values",
    [
        ("a int, b int", "n, 0"),
        ("a uuid, b timestamptz", "md5(n::text)::uuid, '2024-01-01'::timestamptz + n * interval '1.5 s'"),
        ("a char(9), b numeric", r"'\"' || n || '\"', n / 8.0"),
        ("a bytea, b bool", "int4send(n), n % 2 = 0"),
        ("a int[], b text", "ARRAY[n], ''"),
    ],
)
def test_each_row_of_a_page_is_rechecked_by_its_own_key(db, rowcall, key, values):
    db.execute(f"CREATE TABLE p (n serial UNIQUE, v text, {key}, PRIMARY KEY (a, b))")
    db.execute(f"INSERT INTO p SELECT n, 'old', {values} FROM generate_series(1, 300) n")
    sink = rowcall.file_sink(body=["{{ n }}", "{{ $length(v) }}"])
    rowcall.configure_job(sink, table="p", cursor="n", start="beginning", delay="1h", recheck=True, where="v <> 'out'")
    rowcall.once()
    db.execute("DELETE FROM p WHERE n % 5 = 0; UPDATE p SET v = CASE n % 5 WHEN 1 THEN 'out' ELSE repeat('x', n) END")
    db.execute("UPDATE p SET v = repeat('x', 3000000) WHERE n = 202")
    rowcall.advance_clock(HOUR)
    assert poll(rowcall) == [[n, 3000000 if n == 202 else n] for n in range(1, 301) if n % 5 > 1]
    reasons = [run["error"] for run in rowcall.runs("--status", "skipped", "--limit", "1000")]
    assert reasons.count("recheck: the row is gone") == reasons.count("recheck: the row no longer passes `where`") == 60


def test_a_page_is_rechecked_with_few_statements(db, rowcall, new_proxy):
    db.insert_many(3000)
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    rowcall.configure_job(start="beginning", recheck=True)
    assert [row["id"] for row in poll(rowcall)] == list(range(1, 3001))
    # A statement for each row would take a kilobyte.
    assert proxy.bytes_to_server < 3000 * 100


def test_a_row_is_rechecked_after_the_try_before_its_own(db, rowcall):
    db.insert_many(6)
    delete = "DELETE FROM t WHERE id = {{ id }} + 1"
    configure_action(rowcall, {"type": "sql", "statements": [delete], "on_failure": "block"}, recheck=True)
    rowcall.once()
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 3, 5]


# `related`


def relate(db, rowcall, query):
    db.insert_many(400)
    db.execute("CREATE TABLE lines (t_id int, n int, code char(4), PRIMARY KEY (t_id, n))")
    db.execute("INSERT INTO lines SELECT id, n, id::text FROM t, generate_series(1, id % 4) n; ANALYZE")
    rowcall.configure_job(rowcall.file_sink(body=RELATED), start="beginning", related={"r": query})


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n FROM lines WHERE t_id = {{ id }} ORDER BY n DESC LIMIT {{ id % 3 }} -- Two places.",
        "SELECT count(*), {{ id }} AS untyped, {{ nothing }}::int AS missing FROM lines WHERE code = {{ id }}",
        "SELECT sum({{ id }}::int) FROM lines WHERE t_id = 3",
        "SELECT t_id, n FROM lines WHERE t_id = ANY ({{ '{' & id & ',3}' }}) ORDER BY 1, 2",
        "WITH s AS (SELECT {{ id }}::int AS j, 1 AS rows_json) SELECT * FROM s, generate_series(1, j % 7 * 60) texts",
    ],
)
def test_a_joined_query_gives_what_it_gives_alone(db, rowcall, query):
    relate(db, rowcall, query)
    rows = poll(rowcall)
    assert [row["id"] for row in rows] == list(range(1, 401))
    for row in rows[::9]:
        number = row["id"]
        values = {"id": f"'{number}'", "id % 3": number % 3, "nothing": "NULL", "'{' & id & ',3}'": f"'{{{number},3}}'"}
        alone = re.sub(r"{{ (.*?) }}", lambda hole: str(values[hole[1]]), query)
        assert row["r"] == db.value(f"SELECT coalesce(json_agg(q), '[]') FROM ({alone}\n) q")


def test_a_query_is_sent_once_for_many_events(db, rowcall, new_proxy):
    relate(db, rowcall, "SELECT n FROM lines WHERE t_id = {{ id }} -- " + "x" * 10000)
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    assert [len(row["r"]) for row in poll(rowcall)] == [n % 4 for n in range(1, 401)]
    assert proxy.bytes_to_server < 40 * 10000


def test_a_query_that_needs_its_values_for_its_plan_is_not_joined(db, rowcall):
    relate(db, rowcall, "SELECT word FROM words WHERE word LIKE {{ id & '-%' }}")
    db.execute("""CREATE TABLE words (word text COLLATE "C" PRIMARY KEY);
                  INSERT INTO words SELECT n || '-' FROM generate_series(1, 20000) n; ANALYZE words""")
    assert [row["r"] for row in poll(rowcall)] == [[{"word": f"{n}-"}] for n in range(1, 401)]
    assert rows_read(db, "words") < 20000


def test_one_bad_value_in_a_join_fails_its_event_alone(db, rowcall):
    relate(db, rowcall, "SELECT 1 / ({{ id }} - 300) AS n")
    assert [row["id"] for row in poll(rowcall, code=1)] == [n for n in range(1, 401) if n != 300]
    assert ["division by zero" in failure for failure in failures(rowcall)] == [True]


# The state


def bytes_written(rowcall, *arguments):
    script = '"$@" >/dev/null 2>&1; grep wchar /proc/$$/io'
    command = ["sh", "-c", script, "sh", *map(str, rowcall.command), *arguments]
    return int(subprocess.check_output(command, cwd=rowcall.folder, env=rowcall.environment).split()[1])


@pytest.mark.state_file
@pytest.mark.footprint
def test_failed_first_steps_cost_no_more_when_there_are_many(db, rowcall):
    def configure(body):
        sinks = {"a": rowcall.file_sink(body=body, retry=[]), "b": rowcall.file_sink(path="b.jsonl", after="a")}
        rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=["a", "b"])}, sinks=sinks)

    def cost(rows):
        db.insert_many(rows)
        configure("{{ id % 2 = 0 ? $error('even') : id }}")
        failing = bytes_written(rowcall, "run", "--once")
        configure("{{ id }}")
        rowcall.run("retry", "j")
        return failing / rows, bytes_written(rowcall, "run", "--once") / rows

    few, many = cost(2000), cost(20000)
    assert len((rowcall.folder / "b.jsonl").read_text().splitlines()) == 22000
    assert many[0] < 1.5 * few[0] and many[1] < 1.5 * few[1]
