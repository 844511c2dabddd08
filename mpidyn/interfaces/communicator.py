"""The collective operations that models and samplers use, independent of MPI."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.exact_sum import convert_from_limbs, sum_to_limbs


class StepCancelled(BaseException):
    """Raised by `allreduce_exact_sum` on every rank at once, to cancel a step on a stop request.

    Like `KeyboardInterrupt`, it is not an error, and `except Exception` must not catch it.
    """


class Communicator(Protocol):
    """Every method but `get_local_range` is collective: all ranks call it, in the same order."""

    @property
    def is_root(self) -> bool: ...

    @property
    def size(self) -> int:
        """The rank count. It may affect the distribution of work, but never a result."""

    def get_local_range(self, block_count: int, /) -> range:
        """Return this rank's contiguous part of `range(block_count)`, which may be empty."""

    def allreduce_exact_sum(self, partial_sums: Array, /) -> Array:
        """Sum over the first axis, which indexes this rank's blocks, and over all ranks.

        The sum is exact, so its bits do not depend on the distribution of blocks. Raises
        `StepCancelled` if any rank's cancellation callback returns True.
        """

    def map_and_allgather(
        self, task: Callable[[int], Array], count: int, shape: tuple[int, ...]
    ) -> Array:
        """Run each `task(i)`, i < `count`, on one rank. Return all results: (count, *shape)."""

    def run_on_root[T](self, function: Callable[[], T], /) -> T:
        """Call `function` on the root rank only, and broadcast its result."""


class SerialCommunicator:
    """A single rank, whose results are bitwise equal to those of any rank count."""

    is_root, size = True, 1

    def __init__(self, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        self._is_cancelled = is_cancelled

    def get_local_range(self, block_count: int, /) -> range:
        return range(block_count)

    def allreduce_exact_sum(self, partial_sums: Array, /) -> Array:
        if self._is_cancelled():
            raise StepCancelled
        return convert_from_limbs(sum_to_limbs(partial_sums))

    def map_and_allgather(
        self, task: Callable[[int], Array], count: int, shape: tuple[int, ...]
    ) -> Array:
        return np.array([task(i) for i in range(count)], float).reshape(count, *shape)

    def run_on_root[T](self, function: Callable[[], T], /) -> T:
        return function()
