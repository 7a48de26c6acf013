"""After random concurrent writes and kills, the events rebuild the table."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from support.events import watch
from support.waiting import wait_until

KEYS = 5000
WRITES = [
    "INSERT INTO r SELECT n % 7, n, {value} FROM generate_series({key}, {key} + {span}) n ON CONFLICT DO NOTHING",
    "UPDATE r SET v = {value}, ts = now() WHERE b BETWEEN {key} AND {key} + {span}",
    "UPDATE r SET v = {value} WHERE b BETWEEN {key} AND {key} + {span}",
    "UPDATE r SET a = a + 7, ts = now() WHERE b = {key}",
    "DELETE FROM r WHERE b BETWEEN {key} AND {key} + {span}",
]


def write(session, seed, done):
    chance = random.Random(seed)
    while not done.wait(0.01):
        try:
            session.execute("BEGIN")
            for statement in chance.choices(WRITES, k=2):
                span = chance.choice([0, 3, 20])
                session.execute(statement.format(key=chance.randrange(KEYS), value=chance.randrange(4), span=span))
                done.wait(chance.choice([0, 0, 0.08]))
            session.execute(chance.choice(["COMMIT"] * 5 + ["ROLLBACK"]))
        except (psycopg2.errors.DeadlockDetected, psycopg2.errors.UniqueViolation):
            session.execute("ROLLBACK")


def replay(events):
    table, seen = {}, {}
    for event in events:
        if seen.setdefault(event["id"], event) is not event:
            assert seen[event["id"]] == event
            continue
        old, new = event["data"]["oldData"], event["data"]["newData"]
        key = (new or old)["a"], (new or old)["b"]
        assert table.pop(key, {}) == old, event
        assert event["event"] == ("update" if old and new else "insert" if new else "delete") and old != new
        if new:
            table[key] = new
    return table


@pytest.mark.concurrent
@pytest.mark.parametrize(
    "seed, keys",
    [
        (1, {}),
        (13, {"cursor": "ts", "sweep": "100ms", "where": "v > 0", "lookback": 0}),
        (3, {"cursor": "ts", "sweep": "200ms", "max_rows_per_poll": 150}),
        (4, {"debounce": "150ms", "where": "v > 0"}),
    ],
)
def test_replaying_the_events_rebuilds_the_table(db, rowcall, seed, keys):
    db.execute(f"""
        CREATE TABLE r (a int, b int, v int, ts timestamptz DEFAULT now(), PRIMARY KEY (a, b));
        CREATE INDEX ON r (b); CREATE INDEX ON r (ts, a, b);
        INSERT INTO r SELECT n % 7, n, n % 4 FROM generate_series(1, {KEYS}, 2) n""")
    watch(rowcall, table="r", start="beginning", ignore=[], **keys)
    chance, done = random.Random(seed), threading.Event()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, db.session(), f"{seed} {n}", done) for n in range(3)]
        try:
            for _ in range(6):
                enough = rowcall.output_file.stat().st_size if rowcall.output_file.exists() else 0
                enough += chance.randrange(200_000)
                rowcall.start()
                wait_until(lambda: rowcall.output_file.exists() and rowcall.output_file.stat().st_size > enough)
                rowcall.kill()
        finally:
            done.set()
        for writer in writers:
            writer.result()

    watch(rowcall, table="r", ignore=[], **keys | {"max_rows_per_poll": None})
    rowcall.once()
    rows = map(json.loads, db.column(f"SELECT row_to_json(r)::text FROM r WHERE {keys.get('where', 'true')}"))
    assert replay(rowcall.rows()) == {(row["a"], row["b"]): row for row in rows}
