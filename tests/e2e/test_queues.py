"""What is particular to each queue sink. What they share is in test_sink_contract.py."""

import contextlib
import json
import os

import pytest

from support.brokers import PASSWORD, broker_url, shared, unique_name
from support.brokers.kafka import Gate, Kafka
from support.brokers.nats import Nats
from support.brokers.rabbitmq import RabbitMq
from support.brokers.redis import Redis
from support.ports import HOST
from support.waiting import wait_until


@pytest.fixture
def redis(request):
    return shared(request, Redis)


@pytest.fixture
def rabbit(request):
    return shared(request, RabbitMq)


@pytest.fixture
def kafka(request):
    return shared(request, Kafka)


@pytest.fixture
def nats(request):
    return shared(request, Nats)


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(contextlib.closing(server))


@pytest.fixture
def deliver(db, rowcall):
    """Inserts the values and sends them with one try each. Returns the errors of the failed runs."""

    def run(sink, *values, code=0):
        db.insert(*values)
        rowcall.configure_job(sink=sink | {"retry": []}, start="beginning")
        run.log = rowcall.once(code=code).stderr
        return sorted(each["error"] for each in rowcall.runs("--status", "failed"))

    return run


@pytest.fixture
def check(rowcall):
    """What `rowcall check` says of the sink."""

    def run(sink, *arguments):
        rowcall.configure_job(sink=sink)
        done = rowcall.run("check", *arguments, code=None)
        lines = (done.stdout + done.stderr).splitlines()
        return [line.split('sink "out": ', 1)[1] for line in lines if 'sink "out": ' in line]

    return run


@pytest.fixture
def run_example(db, rowcall):
    def run(name, substitutions=None):
        db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, customer_id int, region text)")
        rowcall.use_example(name, substitutions)
        rowcall.once()
        db.execute("INSERT INTO orders (customer_id, region) VALUES (7, 'north')")
        rowcall.once()

    return run


ORDER = '{"id":1,"customer_id":7,"region":"north"}'


def values(records):
    return [json.loads(record.body)["v"] for record in records]


def client_files(ca):
    client = ca.issue("client")
    return {"ca_file": ca.file, "client_cert": client.cert, "client_key": client.key}


REDIS = {"type": "redis", "url": f"redis://{HOST}:1", "stream": "s"}
AMQP = {"type": "amqp", "url": f"amqp://{HOST}:1", "routing_key": "q"}
KAFKA = {"type": "kafka", "brokers": f"{HOST}:1", "topic": "t"}
NATS = {"type": "nats", "url": f"nats://{HOST}:1", "subject": "s"}
BAD_SUBJECT = "subject must be words joined by dots, without spaces or the wildcards * and >"


def test_wrong_settings_are_refused_with_the_reason(check):
    for sink, message in [
        (REDIS | {"url": f"rediss://{HOST}"}, "rediss:// is not supported, because hiredis 0.14 has no TLS"),
        (REDIS | {"url": f"redis://{HOST}/x"}, "the path of url must be a database number"),
        (REDIS | {"url": f"redis://secret@{HOST}"}, "url has a user but no password"),
        (REDIS | {"list": "l"}, "give either stream or list"),
        (REDIS | {"stream": None}, "give either stream or list"),
        (REDIS | {"stream": ""}, "stream is empty"),
        (AMQP | {"routing_key": None}, "give exchange, routing_key or both"),
        (AMQP | {"routing_key": "k" * 256}, "routing_key has 256 bytes, and AMQP allows 255"),
        (AMQP | {"ca_file": "ca.pem"}, "ca_file needs a url that starts with amqps://"),
        (KAFKA | {"brokers": "{{ v }}:1"}, "brokers must be one or more of HOST:PORT"),
        (KAFKA | {"topic": "a b"}, 'topic "a b" is not 1 to 249 of the characters A-Z a-z 0-9 . _ -'),
        (KAFKA | {"headers": {"rowcall-id": "x"}}, "rowcall-id: rowcall sets this header itself"),
        (KAFKA | {"properties": {"acks": 0}}, 'properties: acks must be "all" or 1'),
        (KAFKA | {"properties": {"message.timeout.ms": 1}}, "properties: message.timeout.ms cannot be set"),
        (KAFKA | {"properties": {"lingr": 1}}, 'properties: No such configuration property: "lingr"'),
        (NATS | {"subject": "orders.>"}, BAD_SUBJECT),
        (NATS | {"subject": "orders.{{ v }}."}, BAD_SUBJECT),
        (NATS | {"url": f"nats://{HOST}/orders"}, "url cannot have a path"),
    ]:
        assert check(sink, "--offline") == [message]


