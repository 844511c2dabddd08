"""End a command when code that cannot be cancelled delays a stop request.

Exiting is safe at any time, because files are replaced atomically and process exit releases locks.
"""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from mpidyn.runtime.launcher import get_launcher_size_and_rank
from mpidyn.runtime.log import logger

STOPPED_STATUS = 75
# Seconds after the stop request. Worker ranks wait longer, so that the root rank can log first.
_CHECKPOINT_DELAY, _EXIT_DELAY, _WORKER_EXIT_DELAY = 2.0, 3.2, 4.0
_WRITE_TIMEOUT = 60.0  # seconds that the exit waits for a checkpoint that is being written
_POLL_INTERVAL = 0.2


@dataclass(frozen=True)
class Watchdog:
    """A thread that ends the job with status 75 a few seconds after a stop request."""

    record_signal: Callable[[int], None]
    get_stop_reason: Callable[[], str | None]
    write_checkpoint: Callable[[], None]
    write_lock: threading.Lock  # held while any thread writes a checkpoint

    def start_monitoring(self) -> None:
        """Call from the main thread.

        Python runs a signal handler only when the main thread next executes bytecode, which a
        compiled kernel or an MPI call delays. The wakeup descriptor is written immediately.
        """
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        _start_thread(lambda: self._watch_for_stop(reader))

    def _watch_for_stop(self, reader: int) -> NoReturn:
        while not (reason := self.get_stop_reason()):
            if select.select([reader], [], [], _POLL_INTERVAL)[0]:
                self.record_signal(os.read(reader, 1)[0])
        is_root = get_launcher_size_and_rank()[1] == 0
        exit_time = time.monotonic() + (_EXIT_DELAY if is_root else _WORKER_EXIT_DELAY)
        time.sleep(_CHECKPOINT_DELAY)
        # Output may block or raise, so each write has a thread of its own and a timeout.
        _start_thread(self.write_checkpoint)
        time.sleep(max(exit_time - time.monotonic(), 0))
        self.write_lock.acquire(timeout=_WRITE_TIMEOUT)
        message = f"Stopped by {reason}, during a computation. The same command resumes the run"
        if is_root:
            _start_thread(lambda: logger.warning(message)).join(_POLL_INTERVAL)
        abort_job(STOPPED_STATUS)


def _start_thread(target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


def abort_job(status: int) -> NoReturn:
    try:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
            time.sleep(0.2)  # the launcher drops output that it has not forwarded before the abort
            mpi.COMM_WORLD.Abort(status)
    finally:
        os._exit(status)  # MPICH's abort can return before the launcher has acted
