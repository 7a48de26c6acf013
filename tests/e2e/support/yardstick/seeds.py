"""Running one trial of one seed."""

import contextlib
import random
import traceback

from support.agent import Rowcall
from support.yardstick.capture_trial import CaptureTrial
from support.yardstick.event_trial import EventTrial
from support.yardstick.receiver_trial import ReceiverTrial
from support.yardstick.servers import CopiedCluster

TRIALS = {"events": EventTrial, "receivers": ReceiverTrial, "capture": CaptureTrial}


def run_trial(name, seed, blanks, folder):
    """Returns what it counted and its operations, or fails with its history. The agent's files stay in `folder`."""
    history = []
    with contextlib.ExitStack() as cleanup:
        cluster = CopiedCluster(blanks)
        cleanup.callback(cluster.destroy)
        agent = cleanup.enter_context(contextlib.closing(Rowcall(folder)))
        trial = TRIALS[name](random.Random(f"{name} {seed}"), cluster, agent, history)
        cleanup.callback(trial.close)
        try:
            trial.run()
        except Exception as error:
            cause = error if isinstance(error, AssertionError) else traceback.format_exc()
            steps = "\n".join(f"{number:4} {line}" for number, line in enumerate(history, 1))
            heading = f"Its history, which `scripts/soak --yardstick 1 --seed {seed} --trial {name}` repeats"
            raise AssertionError(f"{name}, seed {seed}: {cause}\n\n{heading}:\n{steps}") from error
        return trial.counts, trial.operations
