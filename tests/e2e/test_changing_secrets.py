"""Secrets that change while the agent runs: files that are rewritten, and the output of commands."""

import signal
import uuid
from pathlib import Path

import pytest

from support.postgres import PASSWORDS
from support.receiver import Reply
from support.waiting import wait_for_value, wait_until

# Prints the file `issued`, and notes each of its runs in `calls`.
ISSUER = ["sh", "-c", "echo >> calls; echo noise-canary >&2; cat issued"]


class Role:
    """A role of the test's own, with the rights of another, whose password it may change."""

    def __init__(self, db, like):
        self.db = db
        self.like = like
        self.name = f"role_{uuid.uuid4().hex[:8]}"
        self.password = "first-canary"
        db.execute(f"CREATE ROLE {self.name} LOGIN PASSWORD '{self.password}' IN ROLE {like}")

    def address(self):
        return self.db.dsn(self.like).replace(f"user={self.like} password={PASSWORDS[self.like]}", f"user={self.name}")

    def dsn(self):
        return f"{self.address()} password={self.password}"

    def change_password(self, password="second-canary"):
        self.password = password
        self.db.execute(f"ALTER ROLE {self.name} PASSWORD %s", password)

    def sessions(self):
        return self.db.column("SELECT pid FROM pg_stat_activity WHERE usename = %s", self.name)

    def end_sessions(self):
        self.db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", self.name)


def calls(rowcall):
    path = rowcall.folder / "calls"
    return len(path.read_text()) if path.exists() else 0


def start_and_deliver(db, rowcall):
    db.insert("a")
    rowcall.start()
    rowcall.wait_for_values(["a"])


def in_place(rowcall, text):
    (rowcall.folder / "secrets/shop-db").write_text(text)


def by_rename(rowcall, text):
    rowcall.secret("shop-db", text)


def as_kubernetes_does(rowcall, text):
    folder = rowcall.folder / "secrets"
    version = rowcall.write(f"secrets/..{uuid.uuid4().hex}/shop-db", text).parent
    for name, target in (("..data", version.name), ("shop-db", "..data/shop-db")):
        (folder / "new").symlink_to(target)
        (folder / "new").replace(folder / name)


@pytest.mark.parametrize("write", [in_place, by_rename, as_kubernetes_does])
def test_a_rewritten_connection_string_is_read_with_no_signal(db, rowcall, write):
    role = Role(db, "reader")
    write(rowcall, role.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    role.change_password("other-canary")  # The file keeps its size.
    write(rowcall, role.dsn())
    role.end_sessions()
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    assert "canary" not in rowcall.log()


def test_connections_stay_for_a_new_password_and_go_for_a_new_role(db, rowcall):
    old, new = Role(db, "reader"), Role(db, "reader")
    rowcall.secret("shop-db", old.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    rowcall.secret("shop-db", f"{old.address()} password=not-yet-canary")
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    rowcall.secret("shop-db", new.dsn())
    wait_until(new.sessions, "a session of the new role")


def test_connections_stay_when_a_new_password_brings_a_reload(db, rowcall):
    role = Role(db, "reader")
    rowcall.secret("shop-db", role.dsn())
    rowcall.configure_job(start="beginning", agent={"reload": "on-change"})
    start_and_deliver(db, rowcall)
    rowcall.secret("shop-db", f"{role.address()} password=not-yet-canary")
    rowcall.service.wait_for_log("configuration reloaded")
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])


@pytest.mark.parametrize("source", [{"file": "issued"}, {"command": ISSUER, "refresh": "1s"}])
def test_wake_on_listens_as_the_new_role(db, rowcall, source):
    def listeners():
        return db.column("SELECT usename FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%%'")

    old, new = Role(db, "reader"), Role(db, "reader")
    rowcall.write("issued", old.dsn())
    rowcall.configure_job(wake_on="news", databases={"shop": {"connection": source}})
    rowcall.start()
    wait_for_value(listeners, [old.name])
    rowcall.write("issued", new.dsn())
    wait_for_value(listeners, [new.name])


def test_the_hint_for_a_wrong_password_asks_for_no_reload(db, rowcall):
    rowcall.secret("shop-db", Role(db, "reader").address() + " password=wrong-canary")
    rowcall.configure_job()
    rowcall.once(code=1)
    assert "by themselves, also with a secret's changed file" in rowcall.run("status", code=None).stdout


