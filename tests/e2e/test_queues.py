"""What is particular to each queue sink. What they share is in test_sink_contract.py."""

import contextlib
import ctypes
import json
import os
import random

import pytest

from support.agent import Rowcall
from support.brokers import PASSWORD, Server, broker_url, shared, unique_name
from support.brokers.kafka import NOT_ENOUGH_REPLICAS, TOPIC_AUTHORIZATION_FAILED, Gate, Kafka
from support.brokers.nats import Nats
from support.brokers.rabbitmq import RabbitMq
from support.brokers.redis import Redis
from support.delivering import complaints
from support.ports import HOST, free_port, wait_for_port
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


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
        (REDIS | {"ca_file": "ca.pem"}, "ca_file needs a url that starts with rediss://"),
        (REDIS | {"key": "k"}, "give only one of stream, list and key"),
        (REDIS | {"ttl": "1h"}, "ttl needs key"),
        (REDIS | {"stream": None, "key": "k", "max_length": 1}, "max_length needs stream or list"),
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


def test_the_cache_example(db, rowcall, ca, closing):
    server = closing(Redis(ca, ca.server))
    server.configure("tls-auth-clients", "no")
    rowcall.environment["SSL_CERT_FILE"] = str(ca.file)
    rowcall.secret("redis-url", broker_url("rediss", server.tls_port))
    db.execute("""CREATE TABLE products (id int PRIMARY KEY, name text, price numeric, updated_at timestamptz);
                  INSERT INTO products VALUES (1, 'tea', 3.50, '2020-01-01'), (2, 'jam', 4, '2020-01-01')""")
    rowcall.use_example("redis-cache.toml")
    rowcall.run("check")
    assert server.call("KEYS", "*") == []
    rowcall.once()
    assert sorted(server.call("KEYS", "*")) == ["product:1", "product:2"]
    db.execute("UPDATE products SET name = 'mate', updated_at = '2020-01-02'; DELETE FROM products WHERE id = 2")
    rowcall.once()
    assert server.call("KEYS", "*") == ["product:1"]
    assert server.call("GET", "product:1") == (
        '{"id":1,"name":"mate","price":3.50,"updated_at":"2020-01-02T00:00:00+00:00"}'
    )
    assert 86_000 < server.call("TTL", "product:1") <= 86_400


def cache(redis, name, **keys):
    return {"type": "redis", "url": redis.url, "key": name + ":{{ v }}", "retry": []} | keys


def test_a_redis_key_moves_with_the_column_that_it_is_made_of(db, rowcall, redis):
    name = unique_name()
    db.insert("a", "b")
    rowcall.configure_job(cache(redis, name, body="{{ data.newData.id }}"), events="*", start="beginning")
    rowcall.once()
    db.execute("UPDATE t SET v = 'c' WHERE v = 'a'; DELETE FROM t WHERE v = 'b'")
    rowcall.once()
    assert redis.call("KEYS", f"{name}:*") == [f"{name}:c"]
    assert (redis.call("GET", f"{name}:c"), redis.call("TTL", f"{name}:c")) == ("1", -1)


@pytest.mark.parametrize(("seed", "concurrency"), [(1, 1), (2, 1), (3, 4)])
def test_a_redis_key_that_passes_to_another_row_is_not_removed(db, rowcall, redis, seed, concurrency):
    rng, name = random.Random(seed), unique_name()
    rowcall.configure_job(cache(redis, name, body="{{ id }}", concurrency=concurrency), events="*", start="beginning")
    for _ in range(5):
        db.execute(f"DELETE FROM t WHERE id % 3 = {rng.randrange(3)}")
        ids = db.value("SELECT coalesce(array_agg(id), '{}') FROM t")
        names = rng.sample("abcdefgh", len(ids) + 2) if len(ids) < 7 else rng.sample("abcdefgh", len(ids))
        for id in ids:
            db.execute(f"UPDATE t SET v = '{names.pop()}' WHERE id = {id}")
        db.insert(*names)
        rowcall.once()
        held = {key.partition(":")[2]: int(redis.call("GET", key)) for key in redis.call("KEYS", f"{name}:*")}
        assert held == db.value("SELECT json_object_agg(v, id) FROM t")


