"""Short cuts for tests of one sink."""

import base64
import hashlib
import hmac
import re

# Syntax for a shell, a URL, a header, JSON, HTML and a template. As code it would only make the file `ran`.
HOSTILE = (
    "-a  $(touch ran) `touch ran` '; touch ran; ' \"q\" \\ * $HOME\r\nX-Evil: 1\n../?a=b&c#%41 <b>{{ 1 }} é😀"
)


def deliver(rowcall, sink, code=0, **job):
    """Runs job `j` once over all rows of its table, with one try for each."""
    rowcall.configure_job({"retry": []} | sink, start="beginning", **job)
    return rowcall.once(code=code)


def failures(rowcall):
    return [run["error"] for run in rowcall.runs("--status", "failed")]


def failure_of(rowcall, sink, **job):
    """Why the one row that fails could not be delivered."""
    deliver(rowcall, sink, code=1, **job)
    (reason,) = failures(rowcall)
    return reason


def outage_of(rowcall, sink):
    """The log of a run in which the sink was unreachable, so that its one try was not spent."""
    log = deliver(rowcall, sink, code=1).stderr
    assert failures(rowcall) == []
    return log


def complaints(rowcall, sink, *options):
    """What `rowcall check` says of the sink, without places and hints."""
    rowcall.configure_job(sink)
    done = rowcall.run("check", *options, code=None)
    return re.findall(r'sink "out": (.*)', done.stdout + done.stderr)


def assert_nowhere(rowcall, secret, *outputs):
    """Neither the outputs, the state file nor what commands print hold the secret."""
    commands = [("status",), ("runs", "--json"), ("test", "j"), ("check",)]
    for done in [*outputs, *(rowcall.run(*command, code=None) for command in commands)]:
        assert secret not in done.stdout + done.stderr
    for path in rowcall.folder.glob("rowcall.db*"):
        assert secret.encode() not in path.read_bytes()


def webhook_signature(key, request):
    content = f"{request.id}.{request.headers['webhook-timestamp']}.".encode() + request.body
    return "v1," + base64.b64encode(hmac.digest(key, content, hashlib.sha256)).decode()


def run_orders_example(db, rowcall, name, substitutions):
    """Runs an example of conf/ on one new order."""
    db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, customer text, total numeric)")
    rowcall.use_example(name, substitutions)
    rowcall.once()
    db.execute("INSERT INTO orders (customer, total) VALUES ('O''Neil & Co', 19.90)")
    rowcall.once()
