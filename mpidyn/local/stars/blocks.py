"""The block layout of the stars, and the parameter-independent factor of their likelihoods.

A star's latent variable is x = ln(true parallax / mas).
"""

import math
from typing import NamedTuple

import numpy as np

from mpidyn.astro.distance_residual import PARALLAX_POWER, compute_parallax_residual
from mpidyn.interfaces.likelihood import BLOCK_SIZE, Shard
from mpidyn.local.population import HALF
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_inline, jit_kernel

# Row indices of `StarBlocks.values`.
PARALLAX, INVERSE_ERROR, MIN_X, MAX_X, MAGNITUDE, SIN_L, COS_L, SIN_B, COS_B = range(9)
# Proper motions are in km/s at 1 kpc. Conditional on the true parallax ϖ, each has the mean
# MOTION + SLOPE × (ϖ − PARALLAX), and these (co)variances.
MOTION_L, MOTION_B, SLOPE_L, SLOPE_B, VARIANCE_L, VARIANCE_B, COVARIANCE_LB = range(9, 16)
RADIAL, VARIANCE_RADIAL, ROW_COUNT = 16, 17, 18

UNMEASURED_VARIANCE = 1e10  # (km/s)², for a velocity component that is missing or unused

_MAGNITUDES_PER_X = np.float32(5 / math.log(10))
_ZERO, _THREE, _TEN = np.float32(0), np.float32(3), np.float32(10)
_compute_residual = jit_inline(compute_parallax_residual)


class StarBlocks(NamedTuple):
    """One shard's stars, and the lookup tables of each sample."""

    values: Array  # (block, row, star)
    extinction: Array  # (block, knot, star): mag, uniform from MIN_X to MAX_X; no knots if no dust
    sample: Array  # (block,)
    star_count: Array  # (block,): the other slots are padded with copies of the last star
    component_count: Array  # (block,): Gaussians in the likelihood of W; 0 for positions only
    horizontal: Array  # (sample, component, 6): the mixture of horizontal velocities
    log_luminosity: Array  # (sample, row, cell): ln F, convolved with the extinction's scatter
    luminosity_axes: Array  # (sample, 3): that table's first_edge, cells_per_magnitude, row_scale
    measurement_power: Array  # (sample,): the power of ϖ in which the errors are Gaussian

    @classmethod
    def from_shard(cls, shard: Shard) -> StarBlocks:
        arrays = {**shard.shared, **shard.stars}
        return cls(*(np.require(arrays[name], requirements=["C", "W"]) for name in cls._fields))


@jit_kernel
def compute_log_weights(stars: StarBlocks, blocks: Array, x: Array) -> Array:
    """Return ln[p(measurement | ϖ) s² F(M) |ds/dx|]. Row j of `x` belongs to block `blocks[j]`.

    Widmark & Monari eq. 40 without ν(z), and with the extinction at the true distance.
    """
    out = np.empty_like(x)
    extinction = np.zeros(BLOCK_SIZE, np.float32)
    cell = np.empty(BLOCK_SIZE, np.uint32)
    knot_count = stars.extinction.shape[1]
    row_count, cell_count = stars.log_luminosity.shape[1:]
    for j in range(len(x)):
        block = blocks[j]
        star, sample = stars.values[block], stars.sample[block]
        if knot_count:
            for i in range(BLOCK_SIZE):
                position = (
                    (x[j, i] - star[MIN_X, i])
                    / (star[MAX_X, i] - star[MIN_X, i])
                    * (knot_count - 1)
                )
                knot = min(max(int(position), 0), knot_count - 2)
                lower = stars.extinction[block, knot, i]
                upper = stars.extinction[block, knot + 1, i]
                extinction[i] = lower + (position - knot) * (upper - lower)
        axes = stars.luminosity_axes[sample]
        first_edge, cells_per_magnitude, row_scale = axes[0], axes[1], axes[2]
        last_cell, last_row = np.float32(cell_count - 1), np.float32(row_count - 1)
        for i in range(BLOCK_SIZE):
            absolute = star[MAGNITUDE, i] + _MAGNITUDES_PER_X * x[j, i] - _TEN - extinction[i]
            column = min(max((absolute - first_edge) * cells_per_magnitude, _ZERO), last_cell)
            row = min(np.sqrt(max(extinction[i], _ZERO) * row_scale) + HALF, last_row)
            cell[i] = np.int32(row) * np.int32(cell_count) + np.int32(column)
        table = stars.log_luminosity[sample].ravel()
        for i in range(BLOCK_SIZE):
            out[j, i] = table[cell[i]]
        power = stars.measurement_power[sample]
        if power == PARALLAX_POWER:  # a constant argument lets this loop vectorise
            _subtract_error_terms(star, PARALLAX_POWER, x[j], out[j])
        else:
            _subtract_error_terms(star, power, x[j], out[j])
    return out


@jit_inline
def _subtract_error_terms(star: Array, power: int, x: Array, out: Array) -> None:
    for i in range(BLOCK_SIZE):
        residual = _compute_residual(exp(x[i]), star[PARALLAX, i], power) * star[INVERSE_ERROR, i]
        out[i] -= HALF * residual * residual + _THREE * x[i]
