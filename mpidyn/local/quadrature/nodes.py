"""A quadrature node: a star's height and its likelihood of W, at one true distance.

The horizontal velocities integrate out analytically, and leave a Gaussian mixture in the
heliocentric vertical velocity W (km/s).
"""

from typing import NamedTuple

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local.population import HALF, ONE, TWO
from mpidyn.local.stars import blocks as row
from mpidyn.local.stars.blocks import StarBlocks
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

# Row indices of a node. From MIXTURE on, each Gaussian in W has three rows, with these offsets.
HEIGHT, LOG_WEIGHT, MIXTURE = 0, 1, 2
LOG_AMPLITUDE, W_MEAN, W_VARIANCE = 0, 1, 2

_PC_PER_KPC, _ZERO = np.float32(1000), np.float32(0)
# At the poles proper motions do not constrain W. This floor keeps its mean finite.
_MIN_INFORMATION = np.float32(1e-9)


class DistanceNodes(NamedTuple):
    """A list of items. Each is the consecutive nodes of one block, to be summed over."""

    rows: Array  # (row, star); the other fields are (item,)
    start: Array  # index into `rows`
    node_count: Array
    component_count: Array
    sample: Array
    star_count: Array

    @classmethod
    def from_rows(
        cls, rows: Array, stars: StarBlocks, blocks: Array, node_count: Array
    ) -> DistanceNodes:
        """Describe `rows` as one item, of `node_count` nodes, for each of `blocks`."""
        component_count = stars.component_count[blocks]
        row_count = node_count * count_node_rows(component_count)
        start = np.cumsum(row_count) - row_count
        return cls(
            rows, start, node_count, component_count, stars.sample[blocks], stars.star_count[blocks]
        )


def count_node_rows(component_count: Array) -> Array:
    return MIXTURE + 3 * component_count


@jit_kernel
def build_node_rows(stars: StarBlocks, blocks: Array, x: Array) -> tuple[Array, Array]:
    """Return the rows of one node per row of `x`, and the ln of the factor removed from each.

    Removing it keeps a node's largest amplitude near 1, which prevents underflow.
    """
    component_count = stars.component_count[blocks]
    rows = np.empty((MIXTURE * len(x) + 3 * component_count.sum(), BLOCK_SIZE), np.float32)
    log_factor = np.zeros(x.shape, np.float32)
    distance = np.empty(BLOCK_SIZE, np.float32)
    mixture = np.empty((stars.horizontal.shape[1], 3, BLOCK_SIZE), np.float32)
    start = 0
    for j in range(len(x)):
        star, horizontal = stars.values[blocks[j]], stars.horizontal[stars.sample[blocks[j]]]
        for i in range(BLOCK_SIZE):
            distance[i] = exp(-x[j, i])
            rows[start + HEIGHT, i] = _PC_PER_KPC * distance[i] * star[row.SIN_B, i]
            rows[start + LOG_WEIGHT, i] = 0
        if component_count[j]:
            used_count = 0
            while used_count < len(horizontal) and horizontal[used_count, 0] > 0:
                _integrate_horizontal(star, distance, horizontal[used_count], mixture[used_count])
                used_count += 1
            peak = log_factor[j]
            _subtract_peak(mixture, used_count, peak)
            if component_count[j] < used_count:
                _merge_gaussians(mixture, used_count)
            for k in range(component_count[j]):
                for part in range(3):
                    for i in range(BLOCK_SIZE):
                        rows[start + MIXTURE + 3 * k + part, i] = mixture[k, part, i]
            for i in range(BLOCK_SIZE):
                peak[i] -= TWO * x[j, i]  # dv/dμ is proportional to s, for each proper motion
        start += MIXTURE + 3 * component_count[j]
    return rows, log_factor


