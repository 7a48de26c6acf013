"""One bad row holds up no other, and a receiver's bad hour costs no row a try."""

import json
from urllib.parse import parse_qsl

import pytest

from support.delivering import assert_nowhere, complaints, deliver, failure_of, failures, outage_of
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until

TOKEN = {"access_token": "t0ken", "token_type": "Bearer"}


def as_json(value, status=200):
    return Reply(status, body=json.dumps(value).encode())


def statuses(rowcall):
    return sorted((run["status"], run["tries"]) for run in rowcall.runs() if run["status"] != "ok")


@pytest.mark.parametrize("status", [401, 403, 408, 521, 522, 523, 524])
def test_hours_of_this_status_cost_no_try_and_no_order(db, rowcall, receiver, status):
    db.insert(*"abc")
    receiver.respond = lambda request: status
    for _ in range(2):
        assert f"unreachable: HTTP {status}" in outage_of(rowcall, receiver.sink())
        rowcall.advance_clock(3600)
    receiver.respond = lambda request: 200
    rowcall.once()
    assert receiver.values() == list("abc")


def test_a_row_that_alone_is_forbidden_fails_alone(db, rowcall, receiver):
    db.insert("bad", "a")
    receiver.respond = lambda request: 403 if request.json["v"] == "bad" else 200
    assert failure_of(rowcall, receiver.sink()) == "HTTP 403"
    assert receiver.values() == ["a"]


def test_good_rows_do_not_wait_out_the_pauses_of_a_bad_one(db, rowcall, receiver):
    db.insert("bad")
    receiver.respond = lambda request: 503 if request.json["v"] == "bad" else 200
    rowcall.configure_job(receiver.sink(), start="beginning")
    rowcall.start()

    def has_long_pause():
        rowcall.advance_clock(61)
        return len(receiver.requests) >= 9

    wait_until(has_long_pause, "a pause of a minute")
    db.insert(*"abc")
    wait_for_value(receiver.values, list("abc"))
    db.insert("d")
    wait_for_value(receiver.values, list("abcd"))


@pytest.mark.parametrize("refusal", [as_json({"errors": True}), 413], ids=["expect", "413"])
def test_a_batch_that_one_row_spoils_is_split_at_once(db, rowcall, receiver, refusal):
    values = ["bad" if n == 700 else str(n) for n in range(1000)]
    db.insert(*values)
    taken = []
    receiver.respond = lambda r: refusal if "bad" in r.json else taken.extend(r.json) or as_json({"errors": False})
    deliver(rowcall, receiver.sink(body="{{ v }}", batch=1000, expect="errors = false", retry=["1h"]), code=1)
    assert taken == [value for value in values if value != "bad"]
    assert statuses(rowcall) == [("queued", 1)]
    assert len(receiver.requests) < 30  # Two for each halving, and the poll may bring the rows in pages.


def test_a_batch_that_is_merely_too_large_costs_no_try(db, rowcall, receiver):
    db.insert_many(100)
    receiver.respond = lambda request: 413 if len(request.json) > 30 else 200
    deliver(rowcall, receiver.sink(batch=100))
    assert [row["id"] for request in receiver.accepted() for row in request.json] == list(range(1, 101))


@pytest.mark.parametrize("kind", ["http", "shell", "email"])
def test_a_row_that_breaks_batch_body_fails_alone(db, rowcall, receiver, mail_server, kind):
    db.insert("1", "2", "x", "4")
    sink = {"http": receiver.sink(), "shell": {"type": "shell", "command": "cat"}, "email": mail_server.sink()}[kind]
    deliver(rowcall, sink | {"batch": 4, "batch_body": "{{ $sum($Events.data.newData.$number(v)) }}"}, code=1)
    assert statuses(rowcall) == [("failed", 1)]


def test_a_digest_that_is_too_large_is_split(db, rowcall, mail_server):
    db.insert(*"abcd")
    mail_server.script = ["552 5.3.4 message too big"]
    deliver(rowcall, mail_server.sink(batch=4, body="{{ v }}"))
    assert [mail.part() for mail in mail_server.mails[1:]] == ["a\nb\n", "c\nd\n"]


