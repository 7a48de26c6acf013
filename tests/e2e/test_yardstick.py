"""Any table, writers, migrations and faults: each change fires, nothing else does, and receivers end up equal."""

import contextlib
import json
import random

import pytest

from support.events import take, watch
from support.yardstick.oracle import Job, Oracle
from support.yardstick.seeds import TRIALS, run_trial
from support.yardstick.servers import BlankServers
from support.yardstick.table import Table

SEEDS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def blanks():
    with contextlib.closing(BlankServers()) as servers:
        yield servers


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trial", TRIALS)
def test_the_promise_holds(trial, seed, blanks, tmp_path):
    run_trial(trial, seed, blanks, tmp_path)


def test_the_oracle_accepts_no_event_more_less_or_other_than_a_poller_finds(db, rowcall):
    table = Table(random.Random(1), icu=False)
    table.key_columns = ["tag"]
    db.execute("CREATE TABLE y (tag int PRIMARY KEY, note text, secret text)")
    db.execute("INSERT INTO y VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    watch(rowcall, table="y", exclude_columns=["secret"])
    rowcall.once()
    changes = ["INSERT INTO y VALUES (4, 'd')", "UPDATE y SET note = 'e' WHERE tag = 1", "DELETE FROM y WHERE tag = 2"]

    def complaints(events):
        db.execute("BEGIN")
        oracle = Oracle(db, table, rowcall.output_file, Job(None, ("insert", "update", "delete"), None, None), 0)
        for step, change in enumerate(changes):
            db.execute(change)
            oracle.observe(step)
        db.execute("ROLLBACK")
        rowcall.output_file.write_text("".join(json.dumps(event) + "\n" for event in events))
        return oracle.complaints(killed=False)

    db.execute("CREATE TABLE earlier AS TABLE y; " + ";".join(changes))
    rowcall.once()
    db.execute("TRUNCATE y; INSERT INTO y TABLE earlier")
    events = take(rowcall)
    assert len(events) == 3 and complaints(events) == []
    for event in events:
        others = [each for each in events if each is not event]
        assert complaints(others)
        assert complaints([*events, event])
        assert complaints([*events, event | {"id": "another"}])
        for side in filter(event["data"].get, ["oldData", "newData"]):
            for wrong in ({"note": "wrong"}, {"secret": None}, {"tag": 3}):
                data = event["data"] | {side: event["data"][side] | wrong}
                assert complaints([*others, event | {"data": data}]), (side, wrong)
