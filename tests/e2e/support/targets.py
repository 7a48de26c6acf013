"""What the contract suite knows of each type of sink: how to set it up, and how to read what it delivered.

A row's `place` picks the destination: "good" works, and "missing" does not exist.
"""

import json
import re
from typing import NamedTuple

from support.agent import json_lines
from support.brokers import PASSWORD, TOO_LARGE, USER, broker_url, shared, unique_name
from support.brokers.kafka import Gate, Kafka
from support.brokers.nats import Nats
from support.brokers.rabbitmq import RabbitMq
from support.brokers.redis import Redis
from support.brokers.sqs import KEYS, Sqs
from support.mail_server import MailServer
from support.ports import HOST
from support.postgres import PASSWORDS
from support.proxy import Proxy

BODY = {"id": "{{ $Event.id }}", "v": "{{ v }}"}
WRONG_PASSWORD = "wrong-canary"


class Arrival(NamedTuple):
    id: str
    v: str


class FusedProxy(Proxy):
    """With `fuse` set, it calls on_blow() once clients have sent that many more bytes."""

    fuse = None
    blown = False

    def _pump(self, source, target, to_client):
        super()._pump(source if to_client else _Metered(source, self), target, to_client)

    def meter(self, data):
        if self.fuse is not None:
            self.fuse -= len(data)
            if self.fuse <= 0:
                self.fuse = None
                self.on_blow()
                self.blown = True
        return data

    def on_blow(self):
        self.refuse()


class _Metered:
    def __init__(self, sock, proxy):
        self.recv = lambda size: proxy.meter(sock.recv(size))
        self.shutdown = sock.shutdown


class Target:
    """`keys()` are the sink's, and `arrivals()` is what it has delivered, in order."""

    routes = True  # `place` means something.
    limits_size = True  # A value of TOO_LARGE bytes is refused.
    has_login = True
    is_queue = False
    is_remote = True  # It is reached through `proxy`.
    backlog = 200  # Enough rows for several tries.

    def __init__(self, request):
        self.request = request
        self.fixture = request.getfixturevalue
        self.rowcall = self.fixture("rowcall")
        self.name = unique_name()
        self.password_is_right = True
        self.prepare()

    def behind_proxy(self, port):
        self.proxy = FusedProxy(port)
        self.request.addfinalizer(self.proxy.close)

    def password(self, right=PASSWORD):
        return right if self.password_is_right else WRONG_PASSWORD

    def databases(self):
        return None

    def configure(self, job=None, **keys):
        """By default there is one try, so that a spent try shows as a failed run."""
        sink = self.keys() | {"retry": []} | keys
        job = {"start": "beginning"} | (job or {})
        self.rowcall.configure_job(sink=sink, databases=self.databases(), **job)

    def values(self):
        return [arrival.v for arrival in self.arrivals()]


class File(Target):
    routes = limits_size = has_login = is_remote = False
    backlog = 2500

    def prepare(self):
        self.path = self.rowcall.output_file

    def keys(self):
        return {"type": "file", "path": self.path, "body": BODY}

    def arrivals(self):
        return [Arrival(**line) for line in json_lines(self.path)]


class Shell(Target):
    limits_size = has_login = is_remote = False

    def prepare(self):
        self.path = self.rowcall.write("good/out", "")

    def keys(self):
        command = 'printf \'{"id": "%s", "v": %s}\\n\' "$ROWCALL_ID" "$(cat)" >> {{ place }}/out'
        return {"type": "shell", "command": command, "directory": self.rowcall.folder, "body": "{{ v }}"}

    def arrivals(self):
        return [Arrival(**line) for line in json_lines(self.path)]


class Http(Target):
    has_login = False  # `check` sends no request, so it cannot find a wrong one.

    def prepare(self):
        self.receiver = self.fixture("receiver")
        self.receiver.respond = lambda r: 404 if r.path != "/good" else 413 if len(r.body) >= TOO_LARGE else 200
        self.behind_proxy(self.receiver.port)

    def keys(self):
        return {"type": "http", "url": f"http://{HOST}:{self.proxy.port}/{{{{ place }}}}"}

    def arrivals(self):
        return [Arrival(request.id, request.json["v"]) for request in self.receiver.accepted()]


class Queue(Target):
    is_queue = True
    backlog = 2500

    def arrivals(self):
        return [Arrival(record.id, json.loads(record.body)["v"]) for record in self.records()]

    def url(self, scheme):
        return broker_url(scheme, self.proxy.port, self.password())


class RedisStream(Queue):
    def prepare(self):
        self.broker = shared(self.request, Redis)
        self.broker.call("SET", f"{self.name}:missing", "Redis makes what is missing, but not over a string")
        self.behind_proxy(self.broker.port)

    def keys(self):
        return {"type": "redis", "url": self.url("redis"), "stream": self.name + ":{{ place }}"}

    def records(self):
        return self.broker.stream(f"{self.name}:good")


class RedisList(RedisStream):
    def keys(self):
        return {"type": "redis", "url": self.url("redis"), "list": self.name + ":{{ place }}", "body": BODY}

    def arrivals(self):
        return [Arrival(**json.loads(record.body)) for record in self.broker.list(f"{self.name}:good")]


