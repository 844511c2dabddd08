"""Report a failure on any set of ranks with one message and the right exit status."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from mpidyn.errors import InputError, format_error
from mpidyn.parallel.launch import initialize_mpi, limit_library_threads, raise_gc_threshold
from mpidyn.parallel.polling import wait_until
from mpidyn.runtime.watchdog import abort_job

if TYPE_CHECKING:
    from mpidyn.parallel.mpi_communicator import MpiCommunicator

_GRACE_SECONDS = 1.0  # a failed rank waits this long to learn whether all ranks failed


def run_command(main: Callable[[MpiCommunicator], int]) -> NoReturn:
    """Run a command on every rank, and exit with the status that it returns on the root rank.

    Call this before numpy is imported, so that each rank uses one thread.
    """
    limit_library_threads()
    should_print = True
    try:
        with raise_gc_threshold():
            communicator = initialize_mpi()
            should_print = communicator.is_root
            with abort_on_partial_failure(communicator):
                status = main(communicator)
                # If a rank exited early with a non-zero status, the root could be killed.
                status = communicator.run_on_root(lambda: status)
    except (Exception, KeyboardInterrupt) as error:
        if should_print:
            print(format_error(error), file=sys.stderr, flush=True)
        status = _get_exit_status(error)
    # Freezing skips the slow collections at interpreter shutdown. Collect first: HDF5 crashes
    # if an unreferenced file object that wraps a Python file outlives the interpreter.
    gc.collect()
    gc.freeze()
    sys.exit(status)


@contextmanager
def abort_on_partial_failure(communicator: MpiCommunicator) -> Iterator[None]:
    """Propagate an exception if every rank raised one. Otherwise print it and abort the job."""
    try:
        yield
    except BaseException as error:
        if communicator.size > 1:
            _abort_unless_all_failed(communicator, error)
        raise


def _get_exit_status(error: BaseException) -> int:
    return 2 if isinstance(error, InputError) else 1


def _abort_unless_all_failed(communicator: MpiCommunicator, error: BaseException) -> None:
    barrier = communicator.failure_comm.Ibarrier()
    if wait_until(barrier.Test, _GRACE_SECONDS):
        return
    # Only the lowest failed rank prints: each failed rank notifies all higher ranks.
    for rank in range(communicator.rank + 1, communicator.size):
        communicator.failure_comm.Isend(b"", rank).Free()
    if wait_until(barrier.Test, _GRACE_SECONDS / 2):
        return
    if communicator.failure_comm.Iprobe() and wait_until(barrier.Test, 10 * _GRACE_SECONDS):
        return
    prefix = "" if communicator.is_root else f"on rank {communicator.rank} of {communicator.size}: "
    sys.stdout.flush()
    print(prefix + format_error(error), file=sys.stderr, flush=True)
    abort_job(_get_exit_status(error))
