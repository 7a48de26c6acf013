"""Waiting on conditions."""

import os
import time

# Only a failing test waits this long.
PATIENCE = float(os.environ.get("ROWCALL_TEST_PATIENCE", 30))


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def wait_for_value(read, expected, timeout=PATIENCE):
    """Waits until `read() == expected`; a failure shows the difference."""
    try:
        wait_until(lambda: read() == expected, timeout=timeout)
    except AssertionError:
        assert read() == expected
