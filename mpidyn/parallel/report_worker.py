"""Run report tasks on a second rank on the root rank's host, which sees the same files."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from mpidyn.parallel.mpi_communicator import MpiCommunicator, make_error_picklable
from mpidyn.parallel.polling import wait_until
from mpidyn.parallel.root_value import RootValue, compute_on_root


class ReportWorker:
    """Without a second rank on its host, the root rank runs the tasks. Creation is collective."""

    def __init__(self, communicator: MpiCommunicator) -> None:
        root_host, *other_hosts = communicator.hosts
        self._communicator, self._mpi_comm = communicator, communicator.mpi_comm
        self._rank = 1 + other_hosts.index(root_host) if root_host in other_hosts else None
        self.is_this_rank = communicator.rank == self._rank

    def compute_on_root[T](self, function: Callable[[], T]) -> RootValue[T]:
        """Call `function` on the root rank, where it may use `submit_task`. Collective."""

        def call_and_release_worker() -> T:
            try:
                return function()
            finally:
                if self._rank:
                    self._mpi_comm.send(None, self._rank)

        while self.is_this_rank and (task := self._receive_message(0)):
            self._mpi_comm.send(self._execute_task(task), 0)
        return compute_on_root(self._communicator, call_and_release_worker)

    @contextmanager
    def submit_task[T](self, task: Callable[[], T]) -> Iterator[Callable[[], T]]:
        """Start `task`, which must pickle. Yield a function that waits for its result."""
        if self._rank is None:
            yield task
            return
        self._mpi_comm.send(pickle.dumps(task), self._rank)
        receive_once = cache(self._receive_message)

        def wait_for_result() -> T:
            if isinstance(outcome := receive_once(self._rank), BaseException):
                raise outcome
            return pickle.loads(outcome)

        try:
            yield wait_for_result
        finally:
            receive_once(self._rank)  # the worker blocks until its message is received

    def _execute_task(self, task: bytes) -> bytes | BaseException:
        try:  # unpickling imports modules, and so can fail too
            return pickle.dumps(pickle.loads(task)())
        except Exception as error:
            return make_error_picklable(error, self._communicator.rank)

    def _receive_message(self, rank: int) -> Any:
        wait_until(lambda: self._mpi_comm.iprobe(rank))
        return self._mpi_comm.recv(source=rank)
