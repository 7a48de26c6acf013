"""`envelope`: CloudEvents and Debezium's JSON. `scripts/compat cloud` also reads the first with its SDK."""

import json
import os
import subprocess

import pytest

from support.brokers import shared
from support.brokers.kafka import Kafka

ALL = ["insert", "update", "delete"]
# Reads requests as [{headers, body}], and prints the ids of their events once the SDK has validated each.
SDK = """
const { HTTP, CloudEvent } = require("cloudevents");
const events = JSON.parse(require("fs").readFileSync(0, "utf8")).flatMap((request) => HTTP.toEvent(request));
for (const event of events) new CloudEvent(event, true).validate();
console.log(JSON.stringify(events.map((event) => event.id)));
"""


def live_and_die(db, rowcall):
    """The row "old" is there at the start, and "new" comes, changes and goes."""
    db.insert("old")
    rowcall.once()
    for statement in ("INSERT INTO t (v) VALUES ('new')", "UPDATE t SET v = 'newer' WHERE id = 2", "DELETE FROM t WHERE id = 2"):
        db.execute(statement)
        rowcall.once()


def check_with_sdk(requests, ids):
    if modules := os.environ.get("ROWCALL_TEST_CLOUDEVENTS"):
        sent = [{"headers": {"content-type": each.headers["Content-Type"]}, "body": each.body.decode()} for each in requests]
        options = {"input": json.dumps(sent), "env": os.environ | {"NODE_PATH": modules}, "text": True}
        assert json.loads(subprocess.check_output(["node", "-e", SDK], **options)) == ids


def test_cloudevents_in_structured_mode(db, rowcall, receiver):
    rowcall.configure_job(receiver.sink(envelope="cloudevents"), events=ALL, start="beginning", columns=["id", "v"])
    live_and_die(db, rowcall)
    events = [request.json for request in receiver.requests]
    assert [(each["type"], each["subject"]) for each in events] == [
        ("rowcall.insert", "1"),
        ("rowcall.insert", "2"),
        ("rowcall.update", "2"),
        ("rowcall.delete", "2"),
    ]
    assert events[2].pop("time").endswith("Z")
    assert events[2] == {
        "specversion": "1.0",
        "id": receiver.requests[2].id,
        "source": "/rowcall/j/t",
        "type": "rowcall.update",
        "subject": "2",
        "datacontenttype": "application/json",
        "data": {
            "newData": {"id": 2, "v": "newer"},
            "oldData": {"id": 2, "v": "new"},
            "changed": {"v": {"newVal": "newer", "oldVal": "new"}},
        },
    }
    assert receiver.requests[0].headers["Content-Type"] == "application/cloudevents+json; charset=utf-8"
    check_with_sdk(receiver.requests, [request.id for request in receiver.requests])


def test_a_batch_of_cloudevents_with_odd_names_and_keys(db, rowcall, receiver):
    db.execute('CREATE TABLE "a b/ü" (k text PRIMARY KEY); GRANT SELECT ON "a b/ü" TO reader')
    db.execute("""INSERT INTO "a b/ü" VALUES (''), (E'a\\nb'), ('ü "x"')""")
    rowcall.configure_job(receiver.sink(envelope="cloudevents", batch=10), table='"a b/ü"', cursor=None, start="beginning")
    rowcall.once()
    (request,) = receiver.requests
    assert request.headers["Content-Type"] == "application/cloudevents-batch+json; charset=utf-8"
    assert [each.get("subject") for each in request.json] == [None, "a%0Ab", 'ü "x"']
    assert request.json[0]["source"] == "/rowcall/j/%22a%20b%2F%C3%BC%22"
    check_with_sdk([request], [each["id"] for each in request.json])


def test_debezium_events(db, rowcall):
    sink = rowcall.file_sink(envelope="debezium")
    rowcall.configure_job(sink, table="public.t", events=ALL, start="beginning", columns=["id", "v"])
    live_and_die(db, rowcall)
    new, newer = {"id": 2, "v": "new"}, {"id": 2, "v": "newer"}
    assert [(each["op"], each["before"], each["after"], each["source"]["snapshot"]) for each in rowcall.rows()] == [
        ("r", None, {"id": 1, "v": "old"}, "true"),
        ("c", None, new, "false"),
        ("u", new, newer, "false"),
        ("d", newer, None, "false"),
    ]
    last = rowcall.rows()[-1]
    assert list(last) == ["before", "after", "source", "op", "ts_ms"]
    assert abs(last["ts_ms"] / 1000 - float(db.value("SELECT extract(epoch FROM now())"))) < 600
    assert {"connector": "postgresql", "name": "j", "schema": "public", "table": "t"}.items() <= last["source"].items()
    assert (last["source"]["db"], last["source"]["txId"]) == (db.name, None)


