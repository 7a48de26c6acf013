"""Any table, any writers, any faults: every row arrives, or the job is stopped and says why."""

import pytest

from support.yardstick.trial import run_trial

# Between them: a service and `run --once`, no cursor, partitions, a kill, a restore and a failover.
SEEDS = [7, 11, 14, 20]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_sink_gets_what_the_table_holds(seed, tmp_path):
    run_trial(seed, tmp_path)
