"""[vars], checks and tests that need neither secrets nor a database, and the JSON Schema."""

import json
import tomllib

import jsonschema
import pytest

from support import ROOT

EXAMPLES = sorted(path.name for path in (ROOT / "conf").glob("*.toml"))
NOWHERE = {"shop": {"connection": {"secret": "missing"}}}


def with_vars(offline, variables, sink, **job):
    jobs = {"j": offline.job(**job)}
    offline.configure(f"[vars]\n{variables}", databases=NOWHERE, jobs=jobs, sinks={"out": sink})


def tried(offline, row, *options, job="j", **how):
    return json.loads(offline.run("test", job, "--offline", "--json", "--row", json.dumps(row), *options, **how).stdout)


def test_the_example_takes_its_values_from_the_environment(db, rowcall, receiver):
    db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, total numeric)")
    rowcall.use_example("vars.toml")
    rowcall.secret("erp-token", "erp-canary")
    rowcall.environment |= {"ERP_URL": f"{receiver.url}/v2", "LARGE_ORDER": "50"}
    assert rowcall.run("check").stdout.endswith("0 errors, 0 warnings\n")
    rowcall.once()
    db.execute("INSERT INTO orders (total) VALUES (49), (50)")
    rowcall.once()
    assert [(each.path, each.json) for each in receiver.requests] == [("/v2/orders/2", {"shop": "north", "total": 50})]


def test_a_var_starts_a_url_while_row_values_stay_escaped(offline):
    sink = {"type": "http", "url": "{{$Vars.erp}}/{{ v }}?{{ $Vars.query }}&x={{ $Vars.query & v }}"}
    with_vars(offline, 'erp = "https://erp.example.com/a/b"\nquery = "k=1"', sink)
    text = tried(offline, {"v": "../?"})["sinks"]["out"]["text"]
    assert text.startswith("POST https://erp.example.com/a/b/..%2F%3F?k=1&x=k%3D1..%2F%3F\n")


