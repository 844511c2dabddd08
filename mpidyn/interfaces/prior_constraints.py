"""Factors of the prior that couple scalar parameters."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpidyn.errors import InputError
from mpidyn.numerics.arrays import Array, Arrays


class ExponentialPrior(NamedTuple):
    """A factor exp(−|x| / (scale × y)), where x is parameter `name` and y is `scale_name`."""

    name: str
    scale_name: str
    scale: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, self.scale_name

    def compute_log_density(self, values: Arrays) -> Array:
        with np.errstate(invalid="ignore"):  # infinite values, which are outside the bounds
            return np.fmax(
                self.compute_derivatives(*(values[name] for name in self.names))[0], -np.inf
            )

    def compute_derivatives(self, x: Array | float, y: Array | float) -> tuple[Array, Array, Array]:
        """Return the ln density, and its derivatives in `x` and in `y`."""
        y = np.maximum(y, 1e-100)
        divisor = -self.scale * y
        log_density = np.abs(x) / divisor
        return log_density, np.sign(x) / divisor, -log_density / y


class OrderConstraint(NamedTuple):
    names: tuple[str, ...]  # in ascending order

    def compute_log_density(self, values: Arrays) -> Array:
        is_ordered = np.all([values[a] < values[b] for a, b in pairwise(self.names)], axis=0)
        return np.where(is_ordered, 0.0, -np.inf)


def draw_coupled_values(
    constraint: OrderConstraint | ExponentialPrior,
    draw_column: Callable[[str, int], Array],
    generator: np.random.Generator,
    count: int,
) -> Arrays:
    """Return `count` exact draws of the parameters of `constraint`, by rejection.

    No direct method is exact for arbitrary member priors. The sequence of draws must not change:
    a resumed mock batch recomputes its truths from it.
    """
    names, kept = constraint.names, np.empty((0, len(constraint.names)))
    for attempt in range(1, 1000):
        trial = {name: draw_column(name, 20_000) for name in names}
        mask = constraint.compute_log_density(trial) > -generator.exponential(size=20_000)
        kept = np.vstack([kept, np.column_stack(list(trial.values()))[mask]])
        if len(kept) >= count:
            return dict(zip(names, kept[:count].T, strict=True))
        if attempt == 20 and not len(kept):
            break
    text = (" < " if isinstance(constraint, OrderConstraint) else " and ").join(names)
    raise InputError(f"[fixed] and [priors] allow no values of {text}; widen them")
