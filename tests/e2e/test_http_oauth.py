"""The http sink's `oauth2`."""

import base64
import json
from urllib.parse import parse_qsl, unquote_plus

import pytest

from support.delivering import assert_nowhere, complaints, deliver, failure_of, failures, outage_of
from support.receiver import Reply
from support.waiting import wait_until

CLIENT = ("the agent:1", "canary +/=&é")


class TokenServer:
    """Grants tokens to CLIENT, and has `receiver` take the newest one alone."""

    def __init__(self, server, receiver):
        self.server = server
        self.receiver = receiver
        self.valid = None
        self.granted = 0
        self.wants_credentials_in_body = False
        server.respond = self.grant
        receiver.respond = lambda request: 200 if request.headers["Authorization"] == f"Bearer {self.valid}" else 401

    def grant(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if self.wants_credentials_in_body:
            client = (form.get("client_id"), form.get("client_secret"))
        else:
            login = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic "))
            client = tuple(map(unquote_plus, login.decode().split(":")))
        if client != CLIENT or form["grant_type"] != "client_credentials":
            said = f"{request.headers['Authorization']} {request.body.decode()}"
            return Reply(401, body=json.dumps({"error": "invalid_client", "error_description": said}).encode())
        self.granted += 1
        self.valid = f"canary-token-{self.granted}"
        token = {"access_token": self.valid, "token_type": "Bearer", "expires_in": 3600}
        return Reply(body=json.dumps(token).encode())

    def sink(self, client_secret=CLIENT[1], **keys):
        oauth2 = {"token_url": self.server.url + "/token", "client_id": CLIENT[0], "client_secret": client_secret}
        return self.receiver.sink(oauth2=oauth2 | {"scope": "orders:write audit"}, retry=[], **keys)


@pytest.fixture
def tokens(new_receiver, receiver):
    return TokenServer(new_receiver(), receiver)


def wait_for_deliveries(receiver, count):
    wait_until(lambda: len(receiver.accepted()) == count, f"{count} deliveries")


@pytest.mark.concurrent
def test_all_jobs_share_one_token_and_one_renewal(db, rowcall, receiver, tokens):
    db.insert_many(10)
    jobs = {f"j{n}": rowcall.job(start="beginning") for n in range(5)}
    rowcall.configure(jobs=jobs, sinks={"out": tokens.sink(concurrency=4)})
    rowcall.start()
    wait_for_deliveries(receiver, 50)
    (request,) = tokens.server.requests
    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert dict(parse_qsl(request.body.decode())) == {"grant_type": "client_credentials", "scope": "orders:write audit"}

    tokens.valid = None
    db.insert_many(10)
    wait_for_deliveries(receiver, 100)
    assert (tokens.granted, failures(rowcall)) == (2, [])


def test_a_token_is_renewed_before_it_expires(db, rowcall, receiver, tokens):
    rowcall.configure_job(tokens.sink(), start="beginning")
    rowcall.start()
    for count, (seconds, granted) in enumerate([(0, 1), (3000, 1), (570, 2)], 1):
        rowcall.advance_clock(seconds)
        db.insert("a")
        wait_for_deliveries(receiver, count)
        assert (tokens.granted, len(receiver.requests)) == (granted, count)


def test_a_second_401_is_an_outage_and_no_token_is_shown(db, rowcall, receiver, tokens):
    db.insert("a")
    receiver.respond = lambda request: Reply(401, body=f"bad {request.headers['Authorization']}".encode())
    done = deliver(rowcall, tokens.sink(), code=1)
    assert [(run["tries"], run["error"]) for run in rowcall.runs()] == [(0, "HTTP 401: bad Bearer [redacted]")]
    first, second = receiver.requests
    assert (first.id, first.body, tokens.granted) == (second.id, second.body, 2)
    assert_nowhere(rowcall, "canary", done)


def test_a_server_that_takes_credentials_only_in_the_body(db, rowcall, receiver, tokens):
    db.insert("a")
    tokens.wants_credentials_in_body = True
    receiver.script = [401]
    deliver(rowcall, tokens.sink())
    assert ["Authorization" in request.headers for request in tokens.server.requests] == [True, False, False]


@pytest.mark.parametrize(
    "trouble, reason",
    [
        (lambda server: server.stop(), "Failed to connect"),
        (lambda server: server.script.append(500), "HTTP 500"),
        (lambda server: server.script.append(Reply(None)), "Empty reply from server"),
        (lambda server: server.script.append(Reply(body=b"<p>")), "the answer is not JSON with an access_token"),
        (lambda server: setattr(server, "respond", lambda request: server.hold()), "timed out after 1s"),
    ],
    ids=["down", "500", "hang-up", "html", "silent"],
)
def test_a_token_server_in_trouble_spends_no_try(db, rowcall, receiver, tokens, trouble, reason):
    db.insert("a", "b")
    trouble(tokens.server)
    assert f"cannot get an OAuth token: {reason}" in outage_of(rowcall, tokens.sink(timeout="2s"))
    assert receiver.requests == []
    tokens.server.stop()
    tokens.server.respond = tokens.grant
    tokens.server.start()
    deliver(rowcall, tokens.sink())
    assert receiver.values() == ["a", "b"]


def test_a_wrong_secret_spends_no_try_and_check_finds_it(db, rowcall, receiver, tokens):
    db.insert("a")
    sink = tokens.sink(client_secret="canary +wrong")
    done = deliver(rowcall, sink, code=1)
    assert failures(rowcall) == []
    (complaint,) = complaints(rowcall, sink)
    assert complaint.startswith("cannot get an OAuth token: HTTP 401: invalid_client: Basic [redacted]")
    assert_nowhere(rowcall, "canary", done)


def test_check_fetches_a_token_and_test_does_not(db, rowcall, receiver, tokens):
    db.insert("a")
    assert complaints(rowcall, tokens.sink()) == []
    shown = rowcall.run("test", "j").stdout
    assert "Authorization: Bearer [redacted]" in shown
    assert f"a token from {tokens.server.url}/token for the client the agent:1, with the scope orders:write" in shown
    assert (tokens.granted, receiver.requests) == (1, [])


def test_the_token_server_is_verified_with_the_sinks_authorities(db, rowcall, receiver, new_receiver, ca):
    db.insert("a")
    tokens = TokenServer(new_receiver(tls=ca.server_context()), receiver)
    assert "SSL certificate problem" in outage_of(rowcall, tokens.sink())
    deliver(rowcall, tokens.sink(ca_file=ca.file))


def test_a_request_with_a_token_still_times_out(db, rowcall, receiver, tokens):
    db.insert("a")
    receiver.respond = lambda request: receiver.hold()
    assert failure_of(rowcall, tokens.sink(timeout="1s")) == "timed out after 1s"


OAUTH2 = {"token_url": "http://localhost/token", "client_id": "a", "client_secret": "b"}


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"oauth2": {"token_url": "http://localhost/", "client_id": "a"}}, "client_secret is missing"),
        ({"oauth2": OAUTH2 | {"scopes": "a"}}, 'unknown key "scopes"'),
        ({"oauth2": OAUTH2 | {"token_url": "localhost"}}, "token_url: it must start with http:// or https://"),
        (
            {"oauth2": OAUTH2 | {"token_url": "http://localhost/{{ v }}"}},
            "token_url: a template cannot pick the token server",
        ),
        ({"oauth2": OAUTH2, "headers": {"authorization": "x"}}, "oauth2 sets the Authorization header itself"),
        ({"oauth2": OAUTH2, "url": "http://kim:pw@localhost/"}, "oauth2 sets the Authorization header itself"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(offline, keys, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, {"type": "http", "url": "http://localhost/"} | keys, "--offline") == [complaint]


def test_tries_that_wait_for_a_token_still_keep_to_the_rate(db, rowcall, receiver, tokens):
    db.insert_many(4)
    tokens.server.respond = lambda request: tokens.server.hold() and tokens.grant(request)
    rowcall.configure_job(tokens.sink(rate="5/s", concurrency=4), start="beginning")
    rowcall.start()
    wait_until(lambda: len(rowcall.runs("--status", "running")) == 4, "four tries")
    tokens.server.release()
    wait_for_deliveries(receiver, 4)
    assert receiver.requests[-1].time - receiver.requests[0].time > 0.3
    assert {run["tries"] for run in rowcall.runs()} <= {0, 1}


def test_a_token_is_masked_where_the_receiver_escapes_it(db, rowcall, receiver, tokens):
    db.insert("a")
    tokens.server.respond = lambda request: Reply(body=b'{"access_token": "canary/token+=="}')
    receiver.respond = lambda request: Reply(400, body=rb"canary\/token+== or canary%2Ftoken%2B%3D%3D")
    assert failure_of(rowcall, tokens.sink()) == "HTTP 400: [redacted] or [redacted]"
