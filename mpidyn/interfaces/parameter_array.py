"""Named arrays of parameters, and access to a point's values by name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mpidyn.interfaces.profile import ProfileAxis
from mpidyn.numerics.arrays import Array, Arrays
from mpidyn.numerics.joint_priors import JointPrior
from mpidyn.numerics.priors import Prior


@dataclass(frozen=True)
class ParameterArray:
    """`size` parameters named `name[0]`, `name[1]`, …. The other fields are as in `Parameter`."""

    name: str
    unit: str
    label: str
    prior: Prior | JointPrior  # a Prior applies to each element independently
    size: int
    domain: tuple[float, float] = (-np.inf, np.inf)
    sample: int | None = None
    default_truth: float | None = None
    definition: str = ""

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError(f"array {self.name}: size must be at least 1, got {self.size}")
        if isinstance(self.prior, JointPrior):
            self.prior.validate_size(self.size)

    @property
    def element_names(self) -> list[str]:
        return [f"{self.name}[{index}]" for index in range(self.size)]

    @property
    def axis(self) -> ProfileAxis:
        return ProfileAxis("index", "", np.arange(self.size))


def remove_index(name: str) -> str:
    """Return the name of an element's array. A scalar's `name` is unchanged."""
    return name.rpartition("[")[0] if name.endswith("]") else name


def abbreviate_elements(names: Iterable[str]) -> list[str]:
    """Replace each run of several elements of one array by a count of them."""
    runs = ((array, list(run)) for array, run in groupby(names, remove_index))
    return [f"{array} ({len(run):,} elements)" if run[1:] else run[0] for array, run in runs]


@dataclass(frozen=True)
class ParameterLayout:
    """The column of each scalar in a point, and the columns of each array."""

    columns: Mapping[str, int | slice]

    def split_points(self, points: Array) -> Arrays:
        """Return views of `points` (..., parameter): (...) of a scalar, (..., size) of an array.

        The views are writable, so they also fill a gradient by name.
        """
        return {name: points[..., column] for name, column in self.columns.items()}
