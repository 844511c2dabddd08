"""The prior of one parameter, and the density of many independent ones."""

from collections.abc import Iterable
from math import inf, log
from typing import Literal, NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel


class Prior(NamedTuple):
    """A density on the open interval (low, high). `mean` and `sigma` apply to `normal` only."""

    low: float
    high: float
    kind: Literal["uniform", "log-uniform", "normal"] = "uniform"
    mean: float = 0.0
    sigma: float = 1.0

    def draw_values(self, generator: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
        if self.kind == "normal" and (self.low, self.high) == (-inf, inf):
            return generator.normal(self.mean, self.sigma, shape)
        if self.kind == "normal":
            from scipy.stats import truncnorm  # only the root rank draws from the prior

            low, high = (np.array([self.low, self.high]) - self.mean) / self.sigma
            return truncnorm.rvs(low, high, self.mean, self.sigma, shape, random_state=generator)
        if self.kind == "log-uniform":
            return np.exp(generator.uniform(np.log(self.low), np.log(self.high), shape))
        return generator.uniform(self.low, self.high, shape)


def tabulate_priors(priors: Iterable[Prior]) -> Array:
    """Return rows (low, high, mean, 1/σ² or 0, whether log-uniform) for `compute_log_densities`."""
    rows = [
        (p.low, p.high, p.mean, (p.kind == "normal") / p.sigma**2, p.kind == "log-uniform")
        for p in priors
    ]
    return np.array(rows, dtype=float)


@jit_kernel
def compute_log_densities(table: Array, x: Array, groups: Array) -> tuple[Array, Array]:
    """Return the unnormalised ln density (point, group) of `x` (point, column), and its gradient.

    `groups` has the group index of each column.
    """
    total, gradient = np.zeros((len(x), groups.max() + 1)), np.zeros(x.shape)
    for n in range(len(x)):
        for i in range(len(table)):
            if not table[i, 0] < x[n, i] < table[i, 1]:
                total[n, groups[i]] = -inf
            elif table[i, 3]:
                residual = x[n, i] - table[i, 2]
                gradient[n, i] = -residual * table[i, 3]
                total[n, groups[i]] += 0.5 * residual * gradient[n, i]
            elif table[i, 4]:
                gradient[n, i] = -1 / x[n, i]
                total[n, groups[i]] -= log(x[n, i])
    return total, gradient
