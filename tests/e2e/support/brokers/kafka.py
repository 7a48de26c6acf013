"""librdkafka's mock cluster, read with kcat. Debian packages no Kafka broker."""

import contextlib
import ctypes
import json
import socket
import socketserver
import struct
import subprocess
import threading

from support.brokers import PASSWORD, USER, Record, unique_name
from support.ports import HOST, free_port
from support.waiting import PATIENCE

PRODUCE, METADATA, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 0, 3, 17, 18, 36
SASL_AUTHENTICATION_FAILED, UNKNOWN_TOPIC, MESSAGE_TOO_LARGE, NOT_ENOUGH_REPLICAS = 58, 3, 10, 19
TOPIC_AUTHORIZATION_FAILED = 29


class Kafka:
    """One broker, in threads of this process. It creates a topic on first use."""

    def __init__(self, _ca=None):
        self._library = library = ctypes.CDLL("librdkafka.so.1")
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        nothing = (None, ctypes.c_size_t(0))
        configuration = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(configuration, b"log_level", b"0", *nothing)
        self._owner = ctypes.c_void_p(library.rd_kafka_new(0, configuration, *nothing))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, 1))
        self.address = self._call("cluster_bootstraps").decode()
        self.port = int(self.address.split(":")[1])

    def _call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def add_topic(self, name=None, partitions=1):
        name = name or unique_name()
        assert self._call("topic_create", name.encode(), partitions, 1) == 0
        return name

    def deny_topic(self, name):
        """Makes it unknown, as on a broker that creates none."""
        self._call("topic_set_error", name.encode(), UNKNOWN_TOPIC)

    def set_leader(self, topic, broker):
        """Of its first partition. The one broker is 1, and -1 is none."""
        assert self._call("partition_set_leader", topic.encode(), 0, broker) == 0

    def fail_next_produce(self, error):
        self._call("push_request_errors_array", PRODUCE, ctypes.c_size_t(1), ctypes.byref(ctypes.c_int(error)))

    def kill(self):
        self._call("broker_set_down", 1)

    def start(self):
        self._call("broker_set_up", 1)

    def records(self, topic):
        command = ["kcat", "-C", "-b", self.address, "-t", topic, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=5"]
        lines = subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE).stdout.splitlines()
        records = []
        for message in map(json.loads, lines):
            headers = dict(zip(message["headers"][::2], message["headers"][1::2]))
            details = {"key": message["key"], "partition": message["partition"], "headers": headers}
            records.append(Record(headers.pop("rowcall-id"), message["payload"], details))
        return records

    def close(self):
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._owner)


def _read_frame(stream):
    size = stream.read(4)
    frame = stream.read(int.from_bytes(size, "big"))
    if len(size) < 4 or len(frame) < int.from_bytes(size, "big"):
        raise ConnectionError("closed")
    return frame


def _framed(frame):
    return struct.pack(">i", len(frame)) + frame


def _string(text):
    return struct.pack(">h", len(text)) + text


class Gate(socketserver.ThreadingTCPServer):
    """Stands before the mock, and adds what it lacks: SASL PLAIN, TLS, and a limit on the size of a request.

    It also offers version 4 of Metadata, in which a client says whether the topics that it names may be created.
    `may_create` has the answers.

    A client goes on to the port that the broker names, so the gate names `advertised_port` in its place.
    """

    daemon_threads = True

    def __init__(self, kafka, tls=None, largest_request=None):
        self.kafka = kafka
        self.tls = tls
        self.largest_request = largest_request
        self.may_create = set()
        self.port = self.advertised_port = free_port()
        super().__init__((HOST, self.port), None)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def properties(self, password=PASSWORD):
        return {
            "security.protocol": "sasl_ssl" if self.tls else "sasl_plaintext",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": password,
        }

    def close(self):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _address):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                client = stack.enter_context(self.tls.wrap_socket(client, server_side=True))
            broker = stack.enter_context(socket.create_connection((HOST, self.kafka.port)))
            requests, responses = (stack.enter_context(end.makefile("rb")) for end in (client, broker))
            logged_in = False
            while True:
                request = _read_frame(requests)
                api, correlation = int.from_bytes(request[:2], "big"), request[4:8]
                if api == SASL_HANDSHAKE:
                    response = correlation + struct.pack(">hi", 0, 1) + _string(b"PLAIN")
                elif api == SASL_AUTHENTICATE:
                    logged_in = request.endswith(f"\0{USER}\0{PASSWORD}".encode())
                    error, text = (0, b"") if logged_in else (SASL_AUTHENTICATION_FAILED, b"Invalid password")
                    response = correlation + struct.pack(">h", error) + _string(text) + _framed(b"")
                elif logged_in and request[:4] == struct.pack(">hh", METADATA, 4):
                    topics = request[10 + int.from_bytes(request[8:10], "big") :]
                    if int.from_bytes(topics[:4], "big", signed=True) > 0:
                        self.may_create.add(bool(request[-1]))
                    broker.sendall(_framed(struct.pack(">hh", METADATA, 2) + request[4:-1]))
                    throttle_time = bytes(4)
                    response = correlation + throttle_time + self._amend(api, _read_frame(responses))[4:]
                elif logged_in or api == API_VERSIONS:
                    if api == PRODUCE and len(request) > (self.largest_request or len(request)):
                        self.kafka.fail_next_produce(MESSAGE_TOO_LARGE)
                    broker.sendall(_framed(request))
                    response = self._amend(api, _read_frame(responses))
                else:
                    return
                client.sendall(_framed(response))

    def _amend(self, api, response):
        if api == API_VERSIONS and response[4:6] == b"\0\0":
            count = int.from_bytes(response[6:10], "big")
            added = struct.pack(">i6h", count + 2, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
            offered = [response[at : at + 6] for at in range(10, 10 + 6 * count, 6)]
            metadata = struct.pack(">3h", METADATA, 0, 4)
            offered = [metadata if each[:2] == metadata[:2] else each for each in offered]
            return response[:6] + added + b"".join(offered) + response[10 + 6 * count :]
        own = HOST.encode() + struct.pack(">i", self.kafka.port)
        advertised = HOST.encode() + struct.pack(">i", self.advertised_port)
        return response.replace(own, advertised)
