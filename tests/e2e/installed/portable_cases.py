"""The portable package and the image, in the root that scripts/compat names. Nothing is mounted in it."""

import contextlib
import json
import os
import shutil
import socketserver
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from support.brokers.kafka import Gate, Kafka
from support.ports import HOST

TEMPLATE = Path(os.environ["ROWCALL_TEST_ROOT"])
BUNDLE = os.environ.get("ROWCALL_TEST_BUNDLE")
NOBODY = 65534
CHROOT = shutil.which("chroot")
AUTHORITIES = {
    "debian": "etc/ssl/certs/ca-certificates.crt",
    "rhel": "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "suse": "etc/ssl/ca-bundle.pem",
}


def enter(agent, user, *command):
    agent.command = [CHROOT, f"--userspec={user}:{user}", agent.folder, *command]


@pytest.fixture
def rowcall(rowcall):
    """Its folder is the root, in which that folder's own path leads to /. Files there are hard links."""
    subprocess.run(["cp", "-alT", TEMPLATE, rowcall.folder], check=True)
    itself = rowcall.folder / rowcall.folder.relative_to("/")
    itself.parent.mkdir(parents=True, exist_ok=True)
    itself.symlink_to("/")
    rowcall.folder.chmod(0o777)
    (rowcall.folder / "secrets/shop-db").chmod(0o644)
    rowcall.environment["PATH"] = "/usr/bin:/bin"
    enter(rowcall, NOBODY, "/opt/rowcall/bin/rowcall")
    if BUNDLE:
        process = json.loads(Path(BUNDLE, "config.json").read_text())["process"]
        assert process["args"] == ["rowcall", "run"] and process["user"]["uid"] != 0
        rowcall.environment |= dict(each.split("=", 1) for each in process["env"])
        del rowcall.environment["STATE_DIRECTORY"]
        del rowcall.environment["ROWCALL_CONTAINER"]  # With it, the state would need a volume.
        enter(rowcall, process["user"]["uid"], "rowcall")
    return rowcall


def test_a_first_job(db, rowcall):
    fitted = rowcall.run("init", "t", env=db.environment()).stdout
    rowcall.write("rowcall.toml", fitted)
    rowcall.environment |= db.environment()
    rowcall.run("check")
    rowcall.once()
    db.insert("a")
    assert json.loads(rowcall.once().stdout)["v"] == "a"


if BUNDLE:

    def test_the_image_makes_no_state_without_a_volume(rowcall):
        rowcall.configure_job()
        assert "mount its volume" in rowcall.once(code=None, env={"ROWCALL_CONTAINER": "1"}).stderr
        assert not list(rowcall.folder.rglob("rowcall.db"))


def test_the_service_maps_only_its_own_libraries_and_goes_by_its_name(db, rowcall, web):
    rowcall.configure_job(agent=web.agent(), start="beginning")
    process = Path(f"/proc/{rowcall.start().pid}")
    db.insert("a")
    rowcall.wait_for_values("a")
    assert (process / "comm").read_text() == "rowcall\n"
    libraries = {line.split()[-1] for line in (process / "maps").read_text().splitlines() if ".so" in line}
    assert libraries and all(each.startswith(f"{rowcall.folder}/opt/rowcall/lib/") for each in libraries)
    assert web.get("/readyz").status == 200
    rowcall.stop()


class NameServer(socketserver.UDPServer):
    """Gives every name the tests' loopback address. A resolver asks only port 53."""

    ADDRESS = "127.53.53.53"

    def __init__(self):
        super().__init__((self.ADDRESS, 53), None)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client):
        query, connection = request
        question = query[12 : query.index(b"\0", 12) + 5]
        is_for_address = question[-4:-2] == b"\0\1"
        answer = struct.pack(">HHHIH4B", 0xC00C, 1, 1, 60, 4, *map(int, HOST.split("."))) * is_for_address
        head = query[:2] + struct.pack(">5H", 0x8180, 1, is_for_address, 0, 0)
        connection.sendto(head + question + answer, client)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def test_names_are_looked_up_past_name_services_of_the_host_that_may_not_load(db, rowcall, receiver):
    rowcall.write("etc/resolv.conf", f"nameserver {NameServer.ADDRESS}\n")
    rowcall.write("etc/nsswitch.conf", "hosts: files myhostname resolve [!UNAVAIL=return] dns\n")
    rowcall.write("secrets/shop-db", db.dsn() + " host=db.shop.test")
    rowcall.configure_job({"type": "http", "url": receiver.url.replace(HOST, "erp.shop.test")}, start="beginning")
    db.insert("a")
    with NameServer():
        rowcall.once()
    assert receiver.values() == ["a"]


