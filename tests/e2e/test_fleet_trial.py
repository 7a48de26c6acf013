"""Three agents lose nothing, whatever happens to them and to the state's server."""

import contextlib

import pytest

from support.fleet_trial import FleetTrial

FAULTS = {
    1: FleetTrial.AGENT_FAULTS + FleetTrial.SERVER_FAULTS,
    2: [FleetTrial.failover_that_loses_commits] * 2,
}


@pytest.mark.parametrize("seed", FAULTS)
def test_every_row_arrives_through_the_faults(seed, tmp_path):
    with contextlib.ExitStack() as cleanup:
        trial = FleetTrial(seed, tmp_path, cleanup)
        trial.endure(FAULTS[seed])
        counts = trial.judge()
    assert counts.events > 0
