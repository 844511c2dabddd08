"""Each star's posterior distance and vertical velocity, and its residual against the model.

The fit's one or two nodes per star cannot give a variance, so these use a uniform grid in x.
"""

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE, StarQuantity
from mpidyn.local import population as df
from mpidyn.local.population import GAUSSIAN_COUNT, LOG_FRACTION, PRECISION, VARIANCE, W_SUN
from mpidyn.local.quadrature import nodes as row
from mpidyn.local.quadrature.nodes import MIXTURE, DistanceNodes, build_node_rows
from mpidyn.local.quadrature.star_likelihood import (
    compute_log_likelihoods,
    compute_velocity_moments,
)
from mpidyn.local.stars.blocks import MAX_X, MIN_X, StarBlocks, compute_log_weights
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.normal import compute_normal_quantiles, compute_normal_tail

_MIN_TAIL = 1e-30  # limits a residual to ±11.5, within the range of single precision


def compute_star_quantities(stars: StarBlocks, populations: Array) -> dict[str, StarQuantity]:
    """Average over `populations` (point, sample, column). The arrays are (block, BLOCK_SIZE)."""
    moments = np.empty((2, 2, len(stars.sample), BLOCK_SIZE))
    residual = np.full(moments.shape[2:], np.nan)
    for block, component_count in enumerate(stars.component_count):
        low, high = stars.values[block, [MIN_X, MAX_X]]
        max_width = (high - low).max()
        cell_count = 16 if max_width < 1 else 32 if max_width < 2.5 else 96
        x = (
            low
            + (high - low) * (np.arange(cell_count, dtype=np.float32)[:, None] + 0.5) / cell_count
        )
        blocks = np.full(cell_count, block)
        rows, log_factor = build_node_rows(stars, blocks, x)
        nodes = DistanceNodes.from_rows(rows, stars, blocks, np.ones_like(blocks))
        log_weight = compute_log_weights(stars, blocks, x) + log_factor
        log_weight -= log_weight.max(axis=0)
        moments[:, :, block] = _compute_moments(nodes, x, log_weight, populations)
        if component_count:
            lower, upper = _compute_predictive_tails(nodes, log_weight, populations)
            tail = np.maximum(np.minimum(lower, upper), _MIN_TAIL)
            residual[block] = np.copysign(compute_normal_quantiles(tail), lower - upper)
    return {
        "distance": StarQuantity.from_moments("pc", *moments[0]),
        "vertical_velocity": StarQuantity.from_moments("km / s", *moments[1]),
        "vertical_velocity_residual": StarQuantity("", residual),
    }


def _compute_moments(
    nodes: DistanceNodes, x: Array, log_weight: Array, populations: Array
) -> Array:
    """Return the first two moments of the distance and of W: (quantity, moment, star)."""
    mean_weight, velocity = np.zeros(x.shape), np.zeros((2, BLOCK_SIZE))
    for population in populations[:, None]:
        log_likelihood = compute_log_likelihoods(nodes, population)
        log_posterior = log_weight + log_likelihood
        weight = np.exp(log_posterior - log_posterior.max(axis=0)).astype(float)
        weight /= weight.sum(axis=0) * len(populations)
        by_cell = compute_velocity_moments(nodes, population, log_likelihood)
        velocity += np.einsum("cs,cms->ms", weight, by_cell)
        mean_weight += weight
    distance = 1000 * np.exp(-x, dtype=float)
    return np.array([[np.sum(mean_weight * distance**n, axis=0) for n in (1, 2)], velocity])


@jit_kernel
def _compute_predictive_tails(nodes: DistanceNodes, log_weight: Array, populations: Array) -> Array:
    """Return the probabilities (2, star) of a lower and of a higher measurement of W.

    They are conditional on the star's other data. The items of `nodes` are one block's cells.
    """
    rows, phi = nodes.rows, np.empty((1, BLOCK_SIZE), np.float32)
    tails, out = np.empty((2, BLOCK_SIZE), np.float32), np.zeros((2, BLOCK_SIZE))
    zero, one, min_log = np.float32(0), np.float32(1), np.float32(-60)
    for point in range(len(populations)):
        population, tails[:] = populations[point, nodes.sample[0]], 0
        w_sun = population[W_SUN]
        for cell, start in enumerate(nodes.start):
            df.fill_potential(population, rows, start, phi, 0)
            for j in range(GAUSSIAN_COUNT):
                log_fraction, precision = population[LOG_FRACTION + j], population[PRECISION + j]
                variance = population[VARIANCE + j]
                for k in range(start + MIXTURE, start + MIXTURE + 3 * nodes.component_count[0], 3):
                    for i in range(BLOCK_SIZE):
                        log_nu = df.compute_log_density(phi[0, i], log_fraction, precision)
                        log_nu = max(log_nu, min_log + log_fraction)
                        weight = exp(log_weight[cell, i] + rows[k + row.LOG_AMPLITUDE, i] + log_nu)
                        w = rows[k + row.W_MEAN, i] + w_sun
                        tail = compute_normal_tail(
                            w / np.sqrt(variance + rows[k + row.W_VARIANCE, i])
                        )
                        tails[0, i] += weight * (tail if w < zero else one - tail)
                        tails[1, i] += weight * (one - tail if w < zero else tail)
        for i in range(BLOCK_SIZE):
            total = np.float64(tails[0, i] + tails[1, i]) * len(populations)
            out[0, i] += tails[0, i] / total
            out[1, i] += tails[1, i] / total
    return out