def test_a_redis_key_that_is_built_from_an_answer_is_removed_when_it_changes(db, rowcall, redis, receiver):
    name = unique_name()
    receiver.script = [Reply(body=answer) for answer in (b"x", b"y", b"z")]
    sinks = {"first": receiver.sink(body="{{ id }}"), "out": cache(redis, name, after="first") | {"key": name + ":{{ $Answer }}"}}
    rowcall.configure(jobs={"j": rowcall.job(events="*", start="beginning", sinks=list(sinks))}, sinks=sinks)
    for statement, keys in [("INSERT INTO t (v) VALUES ('a')", "x"), ("UPDATE t SET v = 'b'", "y"), ("DELETE FROM t", "")]:
        db.execute(statement)
        rowcall.once()
        assert redis.call("KEYS", f"{name}:*") == [f"{name}:{key}" for key in keys]


def test_rows_of_two_tables_with_one_id_keep_the_redis_keys_of_their_answers(db, rowcall, redis, receiver):
    name = unique_name()
    db.execute("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); GRANT SELECT ON u TO reader")
    db.insert("a")
    receiver.script = [Reply(body=b"x"), Reply(body=b"y")]
    sinks = {"first": receiver.sink(body="{{ id }}"), "out": cache(redis, name, after="first") | {"key": name + ":{{ $Answer }}"}}
    job = rowcall.job(table=["t", "u"], events="*", start="beginning", sinks=list(sinks))
    rowcall.configure(jobs={"j": job}, sinks=sinks)
    rowcall.once()
    assert sorted(redis.call("KEYS", f"{name}:*")) == [f"{name}:x", f"{name}:y"]


def test_a_redis_key_that_waited_for_its_first_step_undoes_no_later_change(db, rowcall, redis, receiver):
    name = unique_name()
    db.insert("a", "b")
    receiver.script = [500, 500]
    sinks = {
        "first": receiver.sink(retry=[], body="{{ id }}"),
        "out": cache(redis, name, body="{{ v }}", after="first") | {"key": name + ":{{ id }}", "format": "text"},
    }
    rowcall.configure(jobs={"j": rowcall.job(events="*", start="beginning", sinks=list(sinks))}, sinks=sinks)
    rowcall.once(code=1)
    db.execute("UPDATE t SET v = 'new'; DELETE FROM t WHERE id = 2")
    rowcall.once()
    rowcall.run("retry", "j")
    rowcall.once()
    assert (redis.call("KEYS", f"{name}:*"), redis.call("GET", f"{name}:1")) == ([f"{name}:1"], "new")


def test_test_shows_the_redis_key_that_is_set_and_the_one_that_is_removed(rowcall, redis):
    rowcall.configure_job(cache(redis, "k", ttl="90s"), events="*")
    shown = rowcall.run("test", "j", "--row", '{"id": 1, "v": "b"}', "--old", '{"v": "a"}').stdout
    lines = [line.strip() for line in shown.splitlines()]
    assert lines[-5:] == ["remove key: k:a", "key: k:b", "ttl: 1m30s", "", '{"id":1,"v":"b"}']


def test_redis_keys_end_up_right_after_a_kill(db, rowcall, redis):
    name = unique_name()
    db.insert(*map(str, range(3000)))
    rowcall.configure_job(cache(redis, name), events="*", start="beginning", sweep="50ms")
    rowcall.start()
    wait_until(lambda: redis.call("EXISTS", f"{name}:0"))
    db.execute("DELETE FROM t WHERE v::int % 3 > 0")
    rowcall.kill()
    rowcall.once()
    assert set(redis.call("KEYS", f"{name}:*")) == {f"{name}:{n}" for n in range(0, 3000, 3)}


def test_redis_over_tls_checks_the_authority(ca, closing, deliver):
    server = closing(Redis(ca, ca.server))
    sink = REDIS | {"url": broker_url("rediss", server.tls_port)} | client_files(ca)
    assert deliver(sink | {"ca_file": None}, "a", code=1) == []
    assert "the server's certificate is refused" in deliver.log
    assert deliver(sink | {"client_cert": None, "client_key": None}, code=1) == []
    rest = ["x" * 900_000, *map(str, range(2000))]
    deliver(sink, *rest)
    assert values(server.stream("s")) == ["a", *rest]


@pytest.mark.parametrize("host, mismatch", [(HOST, "IP address mismatch"), ("localhost", "hostname mismatch")])
def test_redis_over_tls_checks_the_name(ca, closing, check, host, mismatch):
    server = closing(Redis(ca, ca.issue("elsewhere.test")))
    (problem,) = check(REDIS | {"url": f"rediss://{host}:{server.tls_port}"} | client_files(ca))
    assert problem.endswith(f"the server's certificate is refused: {mismatch}")