class Amqp(Queue):
    def prepare(self):
        self.broker = shared(self.request, RabbitMq)
        self.broker.add_queue(self.name, exchange=self.name, pattern="good")
        self.behind_proxy(self.broker.port)

    def keys(self):
        return {"type": "amqp", "url": self.url("amqp"), "exchange": self.name, "routing_key": "{{ place }}"}

    def records(self):
        return self.broker.records(self.name)


class KafkaTopic(Queue):
    def prepare(self):
        self.broker = shared(self.request, Kafka)
        self.broker.add_topic(f"{self.name}.good")
        self.broker.deny_topic(f"{self.name}.missing")
        self.gate = Gate(self.broker)
        self.request.addfinalizer(self.gate.close)
        self.behind_proxy(self.gate.port)
        self.gate.advertised_port = self.proxy.port

    def keys(self):
        return {
            "type": "kafka",
            "brokers": f"{HOST}:{self.proxy.port}",
            "topic": self.name + ".{{ place }}",
            "properties": self.gate.properties(self.password()) | {"topic.metadata.propagation.max.ms": 1},
        }

    def records(self):
        return self.broker.records(f"{self.name}.good")


class NatsSubject(Queue):
    def prepare(self):
        self.broker = shared(self.request, Nats)
        self.name = self.broker.add_stream("{}.good")
        self.behind_proxy(self.broker.port)

    def keys(self):
        return {"type": "nats", "url": self.url("nats"), "subject": self.name + ".{{ place }}"}

    def records(self):
        return self.broker.records(self.name)


class SqsQueue(Queue):
    routes = False
    backlog = 1600

    def prepare(self):
        self.broker = Sqs()
        self.request.addfinalizer(self.broker.close)
        self.behind_proxy(self.broker.port)

    def keys(self):
        aws = KEYS | {"secret_access_key": self.password()}
        return {"type": "sqs", "queue_url": f"http://{HOST}:{self.proxy.port}/123456789012/good", "aws": aws}

    def records(self):
        return self.broker.records()


class Sql(Target):
    def prepare(self):
        self.db = self.fixture("db")
        self.db.execute(f"""
            CREATE TABLE places (name text PRIMARY KEY);
            INSERT INTO places VALUES ('good');
            CREATE TABLE arrivals (n bigserial, id text, v text CHECK (length(v) < {TOO_LARGE}),
                                   place text REFERENCES places)
        """)
        self.behind_proxy(self.db.cluster.port)

    def databases(self):
        dsn = self.db.dsn("writer", self.proxy.port)
        self.rowcall.secret("target", dsn.replace(PASSWORDS["writer"], self.password(PASSWORDS["writer"])))
        return {"shop": {"connection": {"secret": "shop-db"}}, "target": {"connection": {"secret": "target"}}}

    def configure(self, job=None, **keys):
        super().configure({"database": "shop"} | (job or {}), **keys)

    def keys(self):
        statement = "INSERT INTO arrivals (id, v, place) VALUES ({{ $Event.id }}, {{ v }}, {{ place }})"
        return {"type": "sql", "database": "target", "statements": [statement]}

    def arrivals(self):
        return [Arrival(*row) for row in self.db.execute("SELECT id, v FROM arrivals ORDER BY n")]


class Lua(Sql):
    """A script is not told the id; its receipt, written in the same transaction, has it."""

    def prepare(self):
        super().prepare()
        self.db.execute("""
            CREATE TABLE receipts (n bigserial, event_id text, action text, written_at timestamptz NOT NULL,
                                   PRIMARY KEY (event_id, action))
        """)

    def keys(self):
        script = 'return { op = "insert", table = "arrivals", row = { v = row.v, place = row.place } }'
        return {"type": "lua", "database": "target", "script": script, "receipts": "receipts"}

    def arrivals(self):
        ids, values = "SELECT event_id FROM receipts ORDER BY n", "SELECT v FROM arrivals ORDER BY n"
        rows = self.db.execute(f"SELECT * FROM unnest(ARRAY({ids}), ARRAY({values}))")
        return [Arrival(*row) for row in rows]


class _SmallMailServer(MailServer):
    async def handle_DATA(self, server, session, envelope):
        if len(envelope.content) >= TOO_LARGE:
            return "552 too large"
        return await super().handle_DATA(server, session, envelope)


class Email(Target):
    backlog = 30

    def prepare(self):
        self.ca = self.fixture("ca")
        self.server = _SmallMailServer(starttls=self.ca.server_context(), login=(USER, PASSWORD))
        self.request.addfinalizer(self.server.stop)
        self.server.unknown.add("missing@example.com")
        self.behind_proxy(self.server.port)

    def keys(self):
        login = {"username": USER, "password": self.password(), "ca_file": self.ca.file}
        url = f"smtp://{HOST}:{self.proxy.port}"
        return self.server.sink(url=url, to="{{ place }}@example.com", body="{{ v }}", **login)

    def arrivals(self):
        return [
            Arrival(re.search("<(.*)@", mail.message["Message-ID"])[1], mail.part().removesuffix("\n"))
            for mail in self.server.mails
        ]


TARGETS = {
    "file": File,
    "shell": Shell,
    "http": Http,
    "redis-stream": RedisStream,
    "redis-list": RedisList,
    "amqp": Amqp,
    "kafka": KafkaTopic,
    "nats": NatsSubject,
    "sqs": SqsQueue,
    "sql": Sql,
    "lua": Lua,
    "email": Email,
}
