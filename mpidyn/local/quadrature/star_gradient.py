"""The derivatives of the stars' ln L with respect to their population, in single precision.

A star's L is a sum of terms, one for each node, Gaussian of the DF and Gaussian in the star's W.
So ∇ ln L is the mean of ∇ ln(term), weighted by the terms. The weights are a softmax with the
largest exponent subtracted, which does not underflow for stars far in the tails.
"""

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local import population as df
from mpidyn.local.population import GAUSSIAN_COUNT, LOG_FRACTION, PRECISION, VARIANCE, W_SUN, ZERO
from mpidyn.local.quadrature.nodes import LOG_WEIGHT, MIXTURE, W_MEAN, DistanceNodes
from mpidyn.local.quadrature.star_likelihood import convolve_gaussians
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_inline, jit_kernel


@jit_kernel
def add_star_cotangents(nodes: DistanceNodes, populations: Array, sign: float, out: Array) -> None:
    """Add sign × ∂ Σ ln L/∂population over each item's stars to `out` (item, point, column)."""
    max_node_count = max_term_count = 0
    for item, node_count in enumerate(nodes.node_count):
        max_node_count = max(max_node_count, node_count)
        max_term_count = max(max_term_count, _count_terms(nodes, item))
    phi = np.empty((max_node_count, BLOCK_SIZE), np.float32)
    factors = np.empty((max_term_count, BLOCK_SIZE), np.float32)
    terms = np.empty((max_term_count, BLOCK_SIZE), np.float32)
    scale, scratch = np.empty(BLOCK_SIZE, np.float32), np.empty((2, BLOCK_SIZE), np.float32)
    for item in range(len(nodes.node_count)):
        if not nodes.node_count[item]:
            continue
        for point in range(len(populations)):
            population = populations[point, nodes.sample[item]]
            _fill_exponents(nodes, item, population, phi, factors, terms)
            _exponentiate_terms(factors, terms, _count_terms(nodes, item), scratch[0], scale)
            for i in range(BLOCK_SIZE):
                scale[i] = np.float32(sign) / scale[i] if i < nodes.star_count[item] else ZERO
            _pull_back_terms(
                nodes, item, population, phi, factors, terms, scale, scratch, out[item, point]
            )


@jit_inline
def _count_terms(nodes: DistanceNodes, item: int) -> int:
    return int(nodes.node_count[item] * GAUSSIAN_COUNT * max(nodes.component_count[item], 1))


@jit_inline
def _fill_exponents(
    nodes: DistanceNodes, item: int, population: Array, phi: Array, factors: Array, exponents: Array
) -> None:
    """Write Φ (node, star), and each term as `factors` × exp(`exponents`), both (term, star)."""
    rows, component_count, w_sun = nodes.rows, nodes.component_count[item], population[W_SUN]
    term = 0
    for node in range(nodes.node_count[item]):
        start = nodes.start[item] + node * (MIXTURE + 3 * component_count)
        df.fill_potential(population, rows, start, phi, node)
        for j in range(GAUSSIAN_COUNT):
            log_fraction, precision = population[LOG_FRACTION + j], population[PRECISION + j]
            variance = population[VARIANCE + j]
            if not component_count:
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[node, i], log_fraction, precision)
                    factors[term, i], exponents[term, i] = 1, rows[start + LOG_WEIGHT, i] + log_nu
                term += 1
            for k in range(start + MIXTURE, start + MIXTURE + 3 * component_count, 3):
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[node, i], log_fraction, precision)
                    factors[term, i], exponent = convolve_gaussians(rows, k, i, w_sun, variance)
                    exponents[term, i] = rows[start + LOG_WEIGHT, i] + log_nu + exponent
                term += 1


@jit_inline
def _exponentiate_terms(
    factors: Array, terms: Array, term_count: int, peak: Array, total: Array
) -> None:
    """Replace the exponents in `terms` by factor × exp(exponent − peak), and sum into `total`."""
    for i in range(BLOCK_SIZE):
        peak[i], total[i] = terms[0, i], 0
    for term in range(1, term_count):
        for i in range(BLOCK_SIZE):
            peak[i] = max(peak[i], terms[term, i])
    for term in range(term_count):
        for i in range(BLOCK_SIZE):
            value = factors[term, i] * exp(terms[term, i] - peak[i])
            terms[term, i] = value
            total[i] += value


@jit_inline
def _pull_back_terms(
    nodes: DistanceNodes,
    item: int,
    population: Array,
    phi: Array,
    factors: Array,
    terms: Array,
    scale: Array,
    scratch: Array,
    cotangent: Array,
) -> None:
    """Add Σ `scale` (star,) × `terms` (term, star) × ∂ ln(term)/∂population to `cotangent`."""
    rows, component_count, w_sun = nodes.rows, nodes.component_count[item], population[W_SUN]
    term, weights, d_phi = 0, scratch[0], scratch[1]
    for node in range(nodes.node_count[item]):
        start = nodes.start[item] + node * (MIXTURE + 3 * component_count)
        for i in range(BLOCK_SIZE):
            d_phi[i] = 0
        for j in range(GAUSSIAN_COUNT):
            for i in range(BLOCK_SIZE):
                weights[i] = 0
            if not component_count:
                for i in range(BLOCK_SIZE):
                    weights[i] = scale[i] * terms[term, i]
                term += 1
            for k in range(start + MIXTURE, start + MIXTURE + 3 * component_count, 3):
                d_w_sun = d_variance = ZERO
                for i in range(BLOCK_SIZE):
                    weight, w = scale[i] * terms[term, i], rows[k + W_MEAN, i] + w_sun
                    by_w, by_variance = df.differentiate_log_gaussian(w, factors[term, i])
                    weights[i] += weight
                    d_w_sun += weight * by_w
                    d_variance += weight * by_variance
                cotangent[W_SUN] += d_w_sun
                cotangent[VARIANCE + j] += d_variance
                term += 1
            df.pull_back_log_density(population, j, phi[node], weights, d_phi, cotangent)
        df.pull_back_potential(population, rows, start, d_phi, cotangent)
