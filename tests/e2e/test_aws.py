"""The sqs sink, signed HTTP requests, and where their credentials come from. All keys are made up."""

import contextlib
import datetime
import hashlib
import json
import os
import random
import signal
import urllib.parse

import pytest

from support.brokers import PASSWORD
from support.brokers.sqs import KEY_ID, KEYS, MOST_BYTES, REGION, Sqs, fault, is_signed
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


@pytest.fixture
def sqs():
    with contextlib.closing(Sqs()) as server:
        yield server


@pytest.fixture
def rowcall(rowcall):
    """`scripts/compat libcurl=N` puts another version of that library in front of the system's."""
    rowcall.environment["LD_PRELOAD"] = os.environ.get("ROWCALL_TEST_PRELOAD", "")
    return rowcall


def configure(rowcall, sink, **job):
    rowcall.configure_job({"retry": []} | sink, start="beginning", **job)


def failures(rowcall):
    return sorted(run["error"] for run in rowcall.runs("--status", "failed"))


def test_batches_are_full_and_keep_to_the_size_limit(db, rowcall, sqs):
    values = ["small"] * 25 + ["x" * 400_000] * 5 + ["y" * (MOST_BYTES - 48), "z" * (MOST_BYTES - 47)]
    db.insert(*values)
    configure(rowcall, sqs.sink(body="{{ v }}", format="text"))
    rowcall.once(code=1)
    assert [record.body for record in sqs.records()] == values[:-1]
    assert [len(batch) for batch in sqs.batches[:2]] == [10, 10]
    assert {request.status for request in sqs.receiver.requests} == {200}
    assert failures(rowcall) == [f"the message has {MOST_BYTES + 1} bytes, and SQS takes 1 MiB"]


def test_a_smaller_limit_of_the_servers_splits_the_batch(db, rowcall, sqs):
    sqs.most_bytes = 3000
    db.insert(*["x" * 1000] * 4, "y" * 4000, "z")
    configure(rowcall, sqs.sink())
    rowcall.once(code=1)
    assert sqs.values() == ["x" * 1000] * 4 + ["z"]
    assert failures(rowcall) == ["HTTP 400: BatchRequestTooLong"]


def test_each_entry_has_its_own_outcome(db, rowcall, sqs):
    passing = [("InternalError", False), ("ThrottlingException", True)]

    def refuse(entry):
        if "bad" in entry["MessageBody"]:
            return "InvalidParameterValue", True
        return passing.pop() if "later" in entry["MessageBody"] and passing else None

    sqs.refuse = refuse
    db.insert("a", "bad-canary", "later", "b")
    configure(rowcall, sqs.sink())
    rowcall.start()
    wait_for_value(sqs.values, ["a", "b", "later"])
    (error,) = failures(rowcall)
    assert error.startswith("SQS has refused the message: InvalidParameterValue")
    assert "canary" not in rowcall.log()


@pytest.mark.parametrize(
    "answer",
    [fault("RequestThrottled"), fault("QueueDoesNotExist"), fault("KmsDisabled"), Reply(503), Reply(body=b"<html>"), Reply(body=b"{}")],
)
def test_an_answer_that_is_no_rows_fault_spends_no_try(db, rowcall, sqs, answer):
    sqs.answer_batch = lambda entries: answer
    db.insert("a", "b")
    configure(rowcall, sqs.sink())
    rowcall.once(code=1)
    assert failures(rowcall) == []
    sqs.answer_batch = lambda entries: None
    rowcall.once()
    assert sqs.values() == ["a", "b"]