def test_a_silent_tls_handshake_ends_in_time(redis, new_proxy, deliver):
    proxy = new_proxy(redis.port)
    proxy.silence()
    assert deliver(REDIS | {"url": broker_url("rediss", proxy.port), "timeout": "200ms"}, "a", code=1) == []
    assert "no answer in time" in deliver.log


@pytest.mark.parametrize(
    "code, begin, end",
    [
        ("OOM", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("NOREPLICAS", "CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        ("READONLY", "REPLICAOF {host} {port}", "REPLICAOF NO ONE"),
    ],
)
def test_a_redis_that_takes_no_writes_spends_no_try(closing, deliver, check, code, begin, end):
    server = closing(Redis())
    server.call(*begin.format(host=HOST, port=free_port()).split())
    sink = REDIS | {"url": server.url, "stream": "{{ 's' }}"}
    assert deliver(sink, "a", "b", "c", code=1) == []
    assert f"unreachable: Redis takes no writes: {code}" in deliver.log
    assert check(sink)[0].startswith(f"Redis takes no writes: {code}")
    server.call(*end.split())
    assert check(sink) == []
    deliver(sink)
    assert values(server.stream("s")) == ["a", "b", "c"]


def test_after_a_redis_failover_a_new_connection_finds_the_primary(db, rowcall, closing, new_proxy):
    old, new = closing(Redis()), closing(Redis())
    proxy = new_proxy(old.port)
    db.insert("a")
    rowcall.configure_job(REDIS | {"url": broker_url("redis", proxy.port), "retry": []}, start="beginning")
    rowcall.start()
    wait_until(lambda: old.stream("s"))
    old.call("REPLICAOF", HOST, str(free_port()))
    proxy.target_port = new.port
    db.insert("b", "c")
    wait_for_value(lambda: values(new.stream("s")), ["b", "c"])
    assert rowcall.runs("--status", "failed") == []


def test_check_finds_a_missing_right_and_a_replica_whatever_the_user_may_do(closing, check):
    server = closing(Redis())
    server.call("ACL", "SETUSER", "setter", "on", f">{PASSWORD}", "~*", "+set", "+multi")
    server.call("ACL", "SETUSER", "adder", "on", f">{PASSWORD}", "~*", "+xadd")
    (problem,) = check(cache(server, "k", url=broker_url("redis", server.port, user="setter")))
    assert "NOPERM" in problem and "'del'" in problem
    sink = REDIS | {"url": broker_url("redis", server.port, user="adder")}
    assert check(sink) == []
    assert server.call("KEYS", "*") == []
    server.call("REPLICAOF", HOST, str(free_port()))
    assert check(sink) == ["the server is a replica"]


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


def test_a_memory_alarm_spends_no_try_and_repeats_no_message(db, rowcall, rabbit, new_proxy):
    queue, proxy = rabbit.add_queue(), new_proxy(rabbit.port)
    sink = AMQP | {"url": broker_url("amqp", proxy.port), "routing_key": queue, "retry": []}
    rowcall.configure_job(sink, start="beginning")
    rows = [str(n) for n in range(51)]
    db.insert(rows[0])
    service = rowcall.start()
    wait_until(lambda: rowcall.runs("--status", "ok"))
    # A second agent comes when the alarm is on, and so is blocked from the start.
    late_queue = rabbit.add_queue()
    with contextlib.closing(Rowcall(rowcall.write("late/empty", "").parent)) as late:
        late.secret("shop-db", db.dsn())
        sink |= {"url": rabbit.url, "routing_key": late_queue}
        with rabbit.memory_alarm():
            wait_until(lambda: any("blocks publishers: low on memory" in each for each in complaints(late, sink)))
            db.insert(*rows[1:])
            service.wait_for_log("unreachable: the broker blocks publishers: low on memory")
            late.configure_job(sink, start="beginning")
            for _ in range(2):
                assert "blocks publishers" in late.once(code=1).stderr
        late.once()
        assert late.runs("--status", "failed") == []
    wait_until(lambda: rowcall.sink_status()["delivered"] == len(rows))
    assert values(rabbit.records(queue)) == values(rabbit.records(late_queue)) == rows
    assert proxy.connections == 1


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


@pytest.mark.parametrize("properties, may_create", [({}, False), ({"allow.auto.create.topics": True}, True)])
def test_kafka_is_asked_to_create_no_topic_unless_that_is_set(kafka, closing, deliver, properties, may_create):
    gate = closing(Gate(kafka))
    sink = KAFKA | {"brokers": f"{HOST}:{gate.port}", "topic": "{{ v }}", "properties": gate.properties() | properties}
    deliver(sink, unique_name())  # The mock creates it either way.
    assert gate.may_create == {may_create}


def test_a_partition_without_a_leader_or_enough_replicas_spends_no_try(kafka, deliver):
    topic = kafka.add_topic()
    sink = KAFKA | {"brokers": kafka.address, "topic": topic}
    kafka.set_leader(topic, -1)
    assert deliver(sink | {"timeout": "1500ms"}, "a", code=1) == []
    assert "lacks a leader or enough replicas" in deliver.log
    kafka.set_leader(topic, 1)
    kafka.fail_next_produce(NOT_ENOUGH_REPLICAS)
    assert deliver(sink | {"properties": {"enable.idempotence": False, "retries": 0}}, code=1) == []
    assert "Not enough in-sync replicas" in deliver.log
    deliver(sink)
    assert values(kafka.records(topic)) == ["a"]


def test_check_warns_of_a_missing_topic(kafka, check):
    assert check(KAFKA | {"brokers": kafka.address, "topic": kafka.add_topic()}) == []
    assert check(KAFKA | {"brokers": kafka.address, "topic": "gone"}) == ['there is no topic "gone"']


# NATS


def test_the_nats_example(rowcall, nats, run_example):
    stream = nats.add_stream("orders.*")
    rowcall.secret("nats-url", nats.url)
    run_example("nats.toml")
    assert [(each.details["subject"], each.body) for each in nats.records(stream)] == [("orders.north", ORDER)]


def configure_two_sinks(rowcall, url, *subjects):
    sinks = {name: NATS | {"url": url, "subject": subject, "retry": []} for name, subject in zip("xy", subjects)}
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks))}, sinks=sinks)


