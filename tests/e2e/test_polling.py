"""Which rows a job reads, and what they look like. Commits out of order are in test_late_commits.py."""

import signal
from decimal import Decimal

import pytest

from support.agent import json_lines
from support.waiting import wait_for_value, wait_until


def test_the_first_poll_announces_its_cursor_and_fires_nothing(db, rowcall):
    db.insert_many(41)
    rowcall.configure_job()
    assert "41" in rowcall.once().stderr
    assert rowcall.rows() == []
    db.insert("new")
    done = rowcall.once()
    assert (done.stdout, done.stderr) == ("", "")
    assert rowcall.values("id") == [42]


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_the_first_rows_of_an_empty_table_arrive(db, rowcall, cursor):
    rowcall.configure_job(cursor=cursor)
    rowcall.once()
    db.insert("a", "b")
    rowcall.once()
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


@pytest.mark.parametrize("start, expected", [("beginning", "abc"), (1, "bc"), ("2", "c"), (3, "")])
def test_start_says_where_history_ends(db, rowcall, start, expected):
    db.insert("a", "b", "c")
    rowcall.configure_job(start=start)
    rowcall.once()
    assert rowcall.values() == list(expected)


def test_start_counts_only_at_the_first_poll(db, rowcall):
    db.insert("old")
    rowcall.configure_job()
    rowcall.once()
    db.insert("new")
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert rowcall.values() == ["new"]


@pytest.mark.parametrize(
    "kind, values",
    [
        ("smallint", ["-32768", "0", "32767"]),
        ("bigint", ["9007199254740992", "9007199254740993", "9223372036854775807"]),
        ("numeric", ["1" * 29 + "1", "1" * 29 + "1.5", "1" * 29 + "2"]),
        ("date", ["1999-12-31", "2020-01-01", "2020-01-02"]),
        ("timestamp", ["2020-01-01 00:00:00.123455", "2020-01-01 00:00:00.123456", "2020-01-01 00:00:01"]),
        ("timestamptz", ["2020-01-01 00:00:00.123455Z", "2020-01-01 00:00:00.123456Z", "2020-01-02 00:00Z"]),
        ("text", ["10", "9", "it's \\ $1"]),
        pytest.param('text COLLATE "en-x-icu"', ["a", "B", "c"], marks=pytest.mark.icu),
    ],
)
def test_each_type_of_cursor_delivers_each_row_once_in_the_servers_order(db, rowcall, kind, values):
    db.execute(f"CREATE TABLE typed (n serial PRIMARY KEY, c {kind} NOT NULL)")
    rowcall.configure_job(table="typed", cursor="c", lookback=0)
    rowcall.once()
    for value in values:
        db.execute("INSERT INTO typed (c) VALUES (%s)", value)
        rowcall.once()
    rowcall.once()
    assert rowcall.values("n") == [1, 2, 3]


@pytest.mark.parametrize("keyed", [True, False], ids=["primary key", "no key"])
def test_rows_that_share_a_timestamp_all_arrive_once(db, rowcall, keyed):
    if not keyed:
        db.execute("ALTER TABLE t DROP COLUMN id")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.insert_many(2500, "same")
    rowcall.once()
    db.execute("INSERT INTO t (ts, v) SELECT max(ts), 'same' FROM t")
    rowcall.once()
    rowcall.once()
    assert rowcall.values() == ["same"] * 2501
    assert not keyed or rowcall.values("id") == list(range(1, 2502))


@pytest.mark.parametrize("cursor", ["id", "ts"])
def test_max_rows_per_poll_paces_a_job(db, rowcall, cursor):
    db.insert_many(250)
    rowcall.configure_job(cursor=cursor, start="beginning", max_rows_per_poll=100)
    for count in (100, 200, 250, 250):
        rowcall.once()
        assert rowcall.values("id") == list(range(1, count + 1))


def test_a_composite_key_tells_tied_rows_apart(db, rowcall):
    db.execute("CREATE TABLE lines AS SELECT 7 AS c, a, b FROM unnest('{x,y}'::text[]) a, generate_series(1, 2) b")
    rowcall.configure_job(table="lines", cursor="c", key=["a", "b"], start="beginning", max_rows_per_poll=3)
    rowcall.once()
    rowcall.once()
    assert [(row["a"], row["b"]) for row in rowcall.rows()] == [("x", 1), ("x", 2), ("y", 1), ("y", 2)]


def test_a_null_key_is_an_error(db, rowcall):
    db.insert(None)
    rowcall.configure_job(cursor="ts", key="v", start="beginning")
    assert "NULL" in rowcall.once(code=1).stderr


