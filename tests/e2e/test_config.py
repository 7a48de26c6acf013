"""Reading the configuration, as `check --offline` and `test` show it. No database is needed."""

import json
import re

import pytest

DATABASES = {"shop": {"connection": "host=/nonexistent"}}
SINK = {"type": "file", "path": "-", "body": "{{ $Event }}"}
JOB = {"table": "t", "cursor": "id", "sinks": "out"}
TABLELESS = {"table": None, "cursor": None}


def configure(offline, agent=None, sink=None, **keys):
    offline.configure(agent=agent, databases=DATABASES, jobs={"j": JOB | keys}, sinks={"out": sink or SINK})


def report(offline, code=78, **options):
    return offline.run("check", "--offline", "-c", "rowcall.toml", code=code, **options).stdout


def messages(offline, code=78):
    return re.findall(r"(?m)^\S+:\d+: (.*)", report(offline, code))


def test_all_errors_come_at_once_in_the_order_of_the_file(offline):
    offline.write(
        "rowcall.toml",
        """[jobs.orders]
table = "orders"
cursor = "id"
intervall = 5
lookback = "5 minutes"
sinks = ["epr"]

[sinks.erp]
type = "file"
path = "-"

[databases.shop]
connection = { env = "SHOP_DB" }
""",
    )
    assert (
        report(offline)
        == """rowcall.toml:4: job "orders": unknown key "intervall"
hint: did you mean "interval"?
rowcall.toml:5: job "orders": lookback: "5 minutes" is not a duration
hint: write seconds as a number, or use ms, s, m, h, d and w, as in "90s" or "1h30m"
rowcall.toml:6: job "orders": there is no sink "epr"
hint: did you mean "erp"?
rowcall.toml:13: database "shop": connection: the environment variable SHOP_DB is not set
4 errors, 0 warnings
"""
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cursor": None, "lookback": 5}, "lookback has no effect without a cursor"),
        (TABLELESS, "table is missing"),
        ({"table": []}, "table is an empty list"),
        ({"table": "t; DROP"}, 'table: "t; DROP" is not a valid name'),
        ({"table": ["t", {"name": "t"}]}, "table t is listed twice"),
        ({"table": [{"name": "t", "columns": "v"}]}, 'unknown key "columns"'),
        ({"sinks": None}, "sinks is missing"),
        ({"sinks": ["out", "out"]}, 'sinks lists "out" twice'),
        ({"database": "other"}, 'there is no database "other"'),
        ({"key": "a, b"}, 'key: "a, b" is not one name'),
        ({"interval": 0}, "interval must be at least 1ms"),
        ({"max_rows_per_poll": 0}, "max_rows_per_poll must be a whole number of at least 1"),
        ({"max_backlog": "1 gig"}, 'max_backlog: "1 gig" is not a size'),
        ({"enabled": "no"}, "enabled must be true or false"),
        ({"start": True}, 'start must be "now", "beginning" or a value of the cursor'),
        ({"events": "updates", "changed": "v"}, 'unknown event "updates"'),
        ({"changed": "v"}, "changed has no effect without updates"),
        ({"events": "delete", "ignore": []}, "ignore has no effect without updates"),
        ({"sweep": 5, "cursor": None}, "sweep has no effect without a cursor"),
        ({"sweep": False, "events": "*"}, "sweep cannot be false in a job that watches updates or deletes"),
        ({"sweep": False, "sweep_rows": 5}, "sweep_rows has no effect with sweep = false"),
        ({"sweep_rows": 5, "events": "*"}, "sweep_rows has no effect with updates or deletes"),
        ({"sweep_rows": "most"}, 'sweep_rows must be a number or "all"'),
        ({"sweep_rows": 0}, "sweep_rows must be a whole number of at least 1"),
        ({"events": "*", "cursor": None, "lookback": 1}, "lookback has no effect without a cursor"),
        ({"events": "*", "cursor": None, "start": 5}, "start is a cursor value, but table t has no cursor"),
        ({"events": "*", "columns": "a", "changed": "b"}, 'changed names "b", which is not among columns'),
        ({"columns": "a", "due": {"column": "b"}}, 'due names "b", which is not among columns'),
        ({"import_threshold": 5}, 'import_threshold needs "import" in events'),
        ({"events": ["create", "import"]}, 'the event "import" never happens without import_threshold'),
        ({"debounce_max": 5}, "debounce_max has no effect without debounce"),
        ({"replace_pending": True}, "replace_pending has no effect without delay or due"),
        ({"delay": 5, "due": {"column": "ts"}}, "due and delay cannot be used together"),
        ({"due": "ts"}, "due must be a table"),
        ({"due": {"column": "ts", "at": "10am"}}, 'at: "10am" is not a time of day'),
        ({"events": "update", "due": {"column": "ts", "existing": True}}, 'due.existing needs "insert" in events'),
        ({"timezone": "Oslo"}, 'timezone: unknown time zone "Oslo"'),
        ({"schedule": "@daily", "interval": 5}, "schedule and interval cannot be used together"),
        ({"schedule": "0 24 * * *"}, 'schedule: the hour must be from 0 to 23, not "24"'),
        (TABLELESS | {"schedule": "@daily", "where": "true"}, "where has no effect without a table"),
        ({"webhook_token": "abcdefgh"}, "webhook_token has no effect without listen in [agent]"),
    ],
)
def test_a_wrong_job_gets_one_error(offline, keys, message):
    configure(offline, **keys)
    assert messages(offline) == [f'job "j": {message}']


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listen": "localhost"}, 'listen: "localhost" is not an address with a port'),
        ({"listen": "::1:80"}, 'listen: "::1:80" is not an address with a port'),
        ({"token": "abcdefgh"}, "token has no effect without listen"),
        ({"listen": 9464, "token": ""}, "token is empty"),
        ({"log_level": "warning"}, 'log_level must be "debug", "info", "warn" or "error", not "warning"'),
        ({"state": "~/x.db"}, 'state: "~" is not expanded in paths'),
        ({"include": "."}, "include: . is a folder"),
    ],
)
def test_a_wrong_agent_gets_one_error(offline, keys, message):
    configure(offline, agent=keys)
    assert messages(offline) == [f"agent: {message}"]


