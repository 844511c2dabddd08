"""Kernels for each star's likelihood, summed over its nodes with W integrated out.

Stars are evaluated in single precision and summed in double. Populations are rounded to single
precision once, for the stars and for N̄, so rounding only perturbs the point.
"""

import math

import numpy as np

from mpidyn.interfaces.likelihood import BLOCK_SIZE
from mpidyn.local import population as df
from mpidyn.local.population import GAUSSIAN_COUNT, LOG_FRACTION, PRECISION, VARIANCE, W_SUN
from mpidyn.local.quadrature import nodes as row
from mpidyn.local.quadrature.nodes import LOG_WEIGHT, MIXTURE, W_MEAN, W_VARIANCE, DistanceNodes
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

_MIN_LIKELIHOOD = np.float32(1e-30)  # below this a likelihood may have lost terms to underflow
_FACTOR_COUNT = 8  # a product of this many likelihoods cannot underflow in double precision
_PRODUCT_COUNT = BLOCK_SIZE // _FACTOR_COUNT


@jit_kernel
def add_log_likelihoods(
    nodes: DistanceNodes, populations: Array, sign: float, sums: Array, per_star: Array
) -> None:
    """Add sign × Σ ln L over each item's stars to `sums` (item, point, sample).

    If `per_star` (item, star) is not empty, write each star's ln L at a single point there instead.
    """
    max_node_count = nodes.node_count.max() if len(nodes.node_count) else 1
    potential = np.empty((max_node_count, BLOCK_SIZE), np.float32)
    total = np.empty(BLOCK_SIZE, np.float32)
    for item in range(len(nodes.node_count)):
        if not nodes.node_count[item]:
            continue
        for point in range(len(populations)):
            population = populations[point, nodes.sample[item]]
            _fill_likelihoods(nodes, item, population, potential, total)
            if len(per_star):
                for i in range(BLOCK_SIZE):
                    per_star[item, i] = log(total[i])
            else:
                for i in range(nodes.star_count[item], BLOCK_SIZE):
                    total[i] = 1
            underflow_count, log_sum = np.int32(0), 0.0
            for i in range(BLOCK_SIZE):
                underflow_count = np.int32(underflow_count + (total[i] < _MIN_LIKELIHOOD))
            for i in range(BLOCK_SIZE if underflow_count else 0):
                if total[i] < _MIN_LIKELIHOOD:
                    log_value = _compute_in_log_space(nodes, item, population, potential, i)
                    total[i] = 1
                    log_sum += log_value
                    if len(per_star):
                        per_star[item, i] = log_value
            if not len(per_star):
                sums[item, point, nodes.sample[item]] += sign * (log_sum + _sum_logarithms(total))


@jit_inline
def _fill_likelihoods(
    nodes: DistanceNodes, item: int, population: Array, phi: Array, total: Array
) -> None:
    """Set `total` to Σ_nodes ν(z), or f(z, w) convolved with the likelihood of W (eqs 40, 43)."""
    rows, component_count, w_sun = nodes.rows, nodes.component_count[item], population[W_SUN]
    for i in range(BLOCK_SIZE):
        total[i] = 0
    for node in range(nodes.node_count[item]):
        start = nodes.start[item] + node * (MIXTURE + 3 * component_count)
        df.fill_potential(population, rows, start, phi, node)
        for j in range(GAUSSIAN_COUNT):
            log_fraction, precision = population[LOG_FRACTION + j], population[PRECISION + j]
            variance = population[VARIANCE + j]
            if not component_count:
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[node, i], log_fraction, precision)
                    total[i] += exp(rows[start + LOG_WEIGHT, i] + log_nu)
            for k in range(start + MIXTURE, start + MIXTURE + 3 * component_count, 3):
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[node, i], log_fraction, precision)
                    factor, exponent = convolve_gaussians(rows, k, i, w_sun, variance)
                    total[i] += factor * exp(rows[start + LOG_WEIGHT, i] + log_nu + exponent)


@jit_inline
def convolve_gaussians(
    rows: Array, k: int, i: int, w_sun: float, variance: float
) -> tuple[float, float]:
    """Convolve one Gaussian of the DF with the Gaussian of star `i` that starts at row `k`."""
    factor, exponent = df.evaluate_gaussian(
        rows[k + W_MEAN, i] + w_sun, variance + rows[k + W_VARIANCE, i]
    )
    return factor, exponent + rows[k + row.LOG_AMPLITUDE, i]


