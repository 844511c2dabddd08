"""Waiting that leaves the core idle. MPI's blocking calls poll at full speed."""

import math
import os
import time
from collections.abc import Callable

_SPIN_SECONDS = 0.02  # polling starts to sleep after this time, and never sleeps for longer


def sleep_with_backoff(elapsed_seconds: float) -> None:
    if elapsed_seconds < _SPIN_SECONDS:
        os.sched_yield()
    else:
        time.sleep(min(elapsed_seconds / 50, _SPIN_SECONDS))


def wait_until(condition: Callable[[], bool], timeout_seconds: float = math.inf) -> bool:
    """Poll `condition`. Return True once it holds, or False after `timeout_seconds`."""
    start_time = time.monotonic()
    while not condition():
        if (elapsed_seconds := time.monotonic() - start_time) > timeout_seconds:
            return False
        sleep_with_backoff(elapsed_seconds)
    return True
