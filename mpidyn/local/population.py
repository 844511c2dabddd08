"""The potential and the distribution function (Widmark & Monari §2.1.1), in pc and km/s.

A *population* is the row of constants that the formulas need, for one point and one sample.
The *cotangent* of a quantity is the derivative of ln L with respect to it.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from mpidyn.astro.constants import FOUR_PI_G
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.intrinsics import evaluate_polynomial
from mpidyn.numerics.jit import jit_inline, jit_kernel

GAUSSIAN_COUNT = 3

# Column indices. LOG_FRACTION, VARIANCE and PRECISION start one column per Gaussian, and LAYERS
# starts two per layer: 4πGρh² and 1/h. The parabolic density reaches zero at |z| = EDGE.
Z_SUN, W_SUN, LOG_FRACTION, VARIANCE, PRECISION = 0, 1, 2, 5, 8
QUADRATIC, QUARTIC, EDGE, SLOPE, LAYERS = 11, 12, 13, 14, 15

# A Python float would promote single precision to double.
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
_MAX_EDGE = 1e9
_K_UNIT = 1e-6  # converts k from per kpc² to per pc²
_MIN_FRACTION = 1e-300
# Derivatives by α and β are unbounded near 0 and 1, and the exact sum accepts terms up to 2¹⁰⁰.
_MAX_DERIVATIVE = 2.0**90
# N̄ cannot resolve a thinner layer (pc), so smaller dispersions are clipped, at about 0.4 km/s.
_MIN_SCALE_HEIGHT = 5.0
# ln cosh x = x + ln(1 − u/2), with u = 1 − exp(−2x). This series gives ln(1 − u/2) / u to 1e-8,
# in a third of the time of a logarithm.
_LOG_SERIES = tuple(
    Chebyshev.interpolate(lambda u: np.log1p(-u / 2) / u, 9, (0, 1)).convert(kind=Polynomial).coef
)


@jit_kernel
def build_populations(points: Array, layers: Array) -> Array:
    """Convert points, ordered as the parameter space, to populations (point, sample, column).

    `layers` holds the scale heights, and is empty for the parabolic potential.
    """
    layer_count = len(layers)
    first_tracer = layer_count + 1 if layer_count else 2
    out = np.empty(
        (len(points), (points.shape[1] - first_tracer - 2) // 5, LAYERS + 2 * layer_count)
    )
    for p in range(out.shape[0]):
        # The constant density beside the layers is a parabola with k = 0.
        rho, k = points[p, layer_count], 0.0 if layer_count else _K_UNIT * points[p, 1]
        edge = min(math.sqrt(-2 * rho / k), _MAX_EDGE) if k < 0 else _MAX_EDGE
        min_variance = 1e-6
        for i in range(layer_count + 1):
            min_variance += FOUR_PI_G * points[p, i] * _MIN_SCALE_HEIGHT**2
        for sample in range(out.shape[1]):
            row, offset = out[p, sample], first_tracer + 5 * sample
            row[Z_SUN], row[W_SUN] = points[p, -2], points[p, -1]
            alpha, beta = points[p, offset], points[p, offset + 1]
            for j, fraction in enumerate((alpha, (1 - alpha) * beta, (1 - alpha) * (1 - beta))):
                row[LOG_FRACTION + j] = math.log(max(fraction, _MIN_FRACTION))
                row[VARIANCE + j] = max(points[p, offset + 2 + j] ** 2, min_variance)
                row[PRECISION + j] = 1 / row[VARIANCE + j]
            row[QUADRATIC], row[QUARTIC] = FOUR_PI_G * rho / 2, FOUR_PI_G * k / 24
            row[EDGE], row[SLOPE] = edge, FOUR_PI_G * rho * edge * 2 / 3
            for i in range(layer_count):
                row[LAYERS + 2 * i] = FOUR_PI_G * points[p, i] * layers[i] ** 2
                row[LAYERS + 2 * i + 1] = 1 / layers[i]
    return out


@jit_kernel
def pull_back_populations(
    points: Array, layers: Array, populations: Array, samples: Array, cotangents: Array
) -> Array:
    """Return the vector-Jacobian product of `build_populations`: (part, point, parameter).

    `cotangents` (part, point, column) refer to the rows `samples` (part,) of `populations`, which
    must be in double precision. The cotangent of EDGE is zero, because Φ′ is continuous there.
    """
    layer_count = len(layers)
    first_tracer = points.shape[1] - 2 - 5 * populations.shape[1]
    out = np.zeros((len(samples), *points.shape))
    for part, sample in enumerate(samples):
        offset = first_tracer + 5 * sample
        for p in range(len(points)):
            row, cotangent, gradient = populations[p, sample], cotangents[part, p], out[part, p]
            gradient[-2], gradient[-1] = cotangent[Z_SUN], cotangent[W_SUN]

            first, second = cotangent[LOG_FRACTION], cotangent[LOG_FRACTION + 1]
            third = cotangent[LOG_FRACTION + 2]
            gradient[offset] = _pull_back_fraction(points[p, offset], first, second + third)
            gradient[offset + 1] = _pull_back_fraction(points[p, offset + 1], second, third)

            d_min_variance = 0.0
            for j in range(GAUSSIAN_COUNT):
                sigma, precision = points[p, offset + 2 + j], row[PRECISION + j]
                d_variance = cotangent[VARIANCE + j] - cotangent[PRECISION + j] * precision**2
                if sigma**2 < row[VARIANCE + j]:
                    d_min_variance += d_variance
                else:
                    gradient[offset + 2 + j] = 2 * sigma * d_variance
            for i in range(layer_count + 1):
                gradient[i] = FOUR_PI_G * _MIN_SCALE_HEIGHT**2 * d_min_variance

            # With EDGE² = −2ρ/k, ∂SLOPE/∂ρ = 4πG EDGE and ∂SLOPE/∂k = 4πG EDGE³/6.
            d_slope = cotangent[SLOPE] * row[EDGE]
            gradient[layer_count] += FOUR_PI_G * (cotangent[QUADRATIC] / 2 + d_slope)
            if not layer_count:
                d_k = cotangent[QUARTIC] / 24 + d_slope * row[EDGE] ** 2 / 6
                gradient[1] = FOUR_PI_G * _K_UNIT * d_k
            for i in range(layer_count):
                gradient[i] += FOUR_PI_G * layers[i] ** 2 * cotangent[LAYERS + 2 * i]
    return out


@jit_inline
def _pull_back_fraction(x: float, d_log: float, d_log_complement: float) -> float:
    """Return the cotangent of `x`, given those of ln x and ln(1 − x)."""
    derivative = d_log / max(x, _MIN_FRACTION) - d_log_complement / max(1 - x, _MIN_FRACTION)
    return min(max(derivative, -_MAX_DERIVATIVE), _MAX_DERIVATIVE)


@jit_inline
def fill_potential(population: Array, heights: Array, row: int, out: Array, out_row: int) -> None:
    """Set out[out_row] to Φ, in (km/s)², at heights[row] above the Sun.

    Eq. 16, plus 4πGρh² ln cosh(z/h) for each sech² layer (Widmark 2019, arXiv:1811.07911).
    """
    z_sun, edge, slope = population[Z_SUN], population[EDGE], population[SLOPE]
    quadratic, quartic = population[QUADRATIC], population[QUARTIC]
    for i in range(out.shape[1]):
        z = abs(heights[row, i] + z_sun)
        inner = min(z, edge)
        out[out_row, i] = inner * inner * (quadratic + quartic * inner * inner) + slope * (
            z - inner
        )
    for layer in range(LAYERS, len(population), 2):
        amplitude, inverse_height = population[layer], population[layer + 1]
        for i in range(out.shape[1]):
            x = abs(heights[row, i] + z_sun) * inverse_height
            out[out_row, i] += amplitude * _evaluate_log_cosh(x)[0]


@jit_inline
def pull_back_potential(
    population: Array, heights: Array, row: int, d_potential: Array, cotangent: Array
) -> None:
    """Add the vector-Jacobian product of `fill_potential` with `d_potential` to `cotangent`."""
    z_sun, edge = population[Z_SUN], population[EDGE]
    quadratic, quartic = population[QUADRATIC], population[QUARTIC]
    d_z_sun = d_quadratic = d_quartic = d_slope = ZERO
    for i in range(len(d_potential)):
        z = heights[row, i] + z_sun
        inner = min(abs(z), edge)
        square = inner * inner
        force = TWO * inner * (quadratic + TWO * quartic * square)
        d_z_sun += d_potential[i] * (-force if z < ZERO else force)
        d_quadratic += d_potential[i] * square
        d_quartic += d_potential[i] * square * square
        d_slope += d_potential[i] * (abs(z) - inner)
    cotangent[Z_SUN] += d_z_sun
    cotangent[QUADRATIC] += d_quadratic
    cotangent[QUARTIC] += d_quartic
    cotangent[SLOPE] += d_slope
    for layer in range(LAYERS, len(population), 2):
        amplitude, inverse_height = population[layer], population[layer + 1]
        d_amplitude = tanh_sum = ZERO
        for i in range(len(d_potential)):
            z = heights[row, i] + z_sun
            log_cosh, tanh = _evaluate_log_cosh(abs(z) * inverse_height)
            d_amplitude += d_potential[i] * log_cosh
            tanh_sum += d_potential[i] * (-tanh if z < ZERO else tanh)
        cotangent[layer] += d_amplitude
        cotangent[Z_SUN] += amplitude * inverse_height * tanh_sum


@jit_inline
def _evaluate_log_cosh(x: float) -> tuple[float, float]:
    """Return ln cosh x and its derivative tanh x, for x ≥ 0."""
    u = ONE - exp(-TWO * x)
    return x + u * evaluate_polynomial(u, _LOG_SERIES), u / (TWO - u)


@jit_inline
def compute_log_density(potential: float, log_fraction: float, precision: float) -> float:
    """Return ln of one Gaussian's term in the number density ν(z) (eq. 15)."""
    return log_fraction - potential * precision