@pytest.mark.parametrize(
    "sink, shown",
    [
        ({"type": "sql", "statements": "SELECT {{ $Vars.odd }}"}, 'SELECT $1\n  $1 = "\'; \\"<x>"'),
        ({"type": "shell", "command": "echo {{ $Vars.odd }}"}, "ROWCALL_VALUE_1='; \"<x>"),
        ({"type": "file", "path": "/{{ $Vars.n }}", "body": '{"a": "{{ $Vars.odd }}"}'}, 'to /7\n{"a":"\'; \\"<x>"}'),
        ({"type": "file", "path": "-", "body": ["{{ $Vars.n }}", "{{ $Vars.list }}"]}, '[7,["a","b"]]'),
        ({"type": "nats", "url": "nats://{{ $Vars.name }}", "subject": "{{ $Vars.name }}.{{ v }}"}, "x.y.a%2Eb"),
        ({"type": "http", "url": "http://{{ $Vars.name }}/", "batch": 2, "headers": {"N": "{{ $Vars.n }}"}}, "N: 7"),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_a_var_is_text_in_an_address_and_a_value_in_code(offline, sink, shown):
    with_vars(offline, 'odd = "\'; \\"<x>"\nn = 7\nlist = ["a", "b"]\nname = "x.y"', sink)
    assert shown in tried(offline, {"v": "a.b"})["sinks"]["out"]["text"]


@pytest.mark.parametrize(
    "variables, when, complaint",
    [
        ("limit = 1", "id > $Vars.limt", 'there is no $Vars.limt\nhint: did you mean "limit"?'),
        ("limit = 1", "id > $vars.limit", "did you mean $Vars?"),
        ('limit = { env = "UNSET" }', "true", 'rowcall.toml:2: var "limit": the environment variable UNSET is not set'),
        ('limit = { env = "LIMIT", default = 1 }', "true", "LIMIT must be written like the default, as in 1"),
        ('limit = { secret = "s" }', "true", 'unknown key "secret"'),
        ('"erp-url" = 1', "true", "this cannot follow $Vars."),
    ],
)
def test_a_wrong_var_is_refused(offline, variables, when, complaint):
    with_vars(offline, variables, offline.file_sink(), when=when)
    assert complaint in offline.run("check", "--offline", env={"LIMIT": "many"}, code=78).stdout


def test_a_var_that_is_not_set_stops_only_the_commands_that_need_it(offline):
    with_vars(offline, 'erp = { env = "ERP" }', {"type": "http", "url": "{{ $Vars.erp }}/{{ id }}"})
    assert 'var "erp" has no value here' in offline.run("check", "--offline", "--no-secrets").stdout
    offline.run("status")
    assert '"erp"' in offline.run("test", "j", "--offline", "--row", "{}", code=78).stderr


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_passes_in_a_ci_without_secrets_or_a_database(offline, name):
    offline.use_example(name)
    assert offline.run("check", "--offline", "--no-secrets").stdout.endswith("0 errors, 0 warnings\n")
    row = {"id": 1, "day": "2031-01-01", "starts": "10:00", "starts_at": "2031-01-01T10:00:00Z"}
    for job in tomllib.loads(offline.config_file.read_text())["jobs"]:
        assert tried(offline, row, job=job, code=None)["reason"]
    assert not offline.state_file.exists()


def test_no_secrets_still_finds_errors_and_needs_offline(offline):
    with_vars(offline, "", {"type": "http", "url": {"secret": "missing"}, "metod": "PUT"})
    assert offline.run("check", "--offline", "--no-secrets", code=78).stdout.endswith("1 error, 0 warnings\n")
    offline.run("check", "--no-secrets", code=2)


def test_an_offline_test_connects_to_nothing_and_tells_each_sinks_outcome(offline, new_proxy, cluster):
    proxy = new_proxy(cluster.port)
    sinks = {
        "erp": {"type": "http", "url": {"secret": "url"}, "headers": {"Key": {"env": "KEY"}}, "body": "{{ $Related }}"},
        "quiet": offline.file_sink(when="v = 'loud'", body="{{ v }}"),
        "broken": offline.file_sink(body="{{ v + 1 }}"),
        "copy": {"type": "sql", "mirror": "copy"},
        "rules": {"type": "lua", "rules_table": "rules"},
    }
    related = {"lines": "SELECT 1", "notes": "SELECT 2"}
    job = offline.job(events="update", key="id", where="id > 0", when="v = 'new'", related=related, sinks=list(sinks))
    connection = f"host=127.0.0.1 port={proxy.port}"
    offline.configure(databases={"shop": {"connection": connection}}, jobs={"j": job}, sinks=sinks)

    report = tried(offline, {"id": 1, "v": "new"}, "--old", '{"v": "old"}', "--related", '{"lines": [{"n": 1}]}', code=1)
    assert (report["fires"], report["reason"], report["runs"]) == (True, "`when` holds: v = 'new'", "at once")
    assert (report["event"], report["old"]) == ("update", {"id": 1, "v": "old"})
    outcomes = {name: each["outcome"] for name, each in report["sinks"].items()}
    assert outcomes == {"erp": "sent", "quiet": "skipped", "broken": "failed", "copy": "sent", "rules": "sent"}
    assert report["sinks"]["erp"]["body"] == {"lines": [{"n": 1}], "notes": []}
    assert report["sinks"]["erp"]["text"].startswith("POST [redacted]\nKey: [redacted]\n")
    assert [note.split()[0] for note in report["notes"]] == ["`where`", "$Related.notes"]

    report = tried(offline, {"id": 1, "v": "other"}, "--old", '{"v": "old"}')
    assert (report["fires"], report["reason"], report["sinks"]) == (False, "`when` is false: v = 'new'", {})
    assert "--row" in offline.run("test", "j", "--offline", code=2).stderr
    assert proxy.connections == 0


@pytest.fixture
def schema(offline):
    printed = json.loads(offline.run("schema").stdout)
    jsonschema.Draft7Validator.check_schema(printed)
    return printed


def test_every_example_fits_the_schema(schema):
    for path in [*(ROOT / "conf").glob("*.toml"), ROOT / "packaging" / "rowcall.toml"]:
        jsonschema.validate(tomllib.loads(path.read_text()), schema)


@pytest.mark.parametrize(
    "text",
    [
        "job.j.sinks = 'out'",
        "jobs.j = { sinks = 'out', intervall = 1 }",
        "jobs.j = { sinks = 'out', events = ['upsert'] }",
        "sinks.s = { type = 'file', path = '-', url = 'http://erp' }",
        "sinks.s = { type = 'http' }",
        "sinks.s = { type = 'http', url = 'http://erp', concurrency = 0 }",
    ],
)
def test_the_schema_refuses_what_the_parser_does(offline, schema, text):
    assert not jsonschema.Draft7Validator(schema).is_valid(tomllib.loads(text))
    offline.write("rowcall.toml", text)
    offline.run("check", "--offline", code=78)


def test_the_parser_reads_every_key_of_the_schema_and_each_has_a_description(offline, schema):
    groups = schema["properties"]
    tables = {"agent": groups["agent"]} | {f"{name}.x": groups[name]["additionalProperties"] for name in ("databases", "jobs")}
    types = {}
    for case in groups["sinks"]["additionalProperties"]["allOf"]:
        kind = case["if"]["properties"]["type"]["const"]
        tables[f"sinks.{kind}"], types[f"sinks.{kind}"] = case["then"], kind
    text = ""
    for name, table in tables.items():
        assert all(key["description"] for key in table["properties"].values())
        text += f"[{name}]\n" + "".join(f"{key} = '{types[name] if key == 'type' else 1}'\n" for key in table["properties"])
    offline.write("rowcall.toml", text)
    assert "unknown key" not in offline.run("check", "--offline", code=78).stdout


UNSET = 'x = { env = "NOT_SET" }'


@pytest.mark.parametrize(
    "sink",
    [
        {"type": "email", "url": "smtp://{{ $Vars.x }}", "from": "{{ $Vars.x }}", "to": "{{ $Vars.x }}"},
        {"type": "lua", "file": "{{ $Vars.x }}/rule.lua"},
        {"type": "kafka", "brokers": ["{{ $Vars.x }}"], "topic": "t", "properties": {"acks": "{{ $Vars.x }}"}},
    ],
    ids=lambda sink: sink["type"],
)
def test_what_an_unset_var_fills_in_is_not_checked(offline, sink):
    with_vars(offline, UNSET, sink)
    assert offline.run("check", "--offline", "--no-secrets").stdout.endswith("0 errors, 0 warnings\n")


@pytest.mark.parametrize("state", ["{{ $Vars.x }}/s.db", {"database": "ops"}], ids=["file", "postgres"])
def test_no_command_goes_to_another_state_for_want_of_a_var(offline, state):
    databases = {"ops": {"connection": "{{ $Vars.x }}"}}
    sinks = {"out": offline.file_sink()}
    offline.configure(f"[vars]\n{UNSET}", {"state": state}, databases, {"j": offline.job()}, sinks)
    assert "a var in it has no value here" in offline.run("status", code=78).stderr
    offline.run("check", "--offline", "--no-secrets")


def test_a_var_names_the_secrets_folder_and_json_masks_a_secret(rowcall):
    rowcall.write("other/token", "canary-value").chmod(0o600)
    sinks = {"out": {"type": "http", "url": "http://localhost/", "headers": {"T": {"secret": "token"}}}}
    agent = {"secrets": "{{ $Vars.folder }}"}
    rowcall.configure('[vars]\nfolder = "other"', agent, jobs={"j": {"schedule": "@daily", "sinks": "out"}}, sinks=sinks, databases={})
    shown = rowcall.run("test", "j", "--json", "--row", '{"v": ["canary-value"]}').stdout
    assert json.loads(shown)["row"] == {"v": ["[redacted]"]} and "canary" not in shown


@pytest.mark.parametrize("row", [{"id": 1}, {"id": 1, "at": "soon"}])
def test_a_row_without_a_date_for_due_is_a_failed_run(offline, row):
    with_vars(offline, "", offline.file_sink(), due={"column": "at"})
    result = tried(offline, row, code=1)
    assert (result["fires"], result["sinks"]) == (False, {})
    assert result["error"].startswith("`due` fails: ")
