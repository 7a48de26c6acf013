"""The fixtures. Each class in support/ documents what it can do.

    def test_a_new_row_arrives(db, rowcall):
        rowcall.configure_job(interval="1s")  # Job `j` on table `t`, to a file sink.
        rowcall.once()                        # The first poll fires nothing.
        db.insert("a")
        rowcall.once()
        assert rowcall.values() == ["a"]

Each pytest-xdist worker is a session of its own, with its own servers.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.agent import Rowcall
from support.browser import Page, start_chromium
from support.fleet import Fleet, create_state_database
from support.mail_server import MailServer
from support.manager import Manager
from support.pooler import start_pgbouncer
from support.postgres import Cluster
from support.proxy import Proxy
from support.receiver import Receiver
from support.tls import Authority
from support.web import Web


def factory(make, end):
    """The body of a fixture that makes any number of things, and ends them after the test."""
    with contextlib.ExitStack() as stack:

        def make_one(*arguments, **options):
            made = make(*arguments, **options)
            stack.callback(end, made)
            return made

        yield make_one


@pytest.fixture(scope="session")
def cluster():
    """The shared PostgreSQL. A test that stops or reconfigures a server takes new_cluster instead."""
    shared = Cluster()
    yield shared
    shared.destroy()


@pytest.fixture
def new_cluster():
    """`new_cluster(**settings)` starts a private server, `new_cluster(primary=other)` a standby."""
    yield from factory(Cluster, Cluster.destroy)


@pytest.fixture
def db(cluster):
    """A fresh database with `t(id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text)`."""
    database = cluster.create_database()
    yield database
    database.drop()


@pytest.fixture(scope="session")
def state_cluster():
    """A server for states alone, so that their writes do not show in the watched one."""
    shared = Cluster()
    yield shared
    shared.destroy()


@pytest.fixture
def state_db(state_cluster):
    """A database in which the role `writer` may make a schema."""
    database = create_state_database(state_cluster)
    yield database
    database.drop()


@pytest.fixture
def fleet(tmp_path, db, state_db):
    """Hosts that watch `db`, and share a state in `state_db`."""
    with contextlib.closing(Fleet(tmp_path, db, state_db)) as hosts:
        yield hosts


@pytest.fixture
def offline(tmp_path, request):
    """The binary in an empty folder, for tests that need no database or bring their own."""
    agent = Rowcall(tmp_path)
    needs_a_file = request.node.get_closest_marker("state_file") or "small_disk" in request.fixturenames
    if os.environ.get("ROWCALL_TEST_STATE") == "postgres" and not needs_a_file:
        agent.keep_state_in(request.getfixturevalue("state_db").dsn("writer"))
    yield agent
    agent.close()


@pytest.fixture
def rowcall(db, offline):
    """The binary, with the secrets `shop-db` (only SELECT) and `shop-db-writer` leading to `db`."""
    offline.secret("shop-db", db.dsn("reader"))
    offline.secret("shop-db-writer", db.dsn("writer"))
    return offline


@pytest.fixture
def private_db(new_cluster, offline):
    """Like `db`, on a server that the test may stop. The secret `shop-db` of `offline` leads to it."""
    database = new_cluster().create_database()
    offline.secret("shop-db", database.dsn("reader"))
    yield database
    database.close()


@pytest.fixture
def manager(offline):
    """Receives what the service tells systemd."""
    with contextlib.closing(Manager()) as listening:
        offline.environment["NOTIFY_SOCKET"] = listening.address
        yield listening


@pytest.fixture
def new_receiver():
    """`new_receiver(tls=ca.server_context())` starts an HTTPS server."""
    yield from factory(Receiver, Receiver.close)


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()


@pytest.fixture
def mail_server():
    server = MailServer()
    yield server
    server.stop()


@pytest.fixture
def new_proxy():
    """`new_proxy(port)` starts a proxy in front of that port."""
    yield from factory(Proxy, Proxy.close)


@pytest.fixture
def pgbouncer(db):
    """The port of a PgBouncer in front of `db`."""
    with start_pgbouncer(db.cluster) as port:
        yield port


@pytest.fixture
def web():
    return Web()


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def page(browser, web):
    """The console in a new tab. A script error or a breach of the page's own policy fails the test."""
    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    yield Page(browser, f"http://{web.address}/")
    errors = [entry for entry in browser.get_log("browser") if entry["source"] not in ("network", "intervention")]
    browser.close()
    browser.switch_to.window(first_tab)
    assert errors == []


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def small_disk(rowcall, request):
    """Puts the state file on a file system that only rowcall's processes see. Gives a way in for the test."""
    folder = rowcall.folder / "disk"
    folder.mkdir()
    size = getattr(request, "param", "400m")
    mount = ["sh", "-c", f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat', folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", *mount], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        rowcall.command[:0] = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        rowcall.environment["STATE_DIRECTORY"] = str(folder)
        yield Path(f"/proc/{holder.pid}/root{folder}")