@jit_inline
def pull_back_log_density(
    population: Array, j: int, potential: Array, weights: Array, d_potential: Array, out: Array
) -> None:
    """Add the vector-Jacobian product of Gaussian `j`'s `compute_log_density` with `weights`.

    It goes to `d_potential` (height,) and to the population's cotangent `out` (column,).
    """
    precision = population[PRECISION + j]
    d_log_fraction = d_precision = ZERO
    for i in range(len(weights)):
        d_log_fraction += weights[i]
        d_precision -= weights[i] * potential[i]
        d_potential[i] -= weights[i] * precision
    out[LOG_FRACTION + j] += d_log_fraction
    out[PRECISION + j] += d_precision


@jit_inline
def evaluate_gaussian(w: float, variance: float) -> tuple[float, float]:
    """Return (factor, exponent), where factor × exp(exponent) = √(2π) N(w; 0, variance)."""
    factor = ONE / np.sqrt(variance)
    return factor, -HALF * (w * factor) * (w * factor)


@jit_inline
def differentiate_log_gaussian(w: float, factor: float) -> tuple[float, float]:
    """Return ∂ ln N/∂w and ∂ ln N/∂variance, given the `factor` from `evaluate_gaussian`."""
    precision = np.square(factor)
    d_w = -w * precision
    return d_w, HALF * (d_w * d_w - precision)


@jit_kernel
def _tabulate_populations(rows: Array, heights: Array) -> tuple[Array, Array]:
    potentials = np.empty((len(rows), heights.shape[1]))
    densities = np.empty((len(rows), GAUSSIAN_COUNT, heights.shape[1]))
    for p in range(len(rows)):
        fill_potential(rows[p], heights, 0, potentials, p)
        for j in range(GAUSSIAN_COUNT):
            log_fraction, precision = rows[p, LOG_FRACTION + j], rows[p, PRECISION + j]
            for i in range(heights.shape[1]):
                densities[p, j, i] = exp(
                    compute_log_density(potentials[p, i], log_fraction, precision)
                )
    return potentials, densities


def compute_potential(rows: Array, height: Array) -> Array:
    """Return Φ (population, height) in (km/s)², at heights above the Sun."""
    return _tabulate_populations(np.ascontiguousarray(rows), np.array([height], float))[0]


def compute_tracer_densities(population: Array, height: Array) -> Array:
    """Return the terms of ν (Gaussian, height above the Sun), which sum to 1 in the mid-plane."""
    return _tabulate_populations(np.array([population]), np.array([height], float))[1][0]
