import base64
import itertools
import socket
import time
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from support.delivering import (
    HOSTILE,
    assert_nowhere,
    complaints,
    deliver,
    failure_of,
    outage_of,
    run_orders_example,
    webhook_signature,
)
from support.ports import HOST
from support.receiver import Reply
from support.waiting import wait_until

KEY = b"\0a key of twenty-six bytes"
SIGNING_SECRET = "whsec_" + base64.b64encode(KEY).decode()


def test_rows_are_posted_in_order_over_one_connection(db, rowcall, receiver):
    values = ["a", "x" * 2_000_000, HOSTILE]
    db.insert(*values)
    deliver(rowcall, receiver.sink("/in"))
    assert [request.json["v"] for request in receiver.requests] == values
    assert len({request.client_port for request in receiver.requests}) == 1
    for request in receiver.requests:
        assert (request.method, request.path) == ("POST", "/in")
        assert request.headers["Content-Type"] == "application/json"
        assert abs(int(request.headers["webhook-timestamp"]) - time.time()) < 60
        assert "Expect" not in request.headers and "webhook-signature" not in request.headers


def test_a_value_is_text_in_the_url_the_headers_and_a_form(db, rowcall, receiver):
    db.insert(HOSTILE)
    headers = {"X-Value": "{{ v }}", "X-None": "{{ null }}"}
    deliver(
        rowcall, receiver.sink("/a/{{ v }}?q={{ v }}", headers=headers, format="form", body={"v": "{{ v }}"})
    )
    (request,) = receiver.requests
    url = urlsplit(request.path)
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "a", HOSTILE]
    assert parse_qsl(url.query) == [("q", HOSTILE)]
    assert parse_qsl(request.body.decode()) == [("v", HOSTILE)]
    assert request.headers["X-Value"].encode("latin-1").decode().split() == HOSTILE.split()
    assert request.headers["X-None"] == "" and "X-Evil" not in request.headers


@pytest.mark.parametrize("value", [None, "..", ""])
def test_a_value_that_would_change_the_path_sends_nothing(db, rowcall, receiver, value):
    db.insert(value)
    assert failure_of(rowcall, receiver.sink("/a/{{ v }}"))
    assert receiver.requests == []


def test_a_get_has_no_body(db, rowcall, receiver):
    db.insert("a")
    deliver(rowcall, receiver.sink("/{{ v }}", method="GET"))
    (request,) = receiver.requests
    assert (
        request.method, request.path, request.body, request.headers["Content-Type"]
    ) == ("GET", "/a", b"", None)


def test_a_batch_is_a_signed_array_whose_id_lasts(db, rowcall, receiver):
    db.insert(*"abc")
    receiver.script = [429]
    sink = receiver.sink(batch=2, signing_secret=SIGNING_SECRET)
    outage_of(rowcall, sink)
    deliver(rowcall, sink)
    refused, again, last = receiver.requests
    assert [[row["v"] for row in request.json] for request in (again, last)] == [["a", "b"], ["c"]]
    assert refused.id == again.id != last.id
    assert again.headers["webhook-signature"] == webhook_signature(KEY, again)


def test_each_of_several_secrets_signs(db, rowcall, receiver):
    db.insert("a")
    rowcall.secret("new", "whsec_" + base64.b64encode(b"the next key").decode())
    deliver(rowcall, receiver.sink(signing_secret=[{"secret": "new"}, SIGNING_SECRET]))
    (request,) = receiver.requests
    signatures = [webhook_signature(key, request) for key in (b"the next key", KEY)]
    assert request.headers["webhook-signature"] == " ".join(signatures)
    assert "webhook-signature: v1,[redacted] v1,[redacted]\n" in rowcall.run("test", "j").stdout


@pytest.mark.concurrent
def test_concurrency_bounds_the_requests_and_their_connections(db, rowcall, receiver):
    db.insert_many(100)
    receiver.respond = lambda request: receiver.hold()
    rowcall.configure_job(receiver.sink(concurrency=4), start="beginning")
    process = rowcall.spawn("run", "--once")
    assert len(receiver.wait_for(4)) == 4
    receiver.release()
    assert process.wait() == 0
    assert sorted(request.json["id"] for request in receiver.requests) == list(range(1, 101))
    assert len({request.client_port for request in receiver.requests}) == 4


