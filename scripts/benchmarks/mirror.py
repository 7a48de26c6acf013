"""Keeping a copy of a table with the `sql` sink's `mirror`."""

from collections.abc import Callable, Iterator

from benchmarks import report
from benchmarks.drains import copy_of_orders
from benchmarks.report import Line
from benchmarks.rig import Rig, Run, client, expect, in_turns, median_of, run_once, timed
from benchmarks.sinks import deliver
from support.proxy import Proxy

DIGEST = "SELECT count(*), sum(hashtext(o::text)) FROM {} o"


def to_table(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)
    rig.cleanup.callback(db.execute, "DROP TABLE IF EXISTS mirrored")
    wanted = db.execute(DIGEST.format("orders"))
    file = rig.new_folder() / "orders.tsv"
    client(db, "psql", "-Xc", f"\\copy orders TO '{file}'")

    def fill(write: Callable[[], Run]) -> Run:
        def measure() -> Run:
            db.execute("DROP TABLE IF EXISTS mirrored; CREATE TABLE mirrored (LIKE orders INCLUDING INDEXES)")
            db.execute("CHECKPOINT")
            run = write()
            expect("rows in the copy", db.execute(DIGEST.format("mirrored")), wanted)
            return run

        return median_of(measure)

    ours = fill(lambda: deliver(rig, {"type": "sql", "database": "writer", "mirror": "mirrored"}, rig.rows))
    theirs = fill(lambda: timed(lambda: client(db, "psql", "-Xc", f"\\copy mirrored FROM '{file}'")))
    work = f"{rig.rows:,} rows to a `mirror` table with a primary key"
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy`", rig.rows / copy_of_orders(rig).seconds, 0.2)
    yield report.speed(work, rig.rows / ours.seconds, "`psql \\copy` into it", rig.rows / theirs.seconds, 0.4)
    yield report.memory(ours.memory)


def verify(rig: Rig) -> Iterator[Line]:
    db = rig.orders(rig.rows)
    rig.cleanup.callback(db.execute, "DROP TABLE IF EXISTS mirrored")
    db.execute("CREATE TABLE mirrored (LIKE orders INCLUDING INDEXES); INSERT INTO mirrored TABLE orders")
    db.execute("VACUUM ANALYZE mirrored")
    proxy = Proxy(rig.cluster.port)
    rig.cleanup.callback(proxy.close)
    agent = rig.agent(db, {"type": "sql", "database": "writer", "mirror": "mirrored"})
    for role in ("reader", "writer"):
        agent.secret(role, db.dsn(role, port=proxy.port))
    expect("verify's result", agent.run("verify", "bench").stdout.split(": ")[-1], f"{rig.rows} rows compared, all equal\n")
    moved = proxy.bytes_to_client + proxy.bytes_to_server

    both = f"SELECT * FROM ({DIGEST.format('orders')}) a, ({DIGEST.format('mirrored')}) b"
    ours, theirs = in_turns(lambda: timed(lambda: agent.run("verify", "bench")), lambda: timed(lambda: db.execute(both)))
    work = f"`verify` of {rig.rows:,} equal rows"
    yield report.cost(work, ours.seconds, "one digest of each table", theirs.seconds, 2, "{:.1f} s")
    yield Line("… bytes to and from both servers", f"{moved / 1000:,.0f} kB", target="< 1,000 kB", met=moved < 1_000_000)


FAMILY = """
    CREATE SCHEMA {0};
    CREATE TABLE {0}.parents (id int PRIMARY KEY, v text);
    CREATE TABLE {0}.children (id int PRIMARY KEY, parent int REFERENCES {0}.parents ON DELETE CASCADE, v text)"""


def children_first(rig: Rig) -> Iterator[Line]:
    """A pattern lists `children` before `parents`, so each page has to fetch its parents."""
    rows = rig.scaled(200_000, least=5)
    db = rig.new_database()
    db.execute(f"""{FAMILY.format("shop")};
        INSERT INTO shop.parents SELECT g, md5(g::text) FROM generate_series(0, {rows // 5} - 1) g;
        INSERT INTO shop.children SELECT g, g / 4, md5(g::text) FROM generate_series(0, {rows // 5 * 4} - 1) g""")
    db.execute("ANALYZE")

    def copy(table: object) -> Run:
        db.execute(f"DROP SCHEMA IF EXISTS copy CASCADE; {FAMILY.format('copy')}")
        sink = {"type": "sql", "database": "writer", "mirror": "copy.*"}
        run = run_once(rig.agent(db, sink, table=table, start="beginning"))
        for name in ("parents", "children"):
            expect(name, db.execute(DIGEST.format(f"copy.{name}")), db.execute(DIGEST.format(f"shop.{name}")))
        return run

    ours, theirs = in_turns(lambda: copy("shop.*"), lambda: copy(["shop.parents", "shop.children"]))
    work = f"{rows:,} rows to a `mirror` with a foreign key, children first"
    yield report.cost(work, ours.seconds, "parents first", theirs.seconds, 3, "{:.1f} s")
