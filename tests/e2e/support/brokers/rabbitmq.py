"""Debian's rabbitmq-server, read with pika."""

import collections
import contextlib
import os
import subprocess

import pika

from support.brokers import PASSWORD, USER, Record, Server, broker_url, unique_name
from support.ports import HOST, free_port, is_listening, wait_for_port


class RabbitMq(Server):
    """`tls_port` demands a client certificate."""

    def __init__(self, ca):
        super().__init__()
        self.url = broker_url("amqp", self.port)
        self.tls_port = free_port()
        self._consumed = collections.defaultdict(list)
        config = f"""
            listeners.tcp.1 = {HOST}:{self.port}
            listeners.ssl.1 = {HOST}:{self.tls_port}
            ssl_options.cacertfile = {ca.file}
            ssl_options.certfile = {ca.server.cert}
            ssl_options.keyfile = {ca.server.key}
            ssl_options.verify = verify_peer
            ssl_options.fail_if_no_peer_cert = true
            default_user = {USER}
            default_pass = {PASSWORD}
            max_message_size = 1048576
        """
        epmd_port = free_port()
        self._environment = {
            "HOME": str(self.folder),
            "RUNNING_UNDER_SYSTEMD": "true",  # The script then becomes the server, so kill() reaches it.
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "rowcall@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "none.config"),
            "RABBITMQ_CONFIG_FILE": str(self.write("rabbitmq.conf", config)),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.write("plugins", "[].\n")),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
        }
        # Erlang would start its own as a daemon, which outlives the tests.
        self._epmd = self.spawn(["epmd"], self._environment)
        wait_for_port(epmd_port)
        self.start()

    def start(self):
        def is_ready():
            return is_listening(self.port) and is_listening(self.tls_port)

        self.launch(["/usr/lib/rabbitmq/bin/rabbitmq-server"], is_ready, self._environment)

    def close(self):
        self._epmd.kill()
        self._epmd.wait()
        super().close()

    def _control(self, *arguments):
        command = ["/usr/lib/rabbitmq/bin/rabbitmqctl", *arguments]
        subprocess.run(command, env=os.environ | self._environment, check=True, capture_output=True)

    @contextlib.contextmanager
    def memory_alarm(self):
        self._control("set_vm_memory_high_watermark", "0")
        try:
            yield
        finally:
            self._control("set_vm_memory_high_watermark", "0.4")

    @contextlib.contextmanager
    def channel(self):
        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            yield connection.channel()

    def add_queue(self, name=None, exchange=None, pattern="#", arguments=None):
        """Returns its name. With `exchange`, binds it to a topic exchange of that name."""
        name = name or unique_name()
        with self.channel() as channel:
            channel.queue_declare(name, durable=True, arguments=arguments)
            if exchange:
                channel.exchange_declare(exchange, "topic", durable=True)
                channel.queue_bind(name, exchange, pattern)
        return name

    def records(self, queue):
        """Takes what is in the queue, and returns all that was ever taken from it."""
        with self.channel() as channel:
            waiting = channel.queue_declare(queue, passive=True).method.message_count
            for _, (method, properties, body) in zip(range(waiting), channel.consume(queue)):
                details = {
                    "routing_key": method.routing_key,
                    "content_type": properties.content_type,
                    "persistent": properties.delivery_mode == 2,
                }
                self._consumed[queue].append(Record(properties.message_id, body.decode(), details))
                channel.basic_ack(method.delivery_tag)
        return list(self._consumed[queue])
