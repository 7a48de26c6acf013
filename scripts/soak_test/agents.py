"""Three agents on a state in PostgreSQL, through rounds of faults. See docs/dev/testing.md."""

import contextlib
import io
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.rig import MIB
from support.fleet_trial import FleetTrial

SIZE = "SELECT sum(pg_total_relation_size(relid))::int8 FROM pg_stat_user_tables WHERE schemaname = 'rowcall'"
# The jobs' own data grows with the watched table, and the rest is rewritten all the time.
REWRITTEN = SIZE + " AND relname NOT IN ('spans', 'blocks', 'buckets', 'bucket_blocks')"
SLACK_MIB = 1


def run(minutes: float, seed: int) -> bool:
    """Raises AssertionError if a row is lost. Returns whether the state's tables stayed flat."""
    folder = Path(tempfile.mkdtemp(prefix="rowcall-soak-"))
    print(f"The agents' logs are in {folder}, which stays if the soak fails.", flush=True)
    every_fault = [*FleetTrial.AGENT_FAULTS, *FleetTrial.SERVER_FAULTS, FleetTrial.failover_that_loses_commits]
    sizes: list[float] = []
    with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as cleanup:  # The harness prints logs.
        trial = FleetTrial(seed, folder, cleanup)
        # Autovacuum forgets what is due at a failover, so the server is left alone while sizes are taken.
        for share, faults in ((0.35, every_fault), (0.65, FleetTrial.AGENT_FAULTS)):
            end = time.monotonic() + 60 * minutes * share
            sizes = []
            while time.monotonic() < end or len(sizes) < 4:
                trial.endure(faults)
                sizes.append(trial.state_db.value(REWRITTEN) / MIB)
        whole = trial.state_db.value(SIZE) / MIB
        counts = trial.judge()

    print("Faults:", ", ".join(f"{count} × {name}" for name, count in trial.faults.most_common()))
    print(f"{counts.rows:,} rows were written. {counts.events:,} events had to arrive, and none was lost.")
    print(f"Repeats: {counts.repeats:,} under the same id, and {counts.renewed:,} under a new one after lost commits.")
    quarter = len(sizes) // 4
    early, late = statistics.median(sizes[quarter : 2 * quarter]), statistics.median(sizes[-quarter:])
    print(f"Ticks: {counts.ticks}. The state takes {whole:.1f} MiB; its busy tables {early:.1f}, later {late:.1f}.")
    if late > early + SLACK_MIB:
        print("FAILED: the tables have grown")
        return False
    shutil.rmtree(folder)
    return True