def test_a_listed_exit_code_is_an_outage(db, rowcall):
    db.insert(*"abc")
    sink = {"type": "shell", "command": "test -e up || exit 75; printf %s {{ v }} >> got", "unreachable_on": [75]}
    assert "unreachable: exit code 75" in outage_of(rowcall, sink)
    assert "unreachable_on: [75]" in rowcall.run("test", "j").stdout
    rowcall.write("up", "")
    rowcall.once()
    assert (rowcall.folder / "got").read_text() == "abc"


@pytest.mark.parametrize("keys", [{}, {"unreachable_on": 75}, {"unreachable_on": [69]}])
def test_a_row_that_alone_draws_an_exit_code_fails_alone(db, rowcall, keys):
    db.insert("75", "0")
    assert failure_of(rowcall, {"type": "shell", "command": "exit {{ v }}"} | keys) == "exit code 75"


@pytest.mark.parametrize("code", [0, 256, "75"])
def test_only_a_failing_exit_code_can_be_listed(offline, code):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, {"type": "shell", "command": "true", "unreachable_on": [code]}, "--offline") == [
        "unreachable_on must be a list of exit codes, each from 1 to 255"
    ]


def oauth_sink(receiver, tokens, **keys):
    return receiver.sink(oauth2={"token_url": tokens.url, "client_id": "me", "client_secret": "s3cret"} | keys)


def test_the_token_request_has_the_further_fields(db, rowcall, receiver, new_receiver):
    db.insert("a")
    tokens = new_receiver()
    tokens.respond = lambda request: as_json(TOKEN)
    rowcall.secret("tenant", "canary&=é")
    form = {"audience": "https://api.example.com/?a=b&c", "tenant id": {"secret": "tenant"}}
    done = deliver(rowcall, oauth_sink(receiver, tokens, form=form))
    assert dict(parse_qsl(tokens.requests[0].body.decode())) == form | {
        "grant_type": "client_credentials",
        "tenant id": "canary&=é",
    }
    assert f"oauth2.form.audience: {form['audience']}" in rowcall.run("test", "j").stdout
    assert_nowhere(rowcall, "canary", done)


@pytest.mark.parametrize(
    "form, complaint",
    [
        ({"client_secret": "x"}, "form: rowcall sets client_secret itself"),
        ({"audience": "{{ v }}"}, "form: audience cannot be a template, since all events share one token"),
        ("audience=x", "form must be a table"),
    ],
)
def test_a_field_that_cannot_work_is_refused(offline, receiver, form, complaint):
    offline.secret("shop-db", "dbname=unused")
    (said,) = complaints(offline, oauth_sink(receiver, receiver, form=form), "--offline")
    assert said.startswith(complaint)


@pytest.mark.parametrize("token_type", ["BearerToken", "Application Access Token", "JWT"])
def test_a_bearer_token_may_have_another_name(db, rowcall, receiver, new_receiver, token_type):
    db.insert("a")
    tokens = new_receiver()
    tokens.respond = lambda request: as_json(TOKEN | {"token_type": token_type})
    deliver(rowcall, oauth_sink(receiver, tokens))
    assert receiver.requests[0].headers["Authorization"] == "Bearer t0ken"


@pytest.mark.parametrize(
    "refusal",
    [400, 403, 422, as_json({"error": "unauthorized_client"}, 400), as_json({"error": "no client_id"})],
    ids=["400", "403", "422", "another code", "200"],
)
def test_any_refusal_of_the_login_moves_it_to_the_body(db, rowcall, receiver, new_receiver, refusal):
    db.insert("a")
    tokens = new_receiver()
    tokens.respond = lambda request: as_json(TOKEN) if b"client_secret=s3cret" in request.body else refusal
    deliver(rowcall, oauth_sink(receiver, tokens))


def test_of_two_refusals_check_shows_the_one_that_says_why(rowcall, receiver, new_receiver):
    tokens = new_receiver()
    tokens.script = [400, as_json({"error": "invalid_client"}, 401)]
    assert complaints(rowcall, oauth_sink(receiver, tokens)) == ["cannot get an OAuth token: HTTP 401: invalid_client"]