@pytest.mark.parametrize(
    "reply, reason",
    [
        (Reply(500, body=b"no\r\nroom\xff"), "HTTP 500: no room"),
        (Reply(501, {"Retry-After": 1}), "HTTP 501"),
        (Reply(307, {"Location": "/elsewhere"}), "HTTP 307: redirects are not followed"),
        (Reply(400, body=itertools.repeat(b"x" * 4096)), f"HTTP 400: {'x' * 400}..."),
        (Reply(None), "Empty reply from server"),
    ],
    ids=["500", "501", "redirect", "endless", "hang-up"],
)
def test_a_failure_says_why(db, rowcall, receiver, reply, reason):
    db.insert("a")
    receiver.script = [reply]
    assert failure_of(rowcall, receiver.sink()) == reason
    assert len(receiver.requests) == 1


def test_no_answer_is_a_time_out(db, rowcall, receiver):
    db.insert("a")
    receiver.respond = lambda request: receiver.hold()
    assert failure_of(rowcall, receiver.sink(timeout="500ms")) == "timed out after 500ms"


def trickle():
    while True:
        yield b"x"
        time.sleep(0.05)


def test_an_endless_response_to_a_success_is_cut_off(db, rowcall, receiver):
    db.insert(*"abc")
    receiver.script = [Reply(body=itertools.repeat(b"x" * 4096)), Reply(body=trickle())]
    deliver(rowcall, receiver.sink(timeout="1h"))
    assert [request.json["v"] for request in receiver.requests] == list("abc")


@pytest.mark.parametrize("start", [b"", b"x"])
def test_a_stalled_response_to_a_success_is_cut_off(db, rowcall, receiver, start):
    def stall():
        yield start
        receiver.hold()

    db.insert(*"ab")
    receiver.script = [Reply(body=stall())]
    deliver(rowcall, receiver.sink(timeout="1h"))
    assert receiver.values() == list("ab")


def test_an_overlong_url_is_named_as_the_cause(db, rowcall, receiver):
    db.insert("x" * 2_000_000)
    assert "the URL and the headers come to more than 1 MB" in failure_of(rowcall, receiver.sink("/{{ v }}"))


@pytest.mark.parametrize(
    "when", [lambda: 2, lambda: formatdate(time.time() + 3, usegmt=True)], ids=["seconds", "date"]
)
def test_429_spends_no_try_and_waits_as_asked(db, rowcall, receiver, when):
    db.insert("a")
    receiver.respond = lambda request: Reply(
        429, {"Retry-After": when()}
    ) if len(receiver.requests) == 1 else 200
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    rowcall.start()
    first, second = receiver.wait_for(2)
    assert second.time - first.time > 1.9 and second.id == first.id


def test_a_receiver_that_goes_away_is_unreachable(db, rowcall, receiver):
    db.insert("a")
    rowcall.configure_job(receiver.sink(retry=[]), start="beginning")
    service = rowcall.start()
    wait_until(lambda: rowcall.runs("--status", "ok"))
    receiver.stop()
    db.insert("b", "c")
    service.wait_for_log("Failed to connect")
    receiver.start()
    assert [request.json["v"] for request in receiver.wait_for(3)] == list("abc")


def test_a_silent_handshake_is_unreachable(db, rowcall):
    db.insert("a")
    with socket.create_server((HOST, 0)) as silent:
        sink = {"type": "http", "url": f"https://{HOST}:{silent.getsockname()[1]}/", "timeout": "300ms"}
        assert "no connection after 300ms" in outage_of(rowcall, sink)


def test_a_certificate_must_be_trusted_and_name_the_host(db, rowcall, new_receiver, ca):
    db.insert("a")
    good = new_receiver(tls=ca.server_context())
    misnamed = new_receiver(tls=ca.server_context(ca.issue("other")))
    assert "SSL certificate problem" in outage_of(rowcall, good.sink())
    assert "no alternative certificate subject name" in outage_of(rowcall, misnamed.sink(ca_file=ca.file))
    deliver(rowcall, good.sink(ca_file=ca.file))
    assert (len(good.requests), len(misnamed.requests)) == (1, 0)


