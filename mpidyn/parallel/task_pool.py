"""Run independent tasks with schwimmbad's MPIPool.

`MPIPool.map` takes a fixed list, and runs none of it on the root rank. So the list holds slots,
which take their tasks from a queue as they are sent. The queue can stop early, and a thread of the
root rank takes tasks from it too.
"""

import pickle
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from typing import Any

from mpi4py import MPI
from schwimmbad import MPIPool

from mpidyn.errors import InputError, TaskError, format_error
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.polling import sleep_with_backoff, wait_until

_MAX_SIZE_WITH_WORKING_ROOT = 16  # with more ranks, prompt dispatch is worth a core

# Passes a rank's own objects to the tasks that it runs.
_rank_context: ContextVar[Any] = ContextVar("rank_context")

type _Request = tuple[int, bytes]  # a task's index, and the pickled function and task
type _Response = tuple[int, bytes | Exception]  # its index, and the pickled result or the error


def _execute_request(request: _Request | None) -> _Response | None:
    """Return any error, even from pickling: MPIPool would abort with exit status 0."""
    if request is None:
        return None
    index, payload = request
    try:
        function, task = pickle.loads(payload)
        return index, pickle.dumps(function(_rank_context.get(), task))
    except InputError as error:
        return index, InputError(str(error))
    except BaseException as error:
        return index, TaskError(f"task {index} failed: {format_error(error)}")


class _TaskQueue:
    """The tasks of one `TaskPool.map`. A lock serialises the callbacks of two threads."""

    def __init__(
        self,
        calls: list[tuple[Any, Any]],
        on_result: Callable[[int, Any], None],
        should_stop: Callable[[], bool],
    ) -> None:
        self._calls, self._on_result, self._should_stop = enumerate(calls), on_result, should_stop
        self._lock = threading.Lock()
        self._error: BaseException | None = None
        self.is_stopped = False

    def take_request(self) -> _Request | None:
        with self._lock:
            if self.is_stopped or (item := next(self._calls, None)) is None:
                return None
            self.is_stopped = self._should_stop()
            return None if self.is_stopped else (item[0], pickle.dumps(item[1]))

    def record_response(self, response: _Response | None) -> None:
        """Pass on a result. Raise the first error of any task."""
        with self._lock:
            if response and not self._error:
                index, outcome = response
                if isinstance(outcome, bytes):
                    self._on_result(index, pickle.loads(outcome))
                else:
                    self._error, self.is_stopped = outcome, True
        self.raise_first_error()

    def run_local_tasks(self) -> None:
        try:
            while request := self.take_request():
                self.record_response(_execute_request(request))
        except BaseException as error:
            with self._lock:
                self._error, self.is_stopped = self._error or error, True

    def raise_first_error(self) -> None:
        if self._error:
            raise self._error


class _TaskSlot:
    """Unpickles as the request that is next in `queue` when it is pickled, or as None."""

    def __init__(self, queue: _TaskQueue) -> None:
        self._queue = queue

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self._queue.take_request()),)


class _BackoffComm(MPI.Intracomm):
    """A communicator that sleeps while it waits, where MPIPool would occupy the core."""

    _last_send_time = 0.0

    def send(self, *args: Any, **kwargs: Any) -> None:
        super().send(*args, **kwargs)
        self._last_send_time = time.monotonic()

    def Iprobe(self, *args: Any, **kwargs: Any) -> bool:
        if not (has_message := super().Iprobe(*args, **kwargs)):
            sleep_with_backoff(time.monotonic() - self._last_send_time)
        return has_message

    def Probe(self, *args: Any, **kwargs: Any) -> Any:
        return wait_until(lambda: MPI.Intracomm.Iprobe(self, *args, **kwargs))

    def recv(self, *args: Any, **kwargs: Any) -> Any:
        self.Probe()
        return super().recv(*args, **kwargs)


class TaskPool:
    """The root rank's interface to the pool. `size` is the number of concurrent tasks."""

    def __init__(self, mpi_pool: MPIPool | None) -> None:
        self._mpi_pool = mpi_pool
        worker_count: int = mpi_pool.size if mpi_pool else 0
        self._is_root_working = worker_count < _MAX_SIZE_WITH_WORKING_ROOT
        self.size = worker_count + self._is_root_working

    def map[Task, T](
        self,
        function: Callable[[Any, Task], T],
        tasks: Iterable[Task],
        on_result: Callable[[int, T], None],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Start `function(rank_context, task)` in order, and call `on_result(index, result)`.

        Once `should_stop()` is true no task starts, and running tasks are awaited. Return whether
        all tasks ran, or raise the first error. The function, tasks and results must pickle.
        """
        calls = [(function, task) for task in tasks]
        queue = _TaskQueue(calls, on_result, should_stop)
        if self._mpi_pool is None:
            queue.run_local_tasks()
        else:
            target = queue.run_local_tasks if self._is_root_working else None
            thread = threading.Thread(target=target, daemon=True, context=copy_context())
            thread.start()
            slots = [_TaskSlot(queue)] * len(calls)
            self._mpi_pool.map(_execute_request, slots, callback=queue.record_response)
            thread.join()
        queue.raise_first_error()
        return not queue.is_stopped


def run_with_pool[T](
    communicator: MpiCommunicator, function: Callable[[TaskPool], T], rank_context: object = None
) -> T:
    """Call `function` on the root rank, while the others run its tasks. Return its result on all.

    Collective. A task receives the `rank_context` of the rank that runs it. Neither `function` nor
    a task may use `communicator`. If `function` raises, `abort_on_partial_failure` ends the job.
    """
    with _rank_context.set(rank_context):
        if communicator.size == 1:
            return function(TaskPool(None))
        pool_comm = _BackoffComm(communicator.mpi_comm.Dup())
        try:
            mpi_pool = MPIPool(pool_comm)
        except SystemExit as error:  # a worker runs tasks inside the constructor, and then exits
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
        else:
            result = function(TaskPool(mpi_pool))
            mpi_pool.close()
            mpi_pool.workers.clear()  # MPIPool closes again at exit, on the freed communicator
    pool_comm.Free()
    return communicator.run_on_root(lambda: result)