@pytest.mark.parametrize(
    "keys",
    [
        TABLELESS | {"schedule": "@hourly", "timezone": "Europe/Oslo"},
        TABLELESS | {"webhook_token": "abcdefgh", "delay": "1m"},
        {"cursor": None, "table": [{"name": "a", "cursor": "id"}, {"name": "s.b", "cursor": "ts", "key": ["x", "y"]}]},
        {"cursor": None, "events": "*", "ignore": [], "sweep": 0.5},
        {"columns": "v", "entity": "id", "start": -5},
    ],
)
def test_a_right_job_is_accepted(offline, keys):
    configure(offline, agent={"listen": "[::1]:9464"}, **keys)
    assert report(offline, 0) == "0 errors, 0 warnings\n"


def test_a_job_with_more_than_inserts_needs_sinks_with_a_body(offline):
    configure(offline, sink={"type": "file", "path": "-"}, events=["insert", "delete"])
    assert messages(offline) == ['job "j": sink "out" needs a body, since this job has more than inserts']


@pytest.mark.state_file
def test_a_job_must_choose_among_several_databases(offline):
    offline.configure(databases=DATABASES | {"crm": {"connection": ""}}, jobs={"j": JOB}, sinks={"out": SINK})
    assert 'database is missing\nhint: there are several, so name "shop" or "crm"\n' in report(offline)


def test_names_must_be_safe_in_urls(offline):
    offline.configure(databases=DATABASES, jobs={'"a/b"': JOB}, sinks={"out": SINK})
    assert messages(offline) == ['"a/b" cannot be the name of a job']


def test_a_password_in_the_file_is_a_warning_that_only_check_shows(offline):
    databases = {"shop": {"connection": "host=/nonexistent password=canary"}}
    offline.configure(databases=databases, jobs={"j": JOB}, sinks={"out": SINK})
    assert messages(offline, 0) == ['warning: database "shop": the password is written in the file']
    assert offline.run("test", "j", "--row", "{}").stderr == ""


def test_included_files_are_read_once_and_their_paths_start_at_themselves(offline):
    offline.write("a[1]/main.toml", '[agent]\ninclude = ["jobs.d/*.toml", "jobs.d/j.toml", "*.toml", "none/*"]')
    offline.write("a[1]/jobs.d/j.toml", '[jobs.j]\nschedule = "@daily"\nsinks = "out"')
    offline.write("a[1]/jobs.d/out.toml", '[sinks.out]\ntype = "file"\npath = "rows"')
    assert f"append to {offline.folder}/a[1]/jobs.d/rows\n" in offline.run("test", "j", "-c", "a[1]/main.toml").stdout


