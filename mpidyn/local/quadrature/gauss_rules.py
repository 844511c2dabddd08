"""One Gauss rule per star, in x = ln ϖ.

The weight function is the star's integrand under a fixed, broad reference population. The
remaining factor is a smooth ratio of two populations' terms, so one or two nodes usually suffice.
"""

from functools import cache

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local.population import build_populations
from mpidyn.local.quadrature.nodes import LOG_WEIGHT, DistanceNodes, build_node_rows
from mpidyn.local.quadrature.star_likelihood import compute_log_likelihoods
from mpidyn.local.stars.blocks import MAX_X, MIN_X, StarBlocks, compute_log_weights
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.jit import jit_kernel
from mpidyn.numerics.quadrature import fill_gauss_rule

_REFERENCE_POINT = (0.1, -5.0, 0.5, 0.9, 9.0, 22.0, 70.0, 0.0, 7.0)  # of the parabolic model
_LOG_ZERO = -1e30


def build_block_nodes(stars: StarBlocks, block: int, node_count: int) -> tuple[Array, Array]:
    """Return the node rows of `block`, and the mean and standard deviation of x (2, star)."""
    low, high = stars.values[block, [MIN_X, MAX_X]]
    max_width = (high - low).max()
    t, log_dt = _build_legendre_grid(24 if max_width < 1 else 48 if max_width < 2.5 else 128)
    x = low + (high - low) * t[:, None]
    _, log_reference, log_factor = _evaluate_reference(stars, block, x)
    log_weight = compute_log_weights(stars, np.full(len(x), block), x)
    log_density = log_weight + (log_reference + log_factor) + log_dt[:, None]
    density = np.exp(log_density - log_density.max(axis=0)).T.astype(float, order="C")
    t, weight, moments = _build_gauss_rules(t.astype(float), density, node_count)

    x = (low + (high - low) * t).astype(np.float32)
    rows, log_reference, _ = _evaluate_reference(stars, block, x)
    log_weight = np.log(weight, out=np.full(weight.shape, _LOG_ZERO), where=weight > 0)
    log_weight -= log_reference
    rows.reshape(node_count, -1, BLOCK_SIZE)[:, LOG_WEIGHT] = log_weight - log_weight.max(axis=0)
    mean, deviation = (high - low) * moments
    return rows, np.array([low + mean, deviation], np.float32)


@cache
def _build_legendre_grid(point_count: int) -> tuple[Array, Array]:
    t, dt = np.polynomial.legendre.leggauss(point_count)
    return ((1 + t) / 2).astype(np.float32), np.log(dt).astype(np.float32)


def _evaluate_reference(stars: StarBlocks, block: int, x: Array) -> tuple[Array, Array, Array]:
    """Return the node rows at `x`, their reference ln L, and the ln factor removed from that."""
    blocks = np.full(len(x), block)
    rows, log_factor = build_node_rows(stars, blocks, x)
    nodes = DistanceNodes.from_rows(rows, stars, blocks, np.ones_like(blocks))
    reference = build_populations(np.array([_REFERENCE_POINT]), np.empty(0)).astype(np.float32)
    return rows, compute_log_likelihoods(nodes._replace(sample=0 * blocks), reference), log_factor


@jit_kernel
def _build_gauss_rules(t: Array, density: Array, node_count: int) -> tuple[Array, Array, Array]:
    """Return nodes and weights (node, star), and the moments (2, star), of `density` on `t`."""
    nodes, weights = np.empty((BLOCK_SIZE, node_count)), np.empty((BLOCK_SIZE, node_count))
    moments = np.empty((2, BLOCK_SIZE))
    min_variance = (0.5 / len(t)) ** 2  # the resolution of the grid
    for i in range(BLOCK_SIZE):
        fill_gauss_rule(t, density[i], nodes[i], weights[i])
        mass = first = second = 0.0
        for g in range(len(t)):
            mass += density[i, g]
            first += density[i, g] * t[g]
            second += density[i, g] * t[g] * t[g]
        moments[0, i] = first / mass
        moments[1, i] = np.sqrt(max(second / mass - (first / mass) ** 2, min_variance))
    return nodes.T.copy(), weights.T.copy(), moments
