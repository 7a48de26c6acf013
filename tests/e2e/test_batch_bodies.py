"""`batch_body` with `$Events`, `format = "ndjson"`, and one mail for many rows."""

import html
import json
from urllib.parse import parse_qsl

import pytest

from support.delivering import HOSTILE, complaints, deliver, failure_of

SAVE = {"type": "shell", "command": "cat >> got"}
TWO_LINES = [{"index": "{{ id }}"}, {"v": "{{ v }}", "list": [1, 2]}]


def saved(rowcall):
    return (rowcall.folder / "got").read_text()


def test_an_envelope_holds_a_list_however_many_events_there_are(db, rowcall, receiver):
    db.insert("a", HOSTILE, "c")
    envelope = {"count": "{{ $count($Events) }}", "records": "{{ $Events.data.newData.v[] }}"}
    deliver(rowcall, receiver.sink(batch=2, batch_body=envelope))
    assert [request.json for request in receiver.requests] == [
        {"count": 2, "records": ["a", HOSTILE]},
        {"count": 1, "records": ["c"]},
    ]


def test_an_item_of_events_is_the_event_with_its_body(db, rowcall, receiver):
    db.insert("a")
    deliver(rowcall, receiver.sink(batch=2, body="{{ $Event }}", batch_body="{{ $Events }}"))
    ((item,),) = [request.json for request in receiver.requests]
    body = item.pop("body")
    assert item == body and item["id"] == receiver.requests[0].id


def test_batch_body_stands_in_for_the_body_that_deletes_need(db, rowcall, receiver):
    db.insert("a", "b")
    sink = receiver.sink(batch=10, batch_body="{{ $Events.[event, data.oldData.v] }}")
    deliver(rowcall, sink, events=["delete"])
    db.execute("DELETE FROM t")
    rowcall.once()
    assert [request.json for request in receiver.requests] == [[["delete", "a"], ["delete", "b"]]]


def test_a_batch_may_be_text_or_a_form(db, rowcall, receiver):
    db.insert("a", "b&c")
    keys = {"batch": 5, "format": "form", "batch_body": {"text": "{{ $join($Events.data.newData.v, ', ') }}"}}
    sinks = {
        "out": receiver.sink(**keys),
        "save": SAVE | keys | {"format": "text", "body": "- {{ v }}", "batch_body": "{{ $join($Events.body, ' ') }}"},
    }
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    rowcall.once()
    assert [parse_qsl(request.body.decode()) for request in receiver.requests] == [[("text", "a, b&c")]]
    assert saved(rowcall) == "- a - b&c"


def test_a_command_gets_a_json_batch_body_as_one_line(db, rowcall):
    db.insert(*"abc")
    deliver(rowcall, SAVE | {"batch": 2, "batch_body": {"v": "{{ $Events.data.newData.v[] }}"}})
    assert saved(rowcall) == '{"v":["a","b"]}\n{"v":["c"]}\n'


@pytest.mark.parametrize("kind", ["http", "shell", "email"])
def test_a_row_that_breaks_batch_body_fails_alone_in_the_end(db, rowcall, receiver, mail_server, kind):
    db.insert("1", "many", "3")
    sink = {"http": receiver.sink(), "shell": SAVE, "email": mail_server.sink()}[kind]
    keys = {"batch": 5, "batch_body": "{{ $sum($Events.$number(data.newData.v)) }}", "retry": ["1m"]}
    deliver(rowcall, sink | keys, code=1)
    rowcall.advance_clock(61)
    assert "not a number" in failure_of(rowcall, sink | keys)
    assert rowcall.sink_status()["delivered"] == 2


@pytest.mark.parametrize("batch", [1, 5])
def test_ndjson_has_a_line_for_each_item(db, rowcall, receiver, batch):
    db.insert("a\nb", "c")
    keys = {"format": "ndjson", "body": TWO_LINES}
    sinks = {
        "http": receiver.sink(batch=batch, **keys),
        "shell": SAVE | keys | {"batch": batch},
        "file": rowcall.file_sink(**keys),
        "stdout": rowcall.file_sink(path="-", **keys),
    }
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    printed = rowcall.once().stdout
    lines = '{"index":1}\n{"v":"a\\nb","list":[1,2]}\n{"index":2}\n{"v":"c","list":[1,2]}\n'
    assert b"".join(request.body for request in receiver.requests).decode() == lines
    assert [request.headers["Content-Type"] for request in receiver.requests] == (
        ["application/x-ndjson"] * (2 if batch == 1 else 1)
    )
    assert saved(rowcall) == rowcall.output_file.read_text() == printed == lines