def test_an_included_file_cannot_define_a_name_again_or_set_the_agent(offline):
    offline.write("rowcall.toml", '[agent]\ninclude = ["more.toml", "gone.toml"]\n[databases.a]\nconnection = ""')
    offline.write("more.toml", '[databases.a]\nconnection = ""\n[agent]\nretention = 1')
    assert report(offline).splitlines() == [
        "cannot read gone.toml: No such file or directory",
        'more.toml:1: database "a" is defined twice',
        "hint: the first is at rowcall.toml:3",
        "more.toml:3: [agent] belongs in the main file, not in an included one",
        "3 errors, 0 warnings",
    ]


def test_a_broken_include_does_not_make_its_names_look_missing(offline):
    offline.write("sinks.toml", "[sinks.out]\npassword = canary")
    offline.configure(agent={"include": "sinks.toml"}, databases=DATABASES, jobs={"j": JOB})
    assert messages(offline) == ["not valid TOML at column 12: could not determine value type"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n")])
def test_a_file_saved_on_windows_reads_the_same(offline, encoding, newline):
    text = '[jobs.j]\nschedule = "@daily"\nsinks = "o"\n[sinks.o]\ntype = "file"\npath = "-"\nformat = "text"\n'
    offline.config_file.write_bytes((text + 'body = """\né"""\n').replace("\n", newline).encode(encoding))
    assert offline.run("test", "j").stdout.endswith("  append to stdout\n  é\n")


def test_utf16_is_refused_by_name(offline):
    offline.config_file.write_text("[agent]\n", encoding="utf-16")
    assert report(offline).startswith("rowcall.toml is not UTF-8 text\nhint: save it as UTF-8\n")


def secret_seen_by_a_command(offline, reference, env=None):
    sink = {"type": "shell", "command": 'printf %s "$S" > seen', "directory": ".", "env": {"S": reference}}
    offline.configure(databases={}, jobs={"j": {"schedule": "@yearly", "sinks": "out"}}, sinks={"out": sink})
    offline.run("fire", "j", "--row", "{}", env=env)
    offline.once(env=env)
    return (offline.folder / "seen").read_bytes()


@pytest.mark.parametrize("saved", ["s3cret", "s3cret\n", "s3cret\r\n", "\ufeffs3cret\r\n\r\n"])
def test_a_secret_file_reads_the_same_however_it_was_saved(offline, saved):
    offline.secret("token", saved)
    assert secret_seen_by_a_command(offline, {"secret": "token", "prefix": "Bearer "}) == b"Bearer s3cret"


def test_systemd_credentials_come_before_the_secrets_folder(offline):
    offline.secret("token", "from the folder")
    credentials = offline.write("credentials/token", "from systemd").parent
    assert secret_seen_by_a_command(offline, {"secret": "token"}, {"CREDENTIALS_DIRECTORY": credentials}) == b"from systemd"


def test_status_works_without_the_secrets(offline):
    offline.configure_job()
    assert [job["name"] for job in offline.status()["jobs"]] == ["j"]
    assert messages(offline) == [
        f'database "shop": connection: cannot read {offline.folder}/secrets/shop-db: No such file or directory'
    ]


def test_the_json_log_has_one_object_a_line(offline):
    configure(offline, agent={"log_format": "json"})
    lines = [json.loads(line) for line in offline.once(code=1).stderr.splitlines()]
    (error,) = (line for line in lines if line.get("job") == "j")
    assert (error["level"], error["time"][-1]) == ("error", "Z")
    assert "cannot connect" in error["message"]


@pytest.mark.parametrize("is_journal", [True, False])
def test_the_journal_gets_levels_and_no_second_timestamp(offline, is_journal):
    configure(offline)
    with open(offline.folder / "stream", "w+") as stream:
        status = (offline.folder / ("stream" if is_journal else "rowcall.toml")).stat()
        offline.spawn("run", "--once", env={"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}, stderr=stream).wait()
    lead = "<3>" if is_journal else r"\d{4}-\S+Z error "
    assert re.match(lead + 'job "j": .*cannot connect', (offline.folder / "stream").read_text())