# Redis


def test_the_redis_example(rowcall, redis, run_example):
    rowcall.secret("redis-url", f"{redis.url}/3")
    run_example("redis.toml")
    assert [record.body for record in redis.stream("orders:north", database=3)] == [ORDER]


@pytest.mark.parametrize("kind", ["stream", "list"])
def test_redis_keeps_the_newest_up_to_max_length(redis, deliver, kind):
    key = unique_name()
    url = broker_url("redis", redis.port, user="")
    deliver({"type": "redis", "url": url, kind: key, "max_length": 2}, *"abc")
    assert values(getattr(redis, kind)(key)) == ["b", "c"]


def test_redis_takes_any_value_as_a_name_except_none(redis, deliver):
    name = f"{unique_name()} *\r\nFLUSHALL\r\n%s"
    errors = deliver({"type": "redis", "url": redis.url, "list": "{{ v }}"}, None, name, "", code=1)
    assert values(redis.list(name)) == [name]
    assert len(errors) == 2


def test_redis_without_the_password_it_wants_is_unreachable(redis, deliver):
    assert deliver(REDIS | {"url": f"redis://{HOST}:{redis.port}"}, "a", code=1) == []
    assert f"cannot connect to redis://{HOST}:{redis.port}: NOAUTH" in deliver.log


def test_check_finds_a_redis_key_of_another_type(redis, check):
    key = unique_name()
    redis.call("RPUSH", key, "x")
    assert check(REDIS | {"url": redis.url, "stream": key}) == [f'key "{key}" holds a list, not a stream']


# AMQP


def test_the_amqp_example(rowcall, rabbit, run_example):
    queue = rabbit.add_queue(exchange="shop", pattern="orders.*")
    rowcall.secret("amqp-url", f"{rabbit.url}/%2F")
    run_example("amqp.toml")
    (record,) = rabbit.records(queue)
    assert record.body == ORDER
    details = {"routing_key": "orders.north", "content_type": "application/json", "persistent": True}
    assert record.details == details


def test_amqp_names_what_it_cannot_route(rabbit, deliver):
    queue = rabbit.add_queue()
    errors = deliver(AMQP | {"url": rabbit.url, "routing_key": "{{ v }}"}, "nowhere", queue, "k" * 300, code=1)
    assert errors == [
        'no queue takes routing key "nowhere" from exchange "": NO_ROUTE',
        "routing_key has 300 bytes, and AMQP allows 255",
    ]
    assert values(rabbit.records(queue)) == [queue]


def test_a_missing_exchange_repeats_no_other_message(rabbit, deliver):
    exchange = unique_name()
    queue = rabbit.add_queue(exchange=exchange)
    errors = deliver(AMQP | {"url": rabbit.url, "exchange": "{{ v }}"}, exchange, "gone", exchange, code=1)
    assert errors == ["NOT_FOUND - no exchange 'gone' in vhost '/'"]
    assert values(rabbit.records(queue)) == [exchange] * 2


def test_a_forbidden_exchange_fails_its_event_alone(rabbit, deliver):
    exchange, internal = unique_name(), unique_name()
    queue = rabbit.add_queue(exchange=exchange)
    with rabbit.channel() as channel:
        channel.exchange_declare(internal, internal=True)
    errors = deliver(AMQP | {"url": rabbit.url, "exchange": "{{ v }}"}, exchange, internal, exchange, code=1)
    assert errors == [f"ACCESS_REFUSED - cannot publish to internal exchange '{internal}' in vhost '/'"]
    assert {json.loads(record.body)["id"] for record in rabbit.records(queue)} == {1, 3}


