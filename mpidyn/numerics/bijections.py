"""Bijections from the real line to intervals, whose lower bound may be another value.

A finite interval uses the logistic function, of ln x if the prior is log-uniform: near a bound,
u is then the logarithm of the distance to it, whatever the interval's width. A half-line uses
softplus, which unlike exp keeps a normal prior's tail Gaussian. The whole line is mapped linearly.
"""

from collections.abc import Sequence
from math import exp, expm1, inf, log, log1p
from typing import NamedTuple, Self

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_inline, jit_kernel
from mpidyn.numerics.priors import Prior


class IntervalMap(NamedTuple):
    """Column i lies in (max(low[i], x[previous[i]]), high[i]). Arguments are (point, column)."""

    table: Array  # rows of (low, high, whether logarithmic, offset, scale of an infinite interval)
    previous: Array  # the column that bounds this one from below, or -1
    order: Array  # a permutation in which each column follows its `previous`

    @classmethod
    def from_priors(cls, priors: Sequence[Prior]) -> Self:
        """Return the map to the supports of independent `priors`."""
        rows = [(p.low, p.high, p.kind == "log-uniform", p.mean, p.sigma) for p in priors]
        return cls(np.array(rows, dtype=float), np.full(len(rows), -1), np.arange(len(rows)))

    def compute_image(self, u: Array) -> Array:
        """Return (6, point, column): x, ln J, J, dx/db, d ln J/du and d ln J/db.

        J is dx/du, and b is the value in the `previous` column.
        """
        return _map_intervals(*self, np.ascontiguousarray(u, dtype=float))

    def compute_preimage(self, values: Array) -> Array:
        return _invert_intervals(*self, np.ascontiguousarray(values, dtype=float))

    def pull_back_gradient(self, image: Array, gradient: Array, adds_jacobian: bool) -> Array:
        """Return the gradient in u from that in x; if `adds_jacobian`, plus that of Σ ln J."""
        gradient = np.array(gradient, dtype=float, order="C")
        _pull_back_in_place(self.previous, self.order, image, gradient, adds_jacobian)
        return gradient


type _ImageEntry = tuple[float, float, float, float, float, float]


@jit_inline
def _compute_logistic(u: float) -> tuple[float, float, float]:
    """Return σ(u), σ(−u) and ln(1 + exp(−|u|)), each to full relative precision."""
    tail = exp(-abs(u))
    large = 1 / (1 + tail)
    return (large, tail * large, log1p(tail)) if u > 0 else (tail * large, large, log1p(tail))


@jit_inline
def _map_finite(u: float, low: float, high: float, is_logarithmic: bool) -> _ImageEntry:
    fraction, complement, remainder = _compute_logistic(u)
    width = log1p((high - low) / low) if is_logarithmic else high - low
    slope, skew = width * fraction * complement, complement - fraction
    log_jacobian = log(width) - abs(u) - 2 * remainder
    if is_logarithmic:
        x = low * exp(width * fraction)
        bound_term = (complement - 1 / width) / low
        return x, log_jacobian + log(x), x * slope, x * complement / low, skew + slope, bound_term
    x = high - width * complement if u > 0 else low + width * fraction
    return x, log_jacobian, slope, complement, skew, -1 / width


@jit_inline
def _map_half_line(u: float, bound: float, scale: float, sign: float) -> _ImageEntry:
    """`sign` is 1 above a lower `bound`, and −1 below an upper one."""
    fraction, complement, remainder = _compute_logistic(sign * u)
    x = bound + sign * scale * (max(sign * u, 0.0) + remainder)
    log_jacobian = log(scale) + min(sign * u, 0.0) - remainder
    return x, log_jacobian, scale * fraction, 1.0, sign * complement, 0.0


@jit_kernel
def _map_intervals(table: Array, previous: Array, order: Array, u: Array) -> Array:
    image = np.empty((6, *u.shape))
    for n in range(len(u)):
        for i in order:
            low, high, scale = table[i, 0], table[i, 1], table[i, 4]
            if is_chained := previous[i] >= 0 and image[0, n, previous[i]] > low:
                low = image[0, n, previous[i]]
            if low > -inf and high < inf:
                entry = _map_finite(u[n, i], low, high, table[i, 2] != 0)
            elif low > -inf:
                entry = _map_half_line(u[n, i], low, scale, 1.0)
            elif high < inf:
                entry = _map_half_line(u[n, i], high, scale, -1.0)
            else:
                entry = table[i, 3] + scale * u[n, i], log(scale), scale, 0.0, 0.0, 0.0
            x, image[1, n, i], image[2, n, i], bound_slope, image[4, n, i], bound_term = entry
            image[3, n, i], image[5, n, i] = (bound_slope, bound_term) if is_chained else (0.0, 0.0)
            if x <= low:  # by rounding; the interval is open
                x = np.nextafter(low, inf)
            elif x >= high:
                x = np.nextafter(high, -inf)
            image[0, n, i] = x
    return image


@jit_kernel
def _invert_intervals(table: Array, previous: Array, order: Array, values: Array) -> Array:
    u = np.empty(values.shape)
    for n in range(len(u)):
        for i in order:
            x, low, high, scale = values[n, i], table[i, 0], table[i, 1], table[i, 4]
            if previous[i] >= 0:
                low = max(low, values[n, previous[i]])
            if table[i, 2]:
                u[n, i] = log(log1p((x - low) / low)) - log(log1p((high - x) / x))
            elif low > -inf and high < inf:
                u[n, i] = log(x - low) - log(high - x)
            elif low > -inf or high < inf:
                distance = min(x - low, high - x) / scale
                u[n, i] = (distance + log(-expm1(-distance))) * (1 if low > -inf else -1)
            else:
                u[n, i] = (x - table[i, 3]) / scale
    return u


@jit_kernel
def _pull_back_in_place(
    previous: Array, order: Array, image: Array, gradient: Array, adds_jacobian: bool
) -> None:
    for n in range(len(gradient)):
        for i in order[::-1]:
            total = gradient[n, i]
            gradient[n, i] = total * image[2, n, i] + (image[4, n, i] if adds_jacobian else 0.0)
            if previous[i] >= 0:
                bound_term = image[5, n, i] if adds_jacobian else 0.0
                gradient[n, previous[i]] += total * image[3, n, i] + bound_term