def test_a_fifo_queue_gets_the_entity_as_its_group_and_the_id_against_repeats(db, rowcall, sqs):
    names = ["plain", "two words", "ü", "x" * 129]
    db.insert(*names)
    configure(rowcall, sqs.sink("good.fifo"), entity="v")
    rowcall.once()
    digests = [hashlib.sha256(name.encode()).hexdigest() for name in names[1:]]
    assert [record.details["MessageGroupId"] for record in sqs.records()] == ["plain", *digests]
    assert all(record.details["MessageDeduplicationId"] == record.id for record in sqs.records())


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("sqs.eu-west-1.amazonaws.com/1/q.fifo", "sqs.eu-west-1.amazonaws.com/1/q.fifo", 78),
        ("sqs.eu-west-1.amazonaws.com/1/q.fifo", "sqs.eu-west-1.api.aws:443/1/q.fifo/", 78),
        ("sqs.eu-west-1.amazonaws.com/1/q.fifo", "sqs.eu-west-2.amazonaws.com/1/q.fifo", 0),
        ("sqs.eu-west-1.amazonaws.com/1/q.fifo", "sqs.eu-west-1.amazonaws.com/1/r.fifo", 0),
        ("sqs.eu-west-1.amazonaws.com/1/q", "sqs.eu-west-1.amazonaws.com/1/q", 0),
    ],
)
def test_two_sinks_of_a_job_on_one_fifo_queue_are_refused(rowcall, first, second, code):
    """Nothing is connected to."""
    rowcall.secret("queue", f"https://{second}")
    sink = {"type": "sqs", "aws": KEYS}
    sinks = {"x": sink | {"queue_url": f"https://{first}"}, "y": sink | {"queue_url": {"secret": "queue"}}}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks))}, sinks=sinks)
    checked = rowcall.run("check", "--offline", code=code)
    assert ('sinks "x" and "y" send to one FIFO queue' in checked.stdout + checked.stderr) == (code != 0)


def test_a_queue_that_a_command_names_may_be_the_other_sinks(db, rowcall, sqs):
    named = sqs.sink("good.fifo")
    sinks = {"x": named, "y": named | {"queue_url": {"command": ["echo", named["queue_url"]]}}}
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks), start="beginning")}, sinks=sinks)
    db.insert("a")
    rowcall.once()
    (id,) = {record.id for record in sqs.records()}
    assert sorted(record.details["MessageDeduplicationId"] for record in sqs.records()) == [id, id + ".y"]


@pytest.mark.parametrize(("keys", "arrived"), [({"retry": ["1h"]}, ["b"]), ({"on_failure": "block"}, [])])
def test_a_refused_message_is_not_overtaken_in_its_group_while_it_is_retried_or_blocks(db, rowcall, sqs, keys, arrived):
    sqs.refuse = lambda entry: ("InvalidParameterValue", True) if json.loads(entry["MessageBody"])["id"] == 1 else None
    db.insert("a", "a", "b", "a")
    configure(rowcall, sqs.sink("good.fifo", **keys), entity="v")
    rowcall.once(code=None)
    assert sqs.values() == arrived
    sqs.refuse = lambda entry: None
    rowcall.advance_clock(7200)
    rowcall.run("retry", "j", code=None)
    rowcall.once()
    assert [json.loads(each.body)["id"] for each in sqs.records() if each.details["MessageGroupId"] == "a"] == [1, 2, 4]


@pytest.mark.parametrize("refusal", [("InternalError", False), ("ThrottlingException", True)])
def test_a_fifo_queue_keeps_the_order_of_events_without_an_entity(offline, web, sqs, refusal):
    passing = [refusal]
    sqs.refuse = lambda entry: passing.pop() if '"1"' in entry["MessageBody"] and passing else None
    jobs = {"w": {"webhook_token": "hook-token", "sinks": ["out"]}}
    offline.configure(agent=web.agent(), databases={}, jobs=jobs, sinks={"out": sqs.sink("good.fifo")})
    sqs.kill()
    offline.start()
    for value in "01234":
        web.post("/jobs/w/fire", {"v": value}, token="hook-token")
    sqs.start()
    wait_for_value(sqs.values, list("01234"))
    assert not passing


