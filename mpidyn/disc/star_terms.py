"""Kernels over the stars' terms ln L_i (point, block, star): the outlier mixture and block sums."""

import numpy as np

from mpidyn.disc.df import SCORE_COUNT
from mpidyn.disc.parameters import OUTLIER_FRACTION
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

_MAX_LOG_RATIO = 60.0  # of a component to the mixture, which is unbounded where its fraction is 0
_ZERO, _ONE = np.float32(0), np.float32(1)


@jit_kernel
def sum_blocks(terms: Array, weight: Array) -> Array:
    """Return each block's weighted sum: (block, point)."""
    sums = np.empty((len(weight), len(terms)))
    for point in range(len(terms)):
        for block in range(len(weight)):
            total = 0.0
            for s in range(weight.shape[1]):
                term = terms[point, block, s]
                total += weight[block, s] * (term if weight[block, s] > 0 else 0.0)
            sums[block, point] = total
    return sums


@jit_kernel
def contract_jacobian(jacobian: Array, cotangents: Array, out: Array) -> None:
    """Add Σ_stars cotangent × `jacobian` (point, block, field, star) to `out` (block, point)."""
    point_count, block_count, field_count, star_count = jacobian.shape
    for point in range(point_count):
        for block in range(block_count):
            for field in range(field_count):
                total = 0.0
                for s in range(star_count):
                    cotangent, value = cotangents[point, block, s], jacobian[point, block, field, s]
                    total += cotangent * (value if cotangent > 0 else 0.0)
                out[block, point, field] += total


@jit_inline
def _mix_block(
    terms: Array, outlier: Array, epsilon: float, log_scale: float, peak: Array, excess: Array
) -> None:
    """Fill `peak` + `excess` with ln((1 − ε) L_i + ε O_i exp(`log_scale`)).

    `excess` is at most ln 2, so single precision is as accurate as the nodes' own sum. Separate
    loops have wider vectors and shorter dependency chains than one.
    """
    log_disc, log_outlier = log(1 - epsilon), log(epsilon) + log_scale
    for s in range(len(terms)):
        a, b = terms[s] + log_disc, outlier[s] + log_outlier
        peak[s], excess[s] = b if b > a else a, -abs(a - b)
    for s in range(len(terms)):
        excess[s] = _ONE + exp(excess[s])
    for s in range(len(terms)):
        excess[s] = log(excess[s])


@jit_kernel
def sum_mixtures(
    terms: Array, weight: Array, outlier: Array, fraction: Array, log_scale: Array
) -> Array:
    """Return `sum_blocks` of the mixture. `log_scale` (point, :) is a value and its gradient."""
    sums = np.empty((len(weight), len(terms)))
    peak, excess = np.empty(weight.shape[1]), np.empty(weight.shape[1], np.float32)
    for block in range(len(weight)):
        for point in range(len(terms)):
            epsilon, scale = fraction[point], log_scale[point, 0]
            _mix_block(terms[point, block], outlier[block], epsilon, scale, peak, excess)
            total = 0.0
            for s in range(len(peak)):
                mixture = peak[s] + excess[s]
                total += weight[block, s] * (mixture if weight[block, s] > 0 else 0.0)
            sums[block, point] = total
    return sums


@jit_kernel
def pull_back_mixtures(
    terms: Array, cotangents: Array, outlier: Array, fraction: Array, log_scale: Array, out: Array
) -> None:
    """Convert `cotangents` in place from the mixture's to those of `terms`.

    Add the derivatives through `fraction` and `log_scale` to `out` (block, point, field).
    """
    peak, excess = np.empty(outlier.shape[1]), np.empty(outlier.shape[1], np.float32)
    ratios = np.empty(2 * len(peak), np.float32)
    disc, other = ratios[: len(peak)], ratios[len(peak) :]
    for block in range(len(outlier)):
        for point in range(len(terms)):
            epsilon, scale = fraction[point], log_scale[point, 0]
            _mix_block(terms[point, block], outlier[block], epsilon, scale, peak, excess)
            for s in range(len(peak)):
                mixture = peak[s] + excess[s]
                disc[s] = min(terms[point, block, s] - mixture, _MAX_LOG_RATIO)
                other[s] = min(outlier[block, s] + scale - mixture, _MAX_LOG_RATIO)
            for s in range(len(ratios)):
                ratios[s] = exp(ratios[s])
            disc_total = outlier_total = 0.0
            for s in range(len(peak)):
                weight, a, b = cotangents[point, block, s], disc[s], other[s]
                a, b = (a, b) if weight > 0 else (_ZERO, _ZERO)
                cotangents[point, block, s] = (1 - epsilon) * weight * a
                disc_total += weight * a
                outlier_total += weight * b
            out[block, point, OUTLIER_FRACTION] += outlier_total - disc_total
            for field in range(SCORE_COUNT):
                out[block, point, field] += epsilon * outlier_total * log_scale[point, 1 + field]
