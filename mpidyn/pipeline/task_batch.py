"""Run independent tasks on the pool, with progress messages, signals and the time limit."""

import time
from collections.abc import Callable, Sequence
from contextvars import Context
from typing import Any

from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.root_value import RootValue, compute_on_root
from mpidyn.parallel.task_pool import TaskPool, run_with_pool
from mpidyn.runtime.log import format_duration, log_progress
from mpidyn.runtime.stop_monitor import StopMonitor


class TaskBatch:
    """One rank's state during a batch. Each task receives that of the rank that runs it."""

    def __init__(self, stop_monitor: StopMonitor) -> None:
        self.stop_monitor = stop_monitor
        self.single_rank = MpiCommunicator.create_single_rank()
        self.cache: dict[str, Any] = {}  # values that this rank's tasks share
        self._progress = "", 0.0

    def log_progress(self) -> None:
        Context().run(log_progress, *self._progress)  # to the main log, even in an auxiliary fit

    def is_stop_due(self) -> bool:
        """Call it between tasks, and between the steps of a task."""
        self.log_progress()
        return bool(self.stop_monitor.decide_stop(self.single_rank).stop_reason)

    def run_tasks[Task, T](
        self,
        pool: TaskPool,
        function: Callable[[TaskBatch, Task], T],
        tasks: Sequence[Task],
        description: str,
    ) -> dict[int, T]:
        """Return the results by index. The first task always starts, so a requeued job advances."""
        start_time, task_count = time.monotonic(), len(tasks)
        results: dict[int, T] = {}
        self._progress = f"0 of {task_count} {description}", 0.0

        def record_result(index: int, result: T) -> None:
            results[index] = result
            done_count, elapsed = len(results), time.monotonic() - start_time
            seconds_per_task = elapsed / max(done_count, min(pool.size, task_count))
            time_left = format_duration(seconds_per_task * (task_count - done_count))
            message = f"{done_count} of {task_count} {description}, about {time_left} left"
            self._progress = message, done_count / task_count
            self.log_progress()

        is_first = iter([True])
        pool.map(
            function, tasks, record_result, lambda: not next(is_first, False) and self.is_stop_due()
        )
        return results


def run_batch[T](
    communicator: MpiCommunicator,
    stop_monitor: StopMonitor,
    submit_tasks: Callable[[TaskBatch, TaskPool], T],
) -> RootValue[T]:
    """Call `submit_tasks` on the root rank, while the other ranks run its tasks. Collective."""
    batch, result = TaskBatch(stop_monitor), []
    run_with_pool(communicator, lambda pool: result.append(submit_tasks(batch, pool)), batch)
    return compute_on_root(communicator, result.pop)