def test_a_file_that_is_gone_or_empty_keeps_its_last_value(db, rowcall):
    role = Role(db, "reader")
    rowcall.secret("shop-db", role.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    in_place(rowcall, "")
    role.end_sessions()
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    rowcall.service.wait_for_log("a secret keeps its last value: .*shop-db is empty")


@pytest.mark.parametrize("how", ["file", "file and reload", "configuration and reload"])
def test_the_state_takes_a_new_password(db, state_db, rowcall, how):
    role = Role(state_db, "writer")
    rowcall.keep_state_in(role.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    role.change_password()
    if how.startswith("file"):
        rowcall.secret("state-db", role.dsn())
    else:
        rowcall.secret("other", role.dsn())
        rowcall.write("rowcall.toml", rowcall.config_file.read_text().replace('"state-db"', '"other"'))
    if how.endswith("reload"):
        assert rowcall.reload()
    role.end_sessions()
    db.insert("b")
    wait_until(lambda: "b" in rowcall.values(), "the new row")
    assert "canary" not in rowcall.log()


def test_a_reload_brings_the_new_password_to_a_state_that_is_already_refusing_the_old(db, state_db, rowcall):
    role = Role(state_db, "writer")
    rowcall.keep_state_in(role.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    role.change_password()
    role.end_sessions()
    rowcall.service.wait_for_log("waiting: .*password authentication failed")
    rowcall.secret("other", role.dsn())
    rowcall.write("rowcall.toml", rowcall.config_file.read_text().replace('"state-db"', '"other"'))
    rowcall.reload()
    rowcall.service.wait_for_log("configuration reloaded")
    db.insert("b")
    wait_until(lambda: "b" in rowcall.values(), "the new row")


def test_the_state_does_not_follow_its_file_to_another_database(db, state_db, rowcall):
    role = Role(state_db, "writer")
    rowcall.keep_state_in(role.dsn())
    rowcall.configure_job(start="beginning")
    start_and_deliver(db, rowcall)
    rowcall.secret("state-db", db.dsn("writer"))
    role.end_sessions()
    db.insert("b")
    wait_until(lambda: "b" in rowcall.values(), "the new row")
    assert rowcall.log().count("now names another server or database") == 1
    assert not rowcall.reload()


def test_a_password_stands_apart_and_takes_the_place_of_the_strings(db, rowcall):
    role = Role(db, "reader")
    role.change_password("it's a \\ canary &=")
    rowcall.secret("password", role.password + "\r\n")
    rowcall.secret("shop-db", role.address() + " password=stale")
    shop = {"connection": {"secret": "shop-db"}, "password": {"secret": "password"}}
    rowcall.configure_job(start="beginning", databases={"shop": shop})
    db.insert("a")
    rowcall.once()
    assert rowcall.values() == ["a"]
    rowcall.configure_job(databases={"shop": shop | {"password": role.password}})
    checked = rowcall.run("check", "--offline")
    assert "the password is written in the file" in checked.stdout + checked.stderr


def test_a_command_is_run_at_first_use_and_after_a_refused_login(db, rowcall):
    role = Role(db, "reader")
    rowcall.write("issued", role.password + "\n")
    shop = {"connection": role.address(), "password": {"command": ISSUER, "refresh": "1h"}}
    rowcall.configure_job(start="beginning", databases={"shop": shop})
    rowcall.run("check", "--offline")
    assert calls(rowcall) == 0
    start_and_deliver(db, rowcall)
    role.end_sessions()
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])
    assert calls(rowcall) == 1

    role.change_password()
    rowcall.write("issued", role.password)
    role.end_sessions()
    db.insert("c")
    rowcall.wait_for_values(["a", "b", "c"])
    assert calls(rowcall) == 2
    assert "canary" not in rowcall.log()


def test_a_role_from_a_command_is_replaced_after_refresh(db, rowcall):
    old, new = Role(db, "reader"), Role(db, "reader")
    rowcall.write("issued", old.dsn())
    rowcall.configure_job(start="beginning", databases={"shop": {"connection": {"command": ISSUER}}})
    start_and_deliver(db, rowcall)
    rowcall.write("issued", new.dsn())
    rowcall.advance_clock(601)
    wait_until(new.sessions, "a session of the new role")
    assert calls(rowcall) == 2


BROKEN = [
    (["sh", "-c", "echo out-canary; echo err-canary >&2; exit 3"], "exit code 3"),
    (["sh", "-c", "echo out-canary; exec sleep 60"], "timed out after"),
    (["true"], "it has printed nothing"),
    (["printf", "a\\0canary"], "is not text"),
    (["no-such-program"], 'there is no program "no-such-program"'),
]


@pytest.mark.parametrize(("command", "cause"), BROKEN)
def test_a_broken_command_is_an_outage_whose_output_is_never_shown(db, rowcall, receiver, command, cause):
    db.insert("a")
    headers = {"Authorization": {"command": command}}
    rowcall.configure_job(receiver.sink(headers=headers, retry=[], timeout="600ms"), start="beginning")
    shown = [rowcall.once(code=1), rowcall.run("check", code=None), rowcall.run("status"), rowcall.run("runs")]
    assert cause in shown[0].stderr and cause in shown[1].stdout + shown[1].stderr
    assert receiver.requests == [] and rowcall.runs("--status", "failed") == []

    shop = {"connection": {"command": command}, "timeout": "300ms"}
    rowcall.configure_job(receiver.sink(), start="beginning", databases={"shop": shop})
    shown.append(rowcall.once(code=1))
    assert cause in shown[-1].stderr
    assert not any("canary" in each.stdout + each.stderr for each in shown)
    assert b"canary" not in b"".join(path.read_bytes() for path in rowcall.folder.glob("rowcall.db*"))


@pytest.mark.parametrize(
    "option", ["sslmode=canary", "connect_timeout=canary", "user=canary", "dbname=hvs.canary" + "x" * 90, "options='a canary'"]
)
def test_a_bad_connection_string_from_a_command_is_not_quoted(db, rowcall, option):
    rowcall.write("issued", f"{db.dsn('reader')} {option}")
    rowcall.configure_job(databases={"shop": {"connection": {"command": ISSUER}}})
    for words in (["check"], ["run", "--once"], ["status"]):
        done = rowcall.run(*words, code=None)
        assert 'cannot connect to database "shop"' in done.stdout + done.stderr
        assert "canary" not in done.stdout + done.stderr


def test_tries_in_flight_go_on_while_a_command_hangs(db, rowcall, receiver):
    """The commands, each within its limit, together take longer than a try may."""
    receiver.respond = lambda request: receiver.hold()
    slow = "echo >> calls; test -e slow && sleep 1.6; echo token"
    headers = {name: {"command": ["sh", "-c", slow, name]} for name in "ABC"}
    rowcall.configure_job(receiver.sink(headers=headers, timeout="4s", concurrency=2, retry=[]), start="beginning")
    rowcall.start()
    db.insert("a")
    receiver.wait_for(1)
    rowcall.write("slow", "yes")
    rowcall.advance_clock(601)
    db.insert("b")
    wait_until(lambda: calls(rowcall) > 3, "the renewal")
    receiver.release()
    wait_for_value(lambda: [run["status"] for run in rowcall.runs()], ["ok"] * 2)
    assert receiver.values() == ["a", "b"]


@pytest.mark.parametrize("user", ["sink", "shop", "ops"])
def test_a_stop_ends_a_hung_command_and_its_children(db, rowcall, receiver, user):
    def is_running(pid):
        try:
            return b"sleep" in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False

    hung = {"command": ["sh", "-c", "sleep 100 & echo $! >> pids; wait"]}
    databases = {"shop": {"connection": {"secret": "shop-db"}}}
    if user != "sink":
        databases[user] = {"connection": hung}
    sink = receiver.sink(headers={"A": hung} if user == "sink" else {})
    agent = {"state": {"database": "ops"}} if user == "ops" else None
    rowcall.configure_job(sink, start="beginning", databases=databases, agent=agent)
    db.insert("a")
    pids = rowcall.write("pids", "")
    service = rowcall.spawn("run")
    wait_until(pids.read_text, "the command")
    service.process.send_signal(signal.SIGTERM)
    assert service.wait(20) == 0  # The command's own limit is 30 s.
    wait_until(lambda: not any(map(is_running, pids.read_text().split())), "the end of the command's child")


def test_a_sink_renews_its_token_after_refresh_and_after_a_refusal(db, rowcall, receiver):
    def deliver(value, token):
        db.insert(value)
        wait_until(lambda: value in receiver.values(), value)
        assert receiver.accepted()[-1].headers["Authorization"] == f"Bearer {token}"

    rowcall.write("issued", "one-canary")
    token = {"command": ISSUER, "refresh": "5m", "prefix": "Bearer "}
    rowcall.configure_job(receiver.sink(headers={"Authorization": token}, retry=[]), start="beginning")
    rowcall.start()
    deliver("a", "one-canary")
    rowcall.write("issued", "two-canary")
    deliver("b", "one-canary")
    rowcall.advance_clock(301)
    deliver("c", "two-canary")
    assert calls(rowcall) == 2

    rowcall.write("issued", "three-canary")
    receiver.respond = lambda request: 200 if "three" in request.headers["Authorization"] else 401
    deliver("d", "three-canary")
    assert "canary" not in rowcall.log()


@pytest.mark.concurrent
def test_a_url_that_changes_in_mid_delivery_loses_and_repeats_nothing(db, rowcall, receiver):
    rowcall.secret("url", receiver.url + "/0")
    rowcall.configure_job(receiver.sink(url={"secret": "url"}, concurrency=4, retry=[]), start="beginning")
    rowcall.start()
    ids = []
    for turn in range(20):
        ids += db.insert(*["row"] * 20)
        wait_until(lambda: len(receiver.requests) > len(ids) - 20, "a first request")
        rowcall.secret("url", f"{receiver.url}/{turn}" + turn % 2 * "/{{ id }}")
    ids += db.insert("last")
    wait_for_value(lambda: sorted(receiver.values("id")), ids)
    assert f"/19/{ids[-1]}" in [request.path for request in receiver.requests]


def test_a_new_value_that_cannot_be_used_is_an_outage(db, rowcall, receiver):
    rowcall.secret("url", receiver.url)
    rowcall.configure_job(receiver.sink(url={"secret": "url"}, retry=[]), start="beginning")
    rowcall.start()
    rowcall.secret("url", "half-a-canary")
    db.insert("a")
    rowcall.service.wait_for_log("its secret's present value cannot be used: url: it must start with http")
    rowcall.secret("url", receiver.url)
    wait_for_value(receiver.values, ["a"])
    assert "canary" not in rowcall.log()


def test_a_command_does_not_inherit_the_secrets_of_the_environment(db, rowcall, receiver):
    rowcall.environment |= {"TOKEN": "env-canary", "PGPASSWORD": "pg-canary", "VAULT_ADDR": "here"}
    headers = {"A": {"command": ["sh", "-c", "echo $TOKEN-$PGPASSWORD-$VAULT_ADDR"]}, "B": {"env": "TOKEN"}}
    rowcall.configure_job(receiver.sink(headers=headers), start="beginning")
    db.insert("a")
    rowcall.once()
    assert receiver.requests[0].headers["A"] == "--here"


@pytest.mark.parametrize(
    ("secret", "message"),
    [
        ({"command": "vault read"}, "command must be a list of a program and its arguments"),
        ({"command": []}, "command must be a list of a program and its arguments"),
        ({"command": ["true"], "env": "A"}, "needs exactly one of env, file, secret and command"),
        ({"secret": "shop-db", "refresh": "1m"}, "refresh has no effect without command"),
        ({"command": ["true"], "refresh": "1ms"}, "refresh"),
    ],
)
def test_a_wrong_source_is_refused(rowcall, secret, message):
    rowcall.configure_job(databases={"shop": {"connection": secret}})
    checked = rowcall.run("check", "--offline", code=78)
    assert message in checked.stdout + checked.stderr


def test_the_consoles_token_follows_its_file(rowcall, web):
    def status(token):
        return web.get("/api/jobs", token=token).status

    rowcall.secret("token", "first-canary")
    rowcall.configure_job(agent={"listen": web.address, "token": {"secret": "token"}})
    rowcall.start()
    assert status("first-canary") == 200
    rowcall.secret("token", "second-canary")
    assert (status("first-canary"), status("second-canary")) == (401, 200)


def test_the_example_of_rds_tokens(db, rowcall):
    """A stand-in for the AWS CLI prints the password, once it is asked as the real one would be."""
    asked = "rds generate-db-auth-token --hostname shop.example.com --port 5432 --username rowcall"
    rowcall.write("bin/aws", f'#!/bin/sh\n[ "$*" = "{asked}" ] && echo {PASSWORDS["reader"]}\n').chmod(0o755)
    rowcall.environment["PATH"] = f"{rowcall.folder}/bin:{rowcall.environment['PATH']}"
    written = "host=shop.example.com dbname=shop user=rowcall sslmode=verify-full sslrootcert=/etc/rowcall/rds-ca.pem"
    run_example(db, rowcall, "rds-iam.toml", {written: db.dsn().partition(" password=")[0]})


def test_the_example_of_vault(db, rowcall):
    role = Role(db, "reader")
    rowcall.write("bin/vault", f'#!/bin/sh\n[ "$1 $2" = "read -field=password" ] && printf {role.password}\n').chmod(0o755)
    rowcall.environment["PATH"] = f"{rowcall.folder}/bin:{rowcall.environment['PATH']}"
    run_example(db, rowcall, "vault.toml", {"host=shop.example.com dbname=shop user=rowcall": role.address()})


def run_example(db, rowcall, name, substitutions):
    rowcall.use_example(name, substitutions | {"public.orders": "t", "orders.jsonl": rowcall.output_file})
    rowcall.once()
    db.insert("a")
    rowcall.once()
    assert rowcall.values() == ["a"]


@pytest.mark.parametrize("value", ["Q", "Zq7", "Zq7xk"])
def test_a_short_secret_is_masked_in_what_a_receiver_says(db, rowcall, receiver, value):
    receiver.respond = lambda request: Reply(400, body="got {0} and Bearer%20{0}x".format(request.headers["X-Key"]).encode())
    rowcall.secret("key", value)
    rowcall.configure_job(receiver.sink(headers={"X-Key": {"secret": "key"}}, retry=[]), start="beginning")
    db.insert("a")
    assert value not in rowcall.once(code=1).stderr
    assert [run["error"] for run in rowcall.runs()] == ["HTTP 400: got [redacted] and Bearer%20[redacted]x"]
