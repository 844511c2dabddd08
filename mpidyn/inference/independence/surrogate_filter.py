"""A cubic surrogate of the log posterior rejects proposals before the likelihood is evaluated.

A proposal of density q passes with probability exp(cubic)/q, clipped to [floor, 1]. The density of
those that pass is still known, so Metropolis stays exact for any cubic (Tierney 1994, §2.3).
"""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel

_LOG_FLOOR = math.log(0.05)
_INVERSE_TEMPERATURE = 0.9  # of the cubic, so that the tails are oversampled
_MAX_DEPTH = 12.0  # in ln posterior below the bulk, down to which the cubic is fitted
_MIN_POINTS_PER_TERM, _MAX_POINTS_PER_TERM = 3, 20
_COVERAGE = 0.99  # the posterior mass where the cubic lies below ln q


class SurrogateFilter(NamedTuple):
    mean: Array
    whitening: Array  # maps offsets from the mean to u, of unit covariance
    coefficients: Array  # of u_i u_j u_k for i ≤ j ≤ k, with u_0 = 1
    squared_radius: Array  # in u; beyond it the cubic is not used

    def compute_log_acceptance(self, x: Array, log_q: Array) -> Array:
        """Return ln of the probability that each proposal in `x` (..., dimension) passes."""
        flat, limit = np.ascontiguousarray(x).reshape(-1, x.shape[-1]), float(self.squared_radius)
        cubic = _evaluate_cubic(self.mean, self.whitening, self.coefficients, limit, flat)
        return np.clip(cubic.reshape(log_q.shape) - log_q, _LOG_FLOOR, 0.0)


def fit_filter(
    x: Array, log_posterior: Array, weights: Array, log_q: Array, tolerance: float
) -> SurrogateFilter | None:
    """Fit importance-weighted draws. Return None if too few, or the rms error > `tolerance`."""
    terms = np.array(list(combinations_with_replacement(range(1 + x.shape[1]), 3))).T
    depth = np.quantile(log_posterior[weights > 0], 0.8) - log_posterior
    rows = np.flatnonzero(depth < 2 * _MAX_DEPTH)[: _MAX_POINTS_PER_TERM * terms.shape[1]]
    if len(rows) < _MIN_POINTS_PER_TERM * terms.shape[1]:
        return None
    x, depth, log_q = x[rows], depth[rows], log_q[rows]
    weights = weights[rows] / weights[rows].sum()
    mean = weights @ x
    whitening = np.linalg.inv(np.linalg.cholesky((weights * (x - mean).T) @ (x - mean)))
    u = np.vstack([np.ones(len(x)), whitening @ (x - mean).T])
    features = u[terms[0]] * u[terms[1]] * u[terms[2]]
    taper = (1 + np.exp((depth - _MAX_DEPTH) / 2)) ** -0.5
    scaled = features * taper
    normal_matrix = scaled @ scaled.T + 1e-6 * np.eye(len(features))
    coefficients = np.linalg.solve(normal_matrix, scaled @ (-depth * taper))
    cubic = coefficients @ features
    if weights @ (cubic + depth) ** 2 > tolerance**2:
        return None
    coefficients, cubic = _INVERSE_TEMPERATURE * coefficients, _INVERSE_TEMPERATURE * cubic
    coefficients[0] -= np.quantile(cubic - log_q, _COVERAGE, weights=weights, method="inverted_cdf")
    squared_radius = np.sum(u[1:, depth < _MAX_DEPTH] ** 2, axis=0).max()
    return SurrogateFilter(mean, whitening, coefficients, np.array(squared_radius))


@jit_kernel
def _evaluate_cubic(
    mean: Array, whitening: Array, coefficients: Array, squared_radius: float, x: Array
) -> Array:
    size = 1 + len(mean)
    u, cubic = np.empty(size), np.empty(len(x))
    for n in range(len(x)):
        u[0], distance = 1.0, 0.0
        for i in range(1, size):
            offset = 0.0
            for j in range(i):
                offset += whitening[i - 1, j] * (x[n, j] - mean[j])
            u[i] = offset
            distance += offset * offset
        total, term = 0.0, 0
        for i in range(size):
            for j in range(i, size):
                inner = 0.0
                for k in range(j, size):
                    inner += coefficients[term] * u[k]
                    term += 1
                total += u[i] * u[j] * inner
        cubic[n] = total if distance < squared_radius else -math.inf
    return cubic