def test_a_client_certificate_comes_from_a_file_or_a_secret(db, rowcall, new_receiver, ca):
    db.insert("a")
    server = new_receiver(tls=ca.server_context(require_client=True))
    client = ca.issue("client")
    outage_of(rowcall, server.sink(ca_file=ca.file))
    deliver(rowcall, server.sink(ca_file=ca.file, client_cert=client.cert, client_key=client.key))
    db.insert("b")
    deliver(rowcall, server.sink(ca_file=ca.file, client_cert=client.cert, client_key={"file": client.key}))
    assert [request.json["v"] for request in server.requests] == ["a", "b"]


def test_the_proxy_variables_apply(db, rowcall, receiver, new_receiver):
    db.insert("a")
    proxy = new_receiver()
    rowcall.environment["http_proxy"] = proxy.url
    deliver(rowcall, receiver.sink("/in"))
    assert [request.path for request in proxy.requests] == [receiver.url + "/in"]


@pytest.mark.parametrize("hidden_url", [True, False])
def test_no_secret_is_shown_even_if_the_receiver_repeats_it(db, rowcall, receiver, hidden_url):
    db.insert("a")
    rowcall.secret("url", receiver.url + "/canary-path")
    rowcall.secret("token", "canary-token")
    receiver.respond = lambda request: Reply(403, body=f"{request.path} {request.headers['X-Key']}".encode())
    url = {"secret": "url"} if hidden_url else receiver.url.replace("//", "//kim:canary-password@")
    done = deliver(rowcall, receiver.sink(url=url, headers={"X-Key": {"secret": "token"}}), code=1)
    assert receiver.requests[0].headers["X-Key"] == "canary-token"
    assert_nowhere(rowcall, "canary", done)


def test_check_connects_but_sends_no_request(rowcall, receiver):
    assert complaints(rowcall, receiver.sink("/{{ v }}")) == []
    assert receiver.requests == []
    receiver.stop()
    (complaint,) = complaints(rowcall, receiver.sink())
    assert complaint.startswith(f"cannot connect: Failed to connect to {HOST} port {receiver.port}")


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"url": "http://{{ v }}/"}, "url: a template cannot pick the scheme, host or port"),
        ({"url": "http://localhost{{ v }}"}, "url: a template cannot pick the scheme, host or port"),
        ({"url": "http:///{{ v }}"}, "url: a template cannot pick the scheme, host or port"),
        ({"url": "localhost/a"}, "url: it must start with http:// or https://"),
        ({"url": "ftp://localhost/"}, "url: it must start with http:// or https://"),
        (
            {"url": "http://localhost/{{ v }}", "batch": 2},
            "url: a template has no one row to read in a batch",
        ),
        ({"headers": {"X": "{{ v }}"}, "batch": 2}, "X: a template has no one row to read in a batch"),
        ({"headers": {"host": "{{ v }}"}}, "host: a template cannot pick the host"),
        ({"headers": {"X": "a\nY: b"}}, "X: a header cannot hold a line break"),
        ({"headers": {"Webhook-Id": "a"}}, "Webhook-Id: rowcall sets this header itself"),
        ({"signing_secret": "whsec_not base64"}, 'signing_secret: it must be "whsec_" and a key in base64'),
        ({"signing_secret": []}, "signing_secret is empty"),
        ({"ca_file": "ca.pem"}, "ca_file has no effect without TLS"),
    ],
)
def test_an_unsafe_or_useless_setting_is_refused(offline, keys, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(
        offline, {"type": "http", "url": "http://localhost/"} | keys, "--offline"
    ) == [complaint]


def test_the_example(db, rowcall, receiver):
    rowcall.secret("erp-token", "a-token")
    rowcall.secret("erp-signing", SIGNING_SECRET)
    run_orders_example(db, rowcall, "http.toml", {"https://erp.example.com": receiver.url})
    (request,) = receiver.requests
    assert (request.method, request.path) == ("PUT", "/orders/1")
    assert request.body == b"""{"order":1,"total":19.90,"note":"Ordered by O'Neil & Co"}"""
    assert request.headers["Authorization"] == "Bearer a-token"
    assert request.headers["webhook-signature"] == webhook_signature(KEY, request)
