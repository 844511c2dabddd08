"""A Gaussian mixture with Student-t tails: a defensive proposal density (Hesterberg 1995)."""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_kernel

# Each component gives this fraction of its weight to a Student-t of the same shape, so that the
# ratio of posterior to proposal stays bounded. A pure Student-t wastes too many proposals.
_TAIL_FRACTION = 0.15
_TAIL_DEGREES = 4.0
_EXPLORATION_SCALE = 0.7
_LANE_COUNT = 64


class Mixture(NamedTuple):
    weights: Array  # (component,)
    means: Array  # (component, dimension)
    factors: Array  # (component, dimension, dimension): lower Cholesky factors of the covariances

    def draw_points(self, generator: np.random.Generator, count: int) -> Array:
        component, offsets = self._draw_offsets(generator, count)
        is_tail = generator.random(count) < _TAIL_FRACTION
        scale = np.sqrt(_TAIL_DEGREES / generator.chisquare(_TAIL_DEGREES, count))
        return self.means[component] + np.where(is_tail, scale, 1.0)[:, None] * offsets

    def draw_walk_steps(self, generator: np.random.Generator, count: int) -> Array:
        """Draw symmetric steps, from 0.2 to 1 times the optimum (Gelman, Roberts & Gilks 1996)."""
        scale = 2.38 / math.sqrt(self.means.shape[1]) * 5.0 ** -generator.random((count, 1))
        return scale * self._draw_offsets(generator, count)[1]

    def compute_log_density(self, x: Array) -> Array:
        """Return ln q of `x` (..., dimension) up to a constant, bitwise independent of batching."""
        flat = np.ascontiguousarray(x).reshape(-1, x.shape[-1])
        return _evaluate_mixture(self.weights, self.means, self.factors, flat).reshape(x.shape[:-1])

    def add_components(self, points: Array, weights: Array) -> Mixture:
        """Add a narrowed copy of the nearest component at each point (Raftery & Bao 2010)."""
        offsets = points[:, None, :, None] - self.means[..., None]
        nearest = np.sum(np.linalg.solve(self.factors, offsets) ** 2, axis=(2, 3)).argmin(axis=1)
        return Mixture(
            np.concatenate([self.weights * (1 - weights.sum()), weights]),
            np.concatenate([self.means, points]),
            np.concatenate([self.factors, _EXPLORATION_SCALE * self.factors[nearest]]),
        )

    def _draw_offsets(self, generator: np.random.Generator, count: int) -> tuple[Array, Array]:
        component = np.searchsorted(np.cumsum(self.weights[:-1]), generator.random(count))
        unit = generator.standard_normal((count, self.means.shape[1]))
        return component, np.einsum("nij,nj->ni", self.factors[component], unit)


@jit_kernel
def _evaluate_mixture(weights: Array, means: Array, factors: Array, x: Array) -> Array:
    """Pad the points to whole SIMD batches, since a scalar remainder loop rounds differently."""
    component_count, size = means.shape
    exponent = 0.5 * (_TAIL_DEGREES + size)
    tail = _TAIL_FRACTION * math.exp(math.lgamma(exponent) - math.lgamma(0.5 * _TAIL_DEGREES))
    tail /= (0.5 * _TAIL_DEGREES) ** (0.5 * size)
    point, unit = np.empty((size, _LANE_COUNT)), np.empty((size, _LANE_COUNT))
    distance, total, density = np.empty(_LANE_COUNT), np.empty(_LANE_COUNT), np.empty(len(x))
    for start in range(0, len(x), _LANE_COUNT):
        for n in range(_LANE_COUNT):
            total[n] = 0.0
            for i in range(size):
                point[i, n] = x[min(start + n, len(x) - 1), i]
        for k in range(component_count):
            amplitude = weights[k]
            for n in range(_LANE_COUNT):
                distance[n] = 0.0
            for i in range(size):
                mean, scale = means[k, i], 1.0 / factors[k, i, i]
                amplitude *= factors[0, i, i] * scale
                for n in range(_LANE_COUNT):
                    unit[i, n] = point[i, n] - mean
                for j in range(i):
                    factor = factors[k, i, j]
                    for n in range(_LANE_COUNT):
                        unit[i, n] -= factor * unit[j, n]
                for n in range(_LANE_COUNT):
                    unit[i, n] *= scale
                    distance[n] += unit[i, n] * unit[i, n]
            for n in range(_LANE_COUNT):
                gaussian = (1.0 - _TAIL_FRACTION) * exp(-0.5 * distance[n])
                student = tail * exp(-exponent * log(1.0 + distance[n] / _TAIL_DEGREES))
                total[n] += amplitude * (gaussian + student)
        for n in range(min(_LANE_COUNT, len(x) - start)):
            density[start + n] = math.log(total[n])
    return density