def test_a_character_that_sqs_would_replace_is_escaped_or_fails(db, rowcall, sqs):
    values = ["a\uffffb\ufffe\uffff", "bell\a"]
    db.insert(*values)
    sinks = {"out": sqs.sink(), "text": sqs.sink(body="{{ v }}", format="text", retry=[])}
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    rowcall.once(code=1)
    assert sqs.values() == values and all(record.body.isascii() for record in sqs.records())
    assert ["SQS does not take" in error for error in failures(rowcall)] == [True, True]


def test_check_finds_a_missing_queue(rowcall, sqs):
    configure(rowcall, sqs.sink("missing"))
    checked = rowcall.run("check", code=None)
    assert checked.returncode != 0 and "QueueDoesNotExist" in checked.stdout + checked.stderr


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"path": "/a/{{ id }}?z=1&flag&a={{ v }}&a=*+b"},
        {"path": "/?b=2&a=1", "method": "GET"},
        {"method": "PUT", "body": "x" * 3000, "format": "text", "headers": {"X-Name": "a  b", "X-Empty": ""}},
        {"batch": 5, "signing_secret": "whsec_" + "A" * 32},
    ],
)
def test_an_http_request_is_signed(db, rowcall, receiver, keys):
    db.insert("a b/ü&=")
    configure(rowcall, receiver.sink(aws=KEYS | {"service": "lambda", "session_token": "token-canary"}, **keys))
    rowcall.once()
    (request,) = receiver.requests
    assert is_signed(request, "lambda", token="token-canary")
    if "flag" in request.path:
        assert request.path == "/a/1?a=%2A%20b&a=a%20b%2F%C3%BC%26%3D&flag=&z=1"
    shown = rowcall.run("test", "j").stdout
    assert f"aws: signed for lambda in {REGION}" in shown and "canary" not in shown


def draw(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(1, most)))


IN_VALUES = [*"aZ0-_~ /:%+=&?#@*'\"(ü€", "%2F", "a.b", "//", "arn:aws:lambda"]
IN_URLS = [*"aZ0-_~/:+=@*'(!$,;ü|", "%2f", "%3A", "%41", "%25", "//", "/./", "/x/../", "arn:aws:lambda"]


@pytest.mark.parametrize("service", ["lambda", "s3"])
def test_any_path_query_and_header_is_signed_as_botocore_signs_it(db, rowcall, receiver, service):
    rng = random.Random(service)
    values = [draw(rng, IN_VALUES, 8) for _ in range(8)]
    db.insert(*values)
    db.execute("ALTER TABLE t ADD w text; UPDATE t SET w = replace(v, '+', '')")  # One version of libcurl cannot sign it.
    sinks = {}
    for n in range(24):
        hole = "{{ v }}" * (n % 2)
        query = "&".join(f"{rng.choice(['a', 'b', 'Z', 'ü'])}={draw(rng, IN_URLS, 4)}" for _ in range(rng.randint(0, 3)))
        headers = {"X-Sink": str(n), "X-Words": draw(rng, ["a", " ", "  ", ":", ","], 6) + "z"}
        path = f"/p{draw(rng, IN_URLS, 6)}/x{hole}" + rng.choice(["", "/"]) + f"?{query}&v={hole.replace('v', 'w')}" * bool(query)
        method = rng.choice(["POST", "PUT", "GET", "DELETE"])
        sinks[f"s{n}"] = receiver.sink(path, aws=KEYS | {"service": service}, headers=headers, method=method)
    rowcall.configure(jobs={"j": rowcall.job(sinks=list(sinks), start="beginning")}, sinks=sinks)
    rowcall.once()
    assert len(receiver.requests) == len(sinks) * len(values)
    assert [request.path for request in receiver.requests if not is_signed(request, service)] == []
    for n in range(1, len(sinks), 2):
        paths = [each.path.partition("?")[0] for each in receiver.requests if each.headers["X-Sink"] == str(n)]
        assert all(f"/x{value}" in urllib.parse.unquote(path) for path, value in zip(paths, values, strict=True))
    if service == "s3":
        assert all(each.headers["X-Amz-Content-Sha256"] == hashlib.sha256(each.body).hexdigest() for each in receiver.requests)


