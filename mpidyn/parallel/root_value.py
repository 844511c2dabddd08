"""A value that exists only on the root rank, so that worker ranks need not import its type."""

from collections.abc import Callable
from dataclasses import dataclass

from mpidyn.interfaces.communicator import Communicator


@dataclass(frozen=True)
class RootValue[T]:
    """Every method but `get` is collective, and raises the root rank's exception on all ranks."""

    communicator: Communicator
    _contents: tuple[T, ...]  # empty on worker ranks

    def get_value(self) -> T:
        """Return the value. Call it on the root rank only."""
        return self._contents[0]

    def map_value[U](self, function: Callable[[T], U]) -> RootValue[U]:
        """Return `function(value)`, which stays on the root rank."""
        return compute_on_root(self.communicator, lambda: function(self.get_value()))

    def broadcast_result[U](self, function: Callable[[T], U]) -> U:
        """Return `function(value)` on every rank."""
        return self.communicator.run_on_root(lambda: function(self.get_value()))


def compute_on_root[T](communicator: Communicator, function: Callable[[], T]) -> RootValue[T]:
    contents: list[T] = []
    communicator.run_on_root(lambda: contents.append(function()))
    return RootValue(communicator, tuple(contents))
