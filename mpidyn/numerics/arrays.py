"""Type aliases for arrays."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def view_as_bytes(array: Array) -> Array:
    """Return a flat uint8 view of a C-contiguous array."""
    return array.reshape(-1).view("uint8")