@pytest.mark.parametrize("has_proxy", [False, True])
def test_an_arn_is_sent_as_it_is_written_and_signed(db, rowcall, receiver, new_receiver, has_proxy):
    """The proxy is at the same time the far end of its tunnel."""
    url = new_receiver().url if has_proxy else receiver.url
    rowcall.environment |= {"http_proxy": receiver.url} if has_proxy else {}
    path = "/2015-03-31/functions/arn:aws:lambda:eu-west-1:123456789012:function:f/invocations"
    db.insert("a")
    configure(rowcall, receiver.sink(url=url + path, aws=KEYS | {"service": "lambda"}))
    rowcall.once()
    assert [(request.path, is_signed(request, "lambda")) for request in receiver.requests] == [(path, True)]


@pytest.mark.parametrize("keys", [{"path": "/?a=1&a-b=2&a1=3"}, {"path": "/?a=%2B"}, {"headers": {"X-A": "1", "X-A-B": "2"}}, {"headers": {"Webhook": "1"}}])
def test_what_some_versions_of_libcurl_get_wrong_is_signed_or_refused(db, rowcall, receiver, keys):
    db.insert("a")
    configure(rowcall, receiver.sink(aws=KEYS | {"service": "lambda"}, **keys))
    done = rowcall.once(code=None)
    if done.returncode == 78:
        assert "cannot sign" in done.stderr and "install a newer libcurl" in done.stderr
    else:
        assert [is_signed(request, "lambda") for request in receiver.requests] == [True]


def test_a_value_cannot_lead_to_another_object_of_s3(db, rowcall, receiver):
    db.insert("../b", "a/b")
    configure(rowcall, receiver.sink("/bucket/{{ v }}", aws=KEYS | {"service": "s3"}, method="PUT"))
    rowcall.once(code=1)
    assert [request.path for request in receiver.requests] == ["/bucket/a/b"]
    assert ["segment of dots" in error for error in failures(rowcall)] == [True]


@pytest.mark.parametrize(
    ("service", "bad", "good"),
    [
        ("lambda", Reply(headers={"X-Amz-Function-Error": "Unhandled"}), Reply(body=b'{"FailedEntryCount": 1}')),
        ("events", Reply(body=b'{"Entries": ["%s"], "FailedEntryCount": 1}' % (b"x" * 20_000)), Reply(body=b'{"FailedEntryCount": 0}')),
        ("kinesis", Reply(body=b'{"FailedRecordCount": 2}'), Reply(body=b'{"ShardId": "1"}')),
        ("firehose", Reply(body=b'{"FailedPutCount": 1}'), Reply()),
    ],
)
def test_a_failure_that_aws_reports_with_200_fails_the_try(db, rowcall, receiver, service, bad, good):
    receiver.script = [bad, good]
    db.insert("a", "b")
    configure(rowcall, receiver.sink(aws=KEYS | {"service": service}))
    rowcall.once(code=1)
    assert [error.startswith("HTTP 200, but") for error in failures(rowcall)] == [True]
    assert rowcall.sink_status()["delivered"] == 1


@pytest.mark.parametrize(("code", "failed"), [("ExpiredTokenException", 0), ("ThrottlingException", 0), ("ValidationException", 1)])
def test_a_400_of_aws_is_an_outage_if_its_code_says_so(db, rowcall, receiver, code, failed):
    receiver.respond = lambda request: fault(code)
    db.insert("a")
    configure(rowcall, receiver.sink(aws=KEYS | {"service": "events"}))
    rowcall.once(code=1)
    assert len(failures(rowcall)) == failed


def test_keys_and_region_come_from_the_standard_variables(db, rowcall, sqs):
    sqs.login = {"token": "token-canary"}
    rowcall.environment |= {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_SESSION_TOKEN": "token-canary",
        "AWS_REGION": REGION,
    }
    url = "https://sqs.eu-west-1.amazonaws.com/123456789012/orders.fifo"
    rowcall.use_example("sqs.toml", {url: sqs.sink("good.fifo")["queue_url"], "public.orders": "t"})
    rowcall.once()
    db.insert("a")
    rowcall.once()
    assert sqs.values() == ["a"]