@pytest.mark.parametrize("may_read", [True, False])
def test_two_sinks_on_one_stream_lose_nothing(db, rowcall, nats, may_read):
    name = unique_name()
    stream = nats.add_stream()
    nats.update_stream(stream, subjects=[f"{name}x.allowed", f"{name}y.allowed"])
    url = nats.url if may_read else broker_url("nats", nats.port, user="limited")
    configure_two_sinks(rowcall, url, f"{name}x.allowed", f"{name}y.allowed")
    rows = [str(n) for n in range(60)]
    for part in (rows[:30], rows[30:]):
        db.insert(*part)
        rowcall.once()
    for sink in "xy":
        assert sorted(values(each for each in nats.records(stream) if f"{sink}.allowed" in each.details["subject"])) == sorted(rows)


@pytest.mark.state_file
def test_two_sinks_on_two_streams_keep_the_events_id_and_so_drop_repeats(db, rowcall, nats):
    streams = [nats.add_stream(), nats.add_stream()]
    configure_two_sinks(rowcall, NATS["url"], *(f"{each}.s" for each in streams))
    db.insert("a", "b")
    rowcall.once(code=1)
    rowcall.run("backup", "waiting.db")
    configure_two_sinks(rowcall, nats.url, *(f"{each}.s" for each in streams))
    rowcall.advance_clock(3600)
    rowcall.once()
    for leftover in rowcall.folder.glob("rowcall.db-*"):
        leftover.unlink()
    (rowcall.folder / "waiting.db").replace(rowcall.state_file)
    rowcall.once()
    ids = sorted({run["id"] for run in rowcall.runs("--status", "ok")})
    assert [[each.id for each in nats.records(stream)] for stream in streams] == [ids, ids] and len(ids) == 2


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


def test_a_stream_whose_server_is_away_spends_no_try(db, rowcall, ca, closing):
    first, _, last = Nats.cluster(ca, closing)

    def add_stream():
        with contextlib.suppress(AssertionError):  # The leader may not have heard of every server yet.
            return first.add_stream(placement={"tags": ["n2"]})

    stream = wait_until(add_stream)
    last.kill()
    db.insert("a", "b")
    rowcall.configure_job(NATS | {"url": first.url, "subject": f"{stream}.s", "retry": []}, start="beginning")
    rowcall.start().wait_for_log("unreachable: .*JetStream")
    last.start()
    wait_until(lambda: rowcall.sink_status()["delivered"] == 2)
    assert values(last.records(stream)) == ["a", "b"]


def test_a_full_stream_spends_no_try(nats, deliver):
    stream = nats.add_stream(max_msgs=1, discard="new")
    sink = NATS | {"url": nats.url, "subject": f"{stream}.s"}
    deliver(sink, "a")
    assert deliver(sink, "b", "c", code=1) == []
    assert "unreachable: JetStream refused the message with error 10077" in deliver.log
    nats.update_stream(stream, max_msgs=3)
    deliver(sink)
    assert values(nats.records(stream)) == ["a", "b", "c"]