@pytest.mark.parametrize("keys", [{}, {"batch_body": "{{ $Events.data.newData }}"}], ids=["default", "batch_body"])
def test_ndjson_of_rows_has_a_line_for_each(db, rowcall, receiver, keys):
    db.insert(*"abc")
    deliver(rowcall, receiver.sink(format="ndjson", batch=2, **keys))
    bodies = [request.body.split(b"\n") for request in receiver.requests]
    assert [[line and json.loads(line)["v"] for line in body] for body in bodies] == [["a", "b", b""], ["c", b""]]


def test_a_batch_is_one_mail_with_a_line_for_each_row(db, rowcall, mail_server):
    db.insert(*"abc")
    deliver(rowcall, mail_server.sink(batch=2, body="- {{ v }}"))
    assert [(mail.message["Subject"], mail.part()) for mail in mail_server.mails] == [
        ("j: 2 events", "- a\n- b\n"),
        ("j: 1 event", "- c\n"),
    ]


def test_a_digest_reads_events_everywhere_and_values_stay_text(db, rowcall, mail_server):
    db.insert("a", HOSTILE)
    values = "{{ $join($Events.data.newData.v, '|') }}"
    keys = {"subject": values, "batch_body": "Rows: " + values, "html": f"<pre>{values}</pre>"}
    deliver(rowcall, mail_server.sink(batch=10, to="{{ $Events[0].job }}@example.com", **keys))
    (mail,) = mail_server.mails
    expected = "a|" + HOSTILE.replace("\r\n", "\n")
    assert mail.recipients == ["j@example.com"] and "X-Evil" not in mail.message
    assert mail.message["Subject"].split() == expected.split()
    assert mail.part() == "Rows: " + expected
    assert "<b>" not in mail.part("html") and html.unescape(mail.part("html")) == f"<pre>{expected}</pre>"


def test_a_digest_keeps_its_message_id_only_with_the_same_events(db, rowcall, mail_server):
    db.insert(*"abc")
    mail_server.script = ["554 not now"] * 2
    deliver(rowcall, mail_server.sink(batch=10, retry=["1m"] * 9), code=1)
    rowcall.advance_clock(61)
    rowcall.once(code=1)
    rowcall.advance_clock(61)
    deliver(rowcall, mail_server.sink(batch=2, retry=["1m"] * 9))
    first, again, smaller, rest = (mail.message["Message-ID"] for mail in mail_server.mails)
    assert first == again and len({first, smaller, rest}) == 3


def test_test_shows_a_batch_of_one(db, rowcall, receiver, mail_server):
    db.insert("a")
    keys = {"batch": 5, "format": "json", "batch_body": {"records": "{{ $Events.data.newData.v[] }}"}}
    sinks = {"http": receiver.sink(**keys), "shell": SAVE | keys, "email": mail_server.sink(**keys)}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    assert rowcall.run("test", "j").stdout.count('{"records":["a"]}') == 3


HTTP = {"type": "http", "url": "http://localhost/"}
EMAIL = {"type": "email", "url": "smtp://localhost", "from": "a@example.com", "to": "b@example.com"}
ONE_EVENT = "there is no $Events here, since this is for one event"


@pytest.mark.parametrize(
    "sink, complaint",
    [
        (HTTP | {"batch_body": "{{ $Events }}"}, "batch is missing"),
        (HTTP | {"batch": 2, "batch_body": {"v": "{{ v }}"}}, "batch_body: {{ v }} has no one row to read in a batch"),
        (
            SAVE | {"batch": 2, "batch_body": "{{ $TriggerData }}"},
            "batch_body: {{ $TriggerData }} has no one row to read in a batch",
        ),
        (HTTP | {"batch": 2, "body": "{{ $Events }}"}, f"body: {ONE_EVENT}"),
        (HTTP | {"batch": 2, "when": "$count($Events) > 1"}, f"when: {ONE_EVENT}"),
        (EMAIL | {"subject": "{{ $count($Events) }}"}, f"subject: {ONE_EVENT}"),
        (EMAIL | {"batch": 2, "to": "{{ v }}"}, "to: {{ v }} has no one row to read in a batch"),
        (
            EMAIL | {"batch": 2, "attachments": [{"column": "v", "filename": "a"}]},
            "attachments: there is no one row to read in a batch",
        ),
        ({"type": "file", "path": "a", "batch_body": "1"}, "batch_body has no effect on a sink of type file"),
    ],
)
def test_a_template_in_the_wrong_place_is_refused(offline, sink, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, sink, "--offline") == [complaint]