def test_a_null_cursor_is_never_saved(db, rowcall):
    db.execute("INSERT INTO t (ts, v) VALUES (now(), 'history'), (NULL, 'none')")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    db.execute("INSERT INTO t (ts, v) VALUES (NULL, 'none'), (now(), 'a')")
    rowcall.once()
    db.insert("b")
    rowcall.once()
    assert rowcall.values() == ["a", "b"]


@pytest.mark.parametrize("kind, ahead", [("timestamptz", "70 years"), ("timestamp", "12 hours")])
def test_a_row_dated_in_the_future_hides_nothing(db, rowcall, kind, ahead):
    db.execute(f"ALTER TABLE t ALTER ts TYPE {kind}")
    rowcall.configure_job(cursor="ts", lookback=0)
    rowcall.once()
    db.execute("INSERT INTO t (ts, v) VALUES (now() + %s, 'future')", ahead)
    rowcall.once()
    db.insert("present")
    rowcall.once()
    assert rowcall.values() == ["present"]
    assert rowcall.job_status()["tables"][0]["future_rows"] == 1


def test_a_row_dated_in_the_future_arrives_when_its_time_comes_on_an_idle_server(db, rowcall):
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    rowcall.start()
    db.execute("INSERT INTO t (ts, v) VALUES (now() + '1 second', 'soon')")
    rowcall.wait_for_values(["soon"])


def test_timezone_says_how_to_read_a_column_without_a_zone(db, rowcall):
    db.execute("ALTER TABLE t ALTER ts TYPE timestamp, ALTER ts SET DEFAULT now() AT TIME ZONE 'Asia/Tokyo'")
    rowcall.configure_job(cursor="ts", timezone="Asia/Tokyo")
    rowcall.once()
    db.insert("a")
    rowcall.once()
    assert rowcall.values() == ["a"]


def test_the_zone_and_date_style_of_host_and_role_make_no_difference(db, rowcall):
    rowcall.configure_job(cursor="ts", lookback=0)
    rowcall.once()
    # Oslo's clocks show 02:30 at the first two of these.
    moments = ["2020-10-25T00:30:00+00:00", "2020-10-25T01:30:00+00:00", "2020-11-02T00:00:00.123456+00:00"]
    styles = [("Europe/Oslo", "SQL, DMY"), ("America/New_York", "Postgres, MDY"), ("Asia/Kolkata", "German")]
    for moment, (zone, style) in zip(moments, styles):
        db.execute(f"ALTER ROLE reader IN DATABASE {db.name} SET timezone = %s", zone)
        db.execute(f"ALTER ROLE reader IN DATABASE {db.name} SET datestyle = %s", style)
        db.execute("INSERT INTO t (ts) VALUES (%s)", moment)
        rowcall.once(env={"TZ": zone})
    assert rowcall.values("ts") == moments


def test_where_picks_rows_and_stands_in_parentheses(db, rowcall):
    db.insert("a")
    rowcall.configure_job(where="v = 'a' OR v LIKE 'b%' -- a comment")
    rowcall.once()
    db.insert("a", "x", "bb")
    rowcall.once()
    rowcall.once()
    assert rowcall.values("id") == [2, 4]


def test_where_cannot_write(db, rowcall):
    rowcall.secret("shop-db", db.dsn("writer"))
    db.insert("a")
    rowcall.configure_job(start="beginning", where="nextval('t_id_seq') > 0")
    assert "read-only transaction" in rowcall.once(code=1).stderr


def test_columns_always_include_the_cursor_and_the_key(db, rowcall):
    db.execute("ALTER TABLE t ADD private text")
    db.execute("REVOKE SELECT ON t FROM reader; GRANT SELECT (id, ts, v) ON t TO reader")
    db.insert("a")
    rowcall.configure_job(cursor="ts", columns="v", start="beginning")
    rowcall.once()
    assert [set(row) for row in rowcall.rows()] == [{"id", "ts", "v"}]


def test_names_keep_their_case_and_may_be_keywords(db, rowcall):
    db.execute('CREATE SCHEMA "Shop"; CREATE TABLE "Shop"."Order" ("Id" int PRIMARY KEY, "select" text)')
    db.execute("""INSERT INTO "Shop"."Order" VALUES (1, 'a')""")
    rowcall.configure_job(table="Shop.Order", cursor="Id", columns="select", start="beginning")
    rowcall.once()
    assert rowcall.rows() == [{"Id": 1, "select": "a"}]


