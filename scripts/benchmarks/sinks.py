"""Draining a table into each kind of sink."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.drains import plain_rate
from benchmarks.report import Line
from benchmarks.rig import Keys, Rig, Run, median_of, client, expect, in_turns, output_of, run_once, timed
from support.brokers.nats import Nats
from support.brokers.redis import Redis
from support.ports import HOST, free_port, wait_for_port
from support.waiting import wait_until

NGINX = """
    daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        log_format ids $http_webhook_id;
        access_log ids.log ids buffer=256k flush=100ms if=$http_webhook_id;
        keepalive_requests 100000000;
        server { listen %s; client_max_body_size 0; return %s; }
    }
"""

RULE = """
    if row.id % 100 == 0 then
      return { op = "insert", table = "flagged", row = { id = row.id, total = row.total } }
    end
"""


def deliver(rig: Rig, sink: Keys, rows: int) -> Run:
    """Sends a whole table. With only the end of a larger one, the time would be that of the sweep's baseline."""
    agent = rig.agent(rig.orders(rows), sink, start="beginning")
    run = run_once(agent)
    status = agent.sink_status()
    expect("finished runs", status["delivered"] + status["skipped"], rows)
    return run


def against_file(rig: Rig, work: str, measure: Callable[[], Run], least: float) -> Line:
    rate = rig.rows / median_of(measure).seconds
    return report.speed(f"{rig.rows:,} rows {work}", rate, "file sink", plain_rate(rig), least)


def to_redis(rig: Rig) -> Iterator[Line]:
    def measure() -> Run:
        with contextlib.closing(Redis()) as redis:
            run = deliver(rig, {"type": "redis", "url": redis.url, "stream": "orders"}, rig.rows)
            expect("entries in the stream", redis.call("XLEN", "orders"), rig.rows)
        return run

    yield against_file(rig, "to a Redis stream", measure, 0.3)


def to_nats(rig: Rig) -> Iterator[Line]:
    def measure() -> Run:
        with contextlib.closing(Nats(None)) as nats:
            stream = nats.add_stream("orders")
            run = deliver(rig, {"type": "nats", "url": nats.url, "subject": "orders"}, rig.rows)
            expect("messages in the stream", nats.count(stream), rig.rows)
        return run

    yield against_file(rig, "to NATS JetStream", measure, 0.3)


def start_nginx(rig: Rig, answer: str = "204") -> tuple[str, Path]:
    """Returns its URL, and the file in which it notes each event's id."""
    folder, port = rig.new_folder(), free_port()
    (folder / "nginx.conf").write_text(NGINX % (f"{HOST}:{port}", answer))
    rig.spawn("/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    wait_for_port(port)
    return f"http://{HOST}:{port}/", folder / "ids.log"


def to_http(rig: Rig) -> Iterator[Line]:
    rows = rig.scaled(100_000)
    url, log = start_nginx(rig)

    def post() -> Run:
        log.write_bytes(b"")
        run = deliver(rig, {"type": "http", "url": url, "concurrency": 16}, rows)
        wait_until(lambda: len(set(log.read_bytes().split())) == rows, "every event in nginx's log")
        return run

    def wrk() -> Run:
        """The time that it would take for as many requests."""
        printed = output_of("wrk", "-t1", "-c16", f"-d{rig.scaled(2)}", url)
        return Run(rows / float(re.findall(r"Requests/sec:\s*(\S+)", printed)[0]))

    work = f"{rows:,} rows, one POST each to nginx, `concurrency = 16`"
    ours, theirs = in_turns(post, wrk)
    yield report.speed(work, rows / ours.seconds, "`wrk -t1 -c16`", rows / theirs.seconds, 0.45)


def to_sqs(rig: Rig) -> Iterator[Line]:
    taken = json.dumps({"Successful": [{"Id": str(index)} for index in range(10)]})
    url, _ = start_nginx(rig, f"200 '{taken}'")
    aws = {"region": "eu-west-1", "access_key_id": "made-up", "secret_access_key": "made-up"}
    sink: Keys = {"type": "sqs", "queue_url": url + "123456789012/orders", "aws": aws, "concurrency": 4}
    work = "in signed batches of ten, to nginx in place of SQS"
    yield against_file(rig, work, lambda: deliver(rig, sink, rig.rows), 0.15)


def to_shell(rig: Rig) -> Iterator[Line]:
    rows = rig.scaled(3000)
    ours = median_of(lambda: deliver(rig, {"type": "shell", "command": ["/bin/true"]}, rows))
    theirs = median_of(lambda: timed(lambda: output_of("xargs", "-n1", "/bin/true", input="row\n" * rows)))
    work = f"{rows:,} rows, one `/bin/true` each"
    yield report.speed(work, rows / ours.seconds, "`xargs -n1`", rows / theirs.seconds, 0.8)


def to_lua(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)

    def measure() -> Run:
        db.execute("DROP TABLE IF EXISTS flagged")
        db.execute("CREATE TABLE flagged (id bigint PRIMARY KEY, total numeric)")
        run = deliver(rig, {"type": "lua", "database": "writer", "script": RULE}, rig.rows)
        expect("rows written", db.value("SELECT count(*) FROM flagged"), rig.rows // 100)
        return run

    yield against_file(rig, "through a Lua rule that writes for 1 %", measure, 0.25)


def to_sql(rig: Rig) -> Iterator[Line]:
    rows = rig.scaled(10_000)
    db = rig.orders(rows)
    insert = "INSERT INTO audit (order_id, qty) VALUES (%s, %s)"
    sink = {"type": "sql", "database": "writer", "statements": insert % ("{{ id }}", "{{ qty }}")}
    script = rig.new_folder() / "insert.sql"
    script.write_text("\\set id :id + 1\n\\set qty :id % 7\n" + insert % (":id", ":qty"))
    pgbench = ["-n", "-c1", f"-t{rows}", "-Mprepared", "-Did=0", f"--file={script}"]

    def rate(write: Callable[[], Run]) -> float:
        def measure() -> Run:
            db.execute("DROP TABLE IF EXISTS audit")
            db.execute("CREATE TABLE audit (order_id bigint PRIMARY KEY, qty int)")
            run = write()
            expect("rows written", db.value("SELECT count(*) FROM audit"), rows)
            return run

        return rows / median_of(measure).seconds

    ours = rate(lambda: deliver(rig, sink, rows))
    theirs = rate(lambda: timed(lambda: client(db, "pgbench", *pgbench)))
    yield report.speed(f"{rows:,} rows, one INSERT each by the `sql` sink", ours, "`pgbench -c1`", theirs, 1)
