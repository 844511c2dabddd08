"""Inverse-CDF sampling of piecewise constant densities on a uniform grid."""

import numpy as np

from mpidyn.numerics.arrays import Array


def draw_from_cells(log_weight: Array, draw_count: int, generator: np.random.Generator) -> Array:
    """Return samples (draw, density) in [0, 1), given unnormalised log weights (cell, density)."""
    cumulative = np.exp(log_weight - log_weight.max(axis=0)).cumsum(axis=0)
    levels = generator.random((draw_count, 1, log_weight.shape[1])) * cumulative[-1]
    cell = np.array([(level > cumulative[:-1]).sum(axis=0) for level in levels])
    return (cell + generator.random(cell.shape)) / len(log_weight)