@pytest.mark.parametrize(
    "host", ["sqs.us-gov-west-1.amazonaws.com", "my-own-1.sqs.us-gov-west-1.vpce.amazonaws.com", "sqs.us-gov-west-1.api.aws"]
)
def test_the_region_is_read_from_the_host(offline, host):
    """Nothing is connected to."""
    offline.configure_job({"type": "sqs", "queue_url": f"https://{host}/1/q"})
    assert "signed for sqs in us-gov-west-1" in offline.run("test", "j", "--offline", "--row", '{"id": 1}').stdout


class Issuer:
    """Hands out credentials that last an hour, by one of the three ways. Only the newest are taken."""

    def __init__(self, way, rowcall, receiver, sqs):
        self.way, self.rowcall, self.sqs = way, rowcall, sqs
        self.count = self.ahead = 0
        self.is_down = False
        self.aws = {"region": REGION}
        receiver.respond = self.respond
        token_file = str(rowcall.write("token", "identity-canary-0\n"))
        if way == "web identity":
            variables = {"AWS_WEB_IDENTITY_TOKEN_FILE": token_file, "AWS_ROLE_ARN": "arn:aws:iam::1:role/r"}
            rowcall.environment |= variables | {"AWS_ENDPOINT_URL_STS": receiver.url}
        elif way == "container":
            variables = {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file}
            rowcall.environment |= variables | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": receiver.url + "/credentials"}
        else:
            fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
            self.aws["command"] = ["/usr/bin/python3", "-c", fetch, receiver.url]

    def advance_clock(self, minutes):
        self.ahead += minutes
        self.rowcall.advance_clock(60 * minutes)

    def respond(self, request):
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        shown = form.get("WebIdentityToken", request.headers["Authorization"])
        if self.is_down or (self.way != "command" and shown != f"identity-canary-{self.count}"):
            return Reply(500, body=b"down-canary")
        self.count += 1
        self.rowcall.write("token", f"identity-canary-{self.count}")
        self.sqs.login = login = {"key_id": f"ASIA{self.count}", "secret": f"secret-canary-{self.count}", "token": f"a/b+canary={self.count}"}
        expiration = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=self.ahead + 60)
        fields = {"AccessKeyId": login["key_id"], "SecretAccessKey": login["secret"], "Expiration": expiration.isoformat()}
        fields["Token" if self.way == "container" else "SessionToken"] = login["token"]
        if self.way != "web identity":
            return Reply(body=json.dumps(fields | {"Version": 1}).encode())
        assert (form["Action"], form["RoleArn"]) == ("AssumeRoleWithWebIdentity", "arn:aws:iam::1:role/r")
        return Reply(body="".join(f"<{name}>{value}</{name}>" for name, value in fields.items()).encode())


@pytest.mark.parametrize("way", ["web identity", "container", "command"])
def test_temporary_credentials_are_renewed_in_time_and_after_a_refusal(db, rowcall, receiver, sqs, way):
    def deliver(value, issued):
        db.insert(value)
        wait_until(lambda: value in sqs.values(), value)
        assert issuer.count == issued

    issuer = Issuer(way, rowcall, receiver, sqs)
    configure(rowcall, sqs.sink(aws=issuer.aws))
    rowcall.start()
    deliver("first", 1)
    issuer.advance_clock(50)
    deliver("kept", 1)
    issuer.advance_clock(6)
    issuer.is_down = True
    deliver("still good", 1)
    issuer.advance_clock(1)
    issuer.is_down = False
    deliver("renewed", 2)
    assert {request.status for request in sqs.receiver.requests} == {200}

    sqs.login = {}
    deliver("revoked", 3)
    issuer.is_down = True
    issuer.advance_clock(61)
    db.insert("waits")
    rowcall.service.wait_for_log("unreachable: no AWS credentials from")
    assert failures(rowcall) == [] and "canary" not in rowcall.log()