@jit_inline
def _integrate_horizontal(star: Array, distance: Array, component: Array, out: Array) -> None:
    """Write one horizontal Gaussian's term in the likelihood of W to `out`; `distance` is in kpc.

    With the in-plane velocities h along the sight line and t across it, the noisy measurements are
    v_l = t, v_b = W cos b − h sin b and v_r = W sin b + h cos b. The order of operations is stable
    in single precision even with UNMEASURED_VARIANCE.
    """
    log_weight, u, v = log(component[0]), component[1], component[2]
    var_u, var_v, cov_uv = component[3], component[4], component[5]
    for i in range(BLOCK_SIZE):
        s, sin, cos = distance[i], star[row.SIN_L, i], star[row.COS_L, i]
        mean_h, mean_t = u * cos + v * sin, v * cos - u * sin
        var_h = var_u * cos * cos + TWO * cov_uv * sin * cos + var_v * sin * sin
        cov_ht = (var_v - var_u) * sin * cos + cov_uv * (cos * cos - sin * sin)
        sin, cos = star[row.SIN_B, i], star[row.COS_B, i]
        residual = ONE - s * star[row.PARALLAX, i]  # s × (true − observed parallax)

        # v_l does not depend on W. Condition the other two on it.
        delta_l = s * star[row.MOTION_L, i] + residual * star[row.SLOPE_L, i] - mean_t
        ll = (var_u + var_v - var_h) + s * s * star[row.VARIANCE_L, i]
        lb, lr = s * s * star[row.COVARIANCE_LB, i] - sin * cov_ht, cos * cov_ht
        inverse_ll = ONE / ll
        delta_b = s * star[row.MOTION_B, i] + residual * star[row.SLOPE_B, i] + sin * mean_h
        delta_b -= lb * inverse_ll * delta_l
        delta_r = star[row.RADIAL, i] - cos * mean_h - lr * inverse_ll * delta_l
        bb = sin * sin * var_h + s * s * star[row.VARIANCE_B, i] - lb * lb * inverse_ll
        rr = cos * cos * var_h + star[row.VARIANCE_RADIAL, i] - lr * lr * inverse_ll
        br = -sin * cos * var_h - lb * lr * inverse_ll

        # One combination of v_b and v_r is independent of W, and the other measures W.
        delta_h = cos * delta_r - sin * delta_b
        hh = cos * cos * rr + sin * sin * bb - TWO * sin * cos * br + _MIN_INFORMATION * rr
        inverse_hh = ONE / hh
        chi_square = delta_l * delta_l * inverse_ll + delta_h * delta_h * inverse_hh
        out[LOG_AMPLITUDE, i] = log_weight - HALF * (chi_square + log(ll * hh))
        out[W_MEAN, i] = (
            cos * (rr * delta_b - br * delta_r) + sin * (bb * delta_r - br * delta_b)
        ) * inverse_hh
        out[W_VARIANCE, i] = max((bb * rr - br * br) * inverse_hh, _ZERO)


@jit_inline
def _subtract_peak(mixture: Array, used_count: int, peak: Array) -> None:
    for i in range(BLOCK_SIZE):
        peak[i] = mixture[0, LOG_AMPLITUDE, i]
    for k in range(1, used_count):
        for i in range(BLOCK_SIZE):
            peak[i] = max(peak[i], mixture[k, LOG_AMPLITUDE, i])
    for k in range(used_count):
        for i in range(BLOCK_SIZE):
            mixture[k, LOG_AMPLITUDE, i] -= peak[i]


@jit_inline
def _merge_gaussians(mixture: Array, used_count: int) -> None:
    """Replace the first Gaussian by the one with the whole mixture's mass, mean and variance."""
    for i in range(BLOCK_SIZE):
        mixture[0, LOG_AMPLITUDE, i] = exp(mixture[0, LOG_AMPLITUDE, i]) + np.float32(1e-30)
    for k in range(1, used_count):
        for i in range(BLOCK_SIZE):
            weight = exp(mixture[k, LOG_AMPLITUDE, i])
            mass = mixture[0, LOG_AMPLITUDE, i] + weight
            fraction, shift = weight / mass, mixture[k, W_MEAN, i] - mixture[0, W_MEAN, i]
            retained = (ONE - fraction) * (mixture[0, W_VARIANCE, i] + fraction * shift * shift)
            mixture[0, W_VARIANCE, i] = retained + fraction * mixture[k, W_VARIANCE, i]
            mixture[0, W_MEAN, i] += fraction * shift
            mixture[0, LOG_AMPLITUDE, i] = mass
    for i in range(BLOCK_SIZE):
        mixture[0, LOG_AMPLITUDE, i] = log(mixture[0, LOG_AMPLITUDE, i])
