"""`rowcall test`: whether a row fires, when it runs, and what each sink gets."""

import json

import pytest

RELEASE = "data.changed.v.newVal = 'RELEASED'"


def configure(rowcall, body="{{ $Event.event }}", **keys):
    rowcall.configure_job(sink=rowcall.file_sink(body=body, format="text"), **keys)


def trial(rowcall, row=None, old=None, *more, code=0):
    """The labelled lines, and under "sink" the last line of the preview."""
    options = [word for name, value in (("--row", row), ("--old", old)) if value for word in (name, json.dumps(value))]
    head, _, sinks = rowcall.run("test", "j", *options, *more, code=code).stdout.partition("\n\n")
    lines = {label: text.strip() for label, text in (line.split(":", 1) for line in head.splitlines())}
    return lines | {"sink": sinks.splitlines()[-1].strip() if sinks else None}


def test_the_newest_watched_row_is_shown_and_nothing_is_sent(db, rowcall):
    db.insert("a", "b", "hidden")
    rowcall.configure_job(columns="v", where="v <> 'hidden'")
    assert rowcall.run("test", "j").stdout.splitlines() == [
        "event: insert of t",
        'row:   {"id":2,"v":"b"}',
        "fires: yes",
        "runs:  at once",
        "",
        'sink "out" (file):',
        f"  append to {rowcall.output_file}",
        '  {"id":2,"v":"b"}',
    ]
    assert not rowcall.output_file.exists() and not rowcall.state_file.exists()


def test_an_empty_table_asks_for_a_row(rowcall):
    configure(rowcall)
    expected = """rowcall: t has no row\nhint: make one up, as in --row '{"id": 1}'\n"""
    assert rowcall.run("test", "j", code=1).stderr == expected


def test_a_given_row_needs_no_database(rowcall):
    rowcall.secret("shop-db", "host=/nonexistent")
    configure(rowcall, body="{{ v }}")
    shown = trial(rowcall, {"id": 1, "v": "a"})
    assert shown["note"].startswith("going on without the table's key, time zone and `where`: cannot connect")
    assert shown["sink"] == "a"


@pytest.mark.parametrize(
    ("keys", "old", "fires"),
    [
        ({"when": RELEASE}, {"v": "DRAFT"}, f"yes, since `when` holds: {RELEASE}"),
        ({"when": RELEASE}, {"ts": None}, f"no, since `when` is false: {RELEASE}"),
        ({}, {"v": "RELEASED"}, "no, since no column changed"),
        ({"cursor": "ts"}, {"ts": None}, 'no, since only "ts" changed, which the job ignores'),
        ({"changed": "v"}, {"ts": None}, 'no, since "ts" changed, and the job waits for a change of "v"'),
        ({}, None, 'no, since "insert" is not in the job\'s events; --old makes it an update'),
        ({"where": "id > 7"}, {"v": "DRAFT"}, "no, since the row does not pass `where`"),
    ],
)
def test_it_says_why_an_update_fires_or_not(rowcall, keys, old, fires):
    configure(rowcall, events="update", **keys)
    shown = trial(rowcall, {"id": 7, "ts": "2026-01-01T00:00:00Z", "v": "RELEASED"}, old)
    assert (shown["fires"], shown["sink"]) == (fires, "update" if fires.startswith("yes") else None)


def test_crossing_where_turns_an_update_into_an_insert_or_a_delete(rowcall):
    configure(rowcall, body="{{ $Event.event & ' ' & $Event.reason & ' ' & v }}", events="*", where="t.v = 'in'")
    assert trial(rowcall, {"id": 1, "v": "in"}, {"v": "out"})["sink"] == "insert filter in"
    assert trial(rowcall, {"id": 1, "v": "out"}, {"v": "in"})["sink"] == "delete filter in"


def test_a_delete_takes_its_row_from_either_option(rowcall):
    configure(rowcall, body="{{ data.oldData.v }}", events="delete")
    assert trial(rowcall, {"v": "a"})["sink"] == "a"
    assert trial(rowcall, None, {"v": "b"}, "--event", "delete")["sink"] == "b"


@pytest.mark.parametrize(
    ("due", "value", "runs"),
    [
        ({"offset": "-1d", "at": "10:00", "timezone": "Europe/Oslo"}, "2099-07-02", "at 2099-07-01T08:00:00.000Z, in "),
        ({}, "2001-01-01", "at once"),
        ({"if_past": "skip"}, "2001-01-01", "never, since 2001-01-01T00:00:00.000Z has passed"),
        ({}, None, "never, since the column of `due` holds no date"),
    ],
)
def test_it_says_when_a_row_is_due(rowcall, due, value, runs):
    configure(rowcall, due={"column": "ts"} | due)
    assert trial(rowcall, {"id": 1, "ts": value})["runs"].startswith(runs)


def test_it_names_debounce_delay_and_recheck(rowcall):
    configure(rowcall, debounce=2, delay="3w", recheck=True)
    runs = trial(rowcall, {"id": 1})["runs"]
    assert runs.startswith("once the entity has been quiet for 2s, or after 10s at most; then at 2")
    assert runs.endswith(", in 21d, if the row still passes then")


def test_a_sinks_own_condition_is_shown(rowcall):
    rowcall.configure_job(sink=rowcall.file_sink(when="id > 1"))
    assert trial(rowcall, {"id": 1})["sink"] == "nothing, since its `when` is false: id > 1"


def test_a_failing_condition_or_template_exits_with_1(rowcall):
    configure(rowcall, when="v + 1")
    assert trial(rowcall, {"v": "a"}, code=1)["fires"].startswith("as a failed run, since `when` fails: ")
    configure(rowcall, body="{{ v + 1 }}")
    assert "\n  fails: " in rowcall.run("test", "j", "--row", '{"v": "a"}', code=1).stdout


def test_one_of_several_tables_can_be_chosen(db, rowcall):
    db.execute("CREATE TABLE u (id serial PRIMARY KEY, status text)")
    configure(rowcall, body="{{ trigger.collection }}", table=["t", "u"])
    shown = trial(rowcall, {"id": 1, "staus": "a"}, None, "--table", "u")
    assert (shown["sink"], shown["note"]) == ("u", 'u has no column "staus"; did you mean "status"?')


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("k", 'the configuration has no job "k"'),
        ("j --row [1]", "--row: not a JSON object"),
        ("j --event update", "an update needs --old"),
        ("j --event insert --old {}", "--old is for updates"),
        ("j --event upsert", '--event must be insert, update, delete or import, not "upsert"'),
        ("j --table u", 'job "j" has no table "u"'),
    ],
)
def test_wrong_usage(rowcall, words, message):
    configure(rowcall)
    assert rowcall.run("test", *words.split(), code=2).stderr.splitlines()[0] == f"rowcall: {message}"