@pytest.mark.parametrize("source", ["variable", "command"])
def test_debezium_names_the_database_wherever_its_name_comes_from(db, rowcall, source):
    connection = "" if source == "variable" else {"command": ["cat", "secrets/shop-db"]}
    rowcall.environment |= db.environment() if source == "variable" else {}
    db.insert("a")
    rowcall.configure_job(rowcall.file_sink(envelope="debezium"), databases={"shop": {"connection": connection}}, start="beginning")
    rowcall.once()
    assert rowcall.rows()[0]["source"]["db"] == db.name
    assert f'"db":"{db.name}"' in rowcall.run("test", "j").stdout.replace(": ", ":")


def test_debezium_names_the_transaction_of_a_captured_change(db, rowcall):
    rowcall.configure_job(rowcall.file_sink(envelope="debezium"), capture="trigger", cursor=None)
    db.execute(rowcall.run("capture", "j").stdout)
    rowcall.once()
    transaction = db.value("INSERT INTO t (v) VALUES ('a') RETURNING txid_current()")
    rowcall.once()
    assert [each["source"]["txId"] for each in rowcall.rows()] == [transaction]


@pytest.mark.parametrize("job", [{}, {"cursor": "ts"}, {"cursor": "v"}, {"events": ALL}])
def test_only_the_rows_from_before_the_start_are_reads_however_many_polls_they_take(db, rowcall, job):
    db.execute("INSERT INTO t (v) SELECT 'a' || n FROM generate_series(1, 2500) n")
    rowcall.configure_job(rowcall.file_sink(envelope="debezium"), start="beginning", max_rows_per_poll=1000, **job)
    rowcall.once()
    assert 0 < len(rowcall.rows()) < 2500
    db.insert("b")
    for _ in range(4):
        rowcall.once()
    assert {each["after"]["v"]: each["op"] for each in rowcall.rows()} == {f"a{n}": "r" for n in range(1, 2501)} | {"b": "c"}


def test_a_job_that_starts_now_has_no_reads_until_it_is_reset(db, rowcall):
    rowcall.configure_job(rowcall.file_sink(envelope="debezium"))
    rowcall.once()
    db.insert("a")
    rowcall.once()
    rowcall.run("reset", "j", "--to", "beginning")
    rowcall.once()
    assert rowcall.values("op") == ["c", "r"]


@pytest.mark.parametrize("envelope", ["debezium", "cloudevents"])
def test_the_example_of_envelopes_on_kafka(request, db, rowcall, envelope):
    kafka = shared(request, Kafka)
    topic = kafka.add_topic()
    substitutions = {"public.orders": "public.t", "kafka1:9092": kafka.address, "shop.orders": topic}
    rowcall.use_example("debezium.toml", substitutions | {'envelope = "debezium"': f'envelope = "{envelope}"'})
    live_and_die(db, rowcall)
    records = kafka.records(topic)
    if envelope == "cloudevents":
        assert [each.details["headers"] for each in records] == [{"content-type": "application/cloudevents+json; charset=utf-8"}] * 4
        return
    assert [(each.details["key"], each.body and json.loads(each.body)["op"]) for each in records] == [
        ('{"id":1}', "r"),
        ('{"id":2}', "c"),
        ('{"id":2}', "u"),
        ('{"id":2}', "d"),
        ('{"id":2}', None),
    ]


@pytest.mark.parametrize(
    ("sink", "job", "message"),
    [
        ({"envelope": "avro"}, {}, "cloudevents"),
        ({"envelope": "debezium", "body": "{{ v }}"}, {}, "envelope takes the place of body"),
        ({"envelope": "debezium", "format": "form"}, {}, "an envelope is JSON"),
        ({"envelope": "debezium"}, {"events": ["insert", "import"], "import_threshold": 5}, "no form for an import"),
        ({"envelope": "debezium"}, {"table": None, "cursor": None, "interval": None, "schedule": "* * * * *"}, "a schedule's tick"),
        ({"envelope": "debezium", "type": "sql", "path": None, "statements": ["SELECT 1"]}, {}, "envelope has no effect"),
    ],
)
def test_an_envelope_that_does_not_fit_is_refused(rowcall, sink, job, message):
    rowcall.configure_job(rowcall.file_sink(**sink), **job)
    checked = rowcall.run("check", "--offline", code=78)
    assert message in checked.stdout + checked.stderr