@pytest.mark.parametrize("cursor", ["id", "ts"])
@pytest.mark.parametrize("table", ["seen", "parts"])
def test_views_and_partitioned_tables_work(db, rowcall, table, cursor):
    db.execute(
        """CREATE TABLE parts (id bigserial, ts timestamptz DEFAULT now(), v text) PARTITION BY LIST (v);
           CREATE TABLE part_a PARTITION OF parts FOR VALUES IN ('a');
           CREATE TABLE part_b PARTITION OF parts DEFAULT;
           CREATE VIEW seen AS SELECT * FROM parts"""
    )
    rowcall.configure_job(table=table, cursor=cursor)
    rowcall.once()
    db.execute("INSERT INTO parts (v) VALUES ('a'), ('b'), ('a'), ('b')")
    rowcall.once()
    rowcall.once()
    assert sorted(rowcall.values("id")) == [1, 2, 3, 4]


def test_row_security_is_refused_unless_allowed(db, rowcall):
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (v = 'open')")
    db.insert("open", "hidden")
    rowcall.configure_job(start="beginning")
    assert "allow_row_security" in rowcall.once(code=1).stderr
    assert rowcall.rows() == []
    rowcall.configure_job(start="beginning", allow_row_security=True)
    rowcall.once()
    assert rowcall.values() == ["open"]