def test_peer_authentication_needs_no_host_user_or_password(rowcall, new_cluster):
    cluster = new_cluster()
    sockets = rowcall.folder / "var/run/postgresql"
    if sockets.parent.is_symlink():
        sockets = rowcall.folder / "run/postgresql"
    sockets.mkdir(parents=True)
    # The server cannot look into pytest's folders, but a socket is found by its inode.
    os.link(cluster.folder / f".s.PGSQL.{cluster.port}", sockets / f".s.PGSQL.{cluster.port}")
    rules = cluster.data / "pg_hba.conf"
    rules.write_text("local all all peer\n" + rules.read_text())
    cluster.execute("SELECT pg_reload_conf()")
    with contextlib.closing(cluster.create_database()) as db:
        db.execute("CREATE ROLE nobody LOGIN; GRANT SELECT ON t TO nobody")
        db.insert("a")
        rowcall.write("etc/passwd", f"nobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n")
        rowcall.write("secrets/shop-db", f"port={cluster.port} dbname={db.name}")
        rowcall.environment["STATE_DIRECTORY"] = "/"
        enter(rowcall, NOBODY, "/opt/rowcall/bin/rowcall")
        rowcall.configure_job(start="beginning")
        rowcall.once()
    assert rowcall.values() == ["a"]


@pytest.mark.parametrize("system", AUTHORITIES)
def test_tls_trusts_the_hosts_authorities_where_that_system_keeps_them(db, rowcall, new_receiver, ca, system):
    server = new_receiver(tls=ca.server_context())
    rowcall.configure_job(server.sink(), start="beginning")
    db.insert("a")
    assert "SSL certificate problem" in rowcall.once(code=1).stderr
    rowcall.write(AUTHORITIES[system], ca.file.read_text())
    rowcall.advance_clock(3600)
    rowcall.once()
    assert server.values() == ["a"]


def test_kafka_logs_in_over_tls(db, rowcall, ca):
    rowcall.write(AUTHORITIES["rhel"], ca.file.read_text())
    db.insert("a")
    with contextlib.closing(Kafka()) as kafka, contextlib.closing(Gate(kafka, ca.server_context())) as gate:
        topic = kafka.add_topic()
        sink = {"type": "kafka", "brokers": f"{HOST}:{gate.port}", "topic": topic, "properties": gate.properties()}
        rowcall.configure_job(sink, start="beginning")
        rowcall.once()
        assert len(kafka.records(topic)) == 1


def test_kafka_finds_the_plugin_for_kerberos(db, rowcall):
    """There is no ticket, so the login fails. Without the plugin it would fail sooner, for want of a mechanism."""
    db.insert("a")
    with contextlib.closing(Kafka()) as kafka, contextlib.closing(Gate(kafka)) as gate:
        properties = {"security.protocol": "sasl_plaintext", "sasl.kerberos.min.time.before.relogin": 0}
        rowcall.write("etc/krb5.conf", "[libdefaults]\ndns_lookup_kdc = false\ndns_canonicalize_hostname = false\n")
        sink = {"type": "kafka", "brokers": f"{HOST}:{gate.port}", "topic": "t", "properties": properties}
        rowcall.configure_job(sink | {"timeout": "5s"}, start="beginning")
        assert "GSSAPI Error" in rowcall.once(code=1).stderr


def test_time_zones(db, rowcall):
    expression = "$fromMillis(1782900000000, '[H]', 'Europe/Oslo')"
    assert rowcall.run("eval", expression).stdout.strip() == '"12"'
    rowcall.configure(databases={}, jobs={"j": {"schedule": "0 9 * * *", "sinks": ["out"]}}, sinks={"out": rowcall.file_sink()})
    rowcall.once()


if (TEMPLATE / "bin/sh").is_symlink():

    def test_a_command_runs_on_the_hosts_libraries_and_is_not_told_of_the_bundled_ones(db, rowcall):
        if not (rowcall.folder / "dev/null").exists():
            rowcall.write("dev/null", "").chmod(0o666)
        rowcall.configure_job({"type": "shell", "command": "cat > body && env > environment"}, start="beginning")
        db.insert("a")
        rowcall.once()
        assert json.loads((rowcall.folder / "body").read_text())["v"] == "a"
        environment = (rowcall.folder / "environment").read_text()
        assert "TriggerData_v=a" in environment and "/opt/rowcall" not in environment and "LD_" not in environment