def test_a_full_queue_fails_what_it_rejects(rabbit, deliver):
    queue = rabbit.add_queue(arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    errors = deliver(AMQP | {"url": rabbit.url, "routing_key": queue}, "a", "b", code=1)
    assert errors == ["the broker rejected the message, as it does when a queue is full"]
    assert values(rabbit.records(queue)) == ["a"]


def test_check_finds_a_missing_exchange_or_queue(rabbit, check):
    sink = AMQP | {"url": rabbit.url, "routing_key": "gone"}
    assert check(sink) == ["NOT_FOUND - no queue 'gone' in vhost '/'"]
    assert check(sink | {"exchange": "gone"}) == ["NOT_FOUND - no exchange 'gone' in vhost '/'"]


def test_amqp_over_tls_checks_the_authority(rabbit, ca, deliver):
    queue = rabbit.add_queue()
    sink = AMQP | {"url": broker_url("amqps", rabbit.tls_port), "routing_key": queue} | client_files(ca)
    assert deliver(sink | {"ca_file": None}, "a", code=1) == []
    assert "SSL peer cert verification failed" in deliver.log
    deliver(sink, "x" * 900_000)
    assert values(rabbit.records(queue)) == ["a", "x" * 900_000]


def test_amqp_over_tls_checks_the_name(ca, new_receiver, check):
    server = new_receiver(tls=ca.server_context(ca.issue("elsewhere.test")))
    assert check(AMQP | {"url": broker_url("amqps", server.port), "ca_file": ca.file}) == [
        f"cannot connect to amqps://{HOST}:{server.port}: SSL peer cert verification failed"
    ]


# Kafka


def test_the_kafka_example(rowcall, kafka, ca, closing, run_example):
    gate = closing(Gate(kafka, tls=ca.server_context()))
    kafka.add_topic("orders")
    rowcall.write("kafka-ca.pem", ca.file.read_text())
    rowcall.secret("kafka-password", PASSWORD)
    run_example("kafka.toml", {"kafka.example.com:9093": f"{HOST}:{gate.port}"})
    (record,) = kafka.records("orders")
    assert record.body == ORDER
    assert record.details == {"key": "7", "partition": 0, "headers": {"region": "north"}}


def test_kafka_puts_a_key_in_the_partition_that_java_would(kafka, deliver):
    murmur2 = {"21": -973932308, "foobar": -790332482, "abc": 479470107}
    topic = kafka.add_topic(partitions=13)
    deliver(KAFKA | {"brokers": [kafka.address], "topic": topic, "key": "{{ v }}"}, *murmur2)
    partitions = {record.details["key"]: record.details["partition"] for record in kafka.records(topic)}
    assert partitions == {key: (digest & 0x7FFFFFFF) % 13 for key, digest in murmur2.items()}


def test_kafka_singles_out_the_record_for_which_a_batch_was_refused(kafka, closing, deliver):
    gate = closing(Gate(kafka, largest_request=10_000))
    topic = kafka.add_topic()
    sink = KAFKA | {"brokers": f"{HOST}:{gate.port}", "topic": topic, "properties": gate.properties()}
    errors = deliver(sink, "a", "x" * 20_000, "b", code=1)
    assert errors == [f'cannot produce to topic "{topic}": Broker: Message size too large']
    assert values(kafka.records(topic)) == ["a", "b"]


def test_kafka_checks_the_authority_and_logs_nothing_of_its_own(kafka, ca, closing, deliver):
    gate = closing(Gate(kafka, tls=ca.server_context()))
    sink = KAFKA | {"brokers": f"{HOST}:{gate.port}", "properties": gate.properties()}
    assert deliver(sink, "a", code=1) == []
    assert "certificate verify failed" in deliver.log
    assert "|FAIL|" not in deliver.log


def test_a_secret_kafka_header_is_sent_but_not_previewed(rowcall, kafka, deliver):
    topic = kafka.add_topic()
    rowcall.secret("token", "token-canary")
    deliver(KAFKA | {"brokers": kafka.address, "topic": topic, "headers": {"token": {"secret": "token"}}}, "a")
    assert kafka.records(topic)[0].details["headers"] == {"token": "token-canary"}
    assert "token: [redacted]" in rowcall.run("test", "j").stdout


def test_check_warns_of_a_missing_topic(kafka, check):
    assert check(KAFKA | {"brokers": kafka.address, "topic": kafka.add_topic()}) == []
    assert check(KAFKA | {"brokers": kafka.address, "topic": "gone"}) == ['there is no topic "gone"']


# NATS


def test_the_nats_example(rowcall, nats, run_example):
    stream = nats.add_stream("orders.*")
    rowcall.secret("nats-url", nats.url)
    run_example("nats.toml")
    assert [(each.details["subject"], each.body) for each in nats.records(stream)] == [("orders.north", ORDER)]


def test_a_value_stays_one_word_of_a_subject(nats, deliver):
    stream = nats.add_stream()
    encoded = {"*": "%2A", "a.>": "a%2E%3E", "a b\r\n": "a%20b%0D%0A", "$JS%": "%24JS%25", "Grüße": "Grüße"}
    sink = NATS | {"url": nats.url, "subject": stream + ".{{ v }}"}
    errors = deliver(sink, *encoded, None, "x" * 4000, code=1)
    subjects = [each.details["subject"] for each in nats.records(stream)]
    assert subjects == [f"{stream}.{v}" for v in encoded.values()]
    assert len(errors) == 2


def test_nats_gives_the_reason_for_which_a_stream_refuses(nats, deliver):
    stream = nats.add_stream(max_msg_size=500)
    errors = deliver(NATS | {"url": nats.url, "subject": f"{stream}.s"}, "x" * 500, "a", code=1)
    assert errors == ["JetStream refused the message: message size exceeds maximum allowed"]
    assert values(nats.records(stream)) == ["a"]


def test_a_forbidden_subject_fails_its_event_alone(nats, deliver):
    stream = nats.add_stream()
    sink = NATS | {"url": broker_url("nats", nats.port, user="limited"), "subject": stream + ".{{ v }}"}
    errors = deliver(sink, "x", "allowed", "y", "allowed", code=1)
    assert errors == [f'Permissions Violation for Publish to "{stream}.{v}"' for v in "xy"]
    assert values(nats.records(stream)) == ["allowed"] * 2


def test_check_finds_a_subject_without_a_stream(nats, check):
    assert check(NATS | {"url": nats.url, "subject": f"{nats.add_stream()}.s"}) == []
    assert check(NATS | {"url": nats.url, "subject": "gone"}) == ['no JetStream stream takes subject "gone"']


def test_nats_over_tls_with_a_token_checks_the_authority(ca, closing, deliver):
    server = closing(Nats(ca, ca.server, token="token-canary"))
    stream = server.add_stream()
    url = f"tls://token-canary@{HOST}:{server.port}"
    sink = NATS | {"url": url, "subject": f"{stream}.s"} | client_files(ca)
    assert deliver(sink | {"ca_file": None}, "a", code=1) == []
    assert "SSL handshake error" in deliver.log and "canary" not in deliver.log
    deliver(sink, "x" * 900_000)
    assert values(server.records(stream)) == ["a", "x" * 900_000]


def test_nats_over_tls_checks_the_name(ca, closing, check):
    server = closing(Nats(ca, ca.issue("elsewhere.test")))
    (problem,) = check(NATS | {"url": broker_url("tls", server.port)} | client_files(ca))
    assert "IP address mismatch" in problem


def test_no_connection_to_a_broker_would_pass_to_a_child(db, rowcall, redis, rabbit, kafka, nats):
    sinks = {
        "redis": REDIS | {"url": redis.url, "stream": unique_name()},
        "amqp": AMQP | {"url": rabbit.url, "routing_key": rabbit.add_queue()},
        "kafka": KAFKA | {"brokers": kafka.address, "topic": kafka.add_topic()},
        "nats": NATS | {"url": nats.url, "subject": f"{nats.add_stream()}.s"},
    }
    db.insert("a")
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)
    pid = rowcall.start().pid
    wait_until(lambda: len(rowcall.runs("--status", "ok")) == len(sinks))
    flags = []
    for number in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/fdinfo/{number}") as info:
            if os.readlink(f"/proc/{pid}/fd/{number}").startswith("socket:"):
                flags.append(int(info.readlines()[1].split()[1], 8))
    assert len(flags) >= len(sinks)
    assert all(each & os.O_CLOEXEC for each in flags)