def test_row_security_that_is_turned_on_later_hides_nothing(db, rowcall):
    rowcall.configure_job(lookback=0)
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (v = 'open')")
    db.insert("hidden", "open")
    rowcall.service.wait_for_log("allow_row_security")
    db.execute("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
    rowcall.wait_for_values(["hidden", "open"])


def test_polling_goes_on_when_columns_come_and_go(db, rowcall):
    rowcall.configure_job(start="beginning")
    rowcall.start()
    db.insert("a")
    rowcall.wait_for_values([1], "id")
    db.execute("ALTER TABLE t ADD extra int DEFAULT 7, DROP v; INSERT INTO t DEFAULT VALUES")
    rowcall.wait_for_values([1, 2], "id")
    assert set(rowcall.rows()[1]) == {"id", "ts", "extra"}


@pytest.mark.parametrize("column", ["ts", "id"], ids=["cursor", "key"])
def test_losing_the_cursor_or_key_column_is_an_error(db, rowcall, column):
    rowcall.configure_job(cursor="ts", key="id")
    rowcall.start()
    rowcall.wait_for_poll()
    db.execute(f"ALTER TABLE t DROP {column}; INSERT INTO t DEFAULT VALUES")
    wait_until(lambda: f'has no column "{column}"' in (rowcall.job_status()["error"] or ""), "the error")


def test_big_numbers_keep_every_digit(db, rowcall):
    big, long = 9007199254740993, "123456789012345678901234.567890"
    db.execute("ALTER TABLE t ADD n numeric")
    db.execute("INSERT INTO t (id, n) SELECT id, %s FROM generate_series(%s - 1, %s) id", Decimal(long), big, big)
    sink = rowcall.file_sink(body={"id": "{{ id }}", "n": "{{ n }}", "text": "{{ id }}/{{ n }}"})
    rowcall.configure_job(sink, start="beginning", when=f"id = {big} and n = {long}")
    rowcall.once()
    assert rowcall.rows() == [{"id": big, "n": Decimal(long), "text": f"{big}/{long}"}]
    assert str(rowcall.job_status()["tables"][0]["cursor"]) == str(big)


@pytest.mark.parametrize("body", [None, {"row": "{{ $merge([$TriggerData]) }}"}], ids=["unparsed", "parsed"])
def test_odd_values_make_one_line_of_valid_json(db, rowcall, body):
    db.execute(
        r"""CREATE TYPE mood AS ENUM ('calm');
            CREATE TABLE odd AS SELECT 1 AS id, 'NaN'::float8 AS nan, '-infinity'::timestamptz AS never,
              '{1,NULL}'::int[] AS list, '\x00ff'::bytea AS bytes, int4range(1, 5) AS span, 'calm'::mood AS mood,
              E'{\r\n "a": "\\u0000"\n}'::json AS doc, E'line\nbreak \u00e5\U0001F600' AS text"""
    )
    rowcall.configure_job(rowcall.file_sink(body=body), table="odd", start="beginning")
    rowcall.once()
    row = {"id": 1, "nan": "NaN", "never": "-infinity", "list": [1, None], "bytes": "\\x00ff", "span": "[1,5)"}
    row |= {"mood": "calm", "doc": {"a": "\0"}, "text": "line\nbreak å😀"}
    assert rowcall.rows() == [{"row": row} if body else row]
    assert b"\r" not in rowcall.output_file.read_bytes()


def poll_past_three_rows(db, rowcall):
    rowcall.configure_job(lookback=0)
    rowcall.once()
    db.insert("a", "b", "c")
    rowcall.once()
    rowcall.once()


def test_a_restarted_sequence_stops_the_job_until_reset(db, rowcall):
    poll_past_three_rows(db, rowcall)
    db.execute("TRUNCATE t RESTART IDENTITY")
    db.insert("d", "e", "f", "g")
    assert "reset" in rowcall.once(code=1).stderr
    assert rowcall.job_status()["state"] == "stopped"
    rowcall.once(code=1)
    rowcall.run("reset", "j", "--to", "beginning")
    rowcall.once()
    assert rowcall.values() == list("abcdefg")


def test_a_sequence_set_back_by_setval_stops_the_job(db, rowcall):
    poll_past_three_rows(db, rowcall)
    db.execute("DELETE FROM t; SELECT setval('t_id_seq', 1, false)")
    rowcall.once()
    db.insert("d")
    assert "reset" in rowcall.once(code=1).stderr


def test_a_restore_of_older_data_stops_the_job(db, rowcall, new_cluster):
    poll_past_three_rows(db, rowcall)
    restored = new_cluster().create_database()
    restored.insert("a")
    rowcall.secret("shop-db", restored.dsn())
    assert "reset" in rowcall.once(code=1).stderr


@pytest.mark.parametrize(
    "change",
    ["DELETE FROM t WHERE id > 1", "DELETE FROM t", "TRUNCATE t", "ALTER SEQUENCE t_id_seq MAXVALUE 1000"],
)
def test_a_change_that_leaves_the_sequence_rising_is_no_error(db, rowcall, change):
    poll_past_three_rows(db, rowcall)
    db.execute(change)
    rowcall.once()
    db.insert("d")
    rowcall.once()
    assert rowcall.values() == list("abcd")


def test_another_table_stops_the_job_until_reset(db, rowcall):
    db.execute("CREATE VIEW other AS SELECT * FROM t")
    rowcall.configure_job(cursor="ts")
    rowcall.once()
    rowcall.configure_job(cursor="ts", table="other")
    db.insert("before")
    assert "reset" in rowcall.once(code=1).stderr
    rowcall.run("reset", "j", "--to", "now")
    rowcall.once()
    db.insert("after")
    rowcall.once()
    assert rowcall.values() == ["after"]


def test_a_disabled_job_catches_up_when_enabled(db, rowcall):
    rowcall.configure_job()
    rowcall.once()
    db.insert("a")
    rowcall.configure_job(enabled=False)
    rowcall.once()
    assert (rowcall.rows(), rowcall.job_status()["state"]) == ([], "paused")
    rowcall.configure_job()
    rowcall.once()
    assert rowcall.values() == ["a"]


def test_a_broken_job_stops_no_other(db, rowcall):
    db.insert("a")
    jobs = {"broken": rowcall.job(table="missing"), "good": rowcall.job(start="beginning")}
    rowcall.configure(jobs=jobs, sinks={"out": rowcall.file_sink()})
    assert "missing" in rowcall.once(code=1).stderr
    assert rowcall.values() == ["a"]
    assert {job["name"]: job["state"] for job in rowcall.status()["jobs"]} == {"broken": "failing", "good": "ok"}


def test_one_agent_serves_several_databases_and_job_picks_one(cluster, db, rowcall):
    other = cluster.create_database()
    db.insert("here")
    other.insert("there")
    rowcall.secret("other-db", other.dsn())
    rowcall.configure(
        databases={name: {"connection": {"secret": f"{name}-db"}} for name in ("shop", "other")},
        jobs={name: rowcall.job(database=name, start="beginning") for name in ("shop", "other")},
        sinks={"out": rowcall.file_sink()},
    )
    rowcall.once("--job", "other")
    assert rowcall.values() == ["there"]
    rowcall.once()
    assert rowcall.values() == ["there", "here"]


def printed(process):
    return [row["v"] for row in json_lines(process.stdout_file)]


def test_tail_prints_new_rows_with_no_config_and_no_state(db, offline):
    db.insert("history")
    tail = offline.spawn("tail", "t", "--interval", "50ms", env=db.environment())
    wait_until(lambda: db.insert("probe") and printed(tail), "tail's first row")
    slow = db.begin()
    slow.insert("late")
    db.insert("early")
    wait_until(lambda: "early" in printed(tail), "the early row")
    slow.execute("COMMIT")
    wait_for_value(lambda: [value for value in printed(tail) if value != "probe"], ["early", "late"])
    tail.stop(signal.SIGINT)
    assert list(offline.folder.glob("*.db*")) == []


def test_tail_takes_a_cursor_a_filter_a_start_and_a_connection(db, offline):
    db.insert("a", "skip", "b")
    options = ["--cursor", "ts", "--where", "v <> 'skip'", "--start", "beginning", "--connection", db.dsn()]
    tail = offline.spawn("tail", "public.t", *options)
    wait_for_value(lambda: printed(tail), ["a", "b"])
    tail.stop()


def test_tail_of_a_missing_table_fails(db, offline):
    assert "missing" in offline.run("tail", "missing", env=db.environment(), code=1).stderr