@pytest.mark.parametrize("way", ["web identity", "container", "command"])
def test_credentials_outlast_a_reload_while_their_issuer_is_down(db, rowcall, receiver, sqs, way):
    issuer = Issuer(way, rowcall, receiver, sqs)
    configure(rowcall, sqs.sink(aws=issuer.aws))
    rowcall.start()
    db.insert("a")
    wait_for_value(sqs.values, ["a"])
    issuer.is_down = True
    assert rowcall.reload()
    db.insert("b")
    wait_for_value(sqs.values, ["a", "b"])


@pytest.mark.parametrize("way", ["web identity", "container"])
def test_a_stop_does_not_wait_for_a_hung_issuer(db, rowcall, receiver, sqs, way):
    issuer = Issuer(way, rowcall, receiver, sqs)
    receiver.respond = lambda request: receiver.hold()
    db.insert("a")
    configure(rowcall, sqs.sink(aws=issuer.aws))
    service = rowcall.start()
    receiver.wait_for(1)
    service.process.send_signal(signal.SIGTERM)
    assert service.wait(20) == 0  # The request's own limit is 30 s.
    assert rowcall.sink_status()["pending"] == 1 and failures(rowcall) == []


@pytest.mark.parametrize(
    ("keys", "env", "message"),
    [
        ({"aws": {"region": REGION}}, {}, "there are no AWS credentials"),
        ({"aws": {"region": REGION}}, {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/v2/x"}, "no built-in address"),
        ({"aws": {"region": REGION}}, {"AWS_ACCESS_KEY_ID": KEY_ID}, "its secret is missing"),
        ({"aws": {"access_key_id": KEY_ID, "secret_access_key": PASSWORD}}, {}, "the URL names none"),
        ({"aws": {"region": REGION, "access_key_id": KEY_ID}}, {}, "secret_access_key"),
        ({"aws": KEYS | {"region": "eu:west"}}, {}, "is not made of"),
        ({"aws": KEYS | {"command": ["true"]}}, {}, "either keys or a command"),
        ({"aws": KEYS | {"session_token": "a\nb: c"}}, {}, "not printable ASCII"),
        ({"aws": KEYS | {"profile": "p"}}, {}, "profile"),
        ({"queue_url": "arn:aws:sqs:eu-west-1:1:q"}, {}, "the queue's ARN"),
        ({"queue_url": "http://127.0.0.1:1/"}, {}, "the queue's name"),
        ({"queue_url": "http://127.0.0.1:1/1/{{ v }}"}, {}, "a template cannot pick the queue"),
        ({"type": "http", "queue_url": None, "url": "http://127.0.0.1:1"}, {}, "service"),
        ({"type": "http", "queue_url": None, "url": "http://127.0.0.1:1", "headers": {"Date": "x"}}, {}, "takes no Date header"),
        ({"type": "http", "queue_url": None, "url": "http://127.0.0.1:1", "headers": {"X-Amz-Date": "x"}}, {}, "x-amz-date twice"),
        ({"type": "http", "queue_url": None, "url": "http://a:b@127.0.0.1:1"}, {}, "aws sets the Authorization header itself"),
    ],
)
def test_wrong_settings_are_refused(rowcall, keys, env, message):
    rowcall.configure_job({"type": "sqs", "queue_url": "http://127.0.0.1:1/1/q", "aws": KEYS} | keys)
    checked = rowcall.run("check", "--offline", code=78, env=env)
    assert message in checked.stdout + checked.stderr


def test_the_example_of_sns(db, rowcall, receiver):
    rowcall.environment |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_REGION": REGION}
    rowcall.use_example("sns.toml", {"https://sns.eu-west-1.amazonaws.com": receiver.url, "public.orders": "t"})
    rowcall.once()
    db.insert("a&b")
    rowcall.once()
    (request,) = receiver.requests
    assert is_signed(request, "sns")
    assert json.loads(dict(urllib.parse.parse_qsl(request.body.decode()))["Message"])["v"] == "a&b"