def test_a_duplicate_is_delivered_only_if_jetstream_has_stored_it(rowcall, nats, deliver):
    subject = unique_name()
    in_process = '{"error":{"code":409,"err_code":10158,"description":"duplicate message id is in process"}}'
    replies = ['{"stream":"S", "seq":0,"duplicate": true}', in_process, '{"stream":"S", "seq":7,"duplicate": true}']
    sink = NATS | {"url": nats.url, "subject": subject}
    with nats.impersonating(subject, replies):
        assert deliver(sink, "a", code=1) == []
        assert "calls the message a duplicate, but has not stored it" in deliver.log
        assert deliver(sink, code=1) == []
        deliver(sink)
    assert replies == [] and rowcall.sink_status()["delivered"] == 1


def test_a_message_that_a_dying_leader_never_answers_is_sent_again_within_its_try(nats, deliver):
    subject, replies = unique_name(), [None, '{"stream":"S", "seq":1}']
    with nats.impersonating(subject, replies):
        deliver(NATS | {"url": nats.url, "subject": subject}, "a")
    assert replies == []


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


def test_check_says_that_a_redis_cluster_will_not_work(closing, check):
    server = closing(Redis(settings=f"cluster-enabled yes\ncluster-port {free_port()}"))
    server.call("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
    for keys in ({"stream": "orders"}, {"key": "order:{{ id }}"}):
        (problem,) = check({"type": "redis", "url": server.url} | keys)
        assert "Redis Cluster" in problem


def test_a_redis_command_that_is_denied_spends_no_try(redis, deliver):
    user = unique_name()
    redis.call("ACL", "SETUSER", user, "on", f">{PASSWORD}", "~*")
    sink = {"type": "redis", "url": broker_url("redis", redis.port, user=user), "list": user + "{{ v }}"}
    assert deliver(sink, "a", "b", code=1) == []
    assert "Redis takes no writes: NOPERM" in deliver.log
    redis.call("ACL", "SETUSER", user, "+rpush")
    deliver(sink)
    assert len(redis.list(user + "a")) == 1


def test_a_fixed_exchange_that_is_forbidden_spends_no_try(rabbit, deliver):
    internal = unique_name()
    with rabbit.channel() as channel:
        channel.exchange_declare(internal, internal=True)
    assert deliver(AMQP | {"url": rabbit.url, "exchange": internal}, "a", "b", code=1) == []
    assert "unreachable: the broker refused the message with code 403" in deliver.log


def test_a_fixed_subject_that_is_forbidden_spends_no_try(nats, deliver):
    sink = NATS | {"url": broker_url("nats", nats.port, user="limited"), "subject": nats.add_stream() + ".x"}
    assert deliver(sink, "a", "b", code=1) == []
    assert "unreachable: the server denies the right" in deliver.log


def test_a_fixed_topic_that_is_forbidden_spends_no_try(kafka, deliver):
    sink = KAFKA | {"brokers": kafka.address, "topic": kafka.add_topic()}
    kafka.fail_next_produce(TOPIC_AUTHORIZATION_FAILED)
    assert deliver(sink, "a", code=1) == []
    deliver(sink)
    assert values(kafka.records(sink["topic"])) == ["a"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_scram_login_that_the_library_may_have_spoilt_says_so(kafka, closing, deliver, check, mechanism):
    is_flawed = mechanism != "PLAIN" and ctypes.CDLL("librdkafka.so.1").rd_kafka_version() < 0x02060100
    gate = closing(Gate(kafka))
    properties = gate.properties("wrong") | {"sasl.mechanism": mechanism}
    sink = KAFKA | {"brokers": f"{HOST}:{gate.port}", "properties": properties}
    assert deliver(sink, "a", code=1) == []
    (outage,) = [line for line in deliver.log.splitlines() if "unreachable" in line]
    assert "Invalid password" in outage and ("before 2.6.1" in outage) == is_flawed
    assert any("before 2.6.1" in problem for problem in check(sink, "--offline")) == is_flawed


def test_check_says_that_a_sentinel_holds_no_data(closing, check):
    server = closing(Server())
    config = server.write("sentinel.conf", f"bind {HOST}\nport {server.port}\n")
    server.launch(["redis-server", config, "--sentinel"], lambda: "Sentinel ID" in (server.folder / "output").read_text())
    wait_for_port(server.port)
    sink = {"type": "redis", "url": f"redis://{HOST}:{server.port}", "stream": "orders"}
    assert check(sink) == ["the server is a Sentinel, which holds no data"]