@pytest.mark.parametrize("reply", ["550 no such user", "450 4.7.1 greylisted", "451 4.3.0 lookup failed"])
@pytest.mark.parametrize("refused", ["a@x.org", "b@x.org", "c@x.org"])
def test_a_refused_recipient_is_named_and_the_others_get_the_mail_once(db, rowcall, mail_server, refused, reply):
    people = ["a@x.org", "b@x.org", "c@x.org"]
    db.insert("a")
    mail_server.unknown, mail_server.unknown_reply = {refused}, reply
    log = deliver(rowcall, mail_server.sink(to=people), code=1).stderr
    assert failures(rowcall) == [f"the server refused the mail for 1 of its recipients: {reply} (for <{refused}>)"]
    assert refused not in log and reply[:3] in log
    rowcall.run("retry", "j")
    rowcall.once(code=1)
    mail_server.unknown.clear()
    rowcall.run("retry", "j", code=None)
    rowcall.once()
    assert [mail.recipients for mail in mail_server.mails] == [[each for each in people if each != refused], [refused]]


def test_a_server_in_trouble_is_not_asked_for_every_recipient(db, rowcall, mail_server):
    db.insert("a")
    people = [f"p{n}@x.org" for n in range(50)]
    mail_server.unknown, mail_server.unknown_reply = set(people), "451 4.3.0 lookup failed"
    assert "the server takes no mail now: 451" in outage_of(rowcall, mail_server.sink(to=people))
    assert mail_server.recipients_named < 10


def test_a_digest_that_is_regrouped_repeats_nothing_for_those_who_have_it(db, rowcall, mail_server):
    db.insert(*"ab")
    mail_server.unknown.add("b@x.org")
    sink = mail_server.sink(to=["a@x.org", "b@x.org"], batch=9, body="{{ v }}", retry=["1m", "1m"])
    deliver(rowcall, sink, code=1)
    db.insert("c")
    rowcall.advance_clock(61)
    rowcall.once(code=1)
    mail_server.unknown.clear()
    rowcall.advance_clock(61)
    rowcall.once()
    for person in sink["to"]:
        assert [line for mail in mail_server.mails if person in mail.recipients for line in mail.part().split()] == list("abc")


@pytest.mark.parametrize("batch", [{}, {"batch": 5}], ids=["single", "batch"])
def test_ndjson_without_lines_is_skipped(db, rowcall, receiver, batch):
    db.insert("none", "a", "none")
    keys = {"format": "ndjson", "body": "{{ v = 'none' ? [] : [v] }}"}
    sinks = {
        "out": receiver.sink(**keys | batch),
        "shell": {"type": "shell", "command": "echo ran $(cat) >> got"} | keys | batch,
        "file": rowcall.file_sink(**keys),
    }
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    rowcall.once()
    assert [request.body for request in receiver.requests] == [b'"a"\n']
    assert (rowcall.folder / "got").read_text() == 'ran "a"\n'
    assert [rowcall.sink_status(name)["skipped"] for name in sinks] == [2, 2, 2]
    assert rowcall.run("test", "j", "--row", '{"id": 1, "v": "none"}').stdout.count("the body has no lines") == 3


def test_a_batch_body_without_lines_is_skipped(db, rowcall, receiver):
    db.insert("a", "b")
    deliver(rowcall, receiver.sink(format="ndjson", batch=5, batch_body="{{ [$Events[event = 'delete']] }}"))
    assert (receiver.requests, rowcall.sink_status()["skipped"]) == ([], 2)


def test_the_chat_examples_keep_markup_as_text(offline):
    offline.secret("shop-db", "dbname=unused")
    offline.secret("chat-url", "http://localhost/")
    row = json.dumps({"id": "<!channel> & 'é'", "status": "failed", "amount": 1, "made_at": "2031-07-01T10:00:00Z"})
    offline.use_example("chat-digest.toml")
    assert "&lt;!channel&gt; &amp; 'é'" in offline.run("test", "failed-payments", "--offline", "--row", row).stdout


def test_an_alert_of_the_example_keeps_markup_as_text(db, rowcall, receiver, new_receiver):
    chat = new_receiver()
    db.execute("CREATE TABLE orders (id text PRIMARY KEY)")
    rowcall.secret("chat-url", chat.url)
    edits = {"https://erp.example.com/orders": receiver.url, "https://pager.example.com": receiver.url}
    rowcall.use_example("alerts.toml", edits | {'table = "orders"': "table = '\"<!channel> & co\"'"})
    rowcall.once(code=1)
    rowcall.advance_clock(100)
    rowcall.once(code=1)
    assert "&lt;!channel&gt; &amp; co" in chat.values("text")[0]
