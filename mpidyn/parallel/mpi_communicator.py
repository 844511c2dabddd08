"""The collective operations of an MPI job."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from mpidyn.errors import InputError
from mpidyn.interfaces.communicator import StepCancelled
from mpidyn.interfaces.likelihood import PreparedData, Shard
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.exact_sum import convert_from_limbs, sum_to_limbs
from mpidyn.parallel.polling import wait_until


def get_mpi_library_name() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def make_error_picklable(error: BaseException, rank: int) -> BaseException:
    is_picklable = type(error) in (InputError, SystemExit) or isinstance(error, OSError)
    return error if is_picklable else RuntimeError(f"rank {rank}: {error!r}")


class MpiCommunicator:
    """A `Communicator` of MPI ranks. Every method that communicates is collective."""

    def __init__(self, mpi_comm: MPI.Intracomm) -> None:
        self.mpi_comm = mpi_comm
        self.rank, self.size = mpi_comm.rank, mpi_comm.size
        self.is_root = self.rank == 0
        # A failure notification must not queue behind a collective that will never complete.
        self.failure_comm = mpi_comm.Dup() if self.size > 1 else mpi_comm
        # Sends arrays without copying them, and beyond the 2 GiB limit of Open MPI's counts.
        self._object_comm = pkl5.Intracomm(mpi_comm)
        self._is_cancelled: Callable[[], bool] = lambda: False

    @classmethod
    def create_single_rank(cls) -> Self:
        return cls(MPI.COMM_SELF)

    def get_local_range(self, item_count: int) -> range:
        return range(*self._compute_boundaries(item_count)[self.rank : self.rank + 2])

    @contextmanager
    def cancel_when(self, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        """Make `allreduce_exact_sum` raise StepCancelled if `is_cancelled()` on any rank."""
        previous, self._is_cancelled = self._is_cancelled, is_cancelled
        try:
            yield
        finally:
            self._is_cancelled = previous

    def allreduce_exact_sum(self, partial: Array) -> Array:
        limbs, cancelled = sum_to_limbs(partial), self._is_cancelled()
        if self.size > 1:
            # The flag is one more element of the sum, so it needs no collective of its own.
            buffer = np.empty(limbs.size + 1, limbs.dtype)
            buffer[:-1], buffer[-1] = limbs.ravel(), cancelled
            self.mpi_comm.Allreduce(MPI.IN_PLACE, buffer, MPI.SUM)
            limbs, cancelled = buffer[:-1].reshape(limbs.shape), buffer[-1]
        if cancelled:
            raise StepCancelled
        return convert_from_limbs(limbs)

    def map_and_allgather(
        self, task: Callable[[int], Array], task_count: int, shape: tuple[int, ...]
    ) -> Array:
        results = np.empty((task_count, *shape))
        for i in self.get_local_range(task_count):
            results[i] = task(i)
        if self.size > 1:
            edges = np.multiply(self._compute_boundaries(task_count), math.prod(shape))
            layout = results, np.diff(edges).tolist(), edges[:-1].tolist(), MPI.DOUBLE
            self.mpi_comm.Allgatherv(MPI.IN_PLACE, layout)
        return results

    def allreduce_max(self, values: Sequence[float]) -> list[float]:
        buffer = np.array(values, np.float64)
        if self.size > 1:
            self.mpi_comm.Allreduce(MPI.IN_PLACE, buffer, MPI.MAX)
        return list(buffer.tolist())

    def run_on_root[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the root rank. Return its result, or raise its error, on all ranks."""
        if self.size == 1:
            return function()
        if not self.is_root:
            result, error = self._broadcast_object(None)
            if error is not None:
                raise error
            return result
        try:
            result = function()
        except BaseException as error:
            self._broadcast_object((None, make_error_picklable(error, 0)))
            raise
        self._broadcast_object((result, None))
        return result

    def scatter_prepared_data(self, prepared: PreparedData | None) -> Shard:
        """Scatter the root rank's stars by blocks, and broadcast its shared arrays."""
        block_count = self.run_on_root(lambda: len(prepared.row_index) if prepared else 0)
        parts, shared = None, {}
        if prepared and self.is_root:
            shared = _require_c_order(prepared.shared)
            parts = [
                _require_c_order({name: rows[start:stop] for name, rows in prepared.stars.items()})
                for start, stop in pairwise(self._compute_boundaries(block_count))
            ]
        # The root rank receives a copy, so that it can free the other ranks' rows.
        stars = parts[0] if parts and self.size == 1 else self._object_comm.scatter(parts)
        return Shard(self.get_local_range(block_count), stars, self.run_on_root(lambda: shared))

    def gather_rows(self, rows: Array) -> Array | None:
        """Return all ranks' rows, in rank order, on the root rank, and None on the others."""
        parts = self._object_comm.gather(np.ascontiguousarray(rows))
        return np.concatenate(parts) if parts else None

    @cached_property
    def hosts(self) -> list[str]:
        """Each rank's host name."""
        return self.mpi_comm.allgather(MPI.Get_processor_name())

    def describe_ranks(self) -> str:
        """Return the rank count, the hosts and the MPI library, in one line."""
        hosts = Counter(self.hosts)
        listing = ", ".join(f"{host}: {count}" for host, count in hosts.items())
        ranks = "1 rank" if self.size == 1 else f"{self.size} ranks"
        host_text = f"{len(hosts)} host{'s' * (len(hosts) > 1)}"
        return f"{ranks} on {host_text} ({listing}), {get_mpi_library_name()}"

    def _compute_boundaries(self, item_count: int) -> list[int]:
        """Return each rank's first index, and the end. Rounding up gives item 0 to the root."""
        return [-(-item_count * rank // self.size) for rank in range(self.size + 1)]

    def _broadcast_object(self, value: Any) -> Any:
        wait_until(self.mpi_comm.Ibcast(bytearray(1)).Test)  # sleep until the root rank is ready
        return self._object_comm.bcast(value)


def _require_c_order(arrays: Arrays) -> Arrays:
    """Kernels are compiled for writable, C-contiguous arrays."""
    return {name: np.require(array, requirements=["C", "W"]) for name, array in arrays.items()}