@jit_inline
def _compute_in_log_space(
    nodes: DistanceNodes, item: int, population: Array, phi: Array, i: int
) -> float:
    """Return star `i`'s ln L by log-sum-exp, where `_fill_likelihoods` underflows."""
    rows, component_count = nodes.rows, nodes.component_count[item]
    peak, total, w_sun = -1e300, 0.0, population[W_SUN]
    for node in range(nodes.node_count[item]):
        start = nodes.start[item] + node * (MIXTURE + 3 * component_count)
        for j in range(GAUSSIAN_COUNT):
            log_fraction, precision = population[LOG_FRACTION + j], population[PRECISION + j]
            log_nu = df.compute_log_density(phi[node, i], log_fraction, precision)
            for k in range(max(component_count, 1)):
                factor, exponent = 1.0, 0.0
                if component_count:
                    first, variance = start + MIXTURE + 3 * k, population[VARIANCE + j]
                    factor, exponent = convolve_gaussians(rows, first, i, w_sun, variance)
                exponent += rows[start + LOG_WEIGHT, i] + log_nu
                if exponent > peak:
                    peak, total = exponent, total * exp(peak - exponent)
                total += factor * exp(exponent - peak)
    return peak + math.log(total)


@jit_inline
def _sum_logarithms(values: Array) -> float:
    total = 0.0
    for i in range(_PRODUCT_COUNT):
        product = 1.0
        for q in range(_FACTOR_COUNT):
            product *= values[i + q * _PRODUCT_COUNT]
        total += log(product)
    return total


def compute_log_likelihoods(nodes: DistanceNodes, populations: Array) -> Array:
    """Return ln L (item, star) for the `populations` (1, sample, column) of one point."""
    per_star = np.empty((len(nodes.node_count), BLOCK_SIZE), np.float32)
    add_log_likelihoods(nodes, populations, 1.0, np.empty((0, 0, 0)), per_star)
    return per_star


@jit_kernel
def compute_velocity_moments(
    nodes: DistanceNodes, populations: Array, log_likelihood: Array
) -> Array:
    """Return heliocentric E[W] and E[W²] (item, 2, star), for one-node items at one point."""
    out = np.zeros((len(nodes.node_count), 2, BLOCK_SIZE))
    mass = np.empty(BLOCK_SIZE)
    rows, phi = nodes.rows, np.empty((1, BLOCK_SIZE), np.float32)
    for item in range(len(out)):
        start, component_count = nodes.start[item], nodes.component_count[item]
        population = populations[0, nodes.sample[item]]
        w_sun, moments, mass[:] = population[W_SUN], out[item], 0
        df.fill_potential(population, rows, start, phi, 0)
        for j in range(GAUSSIAN_COUNT):
            log_fraction, precision = population[LOG_FRACTION + j], population[PRECISION + j]
            variance = population[VARIANCE + j]
            if not component_count:
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[0, i], log_fraction, precision)
                    weight = exp(log_nu - log_likelihood[item, i])
                    _add_moments(moments, mass, i, weight, -w_sun, variance)
            for k in range(start + MIXTURE, start + MIXTURE + 3 * component_count, 3):
                for i in range(BLOCK_SIZE):
                    log_nu = df.compute_log_density(phi[0, i], log_fraction, precision)
                    factor, exponent = convolve_gaussians(rows, k, i, w_sun, variance)
                    weight = factor * exp(log_nu + exponent - log_likelihood[item, i])
                    gain = variance / (variance + rows[k + W_VARIANCE, i])
                    mean = gain * (rows[k + W_MEAN, i] + w_sun) - w_sun
                    _add_moments(moments, mass, i, weight, mean, gain * rows[k + W_VARIANCE, i])
        for i in range(BLOCK_SIZE):  # rounding in `mass`, nominally 1, could exceed a variance
            out[item, 0, i] /= mass[i]
            out[item, 1, i] /= mass[i]
    return out


@jit_inline
def _add_moments(out: Array, mass: Array, i: int, weight: float, mean: float, var: float) -> None:
    first = np.float64(mean)
    mass[i] += weight
    out[0, i] += weight * first
    out[1, i] += weight * (first * first + var)
