"""Any table, writers, migrations and faults: each change fires, nothing else does, and receivers end up equal."""

import contextlib

import pytest

from support.yardstick.seeds import TRIALS, run_trial
from support.yardstick.servers import BlankServers

SEEDS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def blanks():
    with contextlib.closing(BlankServers()) as servers:
        yield servers


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trial", TRIALS)
def test_the_promise_holds(trial, seed, blanks, tmp_path):
    run_trial(trial, seed, blanks, tmp_path)
